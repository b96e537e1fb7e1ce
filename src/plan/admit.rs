//! The second stage: which gates open now, given the policy, the approvals, the rest of the fleet and the time.

use jiff::Timestamp;

use super::{Gate, GateKind, Group, Ledger, Place, Situation, Standing};
use crate::kinds::Stage;
use crate::model::{
    Approval, ApprovalPolicy, Cause, ClusterSyncSpec, ClusterSyncStatus, Digest, Hold, HoldReason, Mode, Policy,
    Rollout, Suspension, UnitId,
};

pub struct Circumstances<'a> {
    pub unit: &'a UnitId,
    pub policy: &'a Policy,
    pub spec: &'a ClusterSyncSpec,
    pub status: &'a ClusterSyncStatus,
    pub fleet_suspension: Option<&'a Suspension>,
    pub ledger: &'a Ledger,
    pub max_rolling: usize,
    pub now: Timestamp,
    /// The instance had no records when it met this cluster.
    pub first_run: bool,
    /// Whether the branch still has this commit.
    pub has_commit: &'a dyn Fn(&str) -> bool,
    /// Another cluster's policy, and whether it is suspended.
    pub policy_of: &'a dyn Fn(&UnitId) -> (Policy, bool),
    /// Why nothing may be written at all.
    pub stop: Option<Hold>,
    /// Why drift is not repaired for now.
    pub fight: Option<Hold>,
}

impl<'a> Circumstances<'a> {
    fn suspension(&self) -> Option<&'a Suspension> {
        self.spec.suspension.iter().chain(self.fleet_suspension).find(|suspension| suspension.is_active(self.now))
    }

    /// When the machines that are being replaced or added must be ready.
    pub(super) fn deadline(&self, rollout: Option<&Rollout>) -> Option<Timestamp> {
        let asked_at = self.status.history.first().filter(|_| self.status.settling).map(|entry| entry.time);
        rollout.map(|rollout| rollout.started_at).or(asked_at)?.checked_add(self.policy.progress_deadline).ok()
    }

    pub fn is_suspended(&self) -> bool {
        self.suspension().is_some()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Go,
    Wait(Hold),
    /// Refused, or only reported: not part of the plan.
    Skip,
}

#[derive(Clone, Debug)]
pub struct Admission {
    /// Empty when nothing is gated and nothing rolls.
    pub id: String,
    /// Stops every write.
    pub whole: Option<Hold>,
    /// For each of the situation's gates.
    pub gates: Vec<Verdict>,
    /// For drift behind no gate.
    pub repairs: Verdict,
    /// Changes from git behind no gate are written. Otherwise only scaling and Secrets are.
    pub accepts: bool,
    /// The disruptions that are skipped follow as soon as they are recorded.
    pub is_postponed: bool,
    /// The rollout from now on. It is recorded before the first write that it covers.
    pub rollout: Option<Rollout>,
    /// The approval that names this plan.
    pub approval: Option<Approval>,
    pub rewritten_from: String,
    pub place: Place,
    /// The groups that later stages wait for.
    pub busy: Vec<String>,
    /// When the time alone may change this.
    pub wake_at: Option<Timestamp>,
}

impl Admission {
    /// Whether a change that takes a slot is to be written now.
    pub fn starts_disruption(&self, situation: &Situation) -> bool {
        let mut gates = situation.gates.iter().zip(&self.gates);
        self.whole.is_none() && gates.any(|(gate, verdict)| gate.kind.takes_slot() && *verdict == Verdict::Go)
    }

    /// This, with every disruption left out for now. One that went ahead of the rollout's record would change the
    /// plan's id, and so void the approval of the others.
    pub fn postponed(&self, situation: &Situation) -> Self {
        let leave_out =
            |gate: &Gate, verdict: &Verdict| (is_disruption(gate) && *verdict == Verdict::Go).then_some(Verdict::Skip);
        Self { is_postponed: true, ..self.with(situation, leave_out) }
    }

