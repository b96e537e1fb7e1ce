//! Records as `plumbline status` shows them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{
    style::{self, BAD, FAINT, NOTICE, PLAIN, STRONG, count, paint, short_revision, shorten},
    table::{Row, Table},
};
use crate::model::{
    Approval, ClusterSyncSpec, ClusterSyncStatus, DriftedField, HistoryEntry, Phase, Suspension, UnitId,
};

/// `status CLUSTER` has the whole message.
const MESSAGE_BYTES: usize = 100;

/// One cluster or shared manifest. Its fields are those of `status -o json`.
#[derive(PartialEq, Serialize)]
pub struct Entry {
    #[serde(skip)]
    unit: UnitId,
    namespace: String,
    name: String,
    #[serde(flatten)]
    status: ClusterSyncStatus,
    approval: Option<Approval>,
    suspension: Option<Suspension>,
}

impl Entry {
    pub fn new(spec: ClusterSyncSpec, status: ClusterSyncStatus) -> Self {
        let unit = spec.cluster.unit();
        let approval = status.standing_approval(&spec).cloned();
        Self {
            namespace: unit.namespace().into(),
            name: unit.name(),
            unit,
            status,
            approval,
            suspension: spec.suspension,
        }
    }
}

/// What concerns every cluster of an instance.
#[derive(Default, PartialEq, Serialize)]
pub struct Fleet {
    pub suspension: Option<Suspension>,
    pub errors: Vec<String>,
}

impl Fleet {
    pub fn notes(&self, now: Timestamp) -> String {
        let errors = self.errors.iter().map(|error| format!("{} {}\n", paint(BAD, "error:"), style::line(error)));
        self.suspended(now).into_iter().chain(errors).collect()
    }

    fn suspended(&self, now: Timestamp) -> Option<String> {
        let active = self.suspension.as_ref().filter(|suspension| suspension.is_active(now))?;
        Some(paint(NOTICE, format!("The whole fleet is suspended {}", suspension(active))) + "\n")
    }
}

pub fn all_as_json<'a>(entries: impl Iterator<Item = &'a Entry>, fleet: &'a Fleet) -> impl Serialize {
    #[derive(Serialize)]
    struct All<'a> {
        clusters: Vec<&'a Entry>,
        shared: Vec<&'a Entry>,
        fleet: &'a Fleet,
    }
    let (clusters, shared) = entries.partition(|entry| entry.unit.is_cluster());
    All { clusters, shared, fleet }
}

pub fn one_as_json<'a>(entry: &'a Entry, fleet: &'a Fleet) -> impl Serialize {
    #[derive(Serialize)]
    struct One<'a> {
        #[serde(flatten)]
        entry: &'a Entry,
        fleet: &'a Fleet,
    }
    One { entry, fleet }
}

pub fn table() -> Table {
    Table::new("", &["NAMESPACE", "NAME", "PROVIDER", "PHASE", "REVISION", "PLAN", "REPLACE", "DRIFT", "MESSAGE"])
}

pub fn row(entry: &Entry, now: Timestamp) -> Row {
    let status = &entry.status;
    let cell = |text: &str| (PLAIN, if text.is_empty() { "-" } else { text }.to_owned());
    let drift = match (status.drifted_objects, status.drift_since) {
        (0, _) => String::new(),
        (objects, None) => objects.to_string(),
        (objects, Some(since)) => format!("{objects} for {}", age(since, now)),
    };
    let message = match status.holds.first() {
        Some(hold) if status.phase == Phase::Held => format!("{}: {}", hold.reason, hold.message),
        _ => status.message.clone(),
    };
    vec![
        cell(&entry.namespace),
        cell(&entry.name),
        cell(&status.provider),
        (style::of_phase(status.phase), status.phase.to_string()),
        cell(short_revision(&status.revision)),
        cell(&status.plan_id),
        cell(
            &Some(status.machines_to_replace())
                .filter(|machines| *machines > 0)
                .map(|n| n.to_string())
                .unwrap_or_default(),
        ),
        cell(&drift),
        (PLAIN, shorten(&message, MESSAGE_BYTES).into()),
    ]
}

