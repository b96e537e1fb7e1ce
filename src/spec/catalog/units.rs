//! The assembled units, kept current by assembling again only those whose topics were touched.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use rayon::prelude::*;

use super::Invalidated;
use super::assemble::{Assembled, assemble};
use super::claims::{Claims, Held};
use super::entry::{Entry, Role};
use super::index::{Index, Pairs, Tag, Topic, Touched, View};
use crate::model::{ObjectKey, Problem, Selector, UnitId};
use crate::spec::{Unit, UnitKind};

/// Fewer units than this are not worth waking another thread for.
const BATCH: usize = 16;

#[derive(Default)]
pub(super) struct Units {
    slots: HashMap<Tag, Slot>,
    pub selected: BTreeSet<UnitId>,
    /// The selected ones that have problems.
    troubled: BTreeSet<Tag>,
    /// From each topic to the units that asked for it.
    readers: Pairs,
    claims: Claims,
}

struct Slot {
    unit: Arc<Unit>,
    substance: u64,
    asked: Box<[Tag]>,
    held: Held,
}

/// Everything that units are assembled from.
pub(super) struct Sources<'a> {
    pub index: &'a Index,
    pub fleet_namespace: &'a str,
    pub selector: &'a Selector,
    /// A damaged file that may hold a Release or a ClusterPatch which was never seen.
    pub hidden: Option<&'a Problem>,
}

/// A unit on its way into its slot.
struct Draft {
    id: UnitId,
    tag: Tag,
    assembled: Option<Assembled>,
    asked: Box<[Tag]>,
    held: Held,
}

impl Sources<'_> {
    fn view(&self) -> View<'_> {
        View::new(self.index, self.fleet_namespace)
    }

    fn draft(&self, ids: BTreeSet<UnitId>) -> Vec<Draft> {
        let draft = |id: UnitId| {
            let view = self.view();
            let assembled = assemble(&view, &id, self.hidden);
            let held = assembled.as_ref().map(|assembled| Held::of(&assembled.claims)).unwrap_or_default();
            let asked = if assembled.is_some() { view.into_asked() } else { Box::default() };
            Draft { tag: Topic::Unit(&id).tag(), id, assembled, asked, held }
        };
        Vec::from_iter(ids).into_par_iter().with_min_len(BATCH).map(draft).collect()
    }

    fn cluster_of(&self, entry: &Entry) -> Option<UnitId> {
        match entry.role {
            Role::Root(UnitKind::EksAnywhere) => Some(UnitId::cluster(self.fleet_namespace, &entry.key.name)),
            Role::Root(_) => Some(UnitId::cluster(&entry.key.namespace, &entry.key.name)),
            _ => None,
        }
    }
}

impl Units {
    pub fn get(&self, id: &UnitId) -> Option<&Arc<Unit>> {
        self.slots.get(&Topic::Unit(id).tag()).map(|slot| &slot.unit)
    }

