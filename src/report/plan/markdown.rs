//! A plan as a pull-request comment. Text from users appears only inside code spans and code blocks, where it can
//! neither format, link nor mention anyone.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    groups::{self, Group},
    lines::{self, Line},
    some_of,
};
use crate::{
    model::{FleetPlan, UnitPlan},
    report::style::{self, count, shorten},
};

/// GitHub takes 65,536 characters. The rest is room for the last line, and for what a workflow adds.
const COMMENT_BYTES: usize = 64_000;
const BLOCK_BYTES: usize = 6_000;
const LINE_BYTES: usize = 400;
const NAME_BYTES: usize = 130;
const MOST_GROUPS: usize = 25;
const MOST_EFFECTS: usize = 12;
const MOST_NAMES: usize = 40;

pub fn comment(plan: &FleetPlan) -> String {
    let mut text = format!("## plumbline plan\n\n**{}**\n", super::summary(plan));
    text += &effects(plan);
    for (title, is_error) in [("Errors", true), ("Warnings", false)] {
        let problems: Vec<_> = plan.errors.iter().filter(|problem| problem.is_error() == is_error).collect();
        if !problems.is_empty() {
            text += &format!("\n### {title}\n\n{}", block("text", problems.iter().map(ToString::to_string)));
        }
    }
    if !plan.policy.is_empty() {
        text += &format!("\n### Fleet policy\n\n{}", diff(plan.policy.iter().flat_map(lines::of_policy).collect()));
    }
    let groups = groups::by_change(plan);
    let mut left = groups.iter().peekable();
    for _ in 0..MOST_GROUPS {
        let Some(next) = left.peek().map(|group| section(group)) else { break };
        if text.len() + next.len() > COMMENT_BYTES {
            break;
        }
        text += &next;
        left.next();
    }
    let left: Vec<_> = left.collect();
    if !left.is_empty() {
        let machines = style::machines(left.iter().map(|group| group.machines()).sum());
        let plans = count(left.iter().map(|group| group.units.len()).sum::<usize>(), "more plan");
        let machines = machines.as_deref().unwrap_or("no machine replaced, added or removed");
        text += &format!("\nNot shown: {plans} ({machines}). `plumbline plan` prints them all.\n");
    }
    text
}

/// What happens to machines, by cause, over the whole fleet: it also covers the clusters whose diff does not fit.
fn effects(plan: &FleetPlan) -> String {
    const VERBS: [&str; 4] = ["removes", "replaces", "reboots", "adds"];
    let mut totals: BTreeMap<(usize, String), (u64, Vec<&UnitPlan>)> = BTreeMap::new();
    for unit in super::units(plan).filter(|unit| !unit.deletes_cluster) {
        for pool in &unit.pools {
            let counts = [pool.machines.remove, pool.machines.replace, pool.reboot, pool.machines.add];
            for (rank, number) in counts.into_iter().enumerate().filter(|(_, number)| *number > 0) {
                let (machines, units) = totals.entry((rank, pool.causes.join(", "))).or_default();
                *machines += u64::from(number);
                if units.last().is_none_or(|last| last.unit != unit.unit) {
                    units.push(unit);
                }
            }
        }
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|((rank, _), (machines, _))| (*rank, Reverse(*machines)));

    let mut text = String::new();
    let deleted: Vec<_> = plan.clusters.iter().filter(|unit| unit.deletes_cluster).collect();
    if !deleted.is_empty() {
        text += &format!("\n- **deletes** {}", names(&deleted, MOST_NAMES));
    }
    for ((rank, causes), (machines, units)) in totals.iter().take(MOST_EFFECTS) {
        let verb = VERBS.get(*rank).unwrap_or(&"changes");
        text += &format!("\n- {verb} {} in {}", count(machines, "machine"), names(units, 3));
        if !causes.is_empty() {
            text += &format!(": {}", code(causes));
        }
    }
    if totals.len() > MOST_EFFECTS {
        text += &format!("\n- and {}", count(totals.len() - MOST_EFFECTS, "more cause"));
    }
    if text.is_empty() { text } else { text + "\n" }
}

fn section(group: &Group) -> String {
    let Some(first) = group.units.first() else { return String::new() };
    let diff = diff(lines::of_unit(first));
    let machines = style::machines(group.machines()).map(|machines| format!(": {machines}")).unwrap_or_default();
    let name = code(&first.unit.to_string());
    if group.units.len() == 1 {
        return format!("\n### {name}{machines}\n\n{diff}");
    }
    let alike = count(group.units.len(), if first.unit.is_cluster() { "cluster" } else { "shared manifest" });
    let names = names(&group.units, MOST_NAMES);
    format!(
        "\n### The same change in {alike}{machines}\n\n<details><summary>Which</summary>\n\n{names}\n\n</details>\n\n\
         In {name}, for example:\n\n{diff}"
    )
}

fn names(units: &[&UnitPlan], most: usize) -> String {
    some_of(units.iter().map(|unit| code(&unit.unit.to_string())), most)
}

/// The sign goes into the first column, where GitHub colours by it.
fn diff(lines: Vec<Line>) -> String {
    block("diff", lines.iter().map(|line| format!("{} {}{}", line.mark.sign(), "  ".repeat(line.depth), line.text)))
}

fn block(language: &str, mut lines: impl ExactSizeIterator<Item = String>) -> String {
    let mut body = String::new();
    while body.len() < BLOCK_BYTES {
        let Some(line) = lines.next() else { break };
        body += &shorten(&style::line(&line), LINE_BYTES);
        body.push('\n');
    }
    if lines.len() > 0 {
        body += &format!("  … {}\n", count(lines.len(), "more line"));
    }
    let fence = fence(&body, 3);
    format!("{fence}{language}\n{body}{fence}\n")
}

fn code(text: &str) -> String {
    let text = style::line(text);
    let text = shorten(&text, NAME_BYTES);
    let fence = fence(&text, 1);
    let space = if fence.len() > 1 { " " } else { "" };
    format!("{fence}{space}{text}{space}{fence}")
}

/// More backticks than `text` has in a row.
fn fence(text: &str, least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    "`".repeat(least.max(longest + 1))
}
