//! The part that an object plays in a cluster, and what a change to it does to machines.

use serde_json::Value;

use super::rules::emptiness_matters;
use super::{CAPI, CAPI_CONTROL_PLANE, CAPI_ETCD, CAPI_INFRASTRUCTURE, HYPERSHIFT, hypershift, is_template};
use crate::diff::is_empty;
use crate::model::{Change, FieldPath, ObjectKey, Segment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Cluster,
    Class,
    Infrastructure,
    Etcd,
    ControlPlane,
    Pool,
    MachineSet,
    Template,
    Other,
}

/// The order in which machines are replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Etcd,
    ControlPlane,
    Workers,
}

impl Role {
    pub fn of(key: &ObjectKey) -> Self {
        match (key.group.as_str(), key.kind.as_str()) {
            _ if is_template(key) => Self::Template,
            (CAPI, "Cluster") => Self::Cluster,
            (CAPI, "ClusterClass") => Self::Class,
            (CAPI, "MachineDeployment" | "MachinePool") | (HYPERSHIFT, "NodePool") => Self::Pool,
            (CAPI, "MachineSet") => Self::MachineSet,
            (CAPI_ETCD, "EtcdadmCluster") => Self::Etcd,
            (HYPERSHIFT, "HostedCluster" | "HostedControlPlane") => Self::ControlPlane,
            (CAPI_CONTROL_PLANE, kind) if kind.ends_with("ControlPlane") => Self::ControlPlane,
            (CAPI_INFRASTRUCTURE, kind) if kind.ends_with("Cluster") => Self::Infrastructure,
            _ => Self::Other,
        }
    }

    /// For a group of machines.
    pub fn stage(self) -> Option<Stage> {
        match self {
            Self::Etcd => Some(Stage::Etcd),
            Self::ControlPlane => Some(Stage::ControlPlane),
            Self::Pool => Some(Stage::Workers),
            _ => None,
        }
    }

    /// If one of these vanishes, another management cluster may have taken it.
    pub fn is_vital(self) -> bool {
        matches!(self, Self::Cluster | Self::Infrastructure | Self::Etcd | Self::ControlPlane)
    }
}

/// Whether deleting this object destroys machines or data.
pub fn deletion_destroys(key: &ObjectKey, object: &Value) -> bool {
    match Role::of(key) {
        Role::Pool | Role::MachineSet => object["spec"]["replicas"] != 0 || !is_empty(&object["status"]["replicas"]),
        Role::Other => {
            matches!(
                key.kind.as_str(),
                "Namespace"
                    | "CustomResourceDefinition"
                    | "PersistentVolumeClaim"
                    | "PersistentVolume"
                    | "BareMetalHost"
            ) || key.group.ends_with(CAPI) && (key.kind.ends_with("Machine") || key.kind.ends_with("MachinePool"))
        }
        role => role.is_vital(),
    }
}

/// Objects are created in this order, so that none waits for one that comes later.
pub fn creation_rank(key: &ObjectKey) -> u8 {
    match (Role::of(key), key.kind.as_str()) {
        (_, "Namespace" | "CustomResourceDefinition") => 0,
        (_, "Secret" | "ConfigMap") => 1,
        (Role::Template, _) => 2,
        (Role::Other, _) if key.group != CAPI && !key.group.starts_with("addons.") => 3,
        (Role::Infrastructure | Role::Class, _) => 4,
        (Role::Cluster, _) => 5,
        (Role::Etcd, _) => 6,
        (Role::ControlPlane, _) => 7,
        (Role::Pool | Role::MachineSet, _) => 8,
        (Role::Other, _) => 9,
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    Scales,
    Replaces(Reach),
    /// Replaces nothing itself, but belongs with the object's replacing changes while there are any.
    Accompanies,
    /// Takes this pool out of a Cluster's topology.
    RemovesPool(String),
    Immutable,
}

/// Whose machines a change replaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    Own,
    /// Only the machine that ran `kubeadm init`.
    First,
    ControlPlane,
    /// One pool of a Cluster's topology.
    Pool(String),
    AllPools,
    Everything,
}

