//! Turns a plan's writes into a job, and takes in what came of it.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::queue::Priority;
use super::{Engine, Event};
use crate::apply::{self, Job, Report, Request, Target};
use crate::model::{Action, Cause, ClusterSyncStatus, Digest, ObjectKey, ObjectType, Rendered, Step, UnitId, UnitPlan};
use crate::plan::{self};

use super::pass::{Decided, Work};

/// A unit that still has something to write after this many jobs in a row is not converging.
const LONGEST_STREAK: u32 = 25;

pub(super) struct Finished {
    pub unit: Arc<UnitId>,
    /// `None` for a job that only read.
    pub decided: Option<Decided>,
    /// The steps behind the job's requests.
    pub steps: Vec<Step>,
    pub dry_run: bool,
    pub report: Report,
}

impl Engine<'_> {
    pub(super) fn target(&self, object_type: &ObjectType, key: &ObjectKey) -> Option<Target> {
        let basis = self.cache.world.get(key, &object_type.api_version).map(|object| object.resource_version);
        Some(Target {
            resource: self.cache.resource(object_type)?.clone(),
            object_type: object_type.clone(),
            key: key.clone(),
            basis,
        })
    }

    /// Takes the writes out of the plan. `None` if it has none.
    pub(super) fn job(&self, rendered: &Rendered, plan: &mut UnitPlan, dry_run: bool) -> Option<Work> {
        let mut job = Job { dry_run, secrets: rendered.secrets.clone(), ..Job::default() };
        let mut steps = Vec::new();
        for step in &mut plan.steps {
            let Some(write) = step.write.take() else { continue };
            let target = self.target(&ObjectType::new(&step.api_version, &step.key.kind), &step.key)?;
            let is_secret = step.key.is("", "Secret")
                || rendered.objects.iter().any(|o| o.sensitive && o.key.kind == step.key.kind);
            job.requests.push(Request { target, write, is_independent: step.is_independent(), is_secret });
            steps.push(step.clone());
        }
        // `clusterctl move` pauses the Cluster and then deletes its objects, and those two watches may be out of step.
        let undoes_deletion = |step: &Step| {
            step.action == Action::Create && step.changes.iter().any(|change| change.cause == Cause::Drift)
        };
        if let Some(root) =
            rendered.object(&rendered.root).filter(|_| rendered.id.is_cluster() && steps.iter().any(undoes_deletion))
        {
            job.reads.extend(self.target(&root.object_type(), &root.key));
        }
        (!steps.is_empty()).then_some(Work::Send(job, steps))
    }

    pub(super) fn start(
        &mut self,
        unit: &Arc<UnitId>,
        priority: Priority,
        job: Job,
        decided: Option<Decided>,
        steps: Vec<Step>,
    ) {
        let state = self.units.entry(unit.clone()).or_default();
        state.job = Some(priority.min(Priority::Normal));
        self.running += 1;
        let (api, instance, unit) = (self.api.clone(), self.instance.clone(), unit.clone());
        self.spawn(async move {
            let dry_run = job.dry_run;
            Event::Finished(Box::new(Finished {
                unit,
                decided,
                steps,
                dry_run,
                report: apply::execute(&api, &instance, job).await,
            }))
        });
    }

    pub(super) fn finished(&mut self, Finished { unit, decided, steps, dry_run, report }: Finished) {
        for sighting in report.sightings {
            let stir = self.cache.accept(sighting);
            self.stir(stir);
        }
        let retries = self.is_daemon();
        let state = self.units.entry(unit.clone()).or_default();
        let priority = state.job.take().unwrap_or(Priority::Normal);
        self.running -= 1;
        state.streak += 1;
        match report.failure {
            Some(failure) => {
                tracing::warn!(cluster = %unit, "{failure}");
                let is_rehearsal = dry_run && apply::is_refusal(&failure);
                state.set_back(failure.message, is_rehearsal, retries);
            }
            None if state.streak > LONGEST_STREAK => {
                state.set_back("its objects change again after every write".to_owned(), false, retries);
            }
            None if dry_run && !report.is_stale => {
                state.rehearsed = decided.as_ref().map(|decided| decided.admission.id.clone())
            }
            None => {}
        }
        let done: Vec<_> = steps
            .into_iter()
            .enumerate()
            .filter(|(index, _)| report.done.contains(index))
            .map(|(_, step)| step)
            .collect();
        if let Some(decided) = decided.filter(|_| !dry_run && !done.is_empty()) {
            self.wrote(&unit, &decided, &done);
        }
        self.wake(&unit, priority);
    }

    pub(super) fn wrote(
        &mut self,
        unit: &Arc<UnitId>,
        Decided { situation, admission, plan, commit }: &Decided,
        done: &[Step],
    ) {
        self.note_definition(unit);
        let state = self.units.entry(unit.clone()).or_default();
        state.writes += done.len();
        if let Some(at) = state.commit_at.take() {
            self.metrics.commit_synced(at.elapsed());
        }
        for step in done {
            tracing::debug!(cluster = %unit, action = ?step.action, object = %step.key, "written");
            state.fights.note_repairs(step, Instant::now());
            if step.replaces.is_some() {
                self.metrics.template_rotated(&step.key.kind);
            } else if step.changes.iter().any(|change| change.cause == Cause::Drift) {
                self.metrics.drift_healed(unit);
                state.drifted.retain(|object| *object != Digest::of(&(&step.key.kind, &step.key.name)));
            }
        }
        let mut status = ClusterSyncStatus::clone(&self.records.status(unit));
        plan::note_writes(&mut status, done, plan, situation, admission, commit, Timestamp::now());
        self.records.note(unit, status);
    }
}