    /// This, with the gates open that only wait for their turn: all that a dry run should try.
    pub fn rehearsal(&self, situation: &Situation) -> Self {
        self.with(situation, |_, verdict| {
            matches!(verdict, Verdict::Wait(hold) if is_order(hold.reason)).then_some(Verdict::Go)
        })
    }

    fn with(&self, situation: &Situation, change: impl Fn(&Gate, &Verdict) -> Option<Verdict>) -> Self {
        let gates = situation.gates.iter().zip(&self.gates).map(|(gate, old)| change(gate, old).unwrap_or(old.clone()));
        Self { gates: gates.collect(), ..self.clone() }
    }
}

/// A wait for the cluster's own earlier stage, as opposed to one for permission.
pub fn is_order(reason: HoldReason) -> bool {
    matches!(reason, HoldReason::EtcdRolling | HoldReason::ControlPlaneRolling | HoldReason::PoolsNotReady)
}

pub fn admit(situation: &Situation, given: &Circumstances<'_>) -> Admission {
    let (id, targets) = plan_id(situation, given);
    let approval =
        given.spec.approval.clone().filter(|a| a.plan_id == id && given.status.spent_approval.as_ref() != Some(a));
    let mut judge = Judge {
        situation,
        given,
        approval: approval.as_ref(),
        rewritten_from: rewritten_from(situation, given),
        wake_at: None,
    };

    let mut whole = judge.stop();
    let mut gates: Vec<_> = situation.gates.iter().map(|gate| judge.permit(gate)).collect();
    let covers_all = |gate: &Gate| matches!(gate.kind, GateKind::Create | GateKind::TakeOver);
    whole = whole.or_else(|| {
        situation.gates.iter().zip(&gates).find_map(|(gate, verdict)| match verdict {
            Verdict::Wait(hold) if covers_all(gate) => Some(hold.clone()),
            _ => None,
        })
    });
    // Pausing a group delays its part of a commit, and does not let later stages overtake it.
    let is_due =
        |(gate, verdict): &(&Gate, &Verdict)| **verdict == Verdict::Go || gate.paused && gate.cause == Cause::Git;
    let permitted: Vec<_> = situation.gates.iter().zip(&gates).filter(is_due).map(|(gate, _)| gate).collect();
    let busy: Vec<&Group> =
        situation.groups.iter().filter(|group| is_busy(group, given.status.rollout.as_ref())).collect();
    for (gate, verdict) in situation.gates.iter().zip(&mut gates).filter(|(_, verdict)| **verdict == Verdict::Go) {
        if let Some(hold) = turn(gate, &permitted, &busy, situation) {
            *verdict = Verdict::Wait(hold);
        }
    }

    let rollout = match whole {
        Some(_) if matches!(situation.standing, Standing::Existing | Standing::Paused(_)) => {
            given.status.rollout.clone()
        }
        Some(_) => None,
        None => rollout(situation, given, &gates, &id, targets),
    };
    judge.wake(given.deadline(rollout.as_ref()));
    let is_exempt = given.policy.mode == Mode::Observe
        || given.is_suspended()
        || matches!(situation.standing, Standing::Elsewhere(_));
    let is_asked = situation.gates.iter().any(|gate| gate.kind.takes_slot() && gate.cause == Cause::Git);
    // Machines may roll without a slot, after a hand edit. That counts against the cap, unless the cluster waits for
    // others: they would wait for it in turn.
    let is_queued = gates.iter().any(|verdict| {
        matches!(verdict, Verdict::Wait(Hold { reason: HoldReason::WaveWaiting | HoldReason::RollingCapReached, .. }))
    });
    let place = Place {
        wave: given.policy.wave,
        blocks: !is_exempt && (is_asked || rollout.is_some()),
        rolling: rollout.is_some() || situation.is_rolling() && situation.standing == Standing::Existing && !is_queued,
        rolled_at: if rollout.is_none() && given.status.rollout.is_some() {
            Some(given.now)
        } else {
            given.status.rolled_at
        },
    };
    let repairs = match (&given.fight, given.policy.mode) {
        (_, Mode::Apply) => Verdict::Skip,
        (Some(fight), _) => Verdict::Wait(fight.clone()),
        (None, _) => Verdict::Go,
    };
    let (wake_at, rewritten_from) = (judge.wake_at, judge.rewritten_from);
    let id = if situation.gates.is_empty() && rollout.is_none() { String::new() } else { id };
    let busy = busy.iter().map(|group| group.label.clone()).collect();
    let accepts = situation.refusals.is_empty();
    Admission {
        id,
        whole,
        gates,
        repairs,
        accepts,
        is_postponed: false,
        rollout,
        approval,
        rewritten_from,
        place,
        busy,
        wake_at,
    }
}

