//! What one document is, and under which topics the index lists it.

use std::sync::Arc;

use super::header::{PLUMBLINE, check_api_version, check_kind};
use super::index::{Tag, Topic};
use crate::kinds::{self, CAPI, EKS_ANYWHERE, HYPERSHIFT};
use crate::model::{API_VERSION, CLUSTER_NAME_LABEL, ObjectKey, Problem, Selector, group_of};
use crate::spec::yaml::{Document, KeyCase};
use crate::spec::{Bundle, ClusterPatch, Fleet, Manifest, Release, UnitKind, suggestion};

const EKS_DISTRO: &str = "distro.eks.amazonaws.com";
/// A KubeKit file has no API group; this one is only part of its key.
const KUBEKIT: &str = "kubekit";

#[derive(Clone)]
pub(super) struct Entry {
    pub key: Arc<ObjectKey>,
    pub tag: Tag,
    pub document: Document,
    pub role: Role,
    /// For a manifest: what it references that is planned with it, and everything else that it references.
    pub parts: Box<[Tag]>,
    pub uses: Box<[Tag]>,
    /// Set on an entry that is only remembered, because its file cannot be read any more.
    pub stale: Option<Arc<Problem>>,
}

#[derive(Clone)]
pub(super) enum Role {
    Root(UnitKind),
    Manifest,
    /// An EKS Anywhere document other than a Cluster.
    Input,
    Bundle(Arc<Bundle>),
    Fleet(Checked<Fleet>),
    Release(Box<Selector>, Checked<Release>),
    Patch(Box<Selector>, Checked<ClusterPatch>),
}

/// An invalid document stays in the index, since it must stop the clusters that it is meant for.
pub(super) type Checked<T> = Result<Arc<T>, Vec<Problem>>;

/// What decides a document's namespace beside the document itself.
pub(super) struct Scopes<'a> {
    pub kubekit_namespace: &'a str,
    /// Whether a CustomResourceDefinition, in git or else on the server, makes this group and kind cluster-scoped.
    pub defined_as_global: &'a (dyn Fn(&str, &str) -> bool + Sync),
}

impl Entry {
    /// `None` for a document that is skipped.
    pub fn read(document: Document, scopes: &Scopes<'_>) -> Result<Option<Self>, Problem> {
        let Some((key, role)) = identify(&document, scopes)? else { return Ok(None) };
        let mut references = Vec::new();
        if role.is_applied() && kinds::has_references(&key) {
            references = kinds::references(&key, &document.value());
        }
        let tags = |parts: bool| {
            let targets = references.iter().filter(|target| kinds::is_part(&key, target) == parts);
            targets.map(|target| Topic::Object(target).tag()).collect()
        };
        let (parts, uses) = (tags(true), tags(false));
        Ok(Some(Self { tag: Topic::Object(&key).tag(), key: Arc::new(key), document, role, parts, uses, stale: None }))
    }

    pub fn manifest(&self) -> Manifest {
        Manifest { key: self.key.clone(), document: self.document.clone() }
    }

    /// The cluster in its own namespace that a manifest says it belongs to.
    pub fn cluster_name(&self) -> Option<&str> {
        if !matches!(self.role, Role::Manifest) || self.key.namespace.is_empty() {
            return None;
        }
        let label = || self.document.root().at("/metadata/labels")?.get(CLUSTER_NAME_LABEL)?.text();
        self.document.text_at("/spec/clusterName").filter(|name| !name.is_empty()).or_else(label)
    }

    /// For a CustomResourceDefinition: the group and kind that it defines.
    pub fn defines(&self) -> Option<(&str, &str)> {
        let text = |pointer| self.document.text_at(pointer);
        self.key.is("apiextensions.k8s.io", "CustomResourceDefinition").then_some(())?;
        text("/spec/group").zip(text("/spec/names/kind"))
    }

    pub fn topics(&self) -> Vec<Tag> {
        let ObjectKey { namespace, name, .. } = &*self.key;
        let mut topics: Vec<_> = self.parts.iter().map(|part| Topic::Holders(*part).tag()).collect();
        let topic = match &self.role {
            Role::Root(UnitKind::EksAnywhere) => Some(Topic::Roots(None, name).tag()),
            Role::Root(_) => Some(Topic::Roots(Some(namespace), name).tag()),
            Role::Manifest => self.cluster_name().map(|cluster| Topic::Members(namespace, cluster).tag()),
            Role::Input => None,
            Role::Bundle(_) => Some(Topic::Bundles.tag()),
            Role::Fleet(_) => Some(Topic::Fleet.tag()),
            Role::Release(..) => Some(Topic::Releases(&Release::minor_of(&self.document)).tag()),
            Role::Patch(selector, _) => Some(match self.document.text_at("/spec/clusterName") {
                Some(name) => Topic::NamedPatches(name).tag(),
                None => Topic::Patches(selector.match_labels.first_key_value()).tag(),
            }),
        };
        topics.extend(topic);
        topics.extend(self.defines().map(|(group, kind)| Topic::Definition(group, kind).tag()));
        topics
    }

