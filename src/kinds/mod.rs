//! What a kind means: its references, the fields that replace machines, and when it is done. No I/O.

mod hypershift;
mod meaning;
mod progress;
mod references;
mod roles;
mod rules;
mod scope;
mod templates;

pub use hypershift::{GuestAccess, node_config_maps, updates_in_place};
pub use progress::*;
pub use references::*;
pub use roles::*;
pub use rules::*;
pub use scope::*;
pub use templates::*;

pub const CAPI: &str = "cluster.x-k8s.io";
pub const CAPI_CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io";
pub const CAPI_INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
pub const CAPI_BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io";
pub const CAPI_ETCD: &str = "etcdcluster.cluster.x-k8s.io";
pub const HYPERSHIFT: &str = "hypershift.openshift.io";
pub const EKS_ANYWHERE: &str = "anywhere.eks.amazonaws.com";
