//! The merge rules that are particular to Kubernetes and Cluster API.

use serde_json::Value;

use super::{CAPI, is_template};
use crate::diff::{Rules, Treatment};
use crate::model::{BASE_ANNOTATION, Desired, FIELD_MANAGER, FieldPath, Ignore, Segment};

pub const PAUSED_ANNOTATION: &str = "cluster.x-k8s.io/paused";
/// Beside `PAUSED_ANNOTATION` when the pause is plumbline's, which alone it may lift.
pub const OWN_PAUSE_ANNOTATION: &str = "plumbline.dev/paused-for";
pub const ETCD_UPGRADING_ANNOTATION: &str = "etcdcluster.cluster.x-k8s.io/upgrading";

/// Set by the server, or bookkeeping that is no part of what git declares.
const UNTRACKED_METADATA: [&str; 11] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generateName",
    "generation",
    "managedFields",
    "name",
    "namespace",
    "resourceVersion",
    "selfLink",
    "uid",
];
const UNTRACKED_ANNOTATIONS: [&str; 5] = [
    BASE_ANNOTATION,
    OWN_PAUSE_ANNOTATION,
    ETCD_UPGRADING_ANNOTATION,
    "kubectl.kubernetes.io/last-applied-configuration",
    "cluster.x-k8s.io/conversion-data",
];
const LEVER_ANNOTATIONS: [&str; 5] = [
    PAUSED_ANNOTATION,
    "cluster.x-k8s.io/skip-remediation",
    "machineset.cluster.x-k8s.io/skip-preflight-checks",
    "kubectl.kubernetes.io/restartedAt",
    "hypershift.openshift.io/restart-date",
];
const FREE_FORM_MAPS: [&str; 6] = ["labels", "annotations", "matchLabels", "data", "binaryData", "nodeLabels"];

pub struct KindRules<'a> {
    desired: &'a Desired,
    ignored: Vec<&'a str>,
}

impl<'a> KindRules<'a> {
    pub fn new(desired: &'a Desired, ignore: &'a [Ignore]) -> Self {
        let entries = ignore.iter().filter(|entry| entry.kind.eq_ignore_ascii_case(&desired.key.kind));
        Self {
            desired,
            ignored: entries.flat_map(|entry| &entry.paths).map(|path| path.trim_end_matches('/')).collect(),
        }
    }

    fn is_ignored(&self, path: &FieldPath) -> bool {
        !self.ignored.is_empty() && self.ignored.contains(&path.to_string().as_str())
    }
}

impl Rules for KindRules<'_> {
    fn treatment(&self, path: &FieldPath) -> Treatment {
        let field = path.last_field();
        let is_metadata = path.is(&["metadata", "*"]);
        let is_annotation = parent_field(path) == "annotations";
        if path.is(&["status"])
            || path.is(&["apiVersion"])
            || path.is(&["kind"])
            || is_metadata && UNTRACKED_METADATA.contains(&field)
            || is_annotation && UNTRACKED_ANNOTATIONS.contains(&field)
            || self.is_ignored(path)
        {
            return Treatment::Ignored;
        }
        // Cluster API moves a reference's version on by itself.
        if field == "apiVersion" && is_moving_reference(parent_field(path))
            || is_metadata && matches!(field, "finalizers" | "ownerReferences")
            || self.desired.create_only.contains(path)
        {
            Treatment::CreateOnly
        } else if self.desired.built_in.contains(path) {
            Treatment::BuiltIn
        } else if is_annotation && LEVER_ANNOTATIONS.contains(&field) || is_lever(path) {
            Treatment::Lever
        } else if field == "replicas" && (path.is(&["spec", "replicas"]) || path.is_under(&["spec", "topology"])) {
            // A NodePool is refused with both.
            if self.desired.body["spec"]["autoScaling"].is_null() { Treatment::Sticky } else { Treatment::Plain }
        } else {
            super::hypershift::treatment(self.desired, path)
        }
    }

    fn list_key(&self, path: &FieldPath) -> Option<&'static str> {
        match path.last_field() {
            "resourceTags" => Some("key"),
            _ if !self.desired.key.group.ends_with(CAPI) => None,
            "extraArgs" | "kubeletExtraArgs" | "extraVolumes" | "extraEnvs" | "users" | "variables" | "overrides" => {
                Some("name")
            }
            "files" => Some("path"),
            "machineDeployments" | "machinePools" if self.desired.key.kind == "ClusterClass" => Some("class"),
            "machineDeployments" | "machinePools" => Some("name"),
            _ => None,
        }
    }

    fn emptiness_matters(&self, path: &FieldPath) -> bool {
        emptiness_matters(path)
    }

    fn is_shared_map(&self, path: &FieldPath) -> bool {
        let field = path.last_field();
        matches!(path.0.last(), Some(Segment::Field(_)))
            && (FREE_FORM_MAPS.contains(&field) || matches!(field, "spec" | "metadata" | "rollout"))
    }

    fn is_intrusion(&self, path: &FieldPath, manager: &str) -> bool {
        let shapes_machines = path.is_under(&["spec", "kubeadmConfigSpec"])
            || path.is_under(&["spec", "etcdadmConfigSpec"])
            || is_template(&self.desired.key) && path.is_under(&["spec"]);
        manager.starts_with("kubectl") || shapes_machines && !is_controller(manager)
    }

    fn means_the_same(&self, path: &FieldPath, desired: &Value, live: &Value) -> bool {
        super::meaning::is_same(path, desired, live)
    }
}

pub(super) fn emptiness_matters(path: &FieldPath) -> bool {
    FREE_FORM_MAPS.contains(&parent_field(path))
        || path.last_field() == "taints" && parent_field(path) == "nodeRegistration"
}

fn parent_field(path: &FieldPath) -> &str {
    match path.0.iter().rev().nth(1) {
        Some(Segment::Field(name)) => name,
        _ => "",
    }
}

fn is_moving_reference(field: &str) -> bool {
    matches!(field, "infrastructureRef" | "controlPlaneRef" | "configRef" | "infrastructureTemplate")
}

fn is_lever(path: &FieldPath) -> bool {
    let field = path.last_field();
    path.is(&["spec", "*"]) && matches!(field, "paused" | "pausedUntil" | "rolloutAfter")
        || field == "after" && parent_field(path) == "rollout"
}

/// The field managers of Cluster API, its providers and the tools that install clusters.
fn is_controller(manager: &str) -> bool {
    matches!(manager, FIELD_MANAGER | "manager" | "clusterctl" | "before-first-apply" | "kube-apiserver")
        || ["capi", "capx", "capv", "cluster-api"].iter().any(|prefix| manager.starts_with(prefix))
        || ["controller", "operator"].iter().any(|word| manager.contains(word))
}

/// Paused by an operator or by `clusterctl move`.
pub fn is_paused(object: &Value) -> bool {
    let annotations = &object["metadata"]["annotations"];
    object["spec"]["paused"] == true
        || !annotations[PAUSED_ANNOTATION].is_null() && annotations[OWN_PAUSE_ANNOTATION].is_null()
        || super::hypershift::is_paused(object)
}

pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}