/// What `change` to the object does. Where a kind is not known in detail, the answer errs towards `Replaces`.
pub fn effect(key: &ObjectKey, change: &Change) -> Effect {
    let path = &change.path;
    let is_blank = |value: &Option<Value>| value.as_ref().is_none_or(is_blank);
    if !path.is_under(&["spec"]) || is_blank(&change.from) && is_blank(&change.to) && !emptiness_matters(path) {
        return Effect::None;
    }
    let role = Role::of(key);
    match role {
        // New members mean new endpoints, and those replace the control plane's machines.
        Role::Etcd => Effect::Replaces(Reach::Own),
        Role::ControlPlane | Role::Pool | Role::MachineSet if path.is(&["spec", "replicas"]) => Effect::Scales,
        _ if key.group == HYPERSHIFT => hypershift::effect(key, change),
        Role::Template => Effect::Replaces(Reach::Own),
        Role::Class if path.is_under(&["spec", "availabilityGates"]) || names_health_check(path) => Effect::None,
        Role::Class => Effect::Replaces(Reach::Everything),
        Role::Cluster => cluster_effect(change),
        Role::Infrastructure if path.is_under(&["spec", "controlPlaneEndpoint"]) => fixed_once_set(change),
        Role::ControlPlane => control_plane_effect(change),
        Role::Pool => pool_effect(change),
        Role::Infrastructure | Role::MachineSet | Role::Other => Effect::None,
    }
}

/// `0` and `false` are values: only an empty string, list or map is the same as none to Cluster API.
fn is_blank(value: &Value) -> bool {
    !value.is_number() && !value.is_boolean() && is_empty(value)
}

pub(super) fn fixed_once_set(change: &Change) -> Effect {
    if change.from.as_ref().is_none_or(is_empty) { Effect::None } else { Effect::Immutable }
}

fn names_health_check(path: &FieldPath) -> bool {
    path.0
        .iter()
        .any(|segment| matches!(segment, Segment::Field(name) if name == "healthCheck" || name == "machineHealthCheck"))
}

/// The field names of a path below `spec`, with `*` for a list entry.
pub(super) fn below_spec(path: &FieldPath) -> Vec<&str> {
    let names = path.0.iter().skip(1).map(|segment| match segment {
        Segment::Field(name) => name.as_str(),
        Segment::Entry(_) => "*",
    });
    names.collect()
}

/// Setting a time asks for a rollout; dropping it does not.
fn when_set(change: &Change, reach: Reach) -> Effect {
    if change.to.is_some() { Effect::Replaces(reach) } else { Effect::None }
}

fn is_in_place(field: &str) -> bool {
    field.ends_with("Timeout")
        || matches!(field, "metadata" | "deletion" | "readinessGates" | "taints" | "minReadySeconds" | "machineNaming")
        || matches!(
            field,
            "strategy" | "rolloutStrategy" | "remediation" | "remediationStrategy" | "machineNamingStrategy"
        )
        || matches!(field, "healthCheck" | "machineHealthCheck" | "paused")
}

fn control_plane_effect(change: &Change) -> Effect {
    match below_spec(&change.path).as_slice() {
        ["rollout", "after" | "before", ..] | ["rolloutAfter" | "rolloutBefore", ..] => when_set(change, Reach::Own),
        ["rollout", ..] => Effect::None,
        ["machineTemplate", "spec", field, ..] | ["machineTemplate", field, ..] | [field, ..] if is_in_place(field) => {
            Effect::None
        }
        ["kubeadmConfigSpec", rest @ ..] => kubeadm_effect(rest, change),
        _ => Effect::Replaces(Reach::Own),
    }
}

