//! Every document in git, grouped into units. The cost of a change follows the change, not the fleet.
//!
//! `file` and `entry` read one file, `index` finds entries by topic, `assemble` builds one unit from them, and `units`
//! knows which units a change concerns.

mod assemble;
mod claims;
mod entry;
mod file;
mod generated;
mod header;
mod index;
#[cfg(test)]
mod tests;
mod units;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use rayon::prelude::*;

use self::entry::{Entry, Role, Scopes};
use self::file::File;
use self::index::{Index, Topic, Touched};
use self::units::{Sources, Units};
use super::{DEFAULT_FLEET_NAMESPACE, FleetState, Manifest, Unit};
use crate::model::{FileChange, ObjectKey, Problem, Selector, UnitId};

#[derive(Clone, Debug)]
pub struct CatalogOptions {
    /// The clusters of this instance. Shared manifests are every instance's.
    pub selector: Selector,
    /// The namespace of KubeKit clusters.
    pub namespace: String,
}

impl Default for CatalogOptions {
    fn default() -> Self {
        Self { selector: Selector::default(), namespace: "plumbline-system".into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Invalidated {
    /// Changed, new, gone or no longer selected; sorted. A cluster of another instance is here when it comes or goes.
    pub units: Vec<UnitId>,
    /// The same in substance, but perhaps in another file or on other lines: only errors need rendering again.
    pub moved: Vec<UnitId>,
    /// [`Catalog::fleet`] has changed.
    pub policy: bool,
}

pub struct Catalog {
    options: CatalogOptions,
    index: Index,
    units: Units,
    fleet: FleetState,
    /// Outlasts an unreadable Fleet, so that clusters keep their identity meanwhile.
    fleet_namespace: String,
    /// The kinds that have a CustomResourceDefinition in git, and whether it makes them cluster-scoped.
    definitions: BTreeMap<(String, String), bool>,
    /// The kinds that the server has without a namespace.
    served_as_global: BTreeSet<(String, String)>,
    /// Files that were damaged at the start and have been since: what they held before is unknown.
    never_read: Option<BTreeSet<String>>,
    hidden: Option<Arc<Problem>>,
}

impl Catalog {
    pub fn new(options: CatalogOptions) -> Self {
        Self {
            options,
            index: Index::default(),
            units: Units::default(),
            fleet: FleetState::Absent,
            fleet_namespace: DEFAULT_FLEET_NAMESPACE.into(),
            definitions: BTreeMap::new(),
            served_as_global: BTreeSet::new(),
            never_read: None,
            hidden: None,
        }
    }

    /// A catalog of these files.
    pub fn of(options: CatalogOptions, files: Vec<FileChange>) -> Self {
        let mut catalog = Self::new(options);
        catalog.apply(files);
        catalog
    }

    pub fn apply(&mut self, changes: Vec<FileChange>) -> Invalidated {
        let latest: BTreeMap<_, _> = changes.into_iter().map(|change| (change.path, change.content)).collect();
        let mut files: Vec<_> = self.with_scopes(|scopes| {
            let read = |(path, content): (String, _)| {
                let file = File::read(&path, content, scopes);
                (path, file)
            };
            Vec::from_iter(latest).into_par_iter().map(read).collect()
        });
        self.remember_what_damage_hides(&mut files);
        let mut touched = Touched::default();
        self.index.replace(files, &mut touched);
        self.follow_definitions(&mut touched);
        self.refresh(touched)
    }

    /// Takes in a kind's scope on the server, which counts where git has no CRD for it.
    pub fn learn_scope(&mut self, group: &str, kind: &str, namespaced: bool) -> Invalidated {
        let name = (group.to_owned(), kind.to_owned());
        let was_global = self.is_global(&name);
        match namespaced {
            true => self.served_as_global.remove(&name),
            false => self.served_as_global.insert(name.clone()),
        };
        let has_objects = |file: &File| file.entries.iter().any(|entry| entry.key.is(group, kind));
        if was_global == self.is_global(&name) || !self.index.files.values().any(has_objects) {
            return Invalidated::default();
        }
        let mut touched = Touched::default();
        self.rescope(&BTreeSet::from([name]), &mut touched);
        self.refresh(touched)
    }

    fn is_global(&self, name: &(String, String)) -> bool {
        self.definitions.get(name).copied().unwrap_or_else(|| self.served_as_global.contains(name))
    }

    fn refresh(&mut self, touched: Touched) -> Invalidated {
        let before = (self.fleet.clone(), self.fleet_namespace.clone(), self.hidden.clone());
        self.follow_damage();
        self.follow_fleet();
        let sources = Sources {
            index: &self.index,
            fleet_namespace: &self.fleet_namespace,
            selector: &self.options.selector,
            hidden: self.hidden.as_deref(),
        };
        let invalidated = if before.1 == self.fleet_namespace && before.2 == self.hidden {
            self.units.refresh(&sources, touched)
        } else {
            self.units.refresh_all(&sources, touched)
        };
        Invalidated { policy: before.0 != self.fleet, ..invalidated }
    }

    /// The selected clusters, then the shared manifests, each in order.
    pub fn ids(&self) -> impl Iterator<Item = &UnitId> {
        self.units.selected.iter()
    }

    /// `None` also for a cluster of another instance.
    pub fn unit(&self, id: &UnitId) -> Option<Arc<Unit>> {
        self.units.get(id).filter(|_| self.units.selected.contains(id)).cloned()
    }

    /// In git, but another instance's.
    pub fn is_unselected(&self, id: &UnitId) -> bool {
        self.units.get(id).is_some() && !self.units.selected.contains(id)
    }

    /// Whether any unit, selected or not, has or generates this object. A template counts under its first name.
    pub fn declares(&self, key: &ObjectKey) -> bool {
        self.units.writes(key)
    }

    /// The manifest with this key, whichever unit it belongs to.
    pub fn manifest(&self, key: &ObjectKey) -> Option<Manifest> {
        self.index.get(Topic::Object(key).tag()).filter(|entry| entry.role.is_applied()).map(Entry::manifest)
    }

    pub fn fleet(&self) -> FleetState {
        self.fleet.clone()
    }

    /// Some file may hold more than could be read of it, so nothing may be pruned.
    pub fn has_unreadable(&self) -> bool {
        self.index.damaged().next().is_some()
    }

    /// Those of files and of every selected unit, sorted.
    pub fn problems(&self) -> Vec<Problem> {
        let problems = self.index.problems().chain(self.units.problems()).cloned().chain(self.second_fleet());
        Vec::from_iter(problems.collect::<BTreeSet<_>>())
    }

    /// Warnings that take a look at every document, for `validate`.
    pub fn unused(&self) -> Vec<Problem> {
        let for_no_cluster = self.index.entries().filter_map(|entry| {
            let Role::Patch(_, Ok(patch)) = &entry.role else { return None };
            let name = patch.spec.cluster_name.as_deref()?;
            let message = format!("no EKS Anywhere cluster in git is named {name:?}, so this patch has no effect");
            let exists = self.index.list(&Topic::Roots(None, name)).next().is_some();
            (!exists).then(|| entry.document.problem_at("/spec/clusterName", message).into_warning())
        });
        for_no_cluster.collect()
    }

    fn with_scopes<T>(&self, work: impl FnOnce(&Scopes<'_>) -> T) -> T {
        let defined_as_global = |group: &str, kind: &str| self.is_global(&(group.into(), kind.into()));
        work(&Scopes { kubekit_namespace: &self.options.namespace, defined_as_global: &defined_as_global })
    }

    /// A damaged file keeps the entries that it had. One that is new also keeps those of the files that went in the
    /// same change: it may be their new place, or the kustomization that yielded them.
    fn remember_what_damage_hides(&self, files: &mut [(String, Option<File>)]) {
        let is_damaged = |file: &Option<File>| file.as_ref().is_some_and(|file| file.damage.is_some());
        if !files.iter().any(|(_, file)| is_damaged(file)) {
            return;
        }
        let entries_before = |path: &str| self.index.files.get(path).into_iter().flat_map(|file| file.entries.clone());
        let declared: HashSet<_> =
            files.iter().flat_map(|(_, file)| file).flat_map(|file| &file.entries).map(|entry| entry.tag).collect();
        let removed = files.iter().filter(|(_, file)| file.is_none());
        let mut homeless: Vec<_> = removed.flat_map(|(path, _)| entries_before(path)).collect();
        for (path, file) in files.iter_mut().filter(|(_, file)| is_damaged(file)) {
            let is_new = self.index.files.get(path).is_none_or(|before| before.entries.is_empty());
            let adopted = if is_new { std::mem::take(&mut homeless) } else { Vec::new() };
            let lost = entries_before(path).chain(adopted).filter(|entry| !declared.contains(&entry.tag));
            if let Some(file) = file {
                file.keep(lost);
            }
        }
    }

    /// When a kind's scope changes, so do the keys of its objects.
    fn follow_definitions(&mut self, touched: &mut Touched) {
        let kinds = touched.entries.iter().filter_map(|entry| entry.defines());
        let mut rescoped = BTreeSet::new();
        for (group, kind) in kinds.collect::<BTreeSet<_>>() {
            let is_defined = self.index.list(&Topic::Definition(group, kind)).next().is_some();
            let now = is_defined.then(|| self.index.is_defined_as_global(group, kind));
            let name = (group.to_owned(), kind.to_owned());
            let was_global = self.is_global(&name);
            let before = match now {
                Some(global) => self.definitions.insert(name.clone(), global),
                None => self.definitions.remove(&name),
            };
            touched.topics.extend((before != now).then(|| Topic::Definitions.tag()));
            rescoped.extend((was_global != self.is_global(&name)).then_some(name));
        }
        self.rescope(&rescoped, touched);
    }

    fn rescope(&mut self, rescoped: &BTreeSet<(String, String)>, touched: &mut Touched) {
        if rescoped.is_empty() {
            return;
        }
        let concerns = |entry: &Entry| rescoped.iter().any(|(group, kind)| entry.key.is(group, kind));
        let files = self.with_scopes(|scopes| {
            let concerned =
                self.index.files.iter().filter(|(_, file)| file.entries.iter().any(|entry| concerns(entry)));
            concerned.map(|(path, file)| (path.clone(), Some(file.read_again(scopes)))).collect()
        });
        self.index.replace(files, touched);
    }

    fn follow_damage(&mut self) {
        let damaged: BTreeSet<_> = self.index.damaged().map(|(path, _)| path).collect();
        let never_read = self.never_read.get_or_insert_with(|| damaged.iter().map(|path| (*path).to_owned()).collect());
        never_read.retain(|path| damaged.contains(path.as_str()));
        let mut unknown = self.index.damaged().filter(|(path, _)| never_read.contains(*path));
        self.hidden = unknown.find(|(_, damage)| damage.may_hold_inputs).map(|(_, damage)| damage.problem.clone());
    }

    fn fleets(&self) -> Vec<&Entry> {
        let mut fleets: Vec<_> = self.index.list(&Topic::Fleet).collect();
        fleets.sort_by_key(|entry| &entry.key);
        fleets
    }

    fn second_fleet(&self) -> Option<Problem> {
        let [first, second, ..] = self.fleets()[..] else { return None };
        Some(
            second
                .document
                .problem_at("/kind", format!("there may be only one Fleet; another is at {}", first.place())),
        )
    }

    fn follow_fleet(&mut self) {
        let is_sound = |entry: &Entry| {
            entry.problems().next().or(self.index.conflict(entry.tag)).or(self.index.stale(entry.tag)).is_none()
        };
        let fleets = self.fleets();
        let fleet = match fleets[..] {
            _ if self.index.damaged().any(|(_, damage)| damage.may_hold_fleet) => FleetState::Unreadable,
            [] => FleetState::Absent,
            [entry @ Entry { role: Role::Fleet(Ok(fleet)), .. }] if is_sound(entry) => {
                FleetState::Present(fleet.clone())
            }
            _ => FleetState::Unreadable,
        };
        match &fleet {
            FleetState::Absent => self.fleet_namespace = DEFAULT_FLEET_NAMESPACE.into(),
            FleetState::Present(fleet) => self.fleet_namespace = fleet.namespace().into(),
            FleetState::Unreadable => {}
        }
        self.fleet = fleet;
    }
}
