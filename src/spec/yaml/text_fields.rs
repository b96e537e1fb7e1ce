//! Values without a schema. kubectl would send a bare `1.30` or `0644` as a number, which is then refused or turned
//! into other text; in the places that are known to hold text, it stays as typed.

use serde_json::Value;

use super::node::Node;
use super::scalar::Scalar;
use crate::model::group_of;

/// How much is known of a document's fields.
#[derive(Clone, Copy, PartialEq)]
enum Known {
    /// Its metadata and selectors only.
    Metadata,
    /// Kubernetes', Cluster API's and HyperShift's conventions.
    Conventions,
    /// Those, and that its data is text.
    Data,
    /// Those conventions, in a piece of a document that may be a patch, where null removes.
    Piece,
}

pub(super) fn manifest_value(root: Node<'_>) -> Value {
    let text = |key| root.get(key).and_then(Node::text).unwrap_or_default();
    let group = group_of(text("apiVersion"));
    let known = match text("kind") {
        "ConfigMap" | "Secret" if group.is_empty() => Known::Data,
        _ if !group.contains('.') || group.ends_with("k8s.io") || group.ends_with("openshift.io") => Known::Conventions,
        _ => Known::Metadata,
    };
    value(root, &mut Vec::new(), known)
}

impl Node<'_> {
    /// This node as kubectl reads it, but for the fields below it that by convention hold text.
    pub fn value(self) -> Value {
        value(self, &mut Vec::new(), Known::Piece)
    }

    /// The same, for a node that stands under `key`.
    pub(super) fn value_under(self, key: &str) -> Value {
        value(self, &mut vec![key], Known::Piece)
    }
}

/// In `path`, `-` stands for any list entry.
fn value<'a>(node: Node<'a>, path: &mut Vec<&'a str>, known: Known) -> Value {
    let mut child = |key: &'a str, child: Node<'a>| {
        path.push(key);
        let value = value(child, path, known);
        path.pop();
        value
    };
    match node.scalar() {
        None if node.is_list() => node.items().map(|item| child("-", item)).collect(),
        None => Value::Object(node.entries().map(|(key, entry)| (key.to_owned(), child(key, entry))).collect()),
        Some(Scalar::Text) => node.body.into(),
        Some(Scalar::Null) if known == Known::Piece => Value::Null,
        Some(_) if is_in_text_map(path, known) => node.body.into(),
        Some(Scalar::Null) => Value::Null,
        Some(_) if is_text_field(path, known) => node.body.into(),
        Some(Scalar::Bool(value)) => value.into(),
        Some(Scalar::Number(value)) => value.into(),
    }
}

fn is_in_text_map(path: &[&str], known: Known) -> bool {
    match path {
        [.., "metadata", "labels" | "annotations", _] | [.., "matchLabels", _] => true,
        ["data" | "stringData" | "binaryData", _] => known == Known::Data,
        [.., "nodeSelector" | "nodeLabels" | "extraArgs" | "kubeletExtraArgs" | "customVMXKeys", _] => {
            follows_conventions(path, known)
        }
        _ => false,
    }
}

fn is_text_field(path: &[&str], known: Known) -> bool {
    let conventional = match path {
        ["metadata", "name" | "namespace"] | [.., "matchExpressions", "-", "values", "-"] => return true,
        [.., "name" | "namespace" | "clusterName" | "kubernetesVersion" | "imageTag" | "failureDomain" | "infraID"]
        | [.., "kubeVersion"]
        | [.., "spec" | "topology", "version"]
        | ["spec", "selector", _]
        | [.., "files", "-", "permissions" | "content" | "owner"]
        | [.., "users", "-", "passwd"]
        | [.., "unhealthyConditions" | "unhealthyNodeConditions" | "unhealthyMachineConditions", "-", "status"]
        | [.., "args" | "command" | "certSANs", "-"]
        | [.., "mounts", "-", "-"] => true,
        [.., list, "-", "key" | "value"] => [
            "extraArgs",
            "kubeletExtraArgs",
            "env",
            "extraEnvs",
            "taints",
            "tolerations",
            "additionalCategories",
            "resourceTags",
        ]
        .contains(list),
        [.., list, "-"] => list.ends_with("Commands"),
        _ => false,
    };
    conventional && follows_conventions(path, known)
}

/// A ClusterClass's variables and patches, and a CRD's schema, hold values of any type under any name.
fn follows_conventions(path: &[&str], known: Known) -> bool {
    known != Known::Metadata && !path.iter().any(|key| matches!(*key, "variables" | "jsonPatches" | "openAPIV3Schema"))
}
