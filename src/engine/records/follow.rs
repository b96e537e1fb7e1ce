//! Takes in what people, and other instances, do to the records.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use crate::engine::queue::Priority;
use crate::engine::{Engine, Event, Purpose};
use crate::live::Update;
use crate::model::{API_VERSION, CLUSTER_SYNC, FLEET_SYNC, FleetSync, ObjectType, Phase, Subject, UnitId};

use super::{Record, resource};

impl Engine<'_> {
    pub(in crate::engine) fn follow_records(&mut self) {
        for kind in [CLUSTER_SYNC, FLEET_SYNC] {
            let collection = resource(kind).collection(&self.records.namespace);
            let follower = self.cache.follower(&ObjectType::new(API_VERSION, kind), collection, |mut object: Value| {
                object.get_mut("metadata")?.as_object_mut()?.remove("managedFields");
                serde_json::to_vec(&object).ok()
            });
            let sender = self.sender.clone();
            self.tasks.spawn(follower.run(move |update| _ = sender.send(Event::Record(kind, update))));
        }
    }

    pub(in crate::engine) fn record_news(&mut self, kind: &'static str, update: Update<Vec<u8>>) -> anyhow::Result<()> {
        let read = |json: Vec<u8>| serde_json::from_slice::<Value>(&json).unwrap_or_default();
        match update {
            Update::Listing { .. } => {}
            // A preview needs no installation.
            Update::Failed(error) if error.code == 404 && self.purpose == Purpose::Plan => {
                self.records.listed.insert(kind);
            }
            Update::Failed(error) => {
                let hint =
                    if error.code == 404 { "; install it with `plumbline crds | kubectl apply -f -`" } else { "" };
                self.complain(format!("cannot list the {kind} records: {error}{hint}"))?;
            }
            Update::Listed { objects, version } => {
                let mut missing: HashSet<_> = match kind {
                    CLUSTER_SYNC => self.records.all.keys().map(UnitId::record_name).collect(),
                    _ => HashSet::from([self.records.instance.clone()]),
                };
                for object in objects.into_iter().map(read) {
                    missing.remove(object["metadata"]["name"].as_str().unwrap_or_default());
                    self.record_seen(kind, object, true)?;
                }
                let was_stored =
                    |record: &Record| record.stored.as_ref().is_some_and(|stored| stored.version <= version);
                let gone = self
                    .records
                    .all
                    .iter()
                    .filter(|(unit, record)| was_stored(record) && missing.contains(&unit.record_name()));
                for unit in gone.filter(|_| kind == CLUSTER_SYNC).map(|(unit, _)| unit.clone()).collect::<Vec<_>>() {
                    self.record_gone(&unit);
                }
                if kind == FLEET_SYNC && !missing.is_empty() {
                    self.records.stored_fleet = None;
                }
                self.records.listed.insert(kind);
            }
            Update::Changed(object) => self.record_seen(kind, read(object), false)?,
            Update::Gone(object) => match (kind, read(object)) {
                (CLUSTER_SYNC, object) => {
                    let unit = Subject::deserialize(&object["spec"]["cluster"]).unwrap_or_default().unit();
                    if self
                        .records
                        .all
                        .get(&unit)
                        .and_then(|record| record.stored.as_ref())
                        .is_some_and(|s| s.uid == object["metadata"]["uid"])
                    {
                        self.record_gone(&unit);
                    }
                }
                (_, object) => {
                    drop(self.records.stored_fleet.take_if(|_| object["metadata"]["name"] == self.records.instance))
                }
            },
        }
        Ok(())
    }

    /// The daemon carries on, and a command ends.
    pub(super) fn complain(&self, message: String) -> anyhow::Result<()> {
        anyhow::ensure!(self.is_daemon(), message);
        tracing::warn!("{message}");
        Ok(())
    }

    fn record_seen(&mut self, kind: &str, object: Value, is_listed: bool) -> anyhow::Result<()> {
        if kind == CLUSTER_SYNC {
            let changed = self.records.store(object, is_listed)?;
            if let Some(unit) =
                changed.filter(|unit| self.has_started && (self.units.contains_key(unit) || self.records.is_own(unit)))
            {
                self.wake(&unit, Priority::Normal);
            }
        } else if object["metadata"]["name"] == self.records.instance {
            let FleetSync { spec, status } = FleetSync::deserialize(&object)?;
            if !self.has_started {
                self.records.fleet.status = status.clone();
                // The lists can run while the repository is cloned.
                status.types.iter().for_each(|object_type| self.cache.want(object_type));
            }
            self.records.stored_fleet = Some(status);
            if std::mem::replace(&mut self.records.fleet.spec, spec) != self.records.fleet.spec {
                self.wake_all(self.units.keys().cloned().collect::<Vec<_>>(), Priority::Background);
            }
        }
        Ok(())
    }

    /// The record of a unit that is still managed is written again from memory. An orphan is judged anew.
    fn record_gone(&mut self, unit: &UnitId) {
        match self.records.all.get_mut(unit) {
            Some(record)
                if record.other.is_none()
                    && self.units.contains_key(unit)
                    && record.status.phase != Phase::Orphaned =>
            {
                (record.stored, record.spec.approval) = (None, None);
            }
            _ => drop(self.records.all.remove(unit)),
        }
        if self.units.contains_key(unit) {
            self.wake(unit, Priority::Normal);
        }
    }
}
