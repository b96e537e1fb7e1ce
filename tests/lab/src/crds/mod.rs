//! Small CRDs for the kinds that plumbline writes and reads.
//!
//! They keep what decides how a patch behaves: field names and types at the top of each spec, list keys, minimum
//! sizes, defaults and subresources. What the real admission webhooks refuse is here as CEL rules.

mod cluster_api;
mod kubeadm;
mod providers;
pub mod schema;
mod v1beta1;

use serde_json::Value;

/// Cluster API v1beta2 with EKS Anywhere's additions, and both providers.
pub fn current() -> Vec<Value> {
    [cluster_api::crds(), kubeadm::crds(), providers::crds()].concat()
}

/// The same for a management cluster that serves only v1beta1.
pub fn v1beta1() -> Vec<Value> {
    [v1beta1::crds(), providers::crds()].concat()
}
