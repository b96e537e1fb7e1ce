//! Kubernetes Events, derived from a change of status: what is not news there is no Event.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::style::{self, count, short_revision, shorten};
use crate::model::{
    API_VERSION, CLUSTER_SYNC, ClusterSyncStatus, DriftedField, FIELD_MANAGER, HistoryEntry, Hold, HoldReason, Outcome,
    Phase, UnitId,
};

/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub warning: bool,
    pub reason: String,
    pub note: String,
}

impl Notice {
    fn normal(reason: impl ToString, note: impl Into<String>) -> Self {
        Self { warning: false, reason: reason.to_string(), note: note.into() }
    }

    fn warning(reason: impl ToString, note: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, note) }
    }

    /// An `events.k8s.io/v1` Event to create in the namespace of `record`, the stored ClusterSync.
    pub fn to_event(&self, record: &Value, instance: &str) -> Value {
        let metadata = &record["metadata"];
        let name = metadata["name"].as_str().unwrap_or_default();
        json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"generateName": format!("{name}-"), "namespace": metadata["namespace"]},
            "eventTime": format!("{:.6}", Timestamp::now()),
            "reportingController": FIELD_MANAGER,
            "reportingInstance": instance,
            "action": "Sync",
            "type": if self.warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "note": shorten(&style::line(&self.note), NOTE_BYTES),
            "regarding": {
                "apiVersion": API_VERSION,
                "kind": CLUSTER_SYNC,
                "namespace": metadata["namespace"],
                "name": name,
                "uid": metadata["uid"],
            },
        })
    }
}

pub fn between(unit: &UnitId, old: &ClusterSyncStatus, new: &ClusterSyncStatus) -> Vec<Notice> {
    let entries = new.history.iter().rev().filter(|entry| !old.history.contains(entry));
    let mut notices: Vec<_> = entries.map(of_history).collect();
    let wrote = !notices.is_empty();
    notices.extend(of_drift(old, new));

    let is_news = |hold: &&Hold| {
        let other_plan = hold.reason.awaits_approval() && old.plan_id != new.plan_id;
        other_plan || old.holds.iter().all(|known| known.reason != hold.reason)
    };
    // That workers wait for the control plane goes without saying next to the rollout's own Event.
    let is_order = |hold: &Hold| matches!(hold.reason, HoldReason::EtcdRolling | HoldReason::ControlPlaneRolling);
    let mut holds: Vec<_> = new.holds.iter().filter(is_news).filter(|hold| !(wrote && is_order(hold))).collect();
    holds.dedup_by_key(|hold| hold.reason);
    notices.extend(holds.into_iter().map(|hold| of_hold(unit, hold, &new.plan_id)));

    let phase = of_phase(old, new).filter(|phase| match phase.warning {
        true => notices.iter().all(|notice| notice.reason != phase.reason),
        false => notices.is_empty(),
    });
    notices.extend(phase);
    notices
}

fn of_history(entry: &HistoryEntry) -> Notice {
    let mut note = entry.summary.clone();
    if !entry.commit.is_empty() && entry.outcome != Outcome::Repaired {
        let by = if entry.author.is_empty() { String::new() } else { format!(" by {}", entry.author) };
        note = format!("commit {}{by}: {note}", short_revision(&entry.commit));
    }
    if !entry.approver.is_empty() {
        note += &format!(" (approved by {})", entry.approver);
    }
    match entry.outcome {
        Outcome::Created | Outcome::Adopted | Outcome::Deleted => Notice::normal(format!("{:?}", entry.outcome), note),
        Outcome::Applied => Notice::normal("Synced", note),
        Outcome::Rolling => Notice::normal("RolloutStarted", note),
        Outcome::Completed => Notice::normal("RolloutCompleted", note),
        Outcome::Superseded => Notice::normal("RolloutSuperseded", note),
        Outcome::Repaired => Notice::warning("DriftRepaired", note),
        Outcome::Failed => Notice::warning(Phase::Failed, note),
    }
}

fn of_drift(old: &ClusterSyncStatus, new: &ClusterSyncStatus) -> Option<Notice> {
    let same = |a: &DriftedField, b: &DriftedField| (&a.kind, &a.name, &a.path) == (&b.kind, &b.name, &b.path);
    let mut fields = new.drift.iter().filter(|field| !old.drift.iter().any(|known| same(known, field)));
    let mut note = fields.next()?.to_string();
    note.extend(
        Some(fields.count()).filter(|more| *more > 0).map(|more| format!(", and {}", count(more, "more field"))),
    );
    Some(Notice::warning("DriftDetected", note))
}

