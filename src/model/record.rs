//! The records that plumbline keeps in the management cluster: a `ClusterSync` for each cluster and a `FleetSync` for
//! each instance. People write `spec`, through `approve` and `suspend`; the daemon writes `status`.
//!
//! This is a stored format: add fields with defaults, and never rename or retype one.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Hold, Labels, Machines, ObjectKey, ObjectType, UnitId};

pub const CLUSTER_SYNC: &str = "ClusterSync";
pub const FLEET_SYNC: &str = "FleetSync";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Synced,
    #[default]
    Progressing,
    Held,
    Drifted,
    Failed,
    Paused,
    Orphaned,
    Missing,
    Deleting,
    Deleted,
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

/// A ClusterSync less its envelope. A shared manifest has one only while it is not `Synced`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClusterSync {
    pub spec: ClusterSyncSpec,
    pub status: ClusterSyncStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSyncSpec {
    pub cluster: Subject,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspension: Option<Suspension>,
}

/// What a record is about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Subject {
    pub namespace: String,
    pub name: String,
    /// Set for a shared manifest only.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
}

impl Subject {
    pub fn of(unit: &UnitId) -> Self {
        match unit.clone() {
            UnitId::Cluster { namespace, name } => Self { namespace, name, ..Self::default() },
            UnitId::Shared(ObjectKey { group, kind, namespace, name }) => Self { namespace, name, kind, group },
        }
    }

    pub fn unit(&self) -> UnitId {
        match self.kind.as_str() {
            "" => UnitId::cluster(&self.namespace, &self.name),
            kind => UnitId::Shared(ObjectKey::new(&self.group, kind, &self.namespace, &self.name)),
        }
    }
}

/// Releases the plan with this id, once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    pub plan_id: String,
    pub by: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: Timestamp,
    /// Also skips windows and waves.
    #[serde(default)]
    pub now: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Suspension {
    pub by: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: Timestamp,
    #[serde(default)]
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub until: Option<Timestamp>,
}

impl Suspension {
    pub fn is_active(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSyncStatus {
    pub phase: Phase,
    /// One line on why the cluster is in this phase.
    pub message: String,
    pub provider: String,
    /// The root document's labels, which selectors match.
    pub labels: Labels,
    /// The last commit that changed the cluster.
    pub revision: String,
    /// The id of the plan that waits or rolls; empty when there is none.
    pub plan_id: String,
    /// What that plan has still to do.
    pub machines: Machines,
    /// The same in words, a line for each machine group or deletion.
    pub pending: Vec<String>,
    pub holds: Vec<Hold>,
    pub drifted_objects: u32,
    /// The first drifted fields.
    pub drift: Vec<DriftedField>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub drift_since: Option<Timestamp>,
    /// Present while the cluster holds one of the fleet's rolling slots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// It was met when the instance had no records, and has not been seen to exist since.
    pub first_run: bool,
    /// Machines that plumbline asked for, outside a rollout, are not all ready yet.
    pub settling: bool,
    /// When its last rollout ended; later waves soak from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub rolled_at: Option<Timestamp>,
    /// The approval that has been used up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spent_approval: Option<Approval>,
    /// A commit that the cluster had and the branch no longer has, while a disruption waits on that account.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub rewritten_from: String,
    /// The objects that have existed, as `Kind/name`: one of them that is gone has vanished, and is not new.
    pub objects: Vec<String>,
    /// Newest first.
    pub history: Vec<HistoryEntry>,
}

impl ClusterSyncStatus {
    /// Whether there is a plan that only `approve` releases.
    pub fn awaits_approval(&self) -> bool {
        let is_gone = matches!(self.phase, Phase::Missing | Phase::Deleted);
        !self.plan_id.is_empty() && (is_gone || self.holds.iter().any(|hold| hold.reason.awaits_approval()))
    }

    /// `machines` has only what is still to be written. A rollout under way counts in full until it ends.
    pub fn machines_to_replace(&self) -> u32 {
        let opening = |rollout: &Rollout| {
            let is_open = |entry: &&HistoryEntry| matches!(entry.outcome, Outcome::Rolling | Outcome::Failed);
            self.history.iter().filter(is_open).find(|entry| entry.plan_id == rollout.plan_id)
        };
        self.rollout.as_ref().and_then(opening).map_or(0, |entry| entry.machines.replace).max(self.machines.replace)
    }

    /// The approval in `spec`, if it names the present plan and is not used up.
    pub fn standing_approval<'a>(&self, spec: &'a ClusterSyncSpec) -> Option<&'a Approval> {
        let is_spent = spec.approval == self.spent_approval;
        spec.approval.as_ref().filter(|approval| approval.plan_id == self.plan_id && !is_spent)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DriftedField {
    pub kind: String,
    pub name: String,
    /// Empty when the whole object is gone.
    pub path: String,
    /// Masked and shortened; empty when absent.
    pub wanted: String,
    pub found: String,
    pub manager: String,
    pub time: String,
}

impl DriftedField {
    /// Both values in short. Of two long texts, the parts from their first different line on.
    pub fn excerpts(wanted: Option<&Value>, found: Option<&Value>) -> (String, String) {
        const MOST_CHARACTERS: usize = 200;
        let text = |value: Option<&Value>| {
            value.map(|v| v.as_str().map_or_else(|| v.to_string(), str::to_owned)).unwrap_or_default()
        };
        let (wanted, found) = (text(wanted), text(found));
        let same_lines = wanted.lines().zip(found.lines()).take_while(|(a, b)| a == b).count();
        let excerpt = |text: &str| {
            text.split_inclusive('\n').skip(same_lines).flat_map(str::chars).take(MOST_CHARACTERS).collect()
        };
        (excerpt(&wanted), excerpt(&found))
    }
}

impl std::fmt::Display for DriftedField {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { kind, name, path, manager, .. } = self;
        match (path.as_str(), manager.as_str()) {
            ("", _) => write!(f, "{kind} {name} is gone"),
            (_, "") => write!(f, "{kind} {name} differs at {path}"),
            _ => write!(f, "{kind} {name} differs at {path}, changed by {manager}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub plan_id: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub started_at: Timestamp,
    /// Digests of the gated changes that the id stands for, so that it stays while they are carried out.
    pub targets: Vec<String>,
    /// The machine groups that were cleared to roll, as `Kind/name`.
    pub groups: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    Created,
    Adopted,
    #[default]
    Applied,
    Repaired,
    Rolling,
    Completed,
    Superseded,
    Failed,
    Deleted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HistoryEntry {
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    pub commit: String,
    pub author: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub signer: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub plan_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub approver: String,
    pub machines: Machines,
    pub outcome: Outcome,
    pub summary: String,
}

/// A FleetSync less its envelope. It is named after the instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FleetSync {
    pub spec: FleetSyncSpec,
    pub status: FleetSyncStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FleetSyncSpec {
    /// `suspend --all`: covers shared manifests and clusters yet to come, too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspension: Option<Suspension>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FleetSyncStatus {
    /// Every cluster of the first run has its record, so a cluster without one is new.
    pub initialized: bool,
    /// The repository has had a `Fleet`, so its absence is a fault.
    pub has_fleet: bool,
    /// Every type that this instance has applied, so that it can prune one that git no longer mentions.
    pub types: Vec<ObjectType>,
    /// The first problems in the repository.
    pub errors: Vec<String>,
}
