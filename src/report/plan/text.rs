//! A plan for the terminal.

use std::io::{self, Write};

use super::lines::{self, Line, Mark};
use crate::{
    model::FleetPlan,
    report::style::{self, paint},
};

pub fn write(plan: &FleetPlan, out: &mut impl Write) -> io::Result<()> {
    for unit in super::units(plan).filter(|unit| !unit.is_empty() || !unit.pools.is_empty()) {
        let id = if unit.id.is_empty() { String::new() } else { paint(style::FAINT, format!("  plan {}", unit.id)) };
        writeln!(out, "{}{id}", paint(style::STRONG, &unit.unit))?;
        write_block(lines::of_unit(unit), out)?;
    }
    if !plan.policy.is_empty() {
        writeln!(out, "{}", paint(style::STRONG, "Fleet policy"))?;
        write_block(plan.policy.iter().flat_map(lines::of_policy), out)?;
    }
    for problem in &plan.errors {
        let label = if problem.is_error() { paint(style::BAD, "error:") } else { paint(style::NOTICE, "warning:") };
        writeln!(out, "{label} {}", style::line(&problem.to_string()))?;
    }
    writeln!(out, "{}", paint(style::STRONG, super::summary(plan)))
}

fn write_block(lines: impl IntoIterator<Item = Line>, out: &mut impl Write) -> io::Result<()> {
    for Line { mark, depth, text } in lines {
        let style = match mark {
            Mark::Added => style::GOOD,
            Mark::Removed => style::REMOVED,
            Mark::Changed => style::BUSY,
            Mark::Danger => style::BAD,
            Mark::Notice => style::NOTICE,
            Mark::Plain => style::PLAIN,
            Mark::Faint => style::FAINT,
        };
        writeln!(out, "  {}{}", "  ".repeat(depth), paint(style, format!("{} {text}", mark.sign())))?;
    }
    writeln!(out)
}