fn of_hold(unit: &UnitId, hold: &Hold, plan_id: &str) -> Notice {
    match hold.reason {
        reason if reason.awaits_approval() && !plan_id.is_empty() => {
            let message = shorten(&hold.message, NOTE_BYTES / 2);
            Notice::normal(reason, format!("{message}; to release it: {}", style::approve_command(unit, plan_id)))
        }
        HoldReason::Fight | HoldReason::InputUnreadable | HoldReason::ManagedElsewhere => {
            Notice::warning(hold.reason, &hold.message)
        }
        reason => Notice::normal(reason, &hold.message),
    }
}

fn of_phase(old: &ClusterSyncStatus, new: &ClusterSyncStatus) -> Option<Notice> {
    let entered = old.phase != new.phase;
    match new.phase {
        Phase::Failed if entered || old.message != new.message => Some(Notice::warning(new.phase, &new.message)),
        Phase::Orphaned | Phase::Missing if entered => Some(Notice::warning(new.phase, &new.message)),
        Phase::Paused | Phase::Deleting | Phase::Deleted if entered => Some(Notice::normal(new.phase, &new.message)),
        Phase::Synced if matches!(old.phase, Phase::Failed | Phase::Drifted | Phase::Orphaned | Phase::Missing) => {
            Some(Notice::normal("Recovered", "the cluster equals git again"))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(phase: Phase, outcomes: &[Outcome], holds: &[HoldReason]) -> ClusterSyncStatus {
        ClusterSyncStatus {
            phase,
            history: outcomes.iter().map(|&outcome| HistoryEntry { outcome, ..Default::default() }).collect(),
            holds: holds.iter().map(|&reason| Hold::new(reason, "waits")).collect(),
            ..Default::default()
        }
    }

    fn reasons(old: &ClusterSyncStatus, new: &ClusterSyncStatus) -> Vec<String> {
        between(&UnitId::cluster("fleet", "edge-1"), old, new).into_iter().map(|notice| notice.reason).collect()
    }

    #[test]
    fn each_piece_of_news_is_one_event_and_is_told_once() {
        use {HoldReason::*, Outcome::*};
        let synced = status(Phase::Synced, &[Created], &[]);
        let drift = vec![DriftedField::default(); 3];
        for (new, wanted) in [
            (status(Phase::Synced, &[Applied, Created], &[]), "Synced"),
            (status(Phase::Synced, &[Repaired, Created], &[]), "DriftRepaired"),
            (status(Phase::Progressing, &[Rolling, Created], &[ControlPlaneRolling]), "RolloutStarted"),
            (status(Phase::Held, &[Created], &[WindowClosed, WindowClosed]), "WindowClosed"),
            (status(Phase::Paused, &[Created], &[Suspended]), "Suspended"),
            (status(Phase::Failed, &[Failed, Created], &[]), "Failed"),
            (status(Phase::Failed, &[Created], &[]), "Failed"),
            (status(Phase::Orphaned, &[Created], &[]), "Orphaned"),
            (ClusterSyncStatus { drift, ..status(Phase::Drifted, &[Created], &[]) }, "DriftDetected"),
        ] {
            assert_eq!(reasons(&synced, &new), [wanted]);
            assert_eq!(reasons(&new, &new), [""; 0]);
        }
        assert_eq!(reasons(&status(Phase::Progressing, &[Created], &[]), &synced), [""; 0]);
        assert_eq!(reasons(&status(Phase::Failed, &[Created], &[]), &synced), ["Recovered"]);
    }

    #[test]
    fn another_plan_asks_for_approval_again() {
        let held =
            |id: &str| ClusterSyncStatus { plan_id: id.into(), ..status(Phase::Held, &[], &[HoldReason::Inherited]) };
        let notices = between(&UnitId::cluster("fleet", "edge-1"), &held("aa"), &held("bb"));
        assert_eq!(notices, [Notice::normal("Inherited", "waits; to release it: plumbline approve fleet/edge-1 bb")]);
    }
}