/// The id stays while a rollout works through the targets that it began with.
fn plan_id(situation: &Situation, given: &Circumstances<'_>) -> (String, Vec<String>) {
    let gated = situation.gates.iter().filter(|gate| gate.kind != GateKind::Join);
    let mut targets: Vec<_> = gated.map(|gate| gate.target.to_string()).collect();
    targets.sort_unstable();
    match &given.status.rollout {
        Some(rollout) if targets.iter().all(|target| rollout.targets.contains(target)) => {
            (rollout.plan_id.clone(), rollout.targets.clone())
        }
        _ => (Digest::of(&(given.unit, &situation.uid, &targets)).short(), targets),
    }
}

fn is_disruption(gate: &Gate) -> bool {
    !matches!(gate.kind, GateKind::Create | GateKind::TakeOver | GateKind::Join)
}

fn rewritten_from(situation: &Situation, given: &Circumstances<'_>) -> String {
    let is_asked = situation.gates.iter().any(|gate| is_disruption(gate) && gate.cause == Cause::Git);
    let lost = [&given.status.rewritten_from, &given.status.revision]
        .into_iter()
        .find(|commit| is_asked && !commit.is_empty() && !(given.has_commit)(commit));
    lost.cloned().unwrap_or_default()
}

struct Judge<'a> {
    situation: &'a Situation,
    given: &'a Circumstances<'a>,
    approval: Option<&'a Approval>,
    rewritten_from: String,
    wake_at: Option<Timestamp>,
}

