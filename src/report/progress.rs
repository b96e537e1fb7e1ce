//! What `sync --wait` shows: bars on a terminal, and elsewhere a log line for each change.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
    sync::OnceLock,
    time::Duration,
};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::style::{self, count};
use crate::model::{Phase, UnitId};

/// The rest are only counted, so that the bars fit a screen.
const MOST_BARS: usize = 12;

/// Set once bars are on stderr; log lines then go above them.
static SCREEN: OnceLock<MultiProgress> = OnceLock::new();

/// Stderr for log lines.
pub struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let write = || io::stderr().write_all(line).map(|()| line.len());
        SCREEN.get().map_or_else(write, |screen| screen.suspend(write))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(PartialEq)]
struct State {
    phase: Phase,
    message: String,
    done: u32,
    total: u32,
}

/// Dropping it clears the bars.
pub struct Progress {
    states: BTreeMap<UnitId, State>,
    bars: Option<Bars>,
}

struct Bars {
    screen: MultiProgress,
    footer: ProgressBar,
    shown: BTreeMap<UnitId, ProgressBar>,
    unshown: BTreeSet<UnitId>,
}

impl Default for Progress {
    fn default() -> Self {
        Self::new()
    }
}

impl Progress {
    pub fn new() -> Self {
        let is_terminal = !ProgressDrawTarget::stderr().is_hidden();
        Self { states: BTreeMap::new(), bars: is_terminal.then(|| Bars::new(SCREEN.get_or_init(MultiProgress::new))) }
    }

    /// `done` of `total` machines are as planned. Repeating a state shows nothing new.
    pub fn update(&mut self, unit: &UnitId, phase: Phase, message: &str, done: u32, total: u32) {
        let state = State { phase, message: style::line(message).into(), done, total };
        let before = self.states.get(unit);
        if before.map_or(phase == Phase::Synced, |before| *before == state) {
            return;
        }
        let is_busy = matches!(phase, Phase::Progressing | Phase::Deleting);
        if !is_busy || self.bars.is_none() {
            let machines = if total > 0 { format!(" ({done}/{total} machines)") } else { String::new() };
            let colon = if message.is_empty() { "" } else { ": " };
            tracing::info!("{} is {phase}{machines}{colon}{}", style::line(&unit.to_string()), state.message);
        }
        self.states.insert(unit.clone(), state);
        if let Some(bars) = &mut self.bars {
            bars.update(unit, is_busy, &self.states);
        }
    }
}

impl Bars {
    fn new(screen: &MultiProgress) -> Self {
        let footer = screen.add(ProgressBar::new_spinner().with_style(template("{spinner} {elapsed} {msg}")));
        footer.enable_steady_tick(Duration::from_millis(200));
        Self { screen: screen.clone(), footer, shown: BTreeMap::new(), unshown: BTreeSet::new() }
    }

    fn update(&mut self, unit: &UnitId, is_busy: bool, states: &BTreeMap<UnitId, State>) {
        if !is_busy {
            self.unshown.remove(unit);
            self.shown.remove(unit).inspect(|bar| self.screen.remove(bar));
        } else if !self.shown.contains_key(unit) {
            self.unshown.insert(unit.clone());
        }
        let draw = |unit: &UnitId, bar: &ProgressBar| {
            let Some(state) = states.get(unit) else { return };
            let machines = if state.total > 0 { format!("{}/{} ", state.done, state.total) } else { String::new() };
            bar.set_length(state.total.max(1).into());
            bar.set_position(state.done.into());
            bar.set_message(format!("{machines}{}", state.message));
        };
        self.shown.get(unit).inspect(|bar| draw(unit, bar));
        while self.shown.len() < MOST_BARS {
            let Some(next) = self.unshown.pop_first() else { break };
            let bar = ProgressBar::new(1).with_style(template("{prefix:24!} {bar:20.cyan} {wide_msg}"));
            let bar = self.screen.insert_before(&self.footer, bar.with_prefix(style::line(&next.name()).into_owned()));
            draw(&next, &bar);
            self.shown.insert(next, bar);
        }
        self.footer.set_message(format!("waiting for {}", count(self.shown.len() + self.unshown.len(), "cluster")));
    }
}

impl Drop for Bars {
    fn drop(&mut self) {
        self.shown.values().chain([&self.footer]).for_each(ProgressBar::finish_and_clear);
    }
}

fn template(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finished_cluster_gives_its_bar_to_the_next() {
        let screen = MultiProgress::with_draw_target(ProgressDrawTarget::hidden());
        let mut progress = Progress { states: BTreeMap::new(), bars: Some(Bars::new(&screen)) };
        let unit = |n: u32| UnitId::cluster("fleet", &format!("edge-{n:02}"));
        (0..20).for_each(|n| progress.update(&unit(n), Phase::Progressing, "md-0 rolls", 2, 5));
        progress.update(&unit(0), Phase::Synced, "", 5, 5);

        let bars = progress.bars.as_ref().unwrap();
        assert_eq!((bars.shown.len(), bars.footer.message().as_str()), (MOST_BARS, "waiting for 19 clusters"));
        let next = &bars.shown[&unit(12)];
        assert_eq!((next.position(), next.length(), next.message().as_str()), (2, Some(5), "2/5 md-0 rolls"));
    }
}
