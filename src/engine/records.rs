//! The ClusterSync and FleetSync records. What is in memory is the truth while this process leads; it is written
//! behind the clusters' own objects, except where a rollout waits for it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::queue::Priority;
use super::{Engine, Event, Purpose};
use crate::kinds::Role;
use crate::live::{Api, ApiError, KubeArgs, Resource, Update};
use crate::model::{
    API_VERSION, CLUSTER_SYNC, ClusterSync, ClusterSyncSpec, ClusterSyncStatus, FLEET_SYNC, FleetSync, FleetSyncStatus,
    Hold, HoldReason, INSTANCE_LABEL, ObjectType, Phase, Rollout, Subject, UnitId,
};
use crate::report::{events, records};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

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

    pub fn change_fleet(&mut self, change: impl FnOnce(&mut FleetSyncStatus)) {
        change(&mut self.fleet.status);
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

impl Engine<'_> {
    pub(super) fn follow_records(&mut self) {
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

    pub(super) fn record_news(&mut self, kind: &'static str, update: Update<Vec<u8>>) -> anyhow::Result<()> {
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
    fn complain(&self, message: String) -> anyhow::Result<()> {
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

    /// Makes `status` the unit's, in the metrics and in its record.
    pub(super) fn publish(&mut self, unit: &UnitId, status: ClusterSyncStatus) {
        let is_wanted = self.repository.catalog.unit(unit).is_some();
        let is_ours =
            self.records.all.get(unit).is_none_or(|record| record.other.is_none() || is_wanted && record.is_released());
        let status = self.records.note(unit, status);
        match is_ours || is_wanted {
            true => self.metrics.set_status(unit, status.clone()),
            false => self.metrics.remove(unit),
        }
        if let Some(record) = self.records.all.get_mut(unit).filter(|_| is_ours) {
            // A ClusterClass must remember its commit, to notice rewritten history.
            let is_plain = matches!(unit, UnitId::Shared(key) if Role::of(key) != Role::Class);
            record.is_spare = is_plain && status.phase == Phase::Synced && record.spec.suspension.is_none();
            self.records.enqueue(unit);
        }
    }

    /// Returns false if that leaves something to write. From then on, a cluster without a record is a new one.
    pub(super) fn note_first_run_over(&mut self) -> bool {
        let records = &mut self.records;
        if records.fleet.status.initialized
            || self.repository.catalog.has_unreadable()
            || !records.own().any(|(unit, _)| unit.is_cluster())
        {
            return true;
        }
        (records.fleet.status.initialized, records.blank) = (true, Arc::default());
        self.write_records();
        !self.records.has_work()
    }

    pub(super) fn write_records(&mut self) {
        if !self.has_started || self.records.paused_until.is_some_and(|until| Instant::now() < until) {
            return;
        }
        let (api, namespace) = (&self.api, &self.records.namespace);
        if self.records.is_fleet_dirty() && !self.records.is_writing_fleet {
            let envelope = envelope(FLEET_SYNC, namespace, &self.records.instance, &self.records.instance, json!({}));
            let write =
                write(api.clone(), envelope, self.records.stored_fleet.is_some(), json!(self.records.fleet.status));
            self.records.is_writing_fleet = true;
            self.spawn(async move { Event::Written(Box::new(Written { unit: None, result: write.await.map(Some) })) });
        }
        // While clusters wait to be written, their records get a small share of the server.
        let cap = usize::from(self.args.concurrency);
        let share = if self.running >= cap { 1 } else { cap };
        while let Some((_, is_awaited)) = self.records.queue.front()
            && self.records.writing < if *is_awaited { 2 * cap } else { share }
            && let Some((unit, _)) = self.records.queue.pop_front()
        {
            self.write_record(unit);
        }
    }

    fn write_record(&mut self, unit: UnitId) {
        let Records { all, namespace, instance, writing, .. } = &mut self.records;
        let Some(record) = all.get_mut(&unit) else { return };
        if !std::mem::take(&mut record.is_queued)
            || record.is_writing
            || !record.is_dirty()
            || record.other.is_some() && !record.is_released()
        {
            return;
        }
        record.is_writing = true;
        *writing += 1;
        let envelope = envelope(CLUSTER_SYNC, namespace, &unit.record_name(), instance, json!(record.spec));
        let stored = record.stored.as_ref();
        let (generation, extras) = stored.map_or((1, None), |stored| (stored.generation, Some(&stored.extras)));
        let status = records::status_json(&record.status, generation, extras, Timestamp::now());
        let notices = events::between(
            &unit,
            stored.map_or(&ClusterSyncStatus::default(), |stored| &stored.status),
            &record.status,
        );
        let (api, instance) = (self.api.clone(), instance.clone());
        let (exists, is_spare, takes_over) = (stored.is_some(), record.is_spare, record.other.is_some());
        let sender = self.sender.clone();
        self.spawn(async move {
            let path = path_of(&envelope);
            let events = Resource { api_version: "events.k8s.io/v1".into(), plural: "events".into(), namespaced: true };
            let work = async {
                if is_spare {
                    return api
                        .delete(&path, &json!({}))
                        .await
                        .map(|_| None)
                        .or_else(|error| if error.code == 404 { Ok(None) } else { Err(error) });
                }
                if takes_over {
                    api.patch(
                        &path,
                        &json!([{"op": "add", "path": "/metadata/labels", "value": {INSTANCE_LABEL: instance}}]),
                        false,
                    )
                    .await?;
                }
                write(api.clone(), envelope, exists, status).await.map(Some)
            };
            let result = work.await;
            if let Ok(Some(record)) = &result {
                // A rollout may be waiting for the record, and need not wait for its Events too.
                _ = serde_json::to_vec(record)
                    .map(|json| sender.send(Event::Record(CLUSTER_SYNC, Update::Changed(json))));
                for notice in notices {
                    let collection = events.collection(record["metadata"]["namespace"].as_str().unwrap_or_default());
                    if let Err(error) = api.create(&collection, &notice.to_event(record, &instance), false).await {
                        tracing::warn!(cluster = %unit, "cannot create an Event: {error}");
                    }
                }
            }
            Event::Written(Box::new(Written { unit: Some(unit), result }))
        });
    }

    pub(super) fn written(&mut self, Written { unit, result }: Written) -> anyhow::Result<()> {
        let records = &mut self.records;
        match &unit {
            None => records.is_writing_fleet = false,
            Some(_) => records.writing -= 1,
        }
        let record = unit.as_ref().and_then(|unit| records.all.get_mut(unit));
        match (record, &result) {
            (Some(record), Ok(None)) => (record.stored, record.spec.approval, record.is_writing) = (None, None, false),
            (Some(record), result) => {
                record.is_writing = false;
                record.stored.take_if(|_| result.as_ref().is_err_and(|error| error.code == 404));
            }
            (None, Ok(Some(object))) if unit.is_none() => {
                records.stored_fleet = FleetSyncStatus::deserialize(&object["status"]).ok()
            }
            (None, Err(error)) if unit.is_none() && error.code == 404 => records.stored_fleet = None,
            (None, _) => {}
        }
        if let Some(unit) = &unit {
            if !self.units.contains_key(unit)
                && records.all.get(unit).is_some_and(|record| record.is_spare && record.stored.is_none())
            {
                records.all.remove(unit);
            }
            records.enqueue(unit);
        }
        result.map(drop).or_else(|error| {
            self.records.paused_until = Some(Instant::now() + RETRY_PAUSE);
            self.complain(format!("cannot write a record in the namespace {}: {error}", self.records.namespace))
        })
    }
}

fn envelope(kind: &str, namespace: &str, name: &str, instance: &str, spec: Value) -> Value {
    let metadata = json!({"namespace": namespace, "name": name, "labels": {INSTANCE_LABEL: instance}});
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec})
}

fn path_of(envelope: &Value) -> String {
    let key = crate::model::ObjectKey::of(envelope);
    key.map(|key| resource(&key.kind).path(&key)).unwrap_or_default()
}

/// Only the leader writes `status`, so it needs no guard, and never conflicts with an approval.
async fn write(api: Api, envelope: Value, exists: bool, status: Value) -> Result<Value, ApiError> {
    let path = path_of(&envelope);
    if !exists && let Some((collection, _)) = path.rsplit_once('/') {
        api.create(collection, &envelope, false)
            .await
            .or_else(|error| if error.code == 409 { Ok(Value::Null) } else { Err(error) })?;
    }
    api.patch(&format!("{path}/status"), &json!([{"op": "add", "path": "/status", "value": status}]), false).await
}
