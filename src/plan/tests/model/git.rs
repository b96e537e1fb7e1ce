//! What the model's repository says, and a small renderer for it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Index, IndexMut};

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::kinds::{CAPI, CAPI_BOOTSTRAP, CAPI_CONTROL_PLANE, CAPI_ETCD, CAPI_INFRASTRUCTURE};
use crate::model::{
    ApprovalPolicy, CLUSTER_NAME_LABEL, Desired, Digest, FieldPath, Mode, ObjectKey, Policy, Rendered, UnitId, Window,
};

pub const NAMESPACE: &str = "n";
/// A machine with this image never gets ready.
pub const BAD_IMAGE: u32 = 9;
pub const ENDPOINTS: [&str; 6] = ["spec", "kubeadmConfigSpec", "clusterConfiguration", "etcd", "external", "endpoints"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cluster(pub usize);

impl Cluster {
    pub fn name(self) -> &'static str {
        ["a", "b", "c"][self.0]
    }

    /// Every object's name starts with its cluster's.
    pub fn of(key: &ObjectKey) -> Self {
        Self(usize::from(key.name.as_bytes()[0] - b'a'))
    }

    pub fn unit(self) -> UnitId {
        UnitId::cluster(NAMESPACE, self.name())
    }

    pub fn key(self) -> ObjectKey {
        ObjectKey::new(CAPI, "Cluster", NAMESPACE, self.name())
    }

    pub fn groups(self) -> impl Iterator<Item = Group> {
        Part::ALL.into_iter().map(move |part| Group(self, part))
    }
}

/// In the order in which they must roll.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Etcd,
    ControlPlane,
    Pool(usize),
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Etcd, Self::ControlPlane, Self::Pool(0), Self::Pool(1)];

    pub fn is_pool(self) -> bool {
        matches!(self, Self::Pool(_))
    }

    pub fn stage(self) -> usize {
        match self {
            Self::Etcd => 0,
            Self::ControlPlane => 1,
            Self::Pool(_) => 2,
        }
    }

    /// As plans name it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ControlPlane => "control plane",
            Self::Pool(number) => ["md0", "md1"][number],
        }
    }

    /// Where its object names its machine template.
    pub fn template_pointer(self) -> &'static str {
        match self {
            Self::Etcd => "/spec/infrastructureTemplate/name",
            Self::ControlPlane => "/spec/machineTemplate/spec/infrastructureRef/name",
            Self::Pool(_) => "/spec/template/spec/infrastructureRef/name",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group(pub Cluster, pub Part);

impl Group {
    pub fn key(self) -> ObjectKey {
        let (group, kind, ending) = match self.1 {
            Part::Etcd => (CAPI_ETCD, "EtcdadmCluster", "etcd"),
            Part::ControlPlane => (CAPI_CONTROL_PLANE, "KubeadmControlPlane", "cp"),
            Part::Pool(_) => (CAPI, "MachineDeployment", self.1.name()),
        };
        ObjectKey::new(group, kind, NAMESPACE, &[self.0.name(), ending].join("-"))
    }

    /// The group whose own object this is.
    pub fn of(key: &ObjectKey) -> Option<Self> {
        let part = match key.kind.as_str() {
            "EtcdadmCluster" => Part::Etcd,
            "KubeadmControlPlane" => Part::ControlPlane,
            "MachineDeployment" => Part::Pool(usize::from(key.name.ends_with('1'))),
            _ => return None,
        };
        Some(Self(Cluster::of(key), part))
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.0.name(), self.1.name())
    }
}

pub fn machine_template(name: &str) -> ObjectKey {
    ObjectKey::new(CAPI_INFRASTRUCTURE, "VmTemplate", NAMESPACE, name)
}

pub fn bootstrap_template(name: &str) -> ObjectKey {
    ObjectKey::new(CAPI_BOOTSTRAP, "KubeadmConfigTemplate", NAMESPACE, name)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// The minor version.
    Version,
    Image,
    /// 0 is absent.
    Flag,
    /// A flag that comes from the renderer, and not from git.
    BuiltIn,
    Count,
}

impl Field {
    pub const ALL: [Self; 5] = [Self::Version, Self::Image, Self::Flag, Self::BuiltIn, Self::Count];
    pub const OF_A_MACHINE: [Self; 4] = [Self::Version, Self::Image, Self::Flag, Self::BuiltIn];
    /// A commit that changes one of these asks for new machines.
    pub const INPUTS: [Self; 3] = [Self::Version, Self::Image, Self::Flag];
}

/// A value for each field of a group.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Shape<T = u32>(pub [T; 5]);

impl<T> Index<Field> for Shape<T> {
    type Output = T;

    fn index(&self, field: Field) -> &T {
        &self.0[field as usize]
    }
}

impl<T> IndexMut<Field> for Shape<T> {
    fn index_mut(&mut self, field: Field) -> &mut T {
        &mut self.0[field as usize]
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [version, image, flag, built_in, count] = self.0;
        write!(f, "{count}×(1.{version} image {image} flag {flag} built-in {built_in})")
    }
}