pub fn removed_row(unit: &UnitId) -> Row {
    [unit.namespace(), &unit.name(), "-", "-", "-", "-", "-", "-", "no longer listed"]
        .map(|text| (FAINT, text.into()))
        .into()
}

/// `12 clusters: 10 Synced, 2 Held.`
pub fn totals<'a>(entries: impl Iterator<Item = &'a Entry>) -> String {
    let mut phases = BTreeMap::<Phase, usize>::new();
    entries
        .filter(|entry| entry.unit.is_cluster())
        .for_each(|entry| *phases.entry(entry.status.phase).or_default() += 1);
    let parts: Vec<_> = phases.iter().map(|(phase, number)| format!("{number} {phase}")).collect();
    let colon = if parts.is_empty() { "" } else { ": " };
    format!("{}{colon}{}.", count(phases.values().sum::<usize>(), "cluster"), parts.join(", "))
}

pub fn detail(entry: &Entry, fleet: &Fleet, now: Timestamp) -> String {
    let status = &entry.status;
    let when = |time: Timestamp| format!("{time:.0} ({} ago)", age(time, now));
    let labels: Vec<_> = status.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let active = entry.suspension.as_ref().filter(|suspension| suspension.is_active(now));
    let approved = |approval: &Approval| {
        let at_once = if approval.now { ", skipping windows and waves" } else { "" };
        format!("by {} at {}{at_once}", approval.by, when(approval.at))
    };
    let facts = [
        ("Message", status.message.clone()),
        ("Provider", status.provider.clone()),
        ("Labels", labels.join(", ")),
        ("Revision", status.revision.clone()),
        ("Suspended", active.map(suspension).unwrap_or_default()),
        (
            "Rolling",
            status.rollout.as_ref().map(|rollout| format!("since {}", when(rollout.started_at))).unwrap_or_default(),
        ),
        ("Approved", entry.approval.as_ref().map(approved).unwrap_or_default()),
    ];

    let mut text = format!("{}  {}\n", paint(STRONG, &entry.unit), paint(style::of_phase(status.phase), status.phase));
    for (name, value) in facts.iter().filter(|(_, value)| !value.is_empty()) {
        text += &format!("  {}{}\n", paint(FAINT, format!("{name:11}")), style::line(value));
    }
    if !(status.plan_id.is_empty() && status.pending.is_empty() && status.holds.is_empty()) {
        let title = if status.plan_id.is_empty() { "Waiting".into() } else { format!("Plan {}", status.plan_id) };
        text += &format!("\n{}\n{}", paint(STRONG, title), waiting(status));
        if status.awaits_approval() && entry.approval.is_none() {
            text += &format!("  to release it: {}\n", style::approve_command(&entry.unit, &status.plan_id));
        }
    }
    if status.drifted_objects > 0 || !status.drift.is_empty() {
        let since = status.drift_since.map(|since| format!(" since {}", when(since))).unwrap_or_default();
        text +=
            &format!("\n{}\n", paint(STRONG, format!("Drift in {}{since}", count(status.drifted_objects, "object"))));
        text.extend(status.drift.iter().map(drift));
    }
    if !status.history.is_empty() {
        let mut table = Table::new("  ", &["TIME", "OUTCOME", "COMMIT", "AUTHOR", "SUMMARY"]);
        text +=
            &format!("\n{}\n{}", paint(STRONG, "History"), table.render(status.history.iter().map(history).collect()));
    }
    text + &fleet.suspended(now).map(|note| format!("\n{note}")).unwrap_or_default()
}

/// What a plan has still to do, and what it waits for.
pub fn waiting(status: &ClusterSyncStatus) -> String {
    let pending = status.pending.iter().map(|line| paint(PLAIN, line));
    let holds = status.holds.iter().map(|hold| paint(NOTICE, format!("held ({}): {}", hold.reason, hold.message)));
    pending.chain(holds).map(|line| format!("  {line}\n")).collect()
}

