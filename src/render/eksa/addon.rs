//! What the providers' cloud controllers have in common: they reach a cluster through a ClusterResourceSet.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::{Value, json};

use super::object::{cluster_label, object, secret_data};
use crate::model::{Desired, ObjectKey};
use crate::render::data::{data, joined, list, yaml, yaml_document};
use crate::spec::eksa::Names;

pub const NAMESPACE: &str = "kube-system";
pub const ACCOUNT: &str = "cloud-controller-manager";
pub const RBAC: &str = "rbac.authorization.k8s.io";
const ROLE: &str = "system:cloud-controller-manager";

pub fn resource_set(key: ObjectKey, names: Names, resources: &[&Desired]) -> Desired {
    let resources = resources.iter().map(|object| data! { "kind": &object.key.kind, "name": &object.key.name });
    let selector = data! { "matchLabels": cluster_label(names) };
    object(
        key,
        data! { "spec": { "strategy": "Reconcile", "clusterSelector": selector, "resources": list(resources) } },
    )
}

/// Holds the controller's image, which is made for one Kubernetes version.
pub fn manifests(key: ObjectKey, file: &str, text: String) -> Desired {
    let mut fields = Value::Null;
    fields["data"][file] = text.into();
    Desired { follows_control_plane: true, ..object(key, fields) }
}

pub fn secret_manifest(key: ObjectKey, file: &str, manifest: &Value) -> Desired {
    let data = secret_data([(file, yaml(manifest).as_str())]);
    object(key, data! { "type": "addons.cluster.x-k8s.io/resource-set", "data": data })
}

/// An object in the workload cluster's `kube-system`.
pub fn system_object(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    let mut object = joined(data! { "apiVersion": api_version, "kind": kind }, fields);
    object["metadata"]["name"] = name.into();
    object["metadata"]["namespace"] = NAMESPACE.into();
    object
}

pub fn service_account() -> Value {
    system_object("v1", "ServiceAccount", ACCOUNT, Value::Null)
}

pub fn account_subject() -> Value {
    data! { "kind": "ServiceAccount", "name": ACCOUNT, "namespace": NAMESPACE }
}

/// `own` are the provider's further rights: a resource, and its verbs.
pub fn cluster_role(own: &[(&str, &str)]) -> Value {
    let common = [
        ("nodes", "*"),
        ("nodes/status", "patch"),
        ("events", "create patch update"),
        ("endpoints", "create get list watch update"),
        ("secrets", "get list watch"),
    ];
    let rules = common.iter().chain(own).map(|(resource, verbs)| {
        let group = if *resource == "leases" { "coordination.k8s.io" } else { "" };
        json!({ "apiGroups": [group], "resources": [resource], "verbs": list(verbs.split(' ')) })
    });
    data! {
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRole",
        "metadata": { "name": ROLE },
        "rules": list(rules),
    }
}

pub fn cluster_role_binding(subjects: Value) -> Value {
    data! {
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": { "name": ROLE },
        "roleRef": { "apiGroup": RBAC, "kind": "ClusterRole", "name": ROLE },
        "subjects": subjects,
    }
}

/// The YAML of `manifests(parameters)`, where `parameters` say whose they are. Few variants exist in a fleet, and
/// serializing one costs as much as the rest of a cluster, so they are remembered.
pub fn shared_manifests(parameters: &Value, manifests: fn(&Value) -> Vec<Value>) -> String {
    const MOST_VARIANTS: usize = 64;
    thread_local!(static KNOWN: RefCell<HashMap<Value, String>> = RefCell::default());
    KNOWN.with_borrow_mut(|known| {
        if let Some(text) = known.get(parameters) {
            return text.clone();
        }
        if known.len() >= MOST_VARIANTS {
            known.clear();
        }
        let text: String = manifests(parameters).iter().map(yaml_document).collect();
        known.insert(parameters.clone(), text.clone());
        text
    })
}
