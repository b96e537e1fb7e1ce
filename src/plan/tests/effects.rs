//! Which changes replace machines, as Cluster API's controllers and webhooks have it.

use serde_json::{Value, json};

use crate::kinds::{self, CAPI, CAPI_BOOTSTRAP, CAPI_CONTROL_PLANE, CAPI_ETCD, CAPI_INFRASTRUCTURE, Effect, Reach};
use crate::model::{Cause, Change, FieldPath, ObjectKey, Segment};

const CONTROL_PLANE: (&str, &str) = (CAPI_CONTROL_PLANE, "KubeadmControlPlane");
const POOL: (&str, &str) = (CAPI, "MachineDeployment");
const CLUSTER: (&str, &str) = (CAPI, "Cluster");
const REPLACES: Effect = Effect::Replaces(Reach::Own);

/// `path` is below `spec`, with `=name` for a list entry. `null` is absent.
fn effect((group, kind): (&str, &str), path: &str, from: Value, to: Value) -> Effect {
    let segment = |name: &str| {
        name.strip_prefix('=').map_or_else(|| Segment::Field(name.into()), |it| Segment::entry("name", it))
    };
    let path = FieldPath(["spec"].into_iter().chain(path.split('.')).map(segment).collect());
    let [from, to] = [from, to].map(|value| Some(value).filter(|value| !value.is_null()));
    let change = Change { path, from, to, cause: Cause::Git, manager: None, time: None };
    kinds::effect(&ObjectKey::new(group, kind, "n", "a"), &change)
}

#[track_caller]
fn expect(kind: (&str, &str), expected: &Effect, paths: &[&str]) {
    for path in paths {
        assert_eq!(&effect(kind, path, json!("old"), json!("new")), expected, "{path}");
    }
}

#[test]
fn a_control_plane_rolls_for_its_version_its_template_and_its_kubeadm_settings() {
    let replacing = [
        "version",
        "machineTemplate.spec.infrastructureRef.name",
        "machineTemplate.infrastructureRef.name",
        "rollout.after",
        "rolloutAfter",
        "rollout.before.certificatesExpiryDays",
        "kubeadmConfigSpec.files.=motd.content",
        "kubeadmConfigSpec.preKubeadmCommands",
        "kubeadmConfigSpec.clusterConfiguration.apiServer.extraArgs.=v.value",
        "kubeadmConfigSpec.clusterConfiguration.etcd.local.imageTag",
        "kubeadmConfigSpec.joinConfiguration.nodeRegistration.kubeletExtraArgs.=v.value",
    ];
    expect(CONTROL_PLANE, &REPLACES, &replacing);
    let harmless = [
        "machineTemplate.metadata.labels.a",
        "machineTemplate.spec.deletion.nodeDrainTimeoutSeconds",
        "machineTemplate.nodeDrainTimeout",
        "machineTemplate.spec.readinessGates",
        "machineTemplate.spec.taints",
        "rollout.strategy.rollingUpdate.maxSurge",
        "rolloutStrategy.type",
        "remediation.maxRetry",
        "machineNaming.template",
        "kubeadmConfigSpec.joinConfiguration.discovery.bootstrapToken.token",
        "kubeadmConfigSpec.initConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds",
    ];
    expect(CONTROL_PLANE, &Effect::None, &harmless);
    expect(CONTROL_PLANE, &Effect::Scales, &["replicas"]);
    expect(CONTROL_PLANE, &Effect::Accompanies, &["kubeadmConfigSpec.clusterConfiguration.dns.imageTag"]);
    expect(CONTROL_PLANE, &Effect::Replaces(Reach::First), &["kubeadmConfigSpec.initConfiguration.skipPhases"]);
}