/// `by alice at 2026-05-01T10:00:00Z until 2026-05-01T12:00:00Z: storage outage`, not yet neutralised.
pub fn suspension(suspension: &Suspension) -> String {
    let until = suspension.until.map(|until| format!(" until {until:.0}")).unwrap_or_default();
    let colon = if suspension.reason.is_empty() { "" } else { ": " };
    format!("by {} at {:.0}{until}{colon}{}", suspension.by, suspension.at, suspension.reason)
}

fn drift(field: &DriftedField) -> String {
    let DriftedField { kind, name, path, wanted, found, manager, time } = field;
    if path.is_empty() {
        return format!("  {}\n", paint(PLAIN, field));
    }
    let value = |value: &str| if value.is_empty() { paint(FAINT, "(absent)") } else { paint(PLAIN, value) };
    let mut text = format!("  {}\n", paint(PLAIN, format!("{kind} {name} {path}")));
    text += &format!("    in git  {}\n    live    {}\n", value(wanted), value(found));
    if !manager.is_empty() {
        let at = if time.is_empty() { "" } else { " at " };
        text += &format!("    set by  {}\n", paint(NOTICE, format!("{manager}{at}{time}")));
    }
    text
}

fn history(entry: &HistoryEntry) -> Row {
    let notes = [("plan", &entry.plan_id), ("approved by", &entry.approver), ("signed by", &entry.signer)];
    let notes = notes.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name} {value}"));
    let notes: Vec<_> = style::machines(entry.machines).into_iter().chain(notes).collect();
    let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join("; ")) };
    let cells = [
        format!("{:.0}", entry.time),
        format!("{:?}", entry.outcome),
        short_revision(&entry.commit).into(),
        entry.author.clone(),
        format!("{}{notes}", entry.summary),
    ];
    cells.map(|text| (PLAIN, text)).into()
}

fn age(since: Timestamp, now: Timestamp) -> String {
    match (now.as_second() - since.as_second()).max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_held_and_drifted_cluster_in_the_table_and_in_detail() {
        let spec = json!({"cluster": {"namespace": "fleet", "name": "edge-1"}});
        let status = json!({
            "phase": "Held", "message": "waits", "provider": "nutanix", "labels": {"env": "prod"},
            "revision": "0123456789abcdef", "planId": "9f2c41d07a", "machines": {"replace": 5},
            "pending": ["replaces 5 machines in md-0: image changed"],
            "holds": [{"reason": "ApprovalRequired", "message": "the policy asks for approval"}],
            "driftedObjects": 2, "driftSince": "2026-05-01T09:00:00Z",
            "drift": [
                {"kind": "MachineDeployment", "name": "edge-1-md-0", "path": "/spec/replicas", "wanted": "3", "found": "7",
                 "manager": "kubectl-edit", "time": "2026-05-01T09:00:00Z"},
                {"kind": "MachineHealthCheck", "name": "edge-1-md-0"},
            ],
            "history": [{"time": "2026-04-01T09:00:00.5Z", "commit": "0123456789abcdef", "author": "dev\u{1b}[2J",
                         "approver": "admin", "machines": {"replace": 3}, "outcome": "Completed", "summary": "version changed"}],
        });
        let entry = Entry::new(from_value(spec).unwrap(), from_value(status).unwrap());
        let suspension = json!({"by": "admin", "at": "2026-05-01T08:00:00Z", "reason": "storage outage"});
        let fleet = Fleet { suspension: from_value(suspension).unwrap(), errors: vec![] };
        let now = "2026-05-01T12:00:00Z".parse().unwrap();
        insta::assert_snapshot!(format!("{}\n{}", table().render(vec![row(&entry, now)]), detail(&entry, &fleet, now)));
    }
}
