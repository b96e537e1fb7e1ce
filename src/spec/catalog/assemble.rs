//! One unit from the index: a root, what it references, what names it, and what it waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash as _, Hasher as _};

use super::claims::Claim;
use super::entry::{Entry, Role};
use super::file::folder_of;
use super::index::{Tag, Topic, View};
use crate::kinds::{self, CAPI, CAPI_CONTROL_PLANE, CAPI_ETCD, CAPI_INFRASTRUCTURE, HYPERSHIFT};
use crate::model::{ObjectKey, Problem, UnitId};
use crate::spec::yaml::{Document, Node};
use crate::spec::{Unit, UnitKind, closest};

/// A misspelt reference is compared with this many documents on each side of its own.
const NEIGHBOURS: usize = 100;

pub(super) struct Assembly<'a> {
    pub view: &'a View<'a>,
    pub unit: Unit,
    pub claims: Vec<Claim>,
    /// The objects that it waits for where they are shared units, and the kinds whose definitions it waits for.
    pub wanted: Vec<Tag>,
    pub kinds: BTreeSet<(String, String)>,
    /// Of everything that it is made from, less comments and places.
    substance: DefaultHasher,
}

pub(super) struct Assembled {
    pub unit: Unit,
    pub claims: Vec<Claim>,
    pub substance: u64,
}

/// `None` when git has no such unit. `hidden` is a damaged file that may hold a Release or a ClusterPatch.
pub(super) fn assemble(view: &View<'_>, id: &UnitId, hidden: Option<&Problem>) -> Option<Assembled> {
    let roots = match id {
        UnitId::Cluster { namespace, name } => view.roots(namespace, name),
        UnitId::Shared(key) => view.shared(Topic::Object(key).tag()).into_iter().collect(),
    };
    let (root, rivals) = roots.split_first()?;
    let kind = if let Role::Root(kind) = root.role { kind } else { UnitKind::Manifests };
    let unit = Unit::new(id.clone(), kind, root.document.clone());
    let (claims, wanted, kinds, substance) = Default::default();
    let mut assembly = Assembly { view, unit, claims, wanted, kinds, substance };
    for rival in rivals {
        let message = format!("the cluster {id} is also at {}", root.place());
        assembly.unit.problems.push(rival.document.problem_at("/metadata/name", message));
    }
    let mut holders = Vec::new();
    match kind {
        UnitKind::Manifests => holders.push(*root),
        UnitKind::KubeKit => assembly.add_kubekit(root),
        UnitKind::EksAnywhere => assembly.add_eks_anywhere(root, hidden),
    }
    match id {
        UnitId::Cluster { namespace, name } => holders.extend(view.list(&Topic::Members(namespace, name))),
        UnitId::Shared(_) => assembly.refuse_stray(root),
    }
    assembly.add_manifests(holders);
    Some(assembly.finish())
}

impl<'a> Assembly<'a> {
    /// Makes the unit depend on `entry`, and share its faults.
    pub fn rely_on(&mut self, entry: &Entry) {
        let index = self.view.index;
        self.view.get(entry.tag);
        entry.document.fingerprint().hash(&mut self.substance);
        index.is_sensitive(entry.tag).hash(&mut self.substance);
        self.unit.problems.extend(entry.problems().chain(index.conflict(entry.tag)).cloned());
        self.stop_for(index.stale(entry.tag));
    }

    pub fn stop_for(&mut self, damage: Option<&Problem>) {
        if self.unit.unreadable.is_none() {
            self.unit.unreadable = damage.cloned();
        }
    }

    fn add_kubekit(&mut self, root: &Entry) {
        self.rely_on(root);
        let named = root.document.text_at("/metadata/annotations/plumbline.dev~1credentials");
        let secret = ObjectKey::new("", "Secret", &root.key.namespace, named.unwrap_or("kubekit-vsphere"));
        self.wanted.push(Topic::Object(&secret).tag());
    }

    /// Adds `holders` with their parts, and the parts of those.
    fn add_manifests(&mut self, mut holders: Vec<&'a Entry>) {
        let mut found = BTreeMap::new();
        while let Some(entry) = holders.pop() {
            if found.insert(&entry.key, entry).is_none() {
                let before = holders.len();
                holders.extend(entry.parts.iter().filter_map(|part| self.view.get(*part)));
                if holders.len() - before < entry.parts.len() {
                    self.report_absent_parts(entry);
                }
            }
        }
        for entry in found.into_values() {
            self.rely_on(entry);
            self.wanted.extend(&entry.uses);
            self.will_write(&entry.key);
            self.claim_manifest(entry);
            self.unit.manifests.push(entry.manifest());
        }
    }

    /// The object's namespace and kind must exist first.
    pub fn will_write(&mut self, key: &ObjectKey) {
        if !key.namespace.is_empty() {
            self.wanted.push(Topic::Object(&ObjectKey::new("", "Namespace", "", &key.namespace)).tag());
        }
        if self.view.index.list(&Topic::Definition(&key.group, &key.kind)).next().is_some() {
            self.kinds.insert((key.group.clone(), key.kind.clone()));
        }
    }

    fn claim_manifest(&mut self, entry: &Entry) {
        let (key, document) = (&entry.key, &entry.document);
        if kinds::is_template(key) || key.is("", "ConfigMap") {
            self.claims.push(Claim::shared(entry));
        } else {
            self.claims.push(Claim::object(ObjectKey::clone(key), document));
        }
        let host = "/spec/controlPlaneEndpoint/host";
        if self.unit.id.is_cluster() && key.group.ends_with(CAPI) {
            self.claims.extend(Claim::endpoint(document, host, document.text_at("/spec/controlPlaneEndpoint/port")));
        }
    }

