//! From a live object to what a person would have written.

use serde_json::{Map, Value, json};

/// Labels and annotations that start with one of these are bookkeeping, or an operator's passing lever.
const NOT_DECLARED: [&str; 19] = [
    "plumbline.dev/",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kustomize.toolkit.fluxcd.io/",
    "helm.toolkit.fluxcd.io/",
    "meta.helm.sh/",
    "argocd.argoproj.io/",
    "clusterctl.cluster.x-k8s.io/block-move",
    "clusterctl.cluster.x-k8s.io/delete-for-move",
    "cluster.x-k8s.io/paused",
    "cluster.x-k8s.io/conversion-data",
    "cluster.x-k8s.io/cloned-from-",
    "machinedeployment.clusters.x-k8s.io/",
    "controlplane.cluster.x-k8s.io/remediation-",
    "controlplane.cluster.x-k8s.io/upgrade-complete",
    "etcdcluster.cluster.x-k8s.io/upgrading",
    "runtime.cluster.x-k8s.io/",
    "topology.cluster.x-k8s.io/owned",
    "topology.internal.cluster.x-k8s.io/",
    "crd-migration.cluster.x-k8s.io/",
];

/// Fields of `spec` that controllers write, or that are levers.
const NOT_DECLARED_IN_SPEC: [&[&str]; 5] =
    [&["paused"], &["rolloutAfter"], &["rollout", "after"], &["providerIDList"], &["clusterModules"]];

/// False for what a topology or another controller made, and for what is on its way out. Cluster API makes a
/// Cluster or a MachinePool the controller of the parts that people declare for it.
pub fn is_declared(object: &Value) -> bool {
    let metadata = &object["metadata"];
    let owners = metadata["ownerReferences"].as_array().into_iter().flatten();
    let mut controllers = owners.filter(|owner| owner["controller"] == true);
    let is_topology_part =
        object["kind"] != "Cluster" && !metadata["labels"]["topology.cluster.x-k8s.io/owned"].is_null();
    !is_topology_part
        && metadata["deletionTimestamp"].is_null()
        && controllers.all(|owner| owner["kind"] == "Cluster" || owner["kind"] == "MachinePool")
}

pub fn manifest(live: Value) -> Value {
    let mut metadata = json!({"name": live["metadata"]["name"], "namespace": live["metadata"]["namespace"]});
    for field in ["labels", "annotations"] {
        let mut entries = live["metadata"][field].as_object().cloned().unwrap_or_default();
        entries.retain(|key, _| !NOT_DECLARED.iter().any(|prefix| key.starts_with(prefix)));
        if !entries.is_empty() {
            metadata[field] = entries.into();
        }
    }
    let mut manifest = json!({"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": metadata});
    let Some(mut spec) = live["spec"].as_object().cloned() else { return manifest };

    for path in NOT_DECLARED_IN_SPEC {
        remove(&mut spec, path);
    }
    if is_autoscaled(&live) {
        spec.remove("replicas");
    }
    if spec.contains_key("topology") {
        // The topology controller points these at objects of its own making.
        spec.retain(|field, _| field != "controlPlaneRef" && field != "infrastructureRef");
    }
    manifest["spec"] = spec.into();
    for pools in ["/spec/topology/workers/machineDeployments", "/spec/topology/workers/machinePools"] {
        let pools = manifest.pointer_mut(pools).and_then(Value::as_array_mut).into_iter().flatten();
        for pool in pools.filter(|pool| is_autoscaled(pool)).filter_map(Value::as_object_mut) {
            pool.remove("replicas");
        }
    }
    manifest
}

/// Also removes the parents that this empties, since the server refuses empty ones.
fn remove(fields: &mut Map<String, Value>, path: &[&str]) {
    let Some((field, rest)) = path.split_first() else { return };
    let emptied = |child: &mut Map<String, Value>| {
        remove(child, rest);
        child.is_empty()
    };
    if rest.is_empty() || fields.get_mut(*field).and_then(Value::as_object_mut).is_some_and(emptied) {
        fields.remove(*field);
    }
}

fn is_autoscaled(pool: &Value) -> bool {
    let has = |name: &str| !pool["metadata"]["annotations"][format!("cluster.x-k8s.io/{name}")].is_null();
    has("cluster-api-autoscaler-node-group-min-size") && has("cluster-api-autoscaler-node-group-max-size")
        || has("replicas-managed-by")
}

/// Such text is part of the spec: masking it would replace every machine at the first sync.
pub fn may_hold_credentials(manifest: &Value) -> bool {
    let spec = manifest["spec"].to_string().to_lowercase();
    ["password", "\"passwd\"", "private key", "basic ", "bearer "].iter().any(|sign| spec.contains(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topology_cluster_keeps_its_topology_and_loses_what_follows_from_it() {
        let bounds = json!({"annotations": {
            "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size": "1",
            "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "9",
        }});
        let topology = |auto: Value| json!({"workers": {"machineDeployments": [auto, {"name": "b", "replicas": 2}]}});
        let live = json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "status": {"phase": "Provisioned"},
            "metadata": {"name": "a", "namespace": "n", "uid": "1", "labels": {"topology.cluster.x-k8s.io/owned": ""}},
            "spec": {"paused": true, "controlPlaneRef": {"name": "a-x7k2p"}, "infrastructureRef": {"name": "a-9qz4m"},
                     "topology": topology(json!({"name": "a", "metadata": bounds, "replicas": 4}))},
        });
        assert!(is_declared(&live));
        let wanted = json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": {"name": "a", "namespace": "n"},
            "spec": {"topology": topology(json!({"name": "a", "metadata": bounds}))},
        });
        assert_eq!(manifest(live), wanted);
    }

    #[test]
    fn what_controllers_made_is_not_declared() {
        let owned_by = |kind: &str| json!({"ownerReferences": [{"kind": kind, "controller": true}]});
        for (metadata, declared) in [
            (owned_by("Cluster"), true),
            (owned_by("NodePool"), false),
            (json!({"labels": {"topology.cluster.x-k8s.io/owned": ""}}), false),
            (json!({"deletionTimestamp": "2026-05-01T10:00:00Z"}), false),
        ] {
            assert_eq!(
                is_declared(&json!({"kind": "MachineDeployment", "metadata": metadata})),
                declared,
                "{metadata}"
            );
        }
    }

    #[test]
    fn a_lever_takes_its_emptied_parent_along() {
        let spec = |rollout: Value| manifest(json!({"spec": {"rollout": rollout}}))["spec"].take();
        assert_eq!(spec(json!({"after": "2026-05-01T10:00:00Z"})), json!({}));
        assert_eq!(spec(json!({"after": "2026-05-01T10:00:00Z", "strategy": 1})), json!({"rollout": {"strategy": 1}}));
    }
}