#[test]
fn what_is_added_or_dropped_in_a_control_plane_counts_by_its_value() {
    let none = Value::Null;
    let cases = [
        ("format", &none, json!("cloud-config"), Effect::None),
        ("format", &none, json!("ignition"), REPLACES),
        ("joinConfiguration.nodeRegistration.imagePullPolicy", &none, json!("IfNotPresent"), Effect::None),
        ("joinConfiguration.nodeRegistration.imagePullPolicy", &none, json!("Always"), REPLACES),
        ("files", &json!([]), Value::Null, Effect::None),
        ("joinConfiguration.nodeRegistration.taints", &none, json!([]), REPLACES),
        ("ntp.enabled", &none, json!(false), REPLACES),
        ("joinConfiguration", &json!({"a": 1}), Value::Null, Effect::Immutable),
        ("clusterConfiguration.controlPlaneEndpoint", &json!("a"), json!("b"), Effect::Immutable),
        ("clusterConfiguration.certificatesDir", &none, json!("/b"), Effect::Immutable),
        ("clusterConfiguration.caCertificateValidityPeriodDays", &json!(1), json!(2), Effect::Immutable),
        ("clusterConfiguration.etcd.external", &json!({"endpoints": ["a"]}), Value::Null, Effect::Immutable),
        ("clusterConfiguration.etcd.external.endpoints", &none, json!(["a"]), Effect::Immutable),
    ];
    for (path, from, to, expected) in cases {
        assert_eq!(effect(CONTROL_PLANE, &format!("kubeadmConfigSpec.{path}"), from.clone(), to), expected, "{path}");
    }
    assert_eq!(effect(CONTROL_PLANE, "rollout.after", json!("2026-01-01T00:00:00Z"), none), Effect::None);
}

#[test]
fn a_pool_rolls_for_four_fields_of_its_template_and_for_a_restart() {
    let replacing = [
        "template.spec.version",
        "template.spec.infrastructureRef.name",
        "template.spec.bootstrap.configRef.name",
        "template.spec.bootstrap.dataSecretName",
        "template.spec.failureDomain",
        "rollout.after",
    ];
    expect(POOL, &REPLACES, &replacing);
    let harmless = [
        "template.metadata.labels.a",
        "template.spec.deletion.nodeDrainTimeoutSeconds",
        "template.spec.nodeVolumeDetachTimeout",
        "template.spec.readinessGates",
        "template.spec.taints",
        "template.spec.minReadySeconds",
        "rollout.strategy.type",
        "remediation.maxInFlight",
        "machineNaming.template",
        "deletion.order",
    ];
    expect(POOL, &Effect::None, &harmless);
    expect(POOL, &Effect::Scales, &["replicas"]);
    expect(POOL, &Effect::Immutable, &["clusterName"]);
}

#[test]
fn etcd_and_templates_roll_for_their_content_and_health_checks_for_nothing() {
    expect((CAPI_ETCD, "EtcdadmCluster"), &REPLACES, &["infrastructureTemplate.name", "etcdadmConfigSpec.users"]);
    expect((CAPI_INFRASTRUCTURE, "NutanixMachineTemplate"), &REPLACES, &["template.spec.image.name"]);
    expect((CAPI_BOOTSTRAP, "KubeadmConfigTemplate"), &REPLACES, &["template.spec.files"]);
    expect((CAPI, "MachineHealthCheck"), &Effect::None, &["checks.nodeStartupTimeoutSeconds"]);
}

#[test]
fn a_topology_rolls_the_part_that_a_change_is_in() {
    let pool = "topology.workers.machineDeployments.=md-0";
    let field = |name: &str| format!("{pool}.{name}");
    expect(CLUSTER, &Effect::Replaces(Reach::Everything), &["topology.version", "topology.variables.=image.value"]);
    expect(CLUSTER, &Effect::Replaces(Reach::ControlPlane), &["topology.controlPlane.variables.overrides"]);
    expect(CLUSTER, &Effect::Replaces(Reach::Pool("md-0".into())), &[&field("class"), &field("failureDomain")]);
    expect(CLUSTER, &Effect::Scales, &["topology.controlPlane.replicas", &field("replicas")]);
    expect(CLUSTER, &Effect::None, &["paused", &field("metadata.labels.a"), &field("healthCheck.enabled")]);
    expect(CLUSTER, &Effect::Immutable, &["controlPlaneRef.name", "controlPlaneEndpoint.host"]);
    let entry = json!({"name": "md-0"});
    assert_eq!(effect(CLUSTER, pool, entry.clone(), Value::Null), Effect::RemovesPool("md-0".into()));
    assert_eq!(effect(CLUSTER, pool, Value::Null, entry), Effect::None);
}
