//! The end of a pass: the unit's place in the fleet, its status, and what is to wake it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::queue::Priority;
use super::{Engine, Purpose};
use crate::model::{ClusterSyncStatus, Digest, Hold, HoldReason, ObjectType, Phase, Problem, UnitId, UnitPlan};
use crate::plan::{self, Place, Situation, Standing, Verdict};

use super::pass::{Decided, Work};

impl Engine<'_> {
    pub(super) fn stalled(&mut self, unit: &Arc<UnitId>, why: Result<Hold, String>, problems: Vec<Problem>) {
        let retries = self.is_daemon();
        let state = self.units.entry(unit.clone()).or_default();
        let mut plan = UnitPlan::new(unit);
        match &why {
            Ok(hold) => plan.holds.push(hold.clone()),
            // A fault in git or in an input is mended by a commit or an event; any other is worth another try.
            Err(failure) if problems.is_empty() => {
                plan.errors.push(failure.clone());
                if state.pause().is_none() {
                    state.set_back(failure.clone(), false, retries);
                    state.recheck_at = state.setback.as_ref().and_then(|setback| setback.retry_at);
                }
                state.setback.iter_mut().for_each(|setback| setback.is_stall = true);
            }
            Err(_) => {}
        }
        state.problems = problems;
        let status = plan::assess_stalled(&self.records.status(unit), why);
        self.waits.pruning.insert(unit.clone());
        let rolling = status.rollout.is_some() || self.records.holds_slot(unit);
        self.set_place(unit, Place { blocks: status.rollout.is_some(), rolling, ..self.ledger.place(unit) });
        self.conclude(unit, status, plan, None, (0, 0));
    }

    pub(super) fn planned(
        &mut self,
        unit: &Arc<UnitId>,
        priority: Priority,
        decided: Decided,
        work: Work,
        types: Vec<ObjectType>,
    ) {
        let Decided { situation, admission, plan, .. } = &decided;
        let rolling = admission.place.rolling || self.records.holds_slot(unit);
        self.set_place(unit, Place { rolling, ..admission.place });
        self.count_drift(unit, situation);
        let state = self.units.entry(unit.clone()).or_default();
        state.problems.clear();
        let status = match work {
            Work::Send(..) if situation.adopts && self.cache.recheck_custodians() => {
                return self.waits.cache.extend([unit.clone()]);
            }
            Work::AwaitCache => return self.waits.cache.extend([unit.clone()]),
            Work::Send(job, steps) => {
                self.records.note_types(types);
                return self.start(unit, priority, job, Some(decided), steps);
            }
            Work::Record(status) => *status,
        };
        state.setback.take_if(|setback| setback.is_over());
        if situation.outgrows_schema && state.setback.is_none() {
            state.recheck_at = Some(Instant::now() + Duration::from_secs(20));
        }
        let ignores_readiness = |verdict: &Verdict| match verdict {
            Verdict::Go => false,
            Verdict::Wait(hold) => !plan::is_order(hold.reason),
            Verdict::Skip => true,
        };
        state.is_at_rest = matches!(status.phase, Phase::Synced | Phase::Held | Phase::Drifted | Phase::Paused)
            && status.rollout.is_none()
            && admission.gates.iter().all(ignores_readiness)
            && situation.groups.iter().all(|group| group.progress.done);
        let holds = |reason| {
            admission.gates.iter().any(|verdict| matches!(verdict, Verdict::Wait(hold) if hold.reason == reason))
        };
        if holds(HoldReason::RollingCapReached) && admission.whole.is_none() {
            self.waits.slot.insert((admission.place.wave, unit.clone()));
        }
        if holds(HoldReason::HistoryRewritten) {
            self.waits.history.insert(unit.clone());
        }
        if holds(HoldReason::WaveWaiting) {
            self.waits.wave.insert(unit.clone());
        }
        if situation.has_leftovers || matches!(situation.standing, Standing::Deleting(_)) {
            self.waits.pruning.insert(unit.clone());
            self.waits.cache.extend(self.cache.is_stale().then(|| unit.clone()));
        }
        let groups = situation.groups.iter().filter(|group| !group.leaving);
        let machines = groups.fold((0, 0), |(done, total), group| {
            let finished =
                if group.progress.done { group.size } else { group.progress.up_to_date.min(group.progress.ready) };
            (done + finished.min(group.size), total + group.size)
        });
        let is_gone =
            self.repository.catalog.unit(unit).is_none() && !situation.has_leftovers && status.phase != Phase::Orphaned;
        self.conclude(unit, status, plan.clone(), admission.wake_at, machines);
        if is_gone {
            self.records.retire(unit);
            self.forget(unit);
        }
    }

    /// Drift that is repaired within the same moment is counted all the same.
    pub(super) fn count_drift(&mut self, unit: &Arc<UnitId>, situation: &Situation) {
        let (state, recorded) = (self.units.entry(unit.clone()).or_default(), self.records.status(unit));
        let mut drifted = Vec::new();
        for field in &situation.drift {
            let object = Digest::of(&(&field.kind, &field.name));
            let is_recorded = !state.is_settled
                && recorded.drift.iter().any(|old| (&old.kind, &old.name) == (&field.kind, &field.name));
            if !drifted.contains(&object)
                && !state.drifted.contains(&object)
                && !is_recorded
                && self.purpose != Purpose::Plan
            {
                tracing::info!(cluster = %unit, "drift: {field}");
                self.metrics.drift_detected(unit, &field.kind, &field.manager);
            }
            drifted.push(object);
        }
        state.drifted = drifted;
    }

    /// The unit has nothing to send now: this is where it stands.
    fn conclude(
        &mut self,
        unit: &Arc<UnitId>,
        status: ClusterSyncStatus,
        plan: UnitPlan,
        wake_at: Option<Timestamp>,
        machines: (u32, u32),
    ) {
        let (now, keeps_plan) = (Instant::now(), !self.is_daemon());
        let state = self.units.entry(unit.clone()).or_default();
        (state.is_settled, state.streak) = (true, 0);
        state.commit_at.take_if(|_| status.rollout.is_none() && state.setback.is_none());
        state.plan = keeps_plan.then(|| Box::new(plan));
        let by_clock =
            wake_at.and_then(|at| now.checked_add(Timestamp::now().duration_until(at).try_into().unwrap_or_default()));
        let retry = state.pause().and_then(|setback| setback.retry_at);
        let wake_at = [by_clock, retry, state.recheck_at.take(), state.fights.current(now).map(|fight| fight.1)]
            .into_iter()
            .flatten()
            .min();
        let topics = state.topics.to_vec();
        self.subscribe(unit, topics, wake_at);

        if status.phase == Phase::Orphaned && !self.repository.catalog.is_unselected(unit) {
            self.orphans.insert(unit.clone());
        } else if self.orphans.remove(unit) && self.orphans.is_empty() {
            self.wake_all(self.waits.pruning.clone(), Priority::Background);
        }
        let dependents = self.waits.needs.remove(unit.as_ref()).unwrap_or_default();
        let priority = if dependents.len() > 1 { Priority::Background } else { Priority::Normal };
        self.wake_all(dependents, priority);
        self.observer.status(unit, &status, machines);
        let phase = status.phase;
        self.publish(unit, status);
        self.settle(unit, phase);
    }
}
