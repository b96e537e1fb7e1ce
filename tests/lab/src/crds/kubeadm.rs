//! The kubeadm bootstrap and control plane kinds, v1beta2, with the fields that EKS Anywhere's fork adds.

use serde_json::Value;

use super::cluster_api::{deletion_timeouts, gates, machine_taints, metadata, reference, strategy};
use super::schema::*;

const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io/v1beta2";
const BOTTLEROCKET_OBJECTS: &str =
    "pause proxy registryMirror bottlerocket bottlerocketAdmin bottlerocketBootstrap bottlerocketControl";
const BOTTLEROCKET_LISTS: &str = "certBundles bottlerocketCustomHostContainers bottlerocketCustomBootstrapContainers";

pub fn crds() -> Vec<Value> {
    let class_control_plane =
        object([("kubeadmConfigSpec", config()), ("machineTemplate rollout remediation machineNaming", opaque())]);
    vec![
        crd("bootstrap.cluster.x-k8s.io/v1beta2", "KubeadmConfigTemplate", template(config())),
        crd(CONTROL_PLANE, "KubeadmControlPlane", control_plane()),
        crd(CONTROL_PLANE, "KubeadmControlPlaneTemplate", template(class_control_plane.immutable())),
    ]
}

/// Keyed by name and value, yet names must be unique: the pair of rules that defeats server-side apply.
fn arguments() -> Value {
    let argument = object([("name!", word().with("maxLength", 256)), ("value!", string().with("maxLength", 1024))]);
    keyed(&["name", "value"], argument)
        .non_empty()
        .with("maxItems", 100)
        .rule("self.all(a, self.exists_one(b, a.name == b.name))", "argument names must be unique")
}

fn cluster_configuration() -> Value {
    let component = object([("extraArgs", arguments()), ("extraVolumes extraEnvs", list(opaque()).non_empty())]);
    let mut api_server = component.clone();
    api_server["properties"]["certSANs"] = list(word()).non_empty();
    let local = object([
        ("imageRepository imageTag dataDir", word()),
        ("extraArgs", arguments()),
        ("extraEnvs", list(opaque()).non_empty()),
        ("serverCertSANs peerCertSANs", list(word()).non_empty()),
    ]);
    let external = object([("endpoints!", list(word()).non_empty()), ("caFile! certFile! keyFile!", word())]);
    let etcd = object([("local", local.non_empty()), ("external", external)])
        .rule("has(self.external) == has(oldSelf.external)", "cannot change between local and external etcd");
    object([
        ("apiServer", api_server.non_empty()),
        ("controllerManager scheduler", component.non_empty()),
        ("etcd", etcd.non_empty()),
        ("dns", object([("imageRepository imageTag", word())]).non_empty()),
        ("controlPlaneEndpoint certificatesDir", word().immutable()),
        ("caCertificateValidityPeriodDays", integer().immutable()),
        ("certificateValidityPeriodDays", integer()),
        ("imageRepository encryptionAlgorithm", word()),
        ("featureGates", string_map().with("additionalProperties", boolean())),
        (BOTTLEROCKET_OBJECTS, opaque()),
        (BOTTLEROCKET_LISTS, list(opaque())),
    ])
}

fn config() -> Value {
    let node = object([
        ("name criSocket imagePullPolicy", word()),
        ("imagePullSerial", boolean()),
        ("ignorePreflightErrors", list(word()).non_empty()),
        ("kubeletExtraArgs", arguments()),
        ("taints", list(object([("key! effect! value timeAdded", string())]))),
    ]);
    let init_or_join = object([
        ("nodeRegistration", node.non_empty()),
        ("patches timeouts discovery localAPIEndpoint", opaque().non_empty()),
        ("controlPlane", opaque()),
        ("caCertPath", word()),
        ("skipPhases", list(word()).non_empty()),
        ("bootstrapTokens", list(opaque()).non_empty()),
        (BOTTLEROCKET_OBJECTS, opaque()),
        (BOTTLEROCKET_LISTS, list(opaque())),
    ]);
    let file = object([
        ("path! owner permissions encoding", word()),
        ("content", string().with("minLength", 1)),
        ("contentFrom", opaque()),
        ("append", boolean()),
    ]);
    let user = object([
        ("name! gecos groups homeDir passwd primaryGroup shell sudo", word()),
        ("inactive lockPassword", boolean()),
        ("passwdFrom", opaque()),
        ("sshAuthorizedKeys", list(string())),
    ]);
    object([
        ("clusterConfiguration", cluster_configuration().non_empty()),
        ("initConfiguration joinConfiguration", init_or_join.non_empty()),
        ("files", list(file).non_empty()),
        ("users", list(user).non_empty()),
        ("bootCommands preKubeadmCommands postKubeadmCommands", list(string()).non_empty()),
        ("mounts", list(list(string())).non_empty()),
        ("diskSetup ignition ntp", opaque().non_empty()),
        ("format", word()),
        ("verbosity", integer()),
    ])
    .non_empty()
}

fn control_plane() -> Value {
    let machine = object([
        ("infrastructureRef!", reference()),
        ("deletion", deletion_timeouts()),
        ("readinessGates", gates()),
        ("taints", machine_taints()),
    ]);
    let rollout = object([("after", word()), ("before", opaque()), ("strategy", strategy("maxSurge"))]);
    object([
        ("replicas", integer().with("minimum", 1)),
        ("version!", word()),
        ("machineTemplate!", object([("metadata", metadata()), ("spec!", machine)])),
        ("kubeadmConfigSpec", config()),
        ("rollout", rollout.non_empty()),
        ("remediation machineNaming", opaque().non_empty()),
    ])
    .rule(
        "self.?replicas.orValue(1) % 2 == 1 || self.?kubeadmConfigSpec.clusterConfiguration.etcd.external.hasValue()",
        "replicas must be odd with stacked etcd",
    )
}
