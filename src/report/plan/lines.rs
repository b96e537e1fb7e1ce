//! A plan as the lines of a diff, which text and Markdown each lay out in their own way.

use std::time::Duration;

use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::some_of;
use crate::{
    model::{Action, Cause, Change, PolicyChange, Step, UnitPlan},
    report::style::{self, count},
};

/// Unchanged lines shown around a change inside a text.
const CONTEXT: usize = 2;

/// After this, a diff of two huge texts stops looking for the shortest form. It stays correct.
const DIFF_TIME: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Added,
    Removed,
    Changed,
    /// Machines or a cluster are lost.
    Danger,
    /// A hold or a warning.
    Notice,
    Plain,
    Faint,
}

impl Mark {
    pub fn sign(self) -> char {
        match self {
            Self::Added => '+',
            Self::Removed => '-',
            Self::Changed => '~',
            Self::Danger | Self::Notice => '!',
            Self::Plain | Self::Faint => ' ',
        }
    }
}

/// `text` is as users wrote it: whoever shows it neutralises it.
pub struct Line {
    pub mark: Mark,
    pub depth: usize,
    pub text: String,
}

fn line(mark: Mark, depth: usize, text: impl Into<String>) -> Line {
    Line { mark, depth, text: text.into() }
}

/// What happens to machines comes first, then what waits, and then the objects.
pub fn of_unit(unit: &UnitPlan) -> Vec<Line> {
    let mut lines = Vec::new();
    if unit.deletes_cluster {
        lines.push(line(Mark::Danger, 0, "deletes the cluster"));
    }
    for pool in &unit.pools {
        let disrupts = pool.machines.replace > 0 || pool.machines.remove > 0 || pool.reboot > 0;
        lines.push(line(if disrupts { Mark::Danger } else { Mark::Plain }, 0, pool.to_string()));
    }
    lines.extend(unit.warnings.iter().map(|warning| line(Mark::Notice, 0, format!("warning: {warning}"))));
    lines.extend(
        unit.holds.iter().map(|hold| line(Mark::Notice, 0, format!("held ({}): {}", hold.reason, hold.message))),
    );
    if !unit.id.is_empty() && unit.holds.iter().any(|hold| hold.reason.awaits_approval()) {
        lines.push(line(Mark::Plain, 0, format!("to release it: {}", style::approve_command(&unit.unit, &unit.id))));
    }
    for step in unit.steps.iter().filter(|step| !only_records_base(step)) {
        lines.push(heading(step, &unit.namespace));
        step.changes.iter().for_each(|change| push_change(&mut lines, change));
    }
    let recorded = unit.steps.iter().filter(|step| only_records_base(step)).count();
    if recorded > 0 {
        let text = format!("records plumbline's base on {}; no field changes there", count(recorded, "object"));
        lines.push(line(Mark::Faint, 0, text));
    }
    lines
}

pub fn of_policy(change: &PolicyChange) -> Vec<Line> {
    let scope = match change.clusters.len() {
        0 => "the fleet".into(),
        _ => some_of(change.clusters.iter().cloned(), 5),
    };
    let mut lines = vec![line(Mark::Changed, 0, format!("{} for {scope}", change.field))];
    let (from, to) = (Some(&change.from).filter(|from| !from.is_null()), Some(&change.to).filter(|to| !to.is_null()));
    push_values(&mut lines, from, to);
    lines
}

pub fn only_records_base(step: &Step) -> bool {
    step.action == Action::Patch && step.changes.is_empty()
}

fn heading(step: &Step, namespace: &str) -> Line {
    let (mark, verb) = match step.action {
        Action::Create => (Mark::Added, "create"),
        Action::Patch => (Mark::Changed, "patch"),
        Action::Delete => (Mark::Removed, "delete"),
    };
    let mut text = match step.key.namespace == namespace {
        true => format!("{verb} {} {}", step.key.kind, step.key.name),
        false => format!("{verb} {}", step.key),
    };
    text.extend(step.replaces.iter().map(|old| format!(", in place of {old}")));
    text.extend(step.hold.iter().map(|hold| format!(" (held: {})", hold.reason)));
    line(mark, 0, text)
}

fn push_change(lines: &mut Vec<Line>, change: &Change) {
    let mut text = if change.path.0.is_empty() { "the whole object".into() } else { change.path.to_string() };
    match change.cause {
        Cause::Git => {}
        Cause::Inherited => text.push_str(" (inherited: no commit asked for it)"),
        Cause::Drift => {
            text.push_str(" (drift");
            text.extend(change.manager.iter().map(|manager| format!(" by {manager}")));
            text.extend(change.time.iter().map(|time| format!(" at {time}")));
            text.push(')');
        }
    }
    lines.push(line(Mark::Plain, 1, text));
    push_values(lines, change.from.as_ref(), change.to.as_ref());
}

fn push_values(lines: &mut Vec<Line>, from: Option<&Value>, to: Option<&Value>) {
    let is_text = [from, to].into_iter().flatten().any(|value| value.as_str().is_some_and(|text| text.contains('\n')));
    let [old, new] = [from, to].map(|value| value.map(|value| as_text(value, is_text)).unwrap_or_default());
    if from.is_some() && from == to {
        lines.push(line(Mark::Changed, 2, "a masked value changes"));
        return;
    }
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(old.as_str(), new.as_str());
    let ends_differ = !old.is_empty() && !new.is_empty() && old.ends_with('\n') != new.ends_with('\n');
    for hunk in diff.grouped_ops(CONTEXT) {
        if let Some(start) = hunk.first().map(|first| first.new_range().start).filter(|start| *start > 0) {
            lines.push(line(Mark::Faint, 2, format!("@@ line {}", start + 1)));
        }
        for change in hunk.iter().flat_map(|operation| diff.iter_changes(operation)) {
            let mark = match change.tag() {
                ChangeTag::Delete => Mark::Removed,
                ChangeTag::Insert => Mark::Added,
                ChangeTag::Equal => Mark::Faint,
            };
            let text = change.value();
            lines.push(line(mark, 2, text.strip_suffix('\n').unwrap_or(text)));
            if ends_differ && change.missing_newline() {
                lines.push(line(Mark::Faint, 2, "\\ no line break at the end"));
            }
        }
    }
}

/// A string is quoted only where it would otherwise pass for another value, or for none.
fn as_text(value: &Value, is_text: bool) -> String {
    let is_plain = |text: &str| !text.is_empty() && text.trim() == text && serde_json::from_str::<Value>(text).is_err();
    match value {
        Value::String(text) if is_text => text.clone(),
        Value::String(text) if is_plain(text) => format!("{text}\n"),
        Value::Object(_) | Value::Array(_) => serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value}\n")),
        scalar => format!("{scalar}\n"),
    }
}