fn kubeadm_effect(path: &[&str], change: &Change) -> Effect {
    let is_default = |default: &str| [&change.from, &change.to].into_iter().flatten().all(|value| value == default);
    match path {
        ["clusterConfiguration" | "initConfiguration" | "joinConfiguration"] if change.to.is_none() => {
            Effect::Immutable
        }
        ["clusterConfiguration", "controlPlaneEndpoint" | "certificatesDir" | "caCertificateValidityPeriodDays"] => {
            Effect::Immutable
        }
        ["clusterConfiguration", "etcd"] | ["clusterConfiguration", "etcd", "external"]
            if change.from.as_ref().is_some_and(|etcd| path.len() == 3 || !etcd["external"].is_null()) =>
        {
            Effect::Immutable
        }
        ["clusterConfiguration", "etcd", "external", "endpoints"] if change.from.is_none() => Effect::Immutable,
        ["clusterConfiguration", "dns", ..] => Effect::Accompanies,
        ["joinConfiguration", "discovery", ..] | [_, "timeouts", "controlPlaneComponentHealthCheckSeconds"] => {
            Effect::None
        }
        ["format"] if is_default("cloud-config") => Effect::None,
        [_, "nodeRegistration", "imagePullPolicy"] if is_default("IfNotPresent") => Effect::None,
        ["initConfiguration", ..] => Effect::Replaces(Reach::First),
        _ => Effect::Replaces(Reach::Own),
    }
}

fn pool_effect(change: &Change) -> Effect {
    match below_spec(&change.path).as_slice() {
        ["clusterName"] | ["template", "spec", "clusterName"] => Effect::Immutable,
        ["rollout", "after"] | ["rolloutAfter"] => when_set(change, Reach::Own),
        ["template", "spec", field, ..] if !is_in_place(field) => Effect::Replaces(Reach::Own),
        _ => Effect::None,
    }
}

fn cluster_effect(change: &Change) -> Effect {
    let pool = || {
        let entry = change.path.0.iter().find_map(|segment| match segment {
            Segment::Entry(key) => key.get("name")?.as_str(),
            Segment::Field(_) => None,
        });
        entry.unwrap_or_default().to_owned()
    };
    match below_spec(&change.path).as_slice() {
        ["controlPlaneRef" | "infrastructureRef" | "managedExternalEtcdRef"]
        | ["controlPlaneRef" | "infrastructureRef" | "managedExternalEtcdRef", "name" | "kind"]
        | ["controlPlaneEndpoint" | "clusterNetwork", ..] => fixed_once_set(change),
        ["topology"] => Effect::Immutable,
        ["topology", "controlPlane", "replicas"] | ["topology", "workers", _, "*", "replicas"] => Effect::Scales,
        ["topology", "workers", _, "*"] if change.to.is_none() => Effect::RemovesPool(pool()),
        ["topology", "workers", _, "*"] => Effect::None,
        ["topology", "workers"] | ["topology", "workers", _] if change.to.is_none() => Effect::RemovesPool(pool()),
        ["topology", "controlPlane", field, ..] | ["topology", "workers", _, "*", field, ..] if is_in_place(field) => {
            Effect::None
        }
        ["topology", "controlPlane", "rollout", "strategy", ..]
        | ["topology", "workers", _, "*", "rollout", "strategy", ..] => Effect::None,
        ["topology", "controlPlane", ..] => Effect::Replaces(Reach::ControlPlane),
        ["topology", "workers", _, "*", ..] => Effect::Replaces(Reach::Pool(pool())),
        ["topology", ..] => Effect::Replaces(Reach::Everything),
        _ => Effect::None,
    }
}

/// The changed field in a word or two, for "image changed".
pub fn subject(path: &FieldPath) -> String {
    let fields = below_spec(path);
    if let Some(at) = path.0.iter().position(|segment| matches!(segment, Segment::Entry(_)))
        && let Some([Segment::Field(list), Segment::Entry(key)]) = path.0.get(at.saturating_sub(1)..=at)
        && let Some(name) = key.values().find_map(Value::as_str)
    {
        let noun = match list.as_str() {
            "extraArgs" | "kubeletExtraArgs" => "flag",
            other => other.trim_end_matches('s'),
        };
        return format!("{noun} {name}");
    }
    match fields.as_slice() {
        ["template", "spec", "template"] => "image".to_owned(),
        [.., parent, "name" | "type" | "uuid" | "id" | "path" | "servers"] => (*parent).to_owned(),
        _ => path.last_field().to_owned(),
    }
}
