//! The policy in force for one cluster, after the `Fleet`'s entries are merged.

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Repair all drift, also where that replaces or removes machines.
    Enforce,
    /// Repair drift; a repair that replaces or removes machines waits for approval.
    #[default]
    Heal,
    /// Apply commits, and only report drift.
    Apply,
    /// Write nothing.
    Observe,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalPolicy {
    #[default]
    Automatic,
    Required,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    pub mode: Mode,
    pub wave: i32,
    pub soak: SignedDuration,
    pub progress_deadline: SignedDuration,
    pub approval: ApprovalPolicy,
    /// None means always open.
    pub windows: Vec<Window>,
    pub ignore: Vec<Ignore>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            wave: 0,
            soak: SignedDuration::ZERO,
            progress_deadline: SignedDuration::from_hours(2),
            approval: ApprovalPolicy::default(),
            windows: Vec::new(),
            ignore: Vec::new(),
        }
    }
}

/// Fields that plumbline sets at creation and then leaves alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ignore {
    pub kind: String,
    /// JSON Pointers, as `plan` prints them.
    pub paths: Vec<String>,
}

/// A recurring time in which a disruption may start.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// A five-field cron expression.
    pub start: String,
    pub duration: SignedDuration,
    pub time_zone: String,
}

/// When a closed window opens.
#[derive(Clone, Debug, PartialEq)]
pub struct Opening {
    /// `None` for a schedule that never occurs again.
    pub at: Option<Timestamp>,
    /// `Sat 22:00 Europe/Berlin`.
    pub text: String,
}

/// How many clusters may replace machines at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxRolling {
    Count(usize),
    Percent(usize),
}

impl Default for MaxRolling {
    fn default() -> Self {
        Self::Count(5)
    }
}

impl MaxRolling {
    /// A percentage rounds down, but a small fleet still gets one slot.
    pub fn of(self, clusters: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(0) => 0,
            Self::Percent(percent) => (clusters * percent / 100).max(1),
        }
    }
}