    /// What is wrong with the document on its own.
    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        let invalid = match &self.role {
            Role::Fleet(Err(problems)) | Role::Release(_, Err(problems)) | Role::Patch(_, Err(problems)) => {
                &problems[..]
            }
            _ => &[],
        };
        self.document.faults().iter().chain(invalid)
    }

    /// Whether giving both is giving one twice.
    pub fn equals(&self, other: &Self) -> bool {
        self.document.fingerprint() == other.document.fingerprint()
            || (self.role.is_applied() && self.manifest().body() == other.manifest().body())
    }

    /// `file:line`.
    pub fn place(&self) -> String {
        format!("{}:{}", self.document.file(), self.document.root().line)
    }
}

impl Role {
    pub fn is_applied(&self) -> bool {
        matches!(self, Self::Manifest | Self::Root(UnitKind::Manifests))
    }
}

fn identify(document: &Document, scopes: &Scopes<'_>) -> Result<Option<(ObjectKey, Role)>, Problem> {
    let (api_version, kind) = (document.api_version(), document.kind());
    let group = group_of(api_version);
    match (api_version, kind) {
        ("", "") if document.root().text().is_some_and(|text| text.contains("apiVersion:")) => {
            return Err(
                document.problem_at("", "the document is one piece of text: each colon needs a plain space after it")
            );
        }
        ("", "") => return Ok(None),
        ("", "cluster") => return kubekit(document, scopes).map(Some),
        ("", _) => return Err(document.problem_at("/kind", "the document has a kind but no apiVersion")),
        (_, "") => return Err(document.problem_at("/apiVersion", "the document has an apiVersion but no kind")),
        _ if is_for_another_tool(document, group, kind) => return Ok(None),
        _ => {}
    }
    check_api_version(document)?;
    check_kind(document)?;
    let role = match (group, kind) {
        (PLUMBLINE, _) => return own_document(document).map(Some),
        (EKS_ANYWHERE, "Cluster") => Role::Root(UnitKind::EksAnywhere),
        (EKS_ANYWHERE | EKS_DISTRO, _) => Role::Input,
        (CAPI, "Cluster") | (HYPERSHIFT, "HostedCluster" | "HostedControlPlane") => Role::Root(UnitKind::Manifests),
        _ => Role::Manifest,
    };
    let namespace = match document.text_at("/metadata/namespace") {
        _ if kinds::is_cluster_scoped(group, kind) || (scopes.defined_as_global)(group, kind) => "",
        None | Some("") => "default",
        Some(namespace) => namespace,
    };
    let key = ObjectKey::new(group, kind, namespace, name_of(document)?);
    let is_bundle = matches!((group, kind), (EKS_ANYWHERE, "Bundles" | "EKSARelease") | (EKS_DISTRO, "Release"));
    let role = if is_bundle { Role::Bundle(Arc::new(Bundle::new(key.clone(), document.clone()))) } else { role };
    Ok(Some((key, role)))
}

fn name_of(document: &Document) -> Result<&str, Problem> {
    match document.name() {
        "" => Err(document.problem_at("/metadata/name", format!("the {} has no metadata.name", document.kind()))),
        name => Ok(name),
    }
}

fn is_for_another_tool(document: &Document, group: &str, kind: &str) -> bool {
    let local = document.text_at("/metadata/annotations/config.kubernetes.io~1local-config") == Some("true");
    local
        || group.ends_with(".fluxcd.io")
        || matches!(group, "fluxcd.controlplane.io" | "kustomize.config.k8s.io")
        || (group == "argoproj.io" && matches!(kind, "Application" | "ApplicationSet" | "AppProject" | "ArgoCD"))
}

fn kubekit(document: &Document, scopes: &Scopes<'_>) -> Result<(ObjectKey, Role), Problem> {
    let name = document.text_at("/name").filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| document.problem_at("/name", "the KubeKit cluster has no name"))?;
    // As in its VMs' names, so that two spellings cannot share one state.
    let name = crate::spec::kubekit::dashed(name);
    Ok((ObjectKey::new(KUBEKIT, "cluster", scopes.kubekit_namespace, &name), Role::Root(UnitKind::KubeKit)))
}

fn own_document(document: &Document) -> Result<(ObjectKey, Role), Problem> {
    // Where the selector itself is at fault, the document may be meant for any cluster.
    let selector = || {
        let selector = document.read_at::<Selector>("/spec/selector", KeyCase::Exact).ok();
        Box::new(selector.filter(|selector| selector.check().is_ok()).unwrap_or_default())
    };
    let kind = document.kind();
    let (name, role) = match kind {
        "Fleet" => (document.name(), Role::Fleet(checked(document, Fleet::read))),
        "Release" => (name_of(document)?, Role::Release(selector(), checked(document, Release::read))),
        "ClusterPatch" => (name_of(document)?, Role::Patch(selector(), checked(document, ClusterPatch::read))),
        _ => {
            let likely = suggestion(kind, ["Fleet", "Release", "ClusterPatch"]);
            return Err(document.problem_at("/kind", format!("{PLUMBLINE} has no kind {kind:?} for git{likely}")));
        }
    };
    Ok((ObjectKey::new(PLUMBLINE, kind, "", name), role))
}

fn checked<T>(document: &Document, read: fn(&Document) -> Result<T, Vec<Problem>>) -> Checked<T> {
    if document.api_version() != API_VERSION {
        return Err(vec![document.problem_at("/apiVersion", format!("apiVersion must be {API_VERSION}"))]);
    }
    read(document).map(Arc::new)
}
