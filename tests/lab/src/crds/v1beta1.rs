//! Cluster API v1beta1, typed at the top of each spec only.

use serde_json::{Value, json};

use super::cluster_api::{endpoint, resource_set, selector};
use super::schema::*;

const CORE: &str = "cluster.x-k8s.io/v1beta1";
const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io/v1beta1";

pub fn crds() -> Vec<Value> {
    let cluster = object([
        ("paused", boolean()),
        ("controlPlaneEndpoint", endpoint()),
        ("clusterNetwork controlPlaneRef infrastructureRef managedExternalEtcdRef topology", opaque()),
        ("availabilityGates", list(opaque())),
    ]);
    let class = object([
        ("infrastructure controlPlane workers infrastructureNamingStrategy", opaque()),
        ("variables patches availabilityGates", list(opaque())),
    ]);
    let deployment = object([
        ("clusterName!", word().immutable()),
        ("replicas minReadySeconds revisionHistoryLimit progressDeadlineSeconds", integer()),
        ("selector!", selector()),
        ("template! strategy machineNamingStrategy", opaque()),
        ("rolloutAfter", word()),
        ("paused", boolean()),
    ]);
    let set = object([
        ("clusterName! deletePolicy", word()),
        ("replicas minReadySeconds", integer()),
        ("selector!", selector()),
        ("template machineNamingStrategy", opaque()),
    ]);
    let health_check = object([
        ("clusterName! nodeStartupTimeout unhealthyRange", word()),
        ("selector!", selector()),
        ("maxUnhealthy", integer_or_string()),
        ("unhealthyConditions", list(opaque())),
        ("remediationTemplate", opaque()),
    ]);
    let surge = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}});
    let control_plane = object([
        ("replicas", integer()),
        ("version! rolloutAfter", word()),
        ("kubeadmConfigSpec! machineTemplate! rolloutBefore remediationStrategy machineNamingStrategy", opaque()),
        ("rolloutStrategy", opaque().with("default", surge)),
    ]);
    vec![
        crd(CORE, "Cluster", cluster),
        crd(CORE, "ClusterClass", class),
        crd(CORE, "MachineDeployment", deployment),
        crd(CORE, "MachineSet", set),
        crd(CORE, "MachineHealthCheck", health_check),
        crd("addons.cluster.x-k8s.io/v1beta1", "ClusterResourceSet", resource_set()),
        crd("bootstrap.cluster.x-k8s.io/v1beta1", "KubeadmConfigTemplate", template(opaque())),
        crd(CONTROL_PLANE, "KubeadmControlPlane", control_plane),
        crd(CONTROL_PLANE, "KubeadmControlPlaneTemplate", template(opaque())),
    ]
}
