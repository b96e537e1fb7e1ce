//! A plan as data: `plan` shows it, and `apply` carries out the very same.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{FieldPath, ObjectKey, Problem, UnitId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Git,
    Drift,
    /// No commit asked for it: adoption, a new renderer, or a live input that moved.
    Inherited,
}

/// One field that differs. In a `Step`, values are masked already.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    pub path: FieldPath,
    pub from: Option<Value>,
    pub to: Option<Value>,
    pub cause: Cause,
    /// For drift: who wrote the live value, and when, where `managedFields` tells.
    pub manager: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum HoldReason {
    FirstRun,
    ApprovalRequired,
    Inherited,
    RepairDisrupts,
    WindowClosed,
    WaveWaiting,
    RollingCapReached,
    EtcdRolling,
    ControlPlaneRolling,
    PoolsNotReady,
    ManagedElsewhere,
    HistoryRewritten,
    InputUnreadable,
    Fight,
    Suspended,
}

impl HoldReason {
    /// Whether only `approve` lifts it.
    pub fn awaits_approval(self) -> bool {
        use HoldReason::*;
        matches!(self, FirstRun | ApprovalRequired | Inherited | RepairDisrupts | HistoryRewritten)
    }
}

impl fmt::Display for HoldReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    pub reason: HoldReason,
    pub message: String,
}

impl Hold {
    pub fn new(reason: HoldReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Machines {
    pub replace: u32,
    pub add: u32,
    pub remove: u32,
}

impl Machines {
    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }
}

impl std::iter::Sum for Machines {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, next| Self {
            replace: sum.replace.saturating_add(next.replace),
            add: sum.add.saturating_add(next.add),
            remove: sum.remove.saturating_add(next.remove),
        })
    }
}

/// What a plan does to the machines of one group.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupImpact {
    /// `md-0`, `control plane` or `etcd`.
    pub name: String,
    #[serde(flatten)]
    pub machines: Machines,
    /// Without a cluster to ask, an autoscaled pool's size is a range: `machines` has its top, and this its bottom.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_least: Option<u32>,
    /// Machines that restart in place.
    #[serde(skip_serializing_if = "is_zero")]
    pub reboot: u32,
    /// `image changed`, `version changed`.
    pub causes: Vec<String>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// `replaces 5 machines in md-0: image changed`.
impl fmt::Display for GroupImpact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Machines { replace, add, remove } = self.machines;
        let part = |(verb, count): (&str, u32)| match (count, self.at_least) {
            (0, _) => None,
            (_, Some(least)) if least < count => Some(format!("{verb} {least} to {count} machines")),
            (1, _) => Some(format!("{verb} 1 machine")),
            _ => Some(format!("{verb} {count} machines")),
        };
        let counts = [("replaces", replace), ("reboots", self.reboot), ("adds", add), ("removes", remove)];
        let parts: Vec<_> = counts.into_iter().filter_map(part).collect();
        let what = if parts.is_empty() { "changes no machine".to_owned() } else { parts.join(" and ") };
        write!(f, "{what} in {}", self.name)?;
        if self.causes.is_empty() { Ok(()) } else { write!(f, ": {}", self.causes.join(", ")) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Patch,
    Delete,
}

/// The request behind a step. It holds secret values, so it is neither serialized nor printed.
#[derive(Clone)]
pub enum Write {
    Create(Value),
    /// An RFC 6902 patch that starts with its resourceVersion guard.
    Patch(Value),
    Delete {
        uid: String,
        resource_version: String,
    },
}

impl fmt::Debug for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(super::MASK)
    }
}

/// One object's part of a plan. An object with both free and held changes has a step for each.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub action: Action,
    pub api_version: String,
    #[serde(flatten)]
    pub key: ObjectKey,
    /// For a renamed template's create: how it differs from `replaces`. Empty in a patch that only records the base.
    pub changes: Vec<Change>,
    /// The template that this one takes over from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
    /// The patch, masked.
    pub patch: Vec<Value>,
    pub hold: Option<Hold>,
    /// `None` when the step is not to be sent now.
    #[serde(skip)]
    pub write: Option<Write>,
}

impl Step {
    /// Scaling and plain repairs need no earlier step to have succeeded. A reference may.
    pub fn is_independent(&self) -> bool {
        let stands_alone = |change: &Change| match change.path.last_field() {
            "name" => false,
            field => change.cause == Cause::Drift || field == "replicas",
        };
        self.action == Action::Patch && self.changes.iter().all(stands_alone)
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UnitPlan {
    #[serde(skip)]
    pub unit: UnitId,
    pub namespace: String,
    pub name: String,
    /// What `approve` takes.
    pub id: String,
    pub machines: Machines,
    pub pools: Vec<GroupImpact>,
    pub deletes_cluster: bool,
    pub holds: Vec<Hold>,
    pub warnings: Vec<String>,
    /// Why the change, or part of it, is refused.
    #[serde(skip)]
    pub errors: Vec<String>,
    pub steps: Vec<Step>,
}

impl UnitPlan {
    pub fn new(unit: &UnitId) -> Self {
        Self {
            unit: unit.clone(),
            namespace: unit.namespace().into(),
            name: unit.name(),
            id: String::new(),
            machines: Machines::default(),
            pools: Vec::new(),
            deletes_cluster: false,
            holds: Vec::new(),
            warnings: Vec::new(),
            errors: Vec::new(),
            steps: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.holds.is_empty() && self.warnings.is_empty()
    }
}

/// A `Fleet` setting that `plan --base` found changed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PolicyChange {
    pub field: String,
    pub from: Value,
    pub to: Value,
    /// The clusters that it changes for; empty for a fleet-wide setting.
    pub clusters: Vec<String>,
}

/// What `plan` prints. Units with nothing to do are left out.
#[derive(Clone, Debug, Default, Serialize)]
pub struct FleetPlan {
    pub clusters: Vec<UnitPlan>,
    pub shared: Vec<UnitPlan>,
    pub policy: Vec<PolicyChange>,
    /// Problems in files, and each unit's refusals with its name in front.
    pub errors: Vec<Problem>,
}
