//! Clusters that get the same change, so that a reviewer reads it once.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::{Value, json};

use super::lines::only_records_base;
use crate::model::{Action, Change, Digest, FleetPlan, GroupImpact, Machines, Segment, Step, UnitPlan};

/// Never empty. The most dangerous comes first.
pub struct Group<'a> {
    pub units: Vec<&'a UnitPlan>,
}

impl Group<'_> {
    pub fn machines(&self) -> Machines {
        self.units.iter().map(|unit| unit.machines).sum()
    }
}

/// The most dangerous first.
pub fn by_change(plan: &FleetPlan) -> Vec<Group<'_>> {
    let mut alike: BTreeMap<Digest, Vec<&UnitPlan>> = BTreeMap::new();
    for unit in super::units(plan).filter(|unit| !unit.is_empty() || !unit.pools.is_empty()) {
        alike.entry(signature(unit)).or_default().push(unit);
    }
    let mut groups: Vec<_> = alike.into_values().map(|units| Group { units }).collect();
    for group in &mut groups {
        group.units.sort_by_cached_key(|unit| (Reverse(danger(&[unit])), &unit.unit));
    }
    groups.sort_by_cached_key(|group| (Reverse(danger(&group.units)), group.units.first().map(|unit| &unit.unit)));
    groups
}

/// Orders by what is hardest to undo: clusters deleted, machines removed, machines replaced, objects deleted.
fn danger(units: &[&UnitPlan]) -> impl Ord + use<> {
    let Machines { replace, add, remove } = units.iter().map(|unit| unit.machines).sum();
    let clusters = units.iter().filter(|unit| unit.deletes_cluster).count();
    let reboots = units.iter().flat_map(|unit| &unit.pools).any(|pool| pool.reboot > 0);
    let deletes = units.iter().flat_map(|unit| &unit.steps).any(|step| step.action == Action::Delete);
    (clusters, remove, replace, reboots, deletes, add, units.len())
}

/// The plan less what differs from cluster to cluster: its name, its machine counts, the numbers of its templates.
fn signature(unit: &UnitPlan) -> Digest {
    let anonymous = |text: &str| text.replace(&unit.name, "\0");
    let unnumbered = |name: &str| anonymous(name).trim_end_matches(|c: char| c.is_ascii_digit()).to_owned();
    let pool = |pool: &GroupImpact| {
        let Machines { replace, add, remove } = pool.machines;
        json!([anonymous(&pool.name), pool.causes, ([replace, add, remove, pool.reboot].map(|count| count > 0))])
    };
    let change = |change: &Change| {
        let value = |value: &Value| match value.as_str() {
            Some(name) if is_reference(change) => unnumbered(name),
            _ => anonymous(&value.to_string()),
        };
        let (from, to) = (change.from.as_ref().map(value), change.to.as_ref().map(value));
        json!([anonymous(&change.path.to_string()), from, to, change.cause])
    };
    let step = |step: &Step| {
        let name =
            if step.key.kind.ends_with("Template") { unnumbered(&step.key.name) } else { anonymous(&step.key.name) };
        let changes: Vec<_> = step.changes.iter().map(change).collect();
        json!([step.action, step.key.kind, name, changes, step.hold.as_ref().map(|hold| hold.reason)])
    };
    Digest::of(&(
        unit.unit.is_cluster(),
        unit.deletes_cluster,
        unit.pools.iter().map(pool).collect::<Vec<_>>(),
        unit.holds.iter().map(|hold| hold.reason).collect::<Vec<_>>(),
        unit.warnings.iter().map(|warning| anonymous(unplaced(warning))).collect::<Vec<_>>(),
        unit.steps.iter().filter(|step| !only_records_base(step)).map(step).collect::<Vec<_>>(),
    ))
}

/// Less its `FILE:LINE:COLUMN`.
fn unplaced(warning: &str) -> &str {
    let is_place = |place: &str| place.rsplit(':').take(2).all(|number| number.parse::<u32>().is_ok());
    warning.split_once(": ").filter(|(place, _)| is_place(place)).map_or(warning, |(_, message)| message)
}

fn is_reference(change: &Change) -> bool {
    matches!(change.path.0.as_slice(), [.., Segment::Field(parent), Segment::Field(name)]
        if name == "name" && (parent == "infrastructureRef" || parent == "configRef" || parent == "infrastructureTemplate"))
}