impl Judge<'_> {
    fn wake(&mut self, at: Option<Timestamp>) {
        self.wake_at = self.wake_at.into_iter().chain(at.filter(|at| *at > self.given.now)).min();
    }

    fn stop(&mut self) -> Option<Hold> {
        let suspended = |message: &str| Some(Hold::new(HoldReason::Suspended, message));
        if let Some(stop) = &self.given.stop {
            return Some(stop.clone());
        }
        if let Some(Suspension { by, reason, until, .. }) = self.given.suspension() {
            self.wake(*until);
            let until = until.map(|until| format!(" until {until:.0}")).unwrap_or_default();
            let reason = if reason.is_empty() { String::new() } else { format!(": {reason}") };
            return suspended(&format!("by {by}{until}{reason}"));
        }
        match &self.situation.standing {
            Standing::Elsewhere(hold) => Some(hold.clone()),
            _ if self.given.policy.mode == Mode::Observe => suspended("the mode is observe"),
            Standing::Paused(message) | Standing::Orphaned(message) => suspended(message),
            _ => None,
        }
    }

    /// Everything but the order of stages.
    fn permit(&mut self, gate: &Gate) -> Verdict {
        let mode = self.given.policy.mode;
        let is_moot = gate.kind.takes_slot() && matches!(self.situation.standing, Standing::Deleting(_));
        if gate.cause == Cause::Drift && mode == Mode::Apply || is_moot || !self.situation.refusals.is_empty() {
            return Verdict::Skip;
        }
        let hold = (gate.paused.then(|| Hold::new(HoldReason::Suspended, "an operator has paused this machine group")))
            .or_else(|| self.given.fight.clone().filter(|_| gate.cause == Cause::Drift))
            .or_else(|| self.consent(gate).filter(|_| self.approval.is_none()))
            .or_else(|| self.clearance(gate));
        hold.map_or(Verdict::Go, Verdict::Wait)
    }

    /// Why the gate needs approval.
    fn consent(&self, gate: &Gate) -> Option<Hold> {
        let (policy, hold) = (self.given.policy, |reason, message: &str| Some(Hold::new(reason, message)));
        match (gate.kind, gate.cause) {
            (GateKind::Join, _) => None,
            (GateKind::TakeOver, _) => hold(HoldReason::ManagedElsewhere, gate.needs_approval.as_deref()?),
            _ if gate.needs_approval.is_some() => hold(HoldReason::ApprovalRequired, gate.needs_approval.as_deref()?),
            (GateKind::Create, _) if self.given.first_run => {
                hold(HoldReason::FirstRun, "this instance has no records, so a running cluster could look new")
            }
            (GateKind::Create, _) => None,
            (_, Cause::Inherited) => {
                hold(HoldReason::Inherited, "the live cluster differs, and no commit asked for the change")
            }
            (_, Cause::Drift) if policy.mode != Mode::Enforce => {
                hold(HoldReason::RepairDisrupts, "undoing this drift would replace or remove machines")
            }
            (_, Cause::Git) if !self.rewritten_from.is_empty() => {
                let commit = self.rewritten_from.get(..12).unwrap_or(&self.rewritten_from);
                hold(
                    HoldReason::HistoryRewritten,
                    &format!("the cluster has commit {commit}, which the branch does not"),
                )
            }
            (GateKind::ScaleDown, _) => None,
            _ if policy.approval == ApprovalPolicy::Required => {
                hold(HoldReason::ApprovalRequired, "the policy requires approval")
            }
            (GateKind::RollOthers, _) => hold(HoldReason::ApprovalRequired, &self.objection(gate)?),
            _ => None,
        }
    }

    /// A shared manifest rolls its clusters all at once, so whatever would hold one of them holds it.
    fn objection(&self, gate: &Gate) -> Option<String> {
        let Circumstances { ledger, max_rolling, now, .. } = *self.given;
        let count = gate.affected.len();
        if count + ledger.rolling() > max_rolling {
            return Some(format!("it rolls {count} clusters at once, and the cap is {max_rolling}"));
        }
        let policies: Vec<_> = gate.affected.iter().map(|unit| (unit, (self.given.policy_of)(unit))).collect();
        let first_wave = policies.iter().map(|(_, (policy, _))| policy.wave).min()?;
        let would_hold = |(policy, is_suspended): &(Policy, bool)| {
            *is_suspended
                || policy.mode == Mode::Observe
                || policy.approval == ApprovalPolicy::Required
                || policy.closed_until(now).is_some()
                || policy.wave > first_wave
                || wave_wait(ledger, policy, now).is_some()
        };
        let (unit, _) = policies.iter().find(|(_, policy)| would_hold(policy))?;
        Some(format!("it rolls {unit}, whose policy would hold that"))
    }

    /// Window, wave and cap. A rolling cluster keeps its clearance, so that a fix goes straight in.
    fn clearance(&mut self, gate: &Gate) -> Option<Hold> {
        let Circumstances { policy, ledger, max_rolling, now, .. } = *self.given;
        let takes_slot = gate.kind.takes_slot();
        if !takes_slot && gate.kind != GateKind::Decommission || takes_slot && self.given.status.rollout.is_some() {
            return None;
        }
        if !self.approval.is_some_and(|approval| approval.now) {
            if let Some(opening) = policy.closed_until(now) {
                self.wake(opening.at);
                return Some(Hold::new(HoldReason::WindowClosed, format!("opens {}", opening.text)));
            }
            if let Some((message, until)) = wave_wait(ledger, policy, now).filter(|_| takes_slot) {
                self.wake(until);
                return Some(Hold::new(HoldReason::WaveWaiting, message));
            }
        }
        let others = ledger.rolling() - usize::from(ledger.place(self.given.unit).rolling);
        (takes_slot && others >= max_rolling)
            .then(|| Hold::new(HoldReason::RollingCapReached, format!("at most {max_rolling} clusters roll at once")))
    }
}

