//! What `spec` hands to `render`: everything in git that one cluster, or one shared manifest, is made from.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::yaml::Document;
use super::{ClusterPatch, Manifest, Release};
use crate::model::{DECOMMISSION_ANNOTATION, Labels, ObjectKey, Problem, UnitId};

pub const DEFAULT_FLEET_NAMESPACE: &str = "eksa-system";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnitKind {
    EksAnywhere,
    /// A Cluster API Cluster, a HostedCluster or HostedControlPlane, or a shared manifest.
    Manifests,
    KubeKit,
}

#[derive(Clone, Debug)]
pub struct Unit {
    /// For an EKS Anywhere spec, its namespace is the Fleet's: where the generated objects go.
    pub id: UnitId,
    pub kind: UnitKind,
    /// The root's labels.
    pub labels: Labels,
    /// A file that it used, or one in its folder, cannot be read: it stays as it is.
    pub unreadable: Option<Problem>,
    /// Faults of YAML and of grouping: duplicates, and clashes of names or endpoints. Warnings too.
    pub problems: Vec<Problem>,
    /// Shared manifests that must exist first.
    pub needs: Vec<UnitId>,
    pub root: Document,
    /// The EKS Anywhere documents that the root references and that exist.
    pub inputs: Vec<Document>,
    /// What is applied as written, in key order: for `UnitKind::Manifests` the root too.
    pub manifests: Vec<Manifest>,
    /// For each minor version that the cluster uses, the most specific Release that selects it.
    pub releases: Vec<Arc<Release>>,
    /// Every `Bundles`, `EKSARelease` and EKS Distro `Release` in git.
    pub bundles: Arc<[Arc<Bundle>]>,
    /// The patches that select it, in order of name.
    pub patches: Vec<Arc<ClusterPatch>>,
}

/// One of EKS Anywhere's large release documents, which many clusters read.
#[derive(Debug)]
pub struct Bundle {
    pub key: ObjectKey,
    pub document: Document,
    value: OnceLock<Arc<Value>>,
}

impl Bundle {
    pub fn new(key: ObjectKey, document: Document) -> Self {
        Self { key, document, value: OnceLock::new() }
    }

    /// Built once. A bare `kubeVersion: 1.30` is text in it.
    pub fn value(&self) -> &Arc<Value> {
        self.value.get_or_init(|| Arc::new(self.document.root().value()))
    }
}

impl Unit {
    /// A unit of `root` alone.
    pub fn new(id: UnitId, kind: UnitKind, root: Document) -> Self {
        Self {
            id,
            kind,
            labels: root.root().at("/metadata/labels").map(|labels| labels.labels()).unwrap_or_default(),
            unreadable: None,
            problems: Vec::new(),
            needs: Vec::new(),
            root,
            inputs: Vec::new(),
            manifests: Vec::new(),
            releases: Vec::new(),
            bundles: Arc::default(),
            patches: Vec::new(),
        }
    }

    pub fn input(&self, kind: &str, name: &str) -> Option<&Document> {
        self.inputs.iter().find(|input| input.kind() == kind && input.name() == name)
    }

    pub fn release(&self, minor: &str) -> Option<&Release> {
        self.releases.iter().map(Arc::as_ref).find(|release| release.minor == minor)
    }

    pub fn bundle(&self, group: &str, kind: &str, name: &str) -> Option<&Bundle> {
        self.bundles.iter().map(Arc::as_ref).find(|bundle| bundle.key.is(group, kind) && bundle.key.name == name)
    }

    /// Whether the root asks for the cluster's deletion. Naming another cluster is an error: it was copied by mistake.
    pub fn decommission(&self) -> Result<bool, Problem> {
        let annotation =
            self.root.root().at("/metadata/annotations").and_then(|all| {
                all.entries().find_map(|(key, value)| (key == DECOMMISSION_ANNOTATION).then_some(value))
            });
        match (annotation, &self.id) {
            (None, _) => Ok(false),
            (Some(given), UnitId::Cluster { name, .. }) if given.text() == Some(name) => Ok(true),
            (Some(given), UnitId::Cluster { name, .. }) => {
                let message =
                    format!("{DECOMMISSION_ANNOTATION} must be this cluster's own name, {name:?}, or be absent");
                Err(self.root.problem_on(given, message))
            }
            (Some(given), UnitId::Shared(_)) => Err(self
                .root
                .problem_on(given, format!("{DECOMMISSION_ANNOTATION} belongs on a cluster's root document"))),
        }
    }
}
