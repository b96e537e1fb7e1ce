//! A builder for one cluster.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::{CONTROL_PLANE, ETCD, eks_anywhere, manifests, merge};
use crate::{Files, yaml};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// An EKS Anywhere spec.
    Nutanix,
    /// An EKS Anywhere spec.
    VSphere,
    /// Cluster API v1beta2 manifests on Nutanix.
    Plain,
    PlainV1Beta1,
}

#[derive(Clone, Debug)]
pub(super) struct Group {
    pub name: String,
    pub count: Option<u32>,
    pub image: String,
    /// A pool's own minor version.
    pub version: Option<String>,
    pub autoscaling: Option<(u32, u32)>,
    pub group_patches: Vec<Value>,
    pub machine_patches: Vec<Value>,
}

impl Group {
    fn new(name: &str, count: u32) -> Self {
        let (version, autoscaling, group_patches, machine_patches) = Default::default();
        let (name, image) = (name.to_owned(), "ubuntu".to_owned());
        Self { name, count: Some(count), image, version, autoscaling, group_patches, machine_patches }
    }

    pub fn is_pool(&self) -> bool {
        self.name != CONTROL_PLANE && self.name != ETCD
    }
}

/// One cluster. It starts at Kubernetes 1.33 with the groups `cp` and `md-0`, of 3 machines each.
///
/// Each method gives a changed copy. One that names a group that is not there panics.
#[derive(Clone, Debug)]
#[must_use]
pub struct Spec {
    pub name: String,
    pub format: Format,
    pub(super) version: String,
    pub(super) endpoint: String,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) annotations: BTreeMap<String, String>,
    pub(super) groups: Vec<Group>,
    /// Merge patches for all documents of a kind.
    patches: Vec<(String, Value)>,
    kustomization: Option<Value>,
}

impl Spec {
    pub fn nutanix(name: &str) -> Self {
        Self::new(name, Format::Nutanix)
    }

    pub fn vsphere(name: &str) -> Self {
        Self::new(name, Format::VSphere)
    }

    pub fn plain(name: &str) -> Self {
        Self::new(name, Format::Plain)
    }

    /// The endpoint is an address that follows from the name. EKS Anywhere refuses a name of one letter.
    pub fn new(name: &str, format: Format) -> Self {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        let [a, b, c, ..] = hasher.finish().to_le_bytes();
        Self {
            name: name.to_owned(),
            format,
            version: "1.33".to_owned(),
            endpoint: format!("10.{}.{b}.{}", a | 128, 1 + c % 250),
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            groups: vec![Group::new(CONTROL_PLANE, 3), Group::new("md-0", 3)],
            patches: Vec::new(),
            kustomization: None,
        }
    }

    /// A minor version such as `1.34`. Image names follow it.
    pub fn version(&self, minor: &str) -> Self {
        self.changed(|spec| spec.version = minor.to_owned())
    }

    pub fn endpoint(&self, address: &str) -> Self {
        self.changed(|spec| spec.endpoint = address.to_owned())
    }

    /// Moves the endpoint into 127.0.0.0/8. Cluster API's real controllers dial it.
    pub fn on_loopback(&self) -> Self {
        self.endpoint(&format!("127.{}", self.endpoint.split_once('.').unwrap_or_default().1))
    }

    pub fn label(&self, key: &str, value: &str) -> Self {
        self.changed(|spec| drop(spec.labels.insert(key.to_owned(), value.to_owned())))
    }

    pub fn annotation(&self, key: &str, value: &str) -> Self {
        self.changed(|spec| drop(spec.annotations.insert(key.to_owned(), value.to_owned())))
    }

    pub fn decommissioned(&self) -> Self {
        self.annotation("plumbline.dev/decommission", &self.name)
    }

    pub fn pool(&self, name: &str, count: u32) -> Self {
        self.changed(|spec| spec.groups.push(Group::new(name, count)))
    }

    pub fn without_pool(&self, name: &str) -> Self {
        self.changed(|spec| spec.groups.retain(|group| group.name != name))
    }

    /// Adds the group `etcd`. Only EKS Anywhere specs have it.
    pub fn external_etcd(&self) -> Self {
        self.pool(ETCD, 3)
    }

    /// The image becomes `IMAGE-kube-1-33`, since EKS Anywhere wants the version in its name.
    pub fn image(&self, group: &str, image: &str) -> Self {
        self.in_group(group, |group| group.image = image.to_owned())
    }