fn wave_wait(ledger: &Ledger, policy: &Policy, now: Timestamp) -> Option<(String, Option<Timestamp>)> {
    if let Some(wave) = ledger.unfinished_below(policy.wave) {
        return Some((format!("wave {wave} has not finished"), None));
    }
    let until = ledger.last_rolled_below(policy.wave)?.checked_add(policy.soak).unwrap_or(Timestamp::MAX);
    (now < until).then(|| (format!("earlier waves soak until {until:.0}"), Some(until)))
}

/// A group that we have rolled must finish. Any other only must not be rolling: its scaling holds nothing up.
fn is_busy(group: &Group, rollout: Option<&Rollout>) -> bool {
    group.progress.rolling
        || !group.progress.done && rollout.is_some_and(|rollout| rollout.groups.contains(&group.label))
}

/// External etcd, the control plane, the workers, and removals last.
fn turn(gate: &Gate, permitted: &[&Gate], busy: &[&Group], situation: &Situation) -> Option<Hold> {
    let is_open = |stage: Stage| {
        // A pool that is leaving holds nothing up: it may be leaving because it never gets ready.
        busy.iter().any(|group| group.stage == stage && !group.leaving)
            || permitted.iter().any(|other| other.kind == GateKind::Roll(stage))
    };
    let own_stage = match gate.kind {
        GateKind::Roll(stage) => stage,
        GateKind::RemovePool => Stage::Workers,
        GateKind::Join => Stage::Etcd,
        _ => return None,
    };
    if own_stage > Stage::Etcd && is_open(Stage::Etcd) {
        return Some(Hold::new(HoldReason::EtcdRolling, "external etcd goes first"));
    }
    if let Some(version) = &gate.awaits_version {
        return Some(Hold::new(HoldReason::ControlPlaneRolling, format!("the control plane must run {version} first")));
    }
    if own_stage > Stage::ControlPlane && is_open(Stage::ControlPlane) {
        return Some(Hold::new(HoldReason::ControlPlaneRolling, "the control plane goes first"));
    }
    let is_unready = |group: &Group| group.stage == Stage::Workers && !group.leaving && !group.progress.done;
    let grows = situation.impacts.iter().any(|impact| impact.machines.add > 0);
    (gate.kind == GateKind::RemovePool && (grows || is_open(Stage::Workers) || situation.groups.iter().any(is_unready)))
        .then(|| Hold::new(HoldReason::PoolsNotReady, "a pool is deleted once the remaining pools are ready"))
}

fn rollout(
    situation: &Situation,
    given: &Circumstances<'_>,
    verdicts: &[Verdict],
    id: &str,
    targets: Vec<String>,
) -> Option<Rollout> {
    let old = given.status.rollout.as_ref();
    let slotted = || situation.gates.iter().zip(verdicts).filter(|(gate, _)| gate.kind.takes_slot());
    let going: Vec<_> = slotted().filter(|(_, verdict)| **verdict == Verdict::Go).map(|(gate, _)| gate).collect();
    if going.is_empty() {
        // A pool that waits for a version or for its successor has nothing under way, and frees the slot.
        let is_under_way = situation
            .groups
            .iter()
            .any(|group| !group.progress.done && old.is_some_and(|old| old.groups.contains(&group.label)));
        return old.filter(|_| is_under_way).cloned();
    }
    let mut groups: Vec<_> =
        going.iter().flat_map(|gate| &gate.groups).chain(old.iter().flat_map(|old| &old.groups)).cloned().collect();
    groups.sort_unstable();
    groups.dedup();
    let started_at = old.filter(|old| old.plan_id == id).map_or(given.now, |old| old.started_at);
    Some(Rollout { plan_id: id.to_owned(), started_at, targets, groups })
}
