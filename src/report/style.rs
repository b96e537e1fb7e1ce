//! Colour, and text from users made safe to show.

use std::{
    borrow::Cow,
    fmt::{self, Write as _},
    sync::atomic::{AtomicBool, Ordering},
};

use anstyle::{AnsiColor, Style};

use crate::model::{Machines, Phase, UnitId};

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BUSY: Style = AnsiColor::Cyan.on_default();
pub const NOTICE: Style = AnsiColor::Yellow.on_default();
pub const REMOVED: Style = AnsiColor::Red.on_default();
pub const BAD: Style = REMOVED.bold();

static COLORED: AtomicBool = AtomicBool::new(false);

/// Whether stdout takes colour. The command line decides once, from the terminal and `NO_COLOR`.
pub fn set_colored(colored: bool) {
    COLORED.store(colored, Ordering::Relaxed);
}

pub fn is_colored() -> bool {
    COLORED.load(Ordering::Relaxed)
}

/// One line of anyone's text for stdout, in `style` where there is colour.
pub fn paint(style: Style, text: impl fmt::Display) -> String {
    let style = if is_colored() { style } else { PLAIN };
    format!("{style}{}{style:#}", line(&text.to_string()))
}

/// Spells out what could move the cursor, start a line or reorder the text.
pub fn line(text: &str) -> Cow<'_, str> {
    let is_control = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_control) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let _ = if is_control(c) { write!(shown, "{}", c.escape_default()) } else { shown.write_char(c) };
    }
    shown.into()
}

/// As `line`, but keeps line breaks.
pub fn lines(text: &str) -> String {
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

/// At most `limit` bytes, ending in an ellipsis when cut.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let (kept, _) = text.split_at(text.floor_char_boundary(limit.saturating_sub('…'.len_utf8())));
    format!("{kept}…").into()
}

/// `1 cluster`, `2 clusters`.
pub fn count(number: impl fmt::Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// The start of a commit id, as git abbreviates it.
pub fn short_revision(revision: &str) -> &str {
    revision.get(..8).unwrap_or(revision)
}

pub fn of_phase(phase: Phase) -> Style {
    match phase {
        Phase::Synced => GOOD,
        Phase::Progressing | Phase::Deleting => BUSY,
        Phase::Held | Phase::Drifted | Phase::Paused | Phase::Orphaned => NOTICE,
        Phase::Failed | Phase::Missing => BAD,
        Phase::Deleted => FAINT,
    }
}

/// `5 machines replaced, 1 added`; `None` when no machine changes.
pub fn machines(machines: Machines) -> Option<String> {
    let counts = [(machines.replace, "replaced"), (machines.add, "added"), (machines.remove, "removed")];
    let mut counts = counts.into_iter().filter(|(number, _)| *number > 0);
    let first = counts.next().map(|(number, verb)| format!("{} {verb}", count(number, "machine")))?;
    Some(counts.fold(first, |text, (number, verb)| format!("{text}, {number} {verb}")))
}

/// The command that releases a plan, safe to paste into a shell.
pub fn approve_command(unit: &UnitId, plan_id: &str) -> String {
    let words = shlex::try_join([&line(&unit.to_string()), plan_id]).unwrap_or_default();
    format!("plumbline approve {words}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_steer_the_terminal() {
        assert_eq!(line("a\x1b[2J\r\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\r\n\u{9b}\u{202e}é");
    }

    #[test]
    fn shortening_keeps_whole_characters() {
        assert_eq!([shorten("ééé", 6), shorten("éééé", 6), shorten("éééé", 7)], ["ééé", "é…", "éé…"]);
    }
}