    pub fn writes(&self, key: &ObjectKey) -> bool {
        self.claims.holders(Topic::Object(key).tag()).next().is_some()
    }

    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.troubled.iter().filter_map(|tag| self.slots.get(tag)).flat_map(|slot| &slot.unit.problems)
    }

    /// For a change that no topic describes.
    pub fn refresh_all(&mut self, sources: &Sources<'_>, mut touched: Touched) -> Invalidated {
        touched.entries.extend(sources.index.entries().cloned());
        let mut dirty = self.dirty(sources, touched);
        dirty.extend(self.slots.values().map(|slot| slot.unit.id.clone()));
        self.reassemble(sources, dirty)
    }

    pub fn refresh(&mut self, sources: &Sources<'_>, touched: Touched) -> Invalidated {
        let dirty = self.dirty(sources, touched);
        self.reassemble(sources, dirty)
    }

    fn ids(&self, tags: impl IntoIterator<Item = Tag>) -> impl Iterator<Item = UnitId> {
        tags.into_iter().filter_map(|tag| self.slots.get(&tag)).map(|slot| slot.unit.id.clone())
    }

    fn dirty(&self, sources: &Sources<'_>, Touched { mut topics, entries }: Touched) -> BTreeSet<UnitId> {
        let mut dirty: BTreeSet<_> = entries.iter().filter_map(|entry| sources.cluster_of(entry)).collect();
        // A manifest becomes shared, or stops being so, with itself, with a holder, or with the root that it names.
        let index = sources.index;
        let members = dirty.iter().flat_map(|id| index.list(&Topic::Members(id.namespace(), &id.name())));
        let parts = entries.iter().flat_map(|entry| &entry.parts).filter_map(|part| index.get(*part));
        let own = entries.iter().map(Arc::as_ref).filter(|entry| matches!(entry.role, Role::Manifest));
        let candidates: HashMap<_, _> = own.chain(parts).chain(members).map(|entry| (entry.tag, entry)).collect();
        let view = sources.view();
        for (tag, entry) in candidates {
            let id = UnitId::Shared(ObjectKey::clone(&entry.key));
            if view.shared(tag).is_some() != self.get(&id).is_some() {
                topics.push(Topic::Shared(tag).tag());
                dirty.insert(id);
            }
        }
        topics.sort_unstable();
        topics.dedup();
        if !self.slots.is_empty() {
            dirty
                .extend(self.ids(topics.into_iter().flat_map(|topic| self.readers.of(topic)).collect::<BTreeSet<_>>()));
        }
        dirty
    }

    fn reassemble(&mut self, sources: &Sources<'_>, dirty: BTreeSet<UnitId>) -> Invalidated {
        let mut drafts = sources.draft(dirty);
        let (nothing, mut contested) = (Held::default(), Vec::new());
        for draft in &drafts {
            let before = self.slots.get(&draft.tag).map_or(&nothing, |slot| &slot.held);
            contested.extend(self.claims.replace(before, &draft.held, draft.tag));
        }
        // Units that only gain or lose a rival keep their claims, so one more round is enough.
        let drafted: BTreeSet<_> = drafts.iter().map(|draft| draft.tag).collect();
        if !self.slots.is_empty() {
            let holders = BTreeSet::from_iter(contested).into_iter().flat_map(|claim| self.claims.holders(claim));
            drafts.extend(sources.draft(self.ids(holders.filter(|holder| !drafted.contains(holder))).collect()));
        }
        self.report_clashes(&mut drafts);

        let mut invalidated = Invalidated::default();
        drafts.into_iter().for_each(|draft| self.store(draft, sources.selector, &mut invalidated));
        invalidated.units.sort();
        invalidated
    }

    fn report_clashes(&self, drafts: &mut [Draft]) {
        let drafted: HashMap<_, _> = drafts.iter().map(|draft| (draft.tag, draft.id.clone())).collect();
        let id_of = |tag: Tag| drafted.get(&tag).or_else(|| self.slots.get(&tag).map(|slot| &slot.unit.id));
        // Sorted once for each claim, however many units make it.
        let mut rivals = HashMap::new();
        for draft in drafts {
            let Some(Assembled { unit, claims, .. }) = &mut draft.assembled else { continue };
            let mut named = BTreeSet::new();
            for claim in claims.iter().filter(|claim| self.claims.is_contested(claim, draft.tag)) {
                let sorted = || self.claims.rivals(claim).filter_map(id_of).collect::<BTreeSet<_>>();
                let rival = rivals.entry(claim.identity()).or_insert_with(sorted).iter().find(|id| **id != &draft.id);
                // One clash with each rival says enough.
                unit.problems.extend(rival.filter(|rival| named.insert(**rival)).map(|rival| claim.clash(rival)));
            }
            unit.problems.sort();
            unit.problems.dedup();
        }
    }

    fn store(&mut self, draft: Draft, selector: &Selector, invalidated: &mut Invalidated) {
        let Draft { id, tag, assembled, asked, held } = draft;
        let old = self.slots.remove(&tag);
        self.readers.replace(old.as_ref().map_or(&[], |slot| &slot.asked), &asked, tag);
        let new =
            assembled.map(|Assembled { unit, substance, .. }| Slot { unit: Arc::new(unit), substance, asked, held });
        let selected = new.as_ref().filter(|slot| !id.is_cluster() || selector.matches(&slot.unit.labels));
        let was_selected = self.selected.remove(&id);
        self.troubled.remove(&tag);
        if let Some(slot) = selected {
            self.selected.insert(id.clone());
            self.troubled.extend((!slot.unit.problems.is_empty()).then_some(tag));
        }
        if old.as_ref().map(Slot::state) != new.as_ref().map(Slot::state) {
            // Also one that is another instance's: whether it is in git tells an orphan from a handover.
            if was_selected || selected.is_some() || old.is_some() != new.is_some() {
                invalidated.units.push(id);
            }
        } else if selected.is_some() {
            invalidated.moved.push(id);
        }
        self.slots.extend(new.map(|slot| (tag, slot)));
    }
}

impl Slot {
    fn state(&self) -> (u64, &[Problem], Option<&Problem>) {
        (self.substance, &self.unit.problems, self.unit.unreadable.as_ref())
    }
}
