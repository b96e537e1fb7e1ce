//! The ClusterSync and FleetSync records. What is in memory is the truth while this process leads; it is written
//! behind the clusters' own objects, except where a rollout waits for it.

mod follow;
mod write;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::live::{ApiError, KubeArgs, Resource};
use crate::model::{
    API_VERSION, ClusterSync, ClusterSyncSpec, ClusterSyncStatus, FleetSync, FleetSyncStatus, Hold, HoldReason,
    INSTANCE_LABEL, ObjectType, Phase, Rollout, Subject, UnitId,
};
use crate::report::records;

struct Record {
    spec: ClusterSyncSpec,
    status: Arc<ClusterSyncStatus>,
    stored: Option<Stored>,
    /// The other instance whose record this is.
    other: Option<String>,
    is_queued: bool,
    is_writing: bool,
    /// It is to be deleted.
    is_spare: bool,
}

struct Stored {
    version: u64,
    generation: i64,
    uid: Value,
    status: Arc<ClusterSyncStatus>,
    /// `observedGeneration` and `conditions`.
    extras: Value,
}

pub struct Written {
    /// `None` for the FleetSync.
    unit: Option<UnitId>,
    /// `None` when it was deleted.
    result: Result<Option<Value>, ApiError>,
}

pub struct Records {
    namespace: String,
    instance: String,
    is_writable: bool,
    all: HashMap<UnitId, Record>,
    pub fleet: FleetSync,
    stored_fleet: Option<FleetSyncStatus>,
    is_writing_fleet: bool,
    listed: HashSet<&'static str>,
    /// What a unit without a record starts from.
    blank: Arc<ClusterSyncStatus>,
    /// Those that take or free a slot, which a rollout waits for, are at the front.
    queue: VecDeque<(UnitId, bool)>,
    writing: usize,
    paused_until: Option<Instant>,
}

fn resource(kind: &str) -> Resource {
    Resource { api_version: API_VERSION.into(), plural: records::plural(kind), namespaced: true }
}

impl Record {
    fn is_dirty(&self) -> bool {
        match &self.stored {
            None => !self.is_spare,
            Some(stored) => {
                self.is_spare
                    || self.other.is_some()
                    || stored.status != self.status
                    || stored.extras["observedGeneration"] != stored.generation
            }
        }
    }

    /// The instance that had it has let it go.
    fn is_released(&self) -> bool {
        self.other.is_some() && self.stored.as_ref().is_some_and(|stored| stored.status.phase == Phase::Orphaned)
    }
}

impl Records {
    pub fn new(kube: &KubeArgs, is_writable: bool) -> Self {
        Self {
            namespace: kube.namespace.clone(),
            instance: kube.instance.clone(),
            is_writable,
            all: HashMap::new(),
            fleet: FleetSync::default(),
            stored_fleet: None,
            is_writing_fleet: false,
            listed: HashSet::new(),
            blank: Arc::default(),
            queue: VecDeque::new(),
            writing: 0,
            paused_until: None,
        }
    }

    pub fn is_listed(&self) -> bool {
        self.listed.len() == 2
    }

    pub fn begin(&mut self, bootstrap: bool) {
        self.fleet.status.initialized &=
            self.all.iter().any(|(unit, record)| unit.is_cluster() && record.other.is_none());
        self.blank = Arc::new(ClusterSyncStatus {
            first_run: !self.fleet.status.initialized && !bootstrap,
            ..ClusterSyncStatus::default()
        });
    }

    pub fn status(&self, unit: &UnitId) -> Arc<ClusterSyncStatus> {
        self.all.get(unit).map_or(&self.blank, |record| &record.status).clone()
    }

    pub fn spec(&self, unit: &UnitId) -> &ClusterSyncSpec {
        static EMPTY: LazyLock<ClusterSyncSpec> = LazyLock::new(ClusterSyncSpec::default);
        self.all.get(unit).map_or(&EMPTY, |record| &record.spec)
    }

    pub fn own(&self) -> impl Iterator<Item = (&UnitId, &ClusterSyncStatus)> {
        self.all
            .iter()
            .filter(|(_, record)| record.other.is_none())
            .map(|(unit, record)| (unit, record.status.as_ref()))
    }

    pub fn is_own(&self, unit: &UnitId) -> bool {
        self.all.get(unit).is_some_and(|record| record.other.is_none())
    }

    pub fn is_released(&self, unit: &UnitId) -> bool {
        self.all.get(unit).is_some_and(Record::is_released)
    }

    /// The hold on a cluster whose record is another instance's.
    pub fn other_claim(&self, unit: &UnitId) -> Option<Hold> {
        let other = self.all.get(unit).filter(|record| unit.is_cluster() && !record.is_released())?.other.as_ref()?;
        let message =
            format!("the instance {other} manages it: deselect it there or, if that is gone, delete its ClusterSync");
        Some(Hold::new(HoldReason::ManagedElsewhere, message))
    }

    pub fn stored_rollout(&self, unit: &UnitId) -> Option<&Rollout> {
        self.all.get(unit)?.stored.as_ref()?.status.rollout.as_ref()
    }

    /// The next leader would let this cluster roll on its record's word, so its slot is not free yet.
    pub fn holds_slot(&self, unit: &UnitId) -> bool {
        self.is_writable && self.is_own(unit) && self.stored_rollout(unit).is_some()
    }

