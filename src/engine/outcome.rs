//! What came of a commit, and of a whole `plan` or `sync`.

use std::collections::HashSet;

use serde::Serialize;

use super::Engine;
use crate::model::{FleetPlan, Hold, Phase, Problem, UnitId, UnitPlan};

#[derive(Default)]
pub struct Tally {
    pub open: HashSet<UnitId>,
    pub failed: usize,
    pub held: usize,
    /// A cluster has left git, and may turn out to be an orphan.
    pub has_departures: bool,
}

impl Tally {
    /// A newer commit takes over what is still open.
    pub fn carried_over(self) -> Self {
        Self { open: self.open, has_departures: self.has_departures, ..Self::default() }
    }
}

pub struct Summary {
    pub revision: String,
    pub plan: FleetPlan,
    /// In order.
    pub units: Vec<UnitSummary>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UnitSummary {
    #[serde(skip)]
    pub unit: UnitId,
    pub namespace: String,
    pub name: String,
    pub phase: Phase,
    pub message: String,
    pub plan_id: String,
    pub holds: Vec<Hold>,
    pub writes: usize,
}

/// Sorts plans and problems into what `plan` prints.
pub(super) fn fleet_plan(mut plans: Vec<UnitPlan>, mut errors: Vec<Problem>) -> FleetPlan {
    plans.sort_unstable_by(|a, b| a.unit.cmp(&b.unit));
    errors.retain(Problem::is_error);
    errors.sort_unstable();
    errors.dedup();
    errors.extend(
        plans
            .iter()
            .flat_map(|plan| plan.errors.iter().map(|error| Problem::unplaced(format!("{}: {error}", plan.unit)))),
    );
    let (clusters, shared) = plans.into_iter().filter(|plan| !plan.is_empty()).partition(|plan| plan.unit.is_cluster());
    FleetPlan { clusters, shared, policy: Vec::new(), errors }
}

impl Engine<'_> {
    pub(super) fn settle(&mut self, unit: &UnitId, phase: Phase) {
        if let Some(tally) = self.unsettled.as_mut().filter(|tally| tally.open.contains(unit)) {
            tally.open.remove(unit);
            tally.failed += usize::from(phase == Phase::Failed);
            tally.held += usize::from(matches!(phase, Phase::Held | Phase::Paused | Phase::Missing));
            self.report_commit();
        }
    }

    pub(super) fn report_commit(&mut self) {
        if let Some(Tally { failed, held, has_departures, .. }) = self.unsettled.take_if(|tally| tally.open.is_empty())
        {
            let failed = failed.max(self.records.fleet.status.errors.len());
            self.observer.commit_settled(&self.repository.commit, failed, held);
            if has_departures {
                self.wake_all(self.waits.pruning.clone(), super::Priority::Background);
            }
        }
    }

    pub(super) fn summary(&mut self) -> Summary {
        let mut errors = self.repository.catalog.problems();
        errors.extend(self.fleet_fault().map(Problem::unplaced));
        let (mut plans, mut units) = (Vec::new(), Vec::new());
        for (unit, state) in &mut self.units {
            let status = self.records.status(unit);
            errors.append(&mut state.problems);
            plans.extend(state.plan.take().map(|plan| *plan));
            units.push(UnitSummary {
                unit: UnitId::clone(unit),
                namespace: unit.namespace().to_owned(),
                name: unit.name(),
                phase: status.phase,
                message: status.message.clone(),
                plan_id: status.plan_id.clone(),
                holds: status.holds.clone(),
                writes: state.writes,
            });
        }
        units.sort_unstable_by(|a, b| a.unit.cmp(&b.unit));
        Summary { revision: self.repository.commit.revision.clone(), plan: fleet_plan(plans, errors), units }
    }
}
