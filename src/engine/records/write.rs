//! Writes records and their Events.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::engine::{Engine, Event};
use crate::kinds::Role;
use crate::live::{Api, ApiError, Resource, Update};
use crate::model::{
    API_VERSION, CLUSTER_SYNC, ClusterSyncStatus, FLEET_SYNC, FleetSyncStatus, INSTANCE_LABEL, Phase, UnitId,
};
use crate::report::{events, records};

use super::{Records, Written, resource};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Engine<'_> {
    /// Makes `status` the unit's, in the metrics and in its record.
    pub(in crate::engine) fn publish(&mut self, unit: &UnitId, status: ClusterSyncStatus) {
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
    pub(in crate::engine) fn note_first_run_over(&mut self) -> bool {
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

    pub(in crate::engine) fn write_records(&mut self) {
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
                let json = serde_json::to_vec(record).unwrap_or_default();
                _ = sender.send(Event::Record(CLUSTER_SYNC, Update::Changed(json)));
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

    pub(in crate::engine) fn written(&mut self, Written { unit, result }: Written) -> anyhow::Result<()> {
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
