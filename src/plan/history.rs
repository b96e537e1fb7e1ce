//! What a record remembers of the changes that were made.

use jiff::Timestamp;

use super::admit::is_order;
use super::steps::hold_of;
use super::{Admission, Situation, Standing, Verdict, impact};
use crate::model::{Action, Cause, ClusterSyncStatus, Commit, HistoryEntry, Hold, Outcome, Step, UnitPlan};

const MOST_ENTRIES: usize = 10;
const MOST_PARTS: usize = 6;

fn add(status: &mut ClusterSyncStatus, entry: HistoryEntry) {
    status.history.insert(0, entry);
    status.history.truncate(MOST_ENTRIES);
}

fn entry(
    outcome: Outcome,
    parts: Vec<String>,
    plan: &UnitPlan,
    admission: &Admission,
    commit: &Commit,
    now: Timestamp,
) -> HistoryEntry {
    let more = parts.len().checked_sub(MOST_PARTS).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    let is_gated =
        !matches!(outcome, Outcome::Applied | Outcome::Repaired | Outcome::Adopted) || admission.approval.is_some();
    HistoryEntry {
        time: now,
        commit: commit.revision.clone(),
        author: commit.author.clone(),
        signer: commit.signer.clone().unwrap_or_default(),
        plan_id: if is_gated { admission.id.clone() } else { String::new() },
        approver: admission.approval.as_ref().map(|approval| approval.by.clone()).unwrap_or_default(),
        machines: plan.machines,
        outcome,
        summary: parts.into_iter().take(MOST_PARTS).chain(more).collect::<Vec<_>>().join("; "),
    }
}

fn rename(step: &Step) -> Option<String> {
    Some(format!("renames {} {} to {}", step.key.kind, step.replaces.as_ref()?, step.key.name))
}

/// Opens an entry when a rollout starts, and closes it when that ends, runs late or gives way.
pub(super) fn note_rollout(
    old: &ClusterSyncStatus,
    status: &mut ClusterSyncStatus,
    (situation, plan): (&Situation, &UnitPlan),
    admission: &Admission,
    commit: &Commit,
    is_overdue: bool,
    now: Timestamp,
) {
    let [before, after] =
        [&old.rollout, &admission.rollout].map(|rollout| rollout.as_ref().map(|rollout| &rollout.plan_id));
    let is_open = |entry: &&mut HistoryEntry| {
        Some(&entry.plan_id) == before && matches!(entry.outcome, Outcome::Rolling | Outcome::Failed)
    };
    if let Some(open) = status.history.iter_mut().find(is_open) {
        open.outcome = match after {
            None if admission.whole.is_none() => Outcome::Completed,
            _ if after != before => Outcome::Superseded,
            _ if is_overdue => Outcome::Failed,
            _ => open.outcome,
        };
    }
    if after.is_some() && after != before {
        // What only waits for its turn is part of the rollout. What waits for permission is not.
        let is_part = |hold: Option<&Hold>| hold.is_none_or(|hold| is_order(hold.reason));
        let gates = situation.gates.iter().zip(&admission.gates);
        let gates = gates.filter(|(_, verdict)| **verdict != Verdict::Skip && is_part(hold_of(verdict)));
        let renames = plan.steps.iter().filter(|step| is_part(step.hold.as_ref())).filter_map(rename);
        let parts = gates.clone().flat_map(|(gate, _)| gate.lines()).chain(renames).collect();
        let impacts = impact::merged(gates.flat_map(|(gate, _)| &gate.impacts).chain(&situation.impacts).cloned());
        let machines = impacts.iter().map(|impact| impact.machines).sum();
        add(status, HistoryEntry { machines, ..entry(Outcome::Rolling, parts, plan, admission, commit, now) });
        status.revision.clone_from(&commit.revision);
    }
}

/// Notes the steps of `plan` that were carried out. Those of a rollout have their entry already.
pub fn note_writes(
    status: &mut ClusterSyncStatus,
    done: &[Step],
    plan: &UnitPlan,
    situation: &Situation,
    admission: &Admission,
    commit: &Commit,
    now: Timestamp,
) {
    let is_repair =
        |step: &Step| !step.changes.is_empty() && step.changes.iter().all(|change| change.cause == Cause::Drift);
    let is_tidying = |step: &Step| match step.action {
        Action::Patch => step.changes.is_empty(),
        Action::Delete => crate::kinds::is_template(&step.key) || matches!(situation.standing, Standing::Deleting(_)),
        Action::Create => false,
    };
    let steps: Vec<_> = done.iter().filter(|step| !is_tidying(step)).collect();
    if steps.is_empty() {
        return;
    }
    let resizes = |step: &&Step| step.action == Action::Create || step.changes.iter().any(super::edit::is_count);
    status.settling |=
        steps.iter().any(|step| resizes(step) && crate::kinds::Role::of(&step.key) != crate::kinds::Role::Other);
    let deletes_cluster = plan.deletes_cluster && steps.iter().any(|step| step.action == Action::Delete);
    let is_created = matches!(situation.standing, Standing::New | Standing::Missing(_) | Standing::Deleted);
    let outcome = match () {
        () if deletes_cluster => Outcome::Deleted,
        () if is_created => Outcome::Created,
        () if situation.adopts => Outcome::Adopted,
        () if steps.iter().all(|step| is_repair(step)) => Outcome::Repaired,
        () => Outcome::Applied,
    };
    if outcome != Outcome::Repaired {
        status.revision.clone_from(&commit.revision);
        // The old revision may have been the only trace of a rewrite.
        status.rewritten_from.clone_from(&admission.rewritten_from);
    }
    if deletes_cluster {
        status.phase = crate::model::Phase::Deleting;
    }
    if admission.starts_disruption(situation) {
        return;
    }
    let parts = match outcome {
        Outcome::Created | Outcome::Adopted => {
            vec![format!("{} {} objects", if is_created { "creates" } else { "adopts" }, steps.len())]
        }
        _ => steps.iter().flat_map(|step| describe(step)).collect(),
    };
    let mut entry = entry(outcome, parts, plan, admission, commit, now);
    // What waits behind a gate was not done.
    let passed = situation.gates.iter().zip(&admission.gates).filter(|(_, verdict)| **verdict == Verdict::Go);
    entry.machines =
        passed.flat_map(|(gate, _)| &gate.impacts).chain(&situation.impacts).map(|impact| impact.machines).sum();
    add(status, entry);
}

fn describe(step: &Step) -> Vec<String> {
    let object = format!("{} {}", step.key.kind, step.key.name);
    let field = |change: &crate::model::Change| match (change.cause, &change.manager) {
        (Cause::Drift, Some(manager)) => format!("repairs {object} {}, changed by {manager}", change.path),
        (Cause::Drift, None) => format!("repairs {object} {}", change.path),
        _ => format!("sets {object} {}", change.path),
    };
    match step.action {
        Action::Create => vec![rename(step).unwrap_or_else(|| format!("creates {object}"))],
        Action::Delete => vec![format!("deletes {object}")],
        Action::Patch => step.changes.iter().map(field).collect(),
    }
}
