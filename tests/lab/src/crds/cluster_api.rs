//! Cluster API's core kinds, v1beta2.

use serde_json::Value;

use super::schema::*;

const CORE: &str = "cluster.x-k8s.io/v1beta2";

pub fn crds() -> Vec<Value> {
    vec![
        crd(CORE, "Cluster", cluster()),
        crd(CORE, "ClusterClass", cluster_class()),
        crd(CORE, "MachineDeployment", machine_deployment()),
        crd(CORE, "MachineSet", machine_set()),
        crd(CORE, "MachineHealthCheck", health_check()),
        crd("addons.cluster.x-k8s.io/v1beta2", "ClusterResourceSet", resource_set()),
    ]
}

pub fn reference() -> Value {
    object([("apiGroup! kind! name!", word())])
}

pub fn metadata() -> Value {
    object([("labels annotations", string_map())]).non_empty()
}

pub fn endpoint() -> Value {
    object([("host", string()), ("port", integer())])
}

pub fn selector() -> Value {
    object([("matchLabels", string_map()), ("matchExpressions", list(opaque()))])
        .with("x-kubernetes-map-type", "atomic")
}

pub fn gates() -> Value {
    keyed(&["conditionType"], object([("conditionType! polarity", word())])).non_empty()
}

pub fn machine_taints() -> Value {
    keyed(&["key", "effect"], object([("key! effect! propagation! value", string())])).non_empty()
}

pub fn deletion_timeouts() -> Value {
    object([("nodeDrainTimeoutSeconds nodeVolumeDetachTimeoutSeconds nodeDeletionTimeoutSeconds", integer())])
        .non_empty()
}

pub fn strategy(limits: &str) -> Value {
    object([("type!", word()), ("rollingUpdate", object([(limits, integer_or_string())]).non_empty())])
}

pub fn resource_set() -> Value {
    object([
        ("clusterSelector!", selector().immutable()),
        ("resources!", list(object([("kind! name!", word())])).non_empty()),
        ("strategy", word().immutable()),
    ])
}

fn workers(key: &str) -> Value {
    let entries = keyed(&[key], object([(&format!("{key}!"), word())]).open()).non_empty();
    object([("machineDeployments machinePools", entries)]).non_empty()
}

fn cluster() -> Value {
    let ranges = object([("cidrBlocks!", list(word()).non_empty())]);
    let network = object([("pods services", ranges), ("serviceDomain", word()), ("apiServerPort", integer())]);
    let topology = object([
        ("classRef!", object([("name! namespace", word())])),
        ("version!", word()),
        ("controlPlane", opaque()),
        ("variables", keyed(&["name"], object([("name!", word())]).open()).non_empty()),
        ("workers", workers("name")),
    ]);
    object([
        ("paused", boolean()),
        ("clusterNetwork", network.non_empty()),
        ("controlPlaneEndpoint", endpoint().non_empty()),
        ("controlPlaneRef infrastructureRef managedExternalEtcdRef", reference()),
        ("availabilityGates", gates()),
        ("topology", topology),
    ])
    .non_empty()
    .rule("has(self.topology) || !has(oldSelf.topology)", "topology cannot be removed")
}

fn cluster_class() -> Value {
    let holder = object([("templateRef!", object([("apiVersion! kind! name!", word())]))]).open();
    object([
        ("infrastructure! controlPlane!", holder),
        ("workers", workers("class")),
        ("variables patches", list(opaque()).non_empty()),
        ("kubernetesVersions", list(word()).non_empty()),
        ("availabilityGates", gates()),
        ("upgrade", opaque()),
    ])
}

fn machine_template() -> Value {
    let machine = object([
        ("clusterName! version failureDomain providerID", word()),
        ("bootstrap!", object([("configRef", reference()), ("dataSecretName", string())])),
        ("infrastructureRef!", reference()),
        ("minReadySeconds", integer()),
        ("deletion", deletion_timeouts()),
        ("readinessGates", gates()),
        ("taints", machine_taints()),
    ]);
    object([("metadata", metadata()), ("spec!", machine)])
}

fn machine_set() -> Value {
    object([
        ("clusterName!", word().immutable()),
        ("replicas", integer().with("minimum", 0)),
        ("selector!", selector()),
        ("template!", machine_template()),
        ("deletion machineNaming", opaque().non_empty()),
    ])
}

fn machine_deployment() -> Value {
    let mut spec = machine_set();
    let fields = &mut spec["properties"];
    fields["paused"] = boolean();
    fields["remediation"] = object([("maxInFlight", integer_or_string())]).non_empty();
    fields["rollout"] = object([("after", word()), ("strategy", strategy("maxSurge maxUnavailable"))]).non_empty();
    spec
}

fn health_check() -> Value {
    let conditions = list(object([("type! status!", word()), ("timeoutSeconds!", integer())])).non_empty();
    let checks = object([
        ("nodeStartupTimeoutSeconds", integer()),
        ("unhealthyNodeConditions unhealthyMachineConditions", conditions),
    ]);
    let trigger = object([("unhealthyLessThanOrEqualTo", integer_or_string()), ("unhealthyInRange", word())]);
    object([
        ("clusterName!", word().immutable()),
        ("selector!", selector()),
        ("checks", checks.non_empty()),
        ("remediation", object([("triggerIf", trigger.non_empty()), ("templateRef", opaque())]).non_empty()),
    ])
}
