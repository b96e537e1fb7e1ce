//! The objects that a Cluster API or HyperShift object names.

use serde_json::Value;

use super::{CAPI, HYPERSHIFT, is_cluster_scoped, is_template, reference_target};
use crate::model::ObjectKey;

/// Whether [`references`] can find anything in an object of this kind.
pub fn has_references(key: &ObjectKey) -> bool {
    key.group.ends_with(CAPI) || key.group == HYPERSHIFT
}

/// Every template, control plane, infrastructure object, ClusterClass, identity, Secret and ConfigMap that `object`
/// names, sorted. The cluster that it belongs to is not among them.
pub fn references(key: &ObjectKey, object: &Value) -> Vec<ObjectKey> {
    let mut found = Vec::new();
    if has_references(key) {
        collect(key, "spec", &object["spec"], &mut found);
    }
    found.retain(|target| !target.name.is_empty());
    for target in found.iter_mut().filter(|target| is_cluster_scoped(&target.group, &target.kind)) {
        target.namespace.clear();
    }
    found.sort();
    found.dedup();
    found
}

/// Whether `target` is planned together with `holder`, which references it, because changing it shapes machines.
/// No chain of parts leads back to its start.
pub fn is_part(holder: &ObjectKey, target: &ObjectKey) -> bool {
    match (holder.group.as_str(), holder.kind.as_str()) {
        (HYPERSHIFT, "NodePool") => target.is("", "ConfigMap"),
        (CAPI, "Cluster" | "MachinePool" | "Machine") => target.group.ends_with(CAPI) && target.group != CAPI,
        _ => is_template(target) && !is_template(holder),
    }
}

/// `value` stands under `field`, or in a list that does.
fn collect(holder: &ObjectKey, field: &str, value: &Value, found: &mut Vec<ObjectKey>) {
    let here = |group: &str, kind: &str, namespace: &Value, name: &str| {
        let namespace = namespace.as_str().filter(|given| !given.is_empty()).unwrap_or(&holder.namespace);
        ObjectKey::new(group, kind, namespace, name)
    };
    match value {
        // These hold the user's own data.
        _ if matches!(field, "variables" | "patches" | "metadata" | "matchLabels") => {}
        Value::String(name) if matches!(field, "secretName" | "dataSecretName") => {
            found.push(here("", "Secret", &Value::Null, name));
        }
        Value::Array(entries) => entries.iter().for_each(|entry| collect(holder, field, entry, found)),
        Value::Object(fields) => {
            if let Some(mut target) = reference_target(&holder.namespace, value) {
                // A provider names its own identities without a group.
                if target.group.is_empty() && !matches!(target.kind.as_str(), "Secret" | "ConfigMap") {
                    target.group.clone_from(&holder.group);
                }
                found.push(target);
            } else if let (Some((group, kind)), Some(name)) = (implied_kind(holder, field), value["name"].as_str()) {
                found.push(here(group, kind, &value["namespace"], name));
            } else if let ("topology", Some(class)) = (field, value["class"].as_str()) {
                found.push(here(CAPI, "ClusterClass", &value["classNamespace"], class));
            }
            fields.iter().for_each(|(field, child)| collect(holder, field, child, found));
        }
        _ => {}
    }
}

/// The group and kind of a reference that gives only a name.
fn implied_kind(holder: &ObjectKey, field: &str) -> Option<(&'static str, &'static str)> {
    let hypershift = holder.group == HYPERSHIFT;
    match field {
        "classRef" => Some((CAPI, "ClusterClass")),
        "secret" | "secretRef" | "clientSecret" | "credentialsRef" | "identityRef" => Some(("", "Secret")),
        "configMap" | "configMapRef" => Some(("", "ConfigMap")),
        "pullSecret"
        | "sshKey"
        | "activeKey"
        | "backupKey"
        | "auditWebhook"
        | "serviceAccountSigningKey"
        | "credentials"
        | "infraKubeConfigSecret"
        | "servingCertificate"
            if hypershift =>
        {
            Some(("", "Secret"))
        }
        _ if hypershift && field.ends_with("Creds") => Some(("", "Secret")),
        "config" | "tuningConfig" | "additionalTrustBundle" | "trustedCA" | "additionalTrustedCA" if hypershift => {
            Some(("", "ConfigMap"))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn named(api_version: &str, kind: &str, spec: Value) -> Vec<String> {
        let object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "n", "name": "a"}, "spec": spec});
        let holder = ObjectKey::of(&object).unwrap();
        let show = |key: &ObjectKey| format!("{key}{}", if is_part(&holder, key) { " (part)" } else { "" });
        references(&holder, &object).iter().map(show).collect()
    }

    #[test]
    fn a_cluster_names_its_parts_and_its_class_but_not_what_a_variable_holds() {
        let spec = json!({
            "controlPlaneRef": {"apiGroup": "controlplane.cluster.x-k8s.io", "kind": "KubeadmControlPlane", "name": "cp"},
            "topology": {"class": "quick", "classNamespace": "classes",
                         "variables": [{"name": "v", "value": {"kind": "Secret", "name": "data"}}]},
        });
        let found = named("cluster.x-k8s.io/v1beta1", "Cluster", spec);
        assert_eq!(found, ["ClusterClass classes/quick", "KubeadmControlPlane n/cp (part)"]);
        let spec = json!({"topology": {"classRef": {"name": "quick"}}});
        assert_eq!(named("cluster.x-k8s.io/v1beta2", "Cluster", spec), ["ClusterClass n/quick"]);
    }

    #[test]
    fn credentials_are_named_but_are_no_parts() {
        let spec = json!({"identityRef": {"kind": "VSphereClusterIdentity", "name": "vc"},
                          "files": [{"contentFrom": {"secret": {"name": "s", "key": "k"}}}]});
        let found = named("infrastructure.cluster.x-k8s.io/v1beta1", "VSphereCluster", spec);
        assert_eq!(found, ["Secret n/s", "VSphereClusterIdentity vc"]);
    }

    #[test]
    fn a_node_pools_configuration_is_part_of_it() {
        let version = "hypershift.openshift.io/v1beta1";
        assert_eq!(named(version, "NodePool", json!({"config": [{"name": "c"}]})), ["ConfigMap n/c (part)"]);
        let spec = json!({"pullSecret": {"name": "pull"}, "sshKey": {"name": ""}});
        assert_eq!(named(version, "HostedCluster", spec), ["Secret n/pull"]);
    }
}
