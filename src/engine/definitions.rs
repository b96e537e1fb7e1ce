//! What git and the server's CRDs tell each other: the server knows which kinds have no namespace, and a commit may
//! bring a CRD together with objects that need it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::queue::Priority;
use super::{Engine, Purpose};
use crate::live::News;
use crate::model::{ObjectKey, ObjectType, UnitId};

/// How long the server may take to publish a CRD that was written.
const PUBLISHING: Duration = Duration::from_secs(15);

fn definition(unit: &UnitId) -> Option<&ObjectKey> {
    match unit {
        UnitId::Shared(key) if key.is("apiextensions.k8s.io", "CustomResourceDefinition") => Some(key),
        _ => None,
    }
}

impl Engine<'_> {
    /// Discovery answers before a type is listed, so no object is ever compared or pruned under the wrong key.
    pub(super) fn learn_scope(&mut self, news: &News) {
        let Some((object_type, resource)) = news.served() else { return };
        let catalog = &mut self.repository.catalog;
        let rescoped = catalog.learn_scope(object_type.group(), &object_type.kind, resource.namespaced);
        if !self.has_started {
            return;
        }
        for unit in rescoped.units {
            if !self.repository.catalog.is_unselected(&unit) {
                self.wake(&unit, Priority::Normal);
                self.unsettled.iter_mut().for_each(|tally| _ = tally.open.insert(unit.clone()));
            }
        }
    }

    /// The types that `unit` defines, if it is a CRD in git.
    fn defined_by(&self, unit: &UnitId) -> Vec<ObjectType> {
        let Some(manifest) = definition(unit).and_then(|key| self.repository.catalog.manifest(key)) else {
            return Vec::new();
        };
        let text = |pointer| manifest.document.text_at(pointer).unwrap_or_default();
        let (group, kind, body) = (text("/spec/group"), text("/spec/names/kind"), manifest.body());
        let versions = body["spec"]["versions"].as_array().into_iter().flatten();
        let names = versions.filter_map(|version| version["name"].as_str());
        names.map(|version| ObjectType::new(&format!("{group}/{version}"), kind)).collect()
    }

    /// After a write to `unit`.
    pub(super) fn note_definition(&mut self, unit: &UnitId) {
        for object_type in self.defined_by(unit) {
            if self.cache.world.type_state(&object_type).is_some() {
                self.cache.want_again(&object_type);
            }
            self.defined_at.insert(object_type, Instant::now());
        }
    }

    /// For a unit that the server lacks one of these types for, or a field of one. Returns whether a CRD in git is
    /// about to mend that: the unit is then planned again, and has not failed.
    pub(super) fn awaits_definition(&mut self, unit: &Arc<UnitId>, types: &[ObjectType]) -> bool {
        let mut awaits = false;
        if self.purpose == Purpose::Plan {
            let needs = self.repository.catalog.unit(unit).map(|unit| unit.needs.clone()).unwrap_or_default();
            let plan_of = |need: &UnitId| self.units.get(need)?.plan.as_deref();
            let changing = needs.iter().filter(|need| plan_of(need).is_some_and(|plan| !plan.steps.is_empty()));
            for object_type in changing.flat_map(|need| self.defined_by(need)).collect::<Vec<_>>() {
                awaits |= types.contains(&object_type) && self.cache.presume(&object_type);
            }
        } else {
            self.defined_at.retain(|_, written| written.elapsed() < PUBLISHING);
            for object_type in types.iter().filter(|object_type| self.defined_at.contains_key(object_type)) {
                self.cache.want_again(object_type);
                awaits = true;
            }
        }
        self.waits.cache.extend(awaits.then(|| unit.clone()));
        awaits
    }
}
