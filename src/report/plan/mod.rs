//! A plan for people (text), for programs (JSON) and for pull requests (Markdown).

mod groups;
mod lines;
mod markdown;
#[cfg(test)]
mod tests;
mod text;

use std::io::{self, Write};

use super::style::{self, count};
use crate::model::{FleetPlan, Machines, UnitPlan};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Markdown,
}

/// Writes all of `plan`, and flushes.
pub fn write(plan: &FleetPlan, format: Format, out: &mut impl Write) -> io::Result<()> {
    match format {
        Format::Text => text::write(plan, out)?,
        Format::Markdown => out.write_all(markdown::comment(plan).as_bytes())?,
        Format::Json => {
            serde_json::to_writer_pretty(&mut *out, plan)?;
            writeln!(out)?;
        }
    }
    out.flush()
}

fn units(plan: &FleetPlan) -> impl Iterator<Item = &UnitPlan> {
    plan.shared.iter().chain(&plan.clusters)
}

/// `2 clusters to change; 5 machines replaced; 1 held.` It holds no text from users.
fn summary(plan: &FleetPlan) -> String {
    let counted =
        |number: usize, noun: &str, rest: &str| (number > 0).then(|| format!("{}{rest}", count(number, noun)));
    let changes = |unit: &&UnitPlan| !unit.deletes_cluster && (!unit.steps.is_empty() || !unit.pools.is_empty());
    let deleted = units(plan).filter(|unit| unit.deletes_cluster).count();
    let changed = plan.clusters.iter().filter(changes).count();
    let rebooted: u64 = units(plan).flat_map(|unit| &unit.pools).map(|pool| u64::from(pool.reboot)).sum();
    let is_range = units(plan).flat_map(|unit| &unit.pools).any(|pool| pool.at_least.is_some());
    let machines = match style::machines(units(plan).map(|unit| unit.machines).sum::<Machines>()) {
        Some(machines) if is_range => Some(format!("up to {machines}")),
        None if changed > 0 && deleted == 0 && rebooted == 0 => Some("no machine touched".into()),
        machines => machines,
    };
    let held = units(plan).filter(|unit| !unit.holds.is_empty()).count();
    let parts = [
        counted(deleted, "cluster", " to delete"),
        counted(changed, "cluster", " to change"),
        counted(plan.shared.iter().filter(changes).count(), "shared manifest", " to change"),
        counted(plan.policy.len(), "policy change", ""),
        machines,
        (rebooted > 0).then(|| format!("{} rebooted", count(rebooted, "machine"))),
        (held > 0).then(|| format!("{held} held")),
        counted(plan.errors.iter().filter(|problem| problem.is_error()).count(), "error", ""),
    ];
    match parts.into_iter().flatten().collect::<Vec<_>>() {
        parts if parts.is_empty() => "No changes.".into(),
        parts => format!("{}.", parts.join("; ")),
    }
}

/// `a, b and 3 more`.
fn some_of(names: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let more = names.len().saturating_sub(most);
    let shown = names.take(most).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}