/// One cluster's files, and its entry in the Fleet.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub groups: BTreeMap<Part, Shape>,
    /// From a cluster spec, as opposed to plain manifests.
    pub generated: bool,
    pub in_git: bool,
    pub broken: bool,
    pub decommission: bool,
    pub mode: Mode,
    pub needs_approval: bool,
    pub wave: i32,
    /// Disruptions may start between midnight and noon only.
    pub has_window: bool,
}

/// The built-in flag that this release of plumbline gives to each stage.
pub type Renderer = [u32; 3];

impl Spec {
    pub fn policy(&self) -> Policy {
        let window =
            || Window { start: "0 0 * * *".into(), duration: SignedDuration::from_hours(12), time_zone: "UTC".into() };
        Policy {
            mode: self.mode,
            approval: if self.needs_approval { ApprovalPolicy::Required } else { ApprovalPolicy::Automatic },
            wave: self.wave,
            soak: SignedDuration::from_hours(1),
            windows: self.has_window.then(window).into_iter().collect(),
            ..Policy::default()
        }
    }

    pub fn wanted(&self, part: Part, renderer: Renderer) -> Option<Shape> {
        let mut shape = *self.groups.get(&part)?;
        shape[Field::BuiltIn] = if self.generated { renderer[part.stage()] } else { 0 };
        Some(shape)
    }

    pub fn render(&self, cluster: Cluster, renderer: Renderer) -> Rendered {
        let mut rendered = Rendered::new(cluster.unit(), cluster.key());
        (rendered.generated, rendered.decommission) = (self.generated, self.decommission);
        let control_plane = reference(&Group(cluster, Part::ControlPlane).key());
        rendered.objects.push(object(cluster.key(), json!({"controlPlaneRef": control_plane})));
        for group in cluster.groups() {
            if let Some(shape) = self.wanted(group.1, renderer) {
                rendered.objects.extend(self.render_group(group, shape));
            }
        }
        rendered
    }

    fn render_group(&self, group: Group, shape: Shape) -> Vec<Desired> {
        let key = group.key();
        let name = if self.generated { format!("{}-1", key.name) } else { key.name.clone() };
        let template = |template: ObjectKey, spec: Value| Desired {
            template_stem: self.generated.then(|| key.name.clone()),
            ..object(template, json!({"template": {"spec": spec}}))
        };
        let mut objects = vec![template(machine_template(&name), json!({"image": shape[Field::Image]}))];
        let (machines, version) = (reference(&machine_template(&name)), version(shape[Field::Version]));
        let flags = json!({"extraArgs": flags(shape[Field::Flag], shape[Field::BuiltIn])});
        let mut spec = match group.1 {
            Part::Etcd => json!({"infrastructureTemplate": machines, "etcdadmConfigSpec": flags}),
            Part::ControlPlane => json!({
                "version": version,
                "machineTemplate": {"spec": {"infrastructureRef": machines}},
                "kubeadmConfigSpec": {"clusterConfiguration": {"apiServer": flags}},
            }),
            Part::Pool(_) => {
                objects.push(template(bootstrap_template(&name), flags));
                let bootstrap = json!({"configRef": reference(&bootstrap_template(&name))});
                json!({"template": {"spec": {"version": version, "infrastructureRef": machines, "bootstrap": bootstrap}}})
            }
        };
        spec["replicas"] = shape[Field::Count].into();
        let mut own = object(key, spec);
        own.body["metadata"]["labels"] = json!({CLUSTER_NAME_LABEL: group.0.name()});
        own.inputs = self.generated.then(|| Digest::of(&Field::INPUTS.map(|field| shape[field])));
        if group.1 == Part::ControlPlane && self.groups.contains_key(&Part::Etcd) {
            *ENDPOINTS.iter().fold(&mut own.body, |parent, name| &mut parent[name]) = json!(["placeholder"]);
            own.create_only.push(FieldPath::fields(&ENDPOINTS));
        }
        objects.push(own);
        objects
    }
}

pub fn version(minor: u32) -> String {
    format!("v1.{minor}.0")
}

pub fn flags(flag: u32, built_in: u32) -> Value {
    let entry = |name: &str, value: u32| json!({"name": name, "value": value});
    [entry("built-in", built_in)].into_iter().chain((flag > 0).then(|| entry("flag", flag))).collect()
}

fn reference(key: &ObjectKey) -> Value {
    json!({"apiGroup": key.group, "kind": key.kind, "name": key.name})
}

pub fn object(key: ObjectKey, spec: Value) -> Desired {
    let metadata = json!({"namespace": NAMESPACE, "name": key.name});
    let mut body = json!({"apiVersion": api_version(&key), "kind": key.kind, "metadata": metadata});
    body["spec"] = spec;
    Desired::with_key(key, body)
}

pub fn api_version(key: &ObjectKey) -> String {
    format!("{}/v1beta2", key.group)
}