    pub fn count(&self, group: &str, count: u32) -> Self {
        self.in_group(group, |group| group.count = Some(count))
    }

    pub fn without_count(&self, pool: &str) -> Self {
        self.in_group(pool, |group| group.count = None)
    }

    pub fn autoscaled(&self, pool: &str, min: u32, max: u32) -> Self {
        self.without_count(pool).in_group(pool, |group| group.autoscaling = Some((min, max)))
    }

    pub fn pool_version(&self, pool: &str, minor: &str) -> Self {
        self.in_group(pool, |group| group.version = Some(minor.to_owned()))
    }

    /// Merges into a group's entry in an EKS Anywhere `Cluster`, or into the spec of a plain control plane or pool.
    pub fn group(&self, group: &str, patch: Value) -> Self {
        self.in_group(group, |group| group.group_patches.push(patch))
    }

    /// Merges into the spec of a group's machine config, or into that of the machines in its plain template.
    pub fn machine(&self, group: &str, patch: Value) -> Self {
        self.in_group(group, |group| group.machine_patches.push(patch))
    }

    /// Merges into every document of a kind.
    pub fn patch(&self, kind: &str, patch: Value) -> Self {
        self.changed(|spec| spec.patches.push((kind.to_owned(), patch)))
    }

    /// Adds a kustomization that lists the cluster's file, and has these further fields.
    pub fn kustomized(&self, fields: Value) -> Self {
        self.changed(|spec| spec.kustomization = Some(fields))
    }

    pub fn minor(&self) -> &str {
        &self.version
    }

    /// Each group's name, with its count and the full name of its image.
    pub fn machines(&self) -> BTreeMap<String, (Option<u32>, String)> {
        self.groups.iter().map(|group| (group.name.clone(), (group.count, self.image_of(group)))).collect()
    }

    pub fn documents(&self) -> Vec<Value> {
        let mut documents = match self.format {
            Format::Nutanix | Format::VSphere => eks_anywhere::documents(self),
            Format::Plain | Format::PlainV1Beta1 => manifests::documents(self),
        };
        for (kind, patch) in &self.patches {
            let of_kind = documents.iter_mut().filter(|document| document["kind"] == *kind);
            assert!(of_kind.map(|document| merge(document, patch)).count() > 0, "{} has no {kind}", self.name);
        }
        documents
    }

    pub fn yaml(&self) -> String {
        yaml::stream(&self.documents())
    }

    /// Where the cluster's files go in a repository.
    pub fn folder(&self) -> String {
        format!("clusters/{}", self.name)
    }

    pub fn file(&self) -> String {
        format!("{}/cluster.yaml", self.folder())
    }

    pub fn files(&self) -> Files {
        let mut files = Files::from([(self.file(), self.yaml())]);
        if let Some(fields) = &self.kustomization {
            let mut kustomization = json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": ["cluster.yaml"]});
            merge(&mut kustomization, fields);
            files.insert(format!("{}/kustomization.yaml", self.folder()), yaml::stream(&[kustomization]));
        }
        files
    }

    pub(super) fn minor_of<'a>(&'a self, group: &'a Group) -> &'a str {
        group.version.as_deref().unwrap_or(&self.version)
    }

    pub(super) fn image_of(&self, group: &Group) -> String {
        format!("{}-kube-{}", group.image, self.minor_of(group).replace('.', "-"))
    }

    /// Metadata for the root document.
    pub(super) fn mark(&self, root: &mut Value) {
        for (field, entries) in [("labels", &self.labels), ("annotations", &self.annotations)] {
            if !entries.is_empty() {
                merge(&mut root["metadata"], &json!({field: entries}));
            }
        }
    }

    fn changed(&self, edit: impl FnOnce(&mut Self)) -> Self {
        let mut spec = self.clone();
        edit(&mut spec);
        spec
    }

    fn in_group(&self, name: &str, edit: impl FnOnce(&mut Group)) -> Self {
        self.changed(|spec| match spec.groups.iter_mut().find(|group| group.name == name) {
            Some(group) => edit(group),
            None => panic!("{} has no group {name}", self.name),
        })
    }
}

pub(super) fn patched(mut value: Value, patches: &[Value]) -> Value {
    patches.iter().for_each(|patch| merge(&mut value, patch));
    value
}