    pub fn has_work(&self) -> bool {
        self.writing > 0 || !self.queue.is_empty() || self.is_writing_fleet || self.is_fleet_dirty()
    }

    fn is_fleet_dirty(&self) -> bool {
        self.is_writable && self.is_listed() && self.stored_fleet.as_ref() != Some(&self.fleet.status)
    }

    pub fn note_types(&mut self, types: Vec<ObjectType>) {
        for object_type in types {
            if let Err(at) = self.fleet.status.types.binary_search(&object_type) {
                self.fleet.status.types.insert(at, object_type);
            }
        }
    }

    /// Changes the status in memory. Each new or changed history entry is a log line.
    pub fn note(&mut self, unit: &UnitId, status: ClusterSyncStatus) -> Arc<ClusterSyncStatus> {
        let record = self.all.entry(unit.clone()).or_insert_with(|| Record {
            spec: ClusterSyncSpec { cluster: Subject::of(unit), ..ClusterSyncSpec::default() },
            status: self.blank.clone(),
            stored: None,
            other: None,
            is_queued: false,
            is_writing: false,
            is_spare: false,
        });
        for entry in
            status.history.iter().rev().filter(|entry| self.is_writable && !record.status.history.contains(entry))
        {
            tracing::info!(
                cluster = %unit, outcome = ?entry.outcome, commit = entry.commit, author = entry.author, signer = entry.signer,
                plan = entry.plan_id, approver = entry.approver, replace = entry.machines.replace, add = entry.machines.add,
                remove = entry.machines.remove, "{}", entry.summary
            );
        }
        if *record.status != status {
            record.status = Arc::new(status);
        }
        record.status.clone()
    }

    /// For a unit that is gone. A cluster that has existed keeps its record, so that a revert cannot make it again unasked.
    pub fn retire(&mut self, unit: &UnitId) {
        if let Some(record) = self.all.get_mut(unit).filter(|record| record.other.is_none()) {
            record.is_spare = !unit.is_cluster()
                || record.stored.is_none()
                || record.status.objects.is_empty() && record.status.history.is_empty();
            self.enqueue(unit);
        }
    }

    fn enqueue(&mut self, unit: &UnitId) {
        let Some(record) =
            self.all.get_mut(unit).filter(|record| self.is_writable && !record.is_writing && record.is_dirty())
        else {
            return;
        };
        let stored_rollout = record.stored.as_ref().and_then(|stored| stored.status.rollout.as_ref());
        let is_awaited = stored_rollout != record.status.rollout.as_ref();
        if is_awaited {
            self.queue.push_front((unit.clone(), true));
        } else if !record.is_queued {
            self.queue.push_back((unit.clone(), false));
        }
        record.is_queued = true;
    }

    /// Takes in a stored ClusterSync. Returns its unit if a pass would now decide otherwise.
    fn store(&mut self, mut object: Value, is_listed: bool) -> anyhow::Result<Option<UnitId>> {
        let metadata = object["metadata"].take();
        let ClusterSync { spec, status } = ClusterSync::deserialize(&object)
            .map_err(|error| anyhow::anyhow!("the ClusterSync {} is unreadable: {error}", metadata["name"]))?;
        let unit = spec.cluster.unit();
        let version = metadata["resourceVersion"].as_str().and_then(|text| text.parse().ok()).unwrap_or(0);
        let known = self.all.get(&unit).and_then(|record| record.stored.as_ref()).map(|stored| stored.version);
        if metadata["name"] != unit.record_name() || !is_listed && known >= Some(version) {
            return Ok(None);
        }
        let other =
            metadata["labels"][INSTANCE_LABEL].as_str().filter(|label| *label != self.instance).map(str::to_owned);
        let extras = json!({"observedGeneration": object["status"]["observedGeneration"], "conditions": object["status"]["conditions"]});
        // A record whose status was never written, or was lost in a restore, vouches for nothing.
        let status =
            Arc::new(ClusterSyncStatus { first_run: status.first_run || object["status"].is_null(), ..status });
        let generation = metadata["generation"].as_i64().unwrap_or(0);
        let mut stored = Stored { version, generation, uid: metadata["uid"].clone(), status, extras };
        let Some(record) = self.all.get_mut(&unit) else {
            let status = stored.status.clone();
            self.all.insert(
                unit.clone(),
                Record {
                    spec,
                    status,
                    stored: Some(stored),
                    other,
                    is_queued: false,
                    is_writing: false,
                    is_spare: false,
                },
            );
            return Ok(Some(unit));
        };
        let was_released = record.is_released();
        if other.is_some() {
            record.status = stored.status.clone();
        } else if stored.status == record.status {
            stored.status = record.status.clone();
        }
        let has_slot_changed =
            record.stored.as_ref().and_then(|old| old.status.rollout.as_ref()) != stored.status.rollout.as_ref();
        let has_changed = record.spec != spec || record.other != other || has_slot_changed;
        (record.spec, record.other, record.stored) = (spec, other, Some(stored));
        let has_changed = has_changed || was_released != record.is_released();
        if record.other.is_none() && !has_changed {
            self.enqueue(&unit);
        }
        Ok(has_changed.then_some(unit))
    }
}
