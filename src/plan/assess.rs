//! From a unit's plan to the status that its record shows.

use std::collections::BTreeSet;

use super::admit::is_order;
use super::history::note_rollout;
use super::{Admission, Circumstances, Situation, Standing, Verdict};
use crate::model::{ClusterSyncStatus, Commit, Hold, HoldReason, Mode, Phase, UnitPlan};

const MOST_DRIFTED_FIELDS: usize = 20;
const MOST_PENDING_LINES: usize = 30;

/// `failure` is why the unit's last write failed, if it did.
pub fn assess(
    situation: &Situation,
    admission: &Admission,
    plan: &UnitPlan,
    given: &Circumstances<'_>,
    commit: &Commit,
    failure: Option<&str>,
) -> ClusterSyncStatus {
    let old = given.status;
    let planned = situation.gates.iter().zip(&admission.gates).filter(|(_, verdict)| **verdict != Verdict::Skip);
    let drifted: BTreeSet<_> = situation.drift.iter().map(|field| (&field.kind, &field.name)).collect();
    let mut status = ClusterSyncStatus {
        plan_id: admission.id.clone(),
        machines: plan.machines,
        pending: planned.flat_map(|(gate, _)| gate.lines()).take(MOST_PENDING_LINES).collect(),
        holds: plan.holds.clone(),
        drifted_objects: drifted.len().try_into().unwrap_or(u32::MAX),
        drift: situation.drift.iter().take(MOST_DRIFTED_FIELDS).cloned().collect(),
        drift_since: (!drifted.is_empty()).then(|| old.drift_since.unwrap_or(given.now)),
        rollout: admission.rollout.clone(),
        rolled_at: admission.place.rolled_at,
        rewritten_from: admission.rewritten_from.clone(),
        objects: situation.inventory.clone(),
        first_run: old.first_run && situation.standing == Standing::New,
        settling: old.settling && situation.groups.iter().any(|group| !group.progress.done && !group.leaving),
        ..old.clone()
    };
    if let Some(whole) = admission
        .whole
        .as_ref()
        .filter(|_| status.holds.is_empty() && !matches!(situation.standing, Standing::Orphaned(_)))
    {
        status.holds.push(whole.clone());
    }
    if given.policy.mode == Mode::Observe {
        status.holds.retain(|hold| hold.reason != HoldReason::Suspended || given.is_suspended());
    }
    // An approval lasts for as long as its plan is the present one.
    if let Some(approval) = given.spec.approval.as_ref().filter(|approval| approval.plan_id != admission.id) {
        status.spent_approval = Some(approval.clone());
    }
    if status.revision.is_empty() && plan.steps.is_empty() && situation.standing == Standing::Existing {
        status.revision.clone_from(&commit.revision);
    }
    let is_awaited = admission.whole.is_none() && (status.rollout.is_some() || status.settling);
    let overdue = (is_awaited && given.deadline(status.rollout.as_ref()).is_some_and(|deadline| given.now >= deadline))
        .then(|| {
            format!("past the progress deadline of {:#}: {}", given.policy.progress_deadline, waiting_for(situation))
        });
    note_rollout(old, &mut status, (situation, plan), admission, commit, overdue.is_some(), given.now);
    let failure =
        failure.map(str::to_owned).or_else(|| (!plan.errors.is_empty()).then(|| plan.errors.join("; "))).or(overdue);
    (status.phase, status.message) = phase(situation, &status, failure);
    // An observed cluster has no holds, and what git has dropped is in no drifted field.
    if let Some(first) = status.pending.first().filter(|_| status.phase == Phase::Synced && admission.whole.is_some()) {
        (status.phase, status.message) = (Phase::Drifted, format!("git differs, and applying it {first}"));
    }
    status
}

fn phase(situation: &Situation, status: &ClusterSyncStatus, failure: Option<String>) -> (Phase, String) {
    let hold = |wanted: &dyn Fn(HoldReason) -> bool| {
        let hold = status.holds.iter().find(|hold| wanted(hold.reason))?;
        Some(format!("{}: {}", hold.reason, hold.message))
    };
    let is_about_drift = |reason| matches!(reason, HoldReason::RepairDisrupts | HoldReason::Fight);
    match (&situation.standing, failure) {
        (Standing::Orphaned(why), _) => (Phase::Orphaned, why.clone()),
        (Standing::Deleted, None) => {
            (Phase::Deleted, hold(&|_| true).unwrap_or_else(|| "the cluster is gone".to_owned()))
        }
        // These two phases are also the memory of what happened, so a failure does not replace them.
        (Standing::Deleted, Some(failure)) => (Phase::Deleted, failure),
        (Standing::Deleting(why), failure) => (Phase::Deleting, failure.unwrap_or_else(|| why.clone())),
        (Standing::Paused(why), _) => (Phase::Paused, why.clone()),
        (_, Some(failure)) => (Phase::Failed, failure),
        (Standing::Missing(why), _) => (Phase::Missing, why.clone()),
        _ => None
            .or_else(|| hold(&|reason| reason == HoldReason::Suspended).map(|why| (Phase::Paused, why)))
            .or_else(|| hold(&|reason| !is_order(reason) && !is_about_drift(reason)).map(|why| (Phase::Held, why)))
            .or_else(|| status.rollout.as_ref().map(|_| (Phase::Progressing, waiting_for(situation))))
            .or_else(|| {
                status
                    .drift
                    .first()
                    .map(|first| (Phase::Drifted, hold(&is_about_drift).unwrap_or_else(|| first.to_string())))
            })
            .or_else(|| hold(&|_| true).map(|why| (Phase::Progressing, why)))
            .or_else(|| status.settling.then(|| (Phase::Progressing, waiting_for(situation))))
            .unwrap_or((Phase::Synced, String::new())),
    }
}

/// Names no counts, so that the record is not written for every machine.
fn waiting_for(situation: &Situation) -> String {
    let unfinished = || situation.groups.iter().filter(|group| !group.progress.done);
    let stage = unfinished().map(|group| group.stage).min();
    let names: Vec<_> =
        unfinished().filter(|group| Some(group.stage) == stage).map(|group| group.name.as_str()).collect();
    if names.is_empty() { "starting".to_owned() } else { format!("waiting for {}", names.join(", ")) }
}

/// The status of a unit that cannot be planned: all that was known of it stays, its slot included.
pub fn assess_stalled(old: &ClusterSyncStatus, why: Result<Hold, String>) -> ClusterSyncStatus {
    let (phase, message, holds) = match why {
        Ok(hold) => (Phase::Held, format!("{}: {}", hold.reason, hold.message), vec![hold]),
        Err(failure) => (Phase::Failed, failure, Vec::new()),
    };
    let phase = if matches!(old.phase, Phase::Deleting | Phase::Deleted) { old.phase } else { phase };
    ClusterSyncStatus { phase, message, holds, ..old.clone() }
}
