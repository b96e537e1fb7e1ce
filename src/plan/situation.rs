//! What `propose` found, as far as `admit` and `assess` need it. It says nothing of how a change is written, so
//! Kubernetes objects and OpenTofu plans both come down to this.

use crate::kinds::{Progress, Stage};
use crate::model::{Cause, Digest, DriftedField, GroupImpact, Hold, ObjectKey, UnitId};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Standing {
    /// It has never existed.
    New,
    #[default]
    Existing,
    /// This vital object has vanished.
    Missing(String),
    Paused(String),
    /// Another tool still manages it.
    Elsewhere(Hold),
    Orphaned(String),
    /// With what it waits for.
    Deleting(String),
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GateKind {
    /// Replaces or reboots machines.
    Roll(Stage),
    RemovePool,
    /// Removes machines, and no commit asked for that.
    ScaleDown,
    /// Deletes something else that holds machines or data.
    Destroy,
    /// Changes a shared manifest that rolls several clusters at once.
    RollOthers,
    Decommission,
    /// Creates the cluster, or brings a missing one back.
    Create,
    /// Takes the cluster from another instance.
    TakeOver,
    /// Creates a pool of a version that the control plane does not run yet.
    Join,
}

impl GateKind {
    pub fn takes_slot(self) -> bool {
        matches!(self, Self::Roll(_) | Self::RemovePool)
    }
}

/// A set of changes that may cost machines, and is released as one.
#[derive(Clone, Debug)]
pub struct Gate {
    pub kind: GateKind,
    pub cause: Cause,
    /// What it leads to. Plan ids are made of these, so it holds no count and no generated name.
    pub target: Digest,
    /// The labels of the groups that it rolls.
    pub groups: Vec<String>,
    pub impacts: Vec<GroupImpact>,
    /// What it does besides `impacts`: `deletes MachineDeployment a-md-0`.
    pub action: Option<String>,
    /// Why it needs approval under any policy.
    pub needs_approval: Option<String>,
    /// The control plane must run this version first.
    pub awaits_version: Option<String>,
    /// For `RollOthers`.
    pub affected: Vec<UnitId>,
    /// An operator has paused its object.
    pub paused: bool,
}

impl Gate {
    pub fn new(kind: GateKind, cause: Cause, target: Digest) -> Self {
        Self {
            kind,
            cause,
            target,
            groups: Vec::new(),
            impacts: Vec::new(),
            action: None,
            needs_approval: None,
            awaits_version: None,
            affected: Vec::new(),
            paused: false,
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.action.clone().into_iter().chain(self.impacts.iter().map(ToString::to_string))
    }
}

/// Machines that roll together: etcd, the control plane or a pool.
#[derive(Clone, Debug)]
pub struct Group {
    /// `Kind/name`.
    pub label: String,
    /// `md-0`.
    pub name: String,
    pub stage: Stage,
    pub size: u32,
    pub progress: Progress,
    /// Git no longer has it.
    pub leaving: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Situation {
    /// Of the live root; empty when there is none.
    pub uid: String,
    pub standing: Standing,
    pub gates: Vec<Gate>,
    pub groups: Vec<Group>,
    /// What the changes behind no gate do to machines.
    pub impacts: Vec<GroupImpact>,
    /// The part of `impacts` that goes on while a commit is refused.
    pub scaling: Vec<GroupImpact>,
    /// The newer version of a control plane that runs two minor versions.
    pub joined: Option<String>,
    /// Why the commit's change is refused. Scaling and repairs go on.
    pub refusals: Vec<String>,
    pub warnings: Vec<String>,
    /// Masked.
    pub drift: Vec<DriftedField>,
    /// The labels of the objects that exist, or have existed and are still wanted.
    pub inventory: Vec<String>,
    /// Some object gets its first base.
    pub adopts: bool,
    /// Objects of the unit exist that git no longer wants.
    pub has_leftovers: bool,
    /// Why they are not even proposed for deletion.
    pub unpruned: Option<Hold>,
    /// A refusal is about a field that the server's schema lacked when it was last read.
    pub outgrows_schema: bool,
}

impl Situation {
    /// Returns the gate's index.
    pub fn add(&mut self, gate: Gate) -> usize {
        self.gates.push(gate);
        self.gates.len() - 1
    }

    pub fn is_rolling(&self) -> bool {
        self.groups.iter().any(|group| group.progress.rolling)
    }
}

/// How records name an object within its unit.
pub fn label(key: &ObjectKey) -> String {
    format!("{}/{}", key.kind, key.name)
}