    /// A part may exist only in the management cluster, but one with a namesake that nothing uses is a slip.
    fn report_absent_parts(&mut self, holder: &Entry) {
        if holder.key.is(CAPI, "Cluster") && holder.document.root().at("/spec/topology").is_some() {
            return;
        }
        for target in kinds::references(&holder.key, &holder.document.value()) {
            if kinds::is_part(&holder.key, &target) && self.view.get(Topic::Object(&target).tag()).is_none() {
                let document = &holder.document;
                let place = document.root().get("spec").and_then(|spec| reference_in(spec, &target));
                let likely = self.likely(document, &target, |entry| self.view.shared(entry.tag).is_some());
                let message = format!("{target} is not in git{}", likely.as_deref().unwrap_or_default());
                let problem = document.problem_on(place.unwrap_or(document.root()), message);
                self.unit.problems.push(if likely.is_some() { problem } else { problem.into_warning() });
            }
        }
    }

    /// What `document` may mean by `target`, among the documents near it.
    pub fn likely(&self, document: &Document, target: &ObjectKey, fits: impl Fn(&Entry) -> bool) -> Option<String> {
        let entries = &self.view.index.files.get(document.file())?.entries;
        let own =
            entries.partition_point(|entry| entry.stale.is_none() && entry.document.root().line < document.root().line);
        let nearby = entries.iter().skip(own.saturating_sub(NEIGHBOURS)).take(2 * NEIGHBOURS);
        let keys: Vec<_> =
            nearby.filter(|entry| entry.key.group == target.group && fits(entry)).map(|entry| &entry.key).collect();
        let same_kind = || keys.iter().filter(|key| key.kind == target.kind);
        if let Some(elsewhere) = same_kind().find(|key| key.name == target.name) {
            return Some(format!("; there is one in the namespace {:?}", elsewhere.namespace));
        }
        let kinds = keys.iter().filter(|key| key.name == target.name).map(|key| key.kind.as_str());
        let name = closest(&target.name, same_kind().map(|key| key.name.as_str()));
        name.or_else(|| closest(&target.kind, kinds)).map(|likely| format!("; did you mean {likely:?}?"))
    }

    /// Applied on its own, a piece of a cluster would change machines past every guard.
    fn refuse_stray(&mut self, entry: &Entry) {
        let (key, document) = (&*entry.key, &entry.document);
        let (group, kind) = (key.group.as_str(), key.kind.as_str());
        let problem = if let Some(cluster) = entry.cluster_name().filter(|_| group == CAPI || group == HYPERSHIFT) {
            let root_kind = if group == CAPI { "Cluster" } else { "HostedCluster" };
            let likely = self.likely(document, &ObjectKey::new(group, root_kind, &key.namespace, cluster), |_| true);
            let message =
                format!("{key} belongs to the cluster {cluster:?}, which is not in git{}", likely.unwrap_or_default());
            document.problem_at("/spec/clusterName", message)
        } else if matches!(group, CAPI_CONTROL_PLANE | CAPI_ETCD | CAPI_INFRASTRUCTURE)
            && (kind.ends_with("ControlPlane") || kind.ends_with("Cluster"))
        {
            document.problem_at("/metadata/name", format!("no Cluster in git references {key}"))
        } else {
            return;
        };
        self.unit.problems.push(problem);
    }

    fn add_needs(&mut self) {
        self.view.note(&Topic::Definitions);
        for (group, kind) in &self.kinds {
            self.wanted.extend(self.view.list(&Topic::Definition(group, kind)).iter().map(|entry| entry.tag));
        }
        self.wanted.sort_unstable();
        self.wanted.dedup();
        // Shared units wait only for kinds that reference nothing, so that no two wait for each other.
        let id = &self.unit.id;
        let needed = self.wanted.iter().filter_map(|tag| self.view.shared(*tag));
        let needed = needed.filter(|entry| id.is_cluster() || !kinds::has_references(&entry.key));
        let needs = needed.map(|entry| UnitId::Shared(ObjectKey::clone(&entry.key)));
        self.unit.needs = needs.filter(|need| need != id).collect();
        self.unit.needs.sort();
    }

    fn finish(mut self) -> Assembled {
        self.add_needs();
        if self.unit.id.is_cluster() {
            let unit = &self.unit;
            let documents = unit.inputs.iter().chain(unit.manifests.iter().map(|manifest| &manifest.document));
            let folders: BTreeSet<_> =
                documents.chain([&unit.root]).map(|document| folder_of(document.file())).collect();
            let damage = folders.into_iter().find_map(|folder| self.view.damage_in(folder));
            self.stop_for(damage);
        }
        self.unit.manifests.iter().for_each(|manifest| manifest.key.hash(&mut self.substance));
        self.unit.needs.hash(&mut self.substance);
        Assembled { unit: self.unit, claims: self.claims, substance: self.substance.finish() }
    }
}

/// The name in the first reference to `target` below `node`.
fn reference_in<'a>(node: Node<'a>, target: &ObjectKey) -> Option<Node<'a>> {
    let is_kind = node.get("kind").is_none_or(|kind| kind.text() == Some(&target.kind));
    let own = node.get("name").filter(|name| is_kind && name.text() == Some(&target.name));
    own.or_else(|| {
        node.items().chain(node.entries().map(|(_, child)| child)).find_map(|child| reference_in(child, target))
    })
}
