//! What `render` hands to `plan`: one unit's objects as git wants them.

use std::sync::Arc;

use serde_json::Value;

use super::{Digest, FieldPath, Labels, ObjectKey, ObjectType, Problem, Secrets, UnitId, VmCluster};

#[derive(Clone, Debug)]
pub struct Rendered {
    pub id: UnitId,
    /// `nutanix`, `vsphere`, `hypershift`, `kubekit`, a Cluster API provider's name, or empty for a shared manifest.
    pub provider: String,
    /// The root document's labels.
    pub labels: Labels,
    /// The Cluster or HostedCluster among `objects`, or the shared manifest itself.
    pub root: ObjectKey,
    /// The root carries the decommission annotation with its own name.
    pub decommission: bool,
    /// The spec names itself as its management cluster.
    pub self_managed: bool,
    /// Generated from a spec, so an object that is no longer here was removed on purpose.
    pub generated: bool,
    /// Why this rendering may change a cluster but not create one.
    pub not_creatable: Option<Problem>,
    pub objects: Vec<Desired>,
    /// A KubeKit cluster has this in place of `objects`.
    pub vms: Option<VmCluster>,
    pub secrets: Secrets,
    pub warnings: Vec<Problem>,
}

impl Rendered {
    pub fn new(id: UnitId, root: ObjectKey) -> Self {
        Self {
            id,
            provider: String::new(),
            labels: Labels::new(),
            root,
            decommission: false,
            self_managed: false,
            generated: false,
            not_creatable: None,
            objects: Vec::new(),
            vms: None,
            secrets: Secrets::default(),
            warnings: Vec::new(),
        }
    }

    pub fn object(&self, key: &ObjectKey) -> Option<&Desired> {
        self.objects.iter().find(|object| &object.key == key)
    }
}

/// One object. A template stands here under its first name, and its holders reference that name; the planner
/// chooses the name that is really used.
#[derive(Clone, Debug)]
pub struct Desired {
    pub key: ObjectKey,
    /// Without `status` and server-set metadata, and without plumbline's label and base annotation.
    pub body: Value,
    /// The worker group that this object belongs to, as the spec names it (`md-0`).
    pub pool: Option<String>,
    /// For a generated template: its name less the `-1`.
    pub template_stem: Option<String>,
    /// For a generated control plane, etcd cluster or pool: a digest of the values *in git* that shape its machines.
    /// Counts, metadata, live inputs and anything that depends on plumbline's version stay out, since a change to
    /// this digest is what lets machines be replaced without approval.
    pub inputs: Option<Digest>,
    /// Fields that are written when they are absent and never changed.
    pub create_only: Vec<FieldPath>,
    /// Fields that hold plumbline's own default, where an adopted cluster keeps what it came with.
    pub built_in: Vec<FieldPath>,
    /// Made for the control plane's Kubernetes version (the cloud controller), so it waits while that does.
    pub follows_control_plane: bool,
    /// Came from an encrypted file: no value of it is shown.
    pub sensitive: bool,
}

impl Desired {
    /// `None` when `body` lacks its `apiVersion`, `kind` or name.
    pub fn new(body: Value) -> Option<Self> {
        Some(Self::with_key(ObjectKey::of(&body)?, body))
    }

    /// `key` must be `body`'s.
    pub fn with_key(key: ObjectKey, body: Value) -> Self {
        Self {
            key,
            body,
            pool: None,
            template_stem: None,
            inputs: None,
            create_only: Vec::new(),
            built_in: Vec::new(),
            follows_control_plane: false,
            sensitive: false,
        }
    }

    pub fn object_type(&self) -> ObjectType {
        ObjectType::new(self.body["apiVersion"].as_str().unwrap_or_default(), &self.key.kind)
    }
}

/// What is known of an object outside git that a rendering reads.
#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    /// There is no cluster to ask: the value is "known at sync".
    Offline,
    /// Not read yet. The caller has noted the request and renders again, so any error will do.
    Pending,
    Absent,
    Present(Arc<Value>),
}

/// Credentials, Bundles and endpoints. Whatever a rendering asks for is watched, and a change renders it again.
pub trait LiveInputs {
    fn get(&self, object_type: &ObjectType, namespace: &str, name: &str) -> Input;
}

pub struct Offline;

impl LiveInputs for Offline {
    fn get(&self, _: &ObjectType, _: &str, _: &str) -> Input {
        Input::Offline
    }
}
