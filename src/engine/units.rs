//! Which units there are, and what wakes each: a commit, a topic, a timer, or the rest of the fleet.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Engine;
use super::fights::Fights;
use super::outcome::Tally;
use super::queue::Priority;
use super::repository::Fetched;
use crate::model::{Digest, Mode, Policy, Problem, UnitId, UnitPlan};
use crate::plan::{Place, Topic};
use crate::source::Backoff;
use crate::spec::{FleetState, Invalidated};

/// A commit that changes more units than this is background work.
const MOST_URGENT_UNITS: usize = 32;
const MOST_RECORDED_ERRORS: usize = 20;

/// What is remembered of a unit between passes, besides its record. Losing it costs only a repeated request.
#[derive(Default)]
pub struct UnitState {
    pub topics: Box<[Topic]>,
    pub wake_at: Option<Instant>,
    /// A job is under way; then also the priority of whatever has woken the unit since.
    pub job: Option<Priority>,
    /// It has been assessed since a commit last changed it.
    pub is_settled: bool,
    /// Its last pass found every machine ready, and nothing under way or about to start. Machines that then fail and
    /// recover change no plan.
    pub is_at_rest: bool,
    pub commit_at: Option<Instant>,
    pub setback: Option<Setback>,
    /// When to ask the server again for a schema that lacked a field.
    pub recheck_at: Option<Instant>,
    /// Jobs since the last pass that had nothing to write.
    pub streak: u32,
    /// The id of the plan whose dry run has passed.
    pub rehearsed: Option<String>,
    pub fights: Fights,
    /// The drifted objects that have been counted.
    pub drifted: Vec<Digest>,
    pub writes: usize,
    /// Kept for `plan` and `sync` only.
    pub plan: Option<Box<UnitPlan>>,
    pub problems: Vec<Problem>,
}

pub struct Setback {
    pub message: String,
    /// A dry run was refused, which stops only the change that it tried.
    pub is_rehearsal: bool,
    /// The unit could not be planned, so this ends as soon as it can.
    pub is_stall: bool,
    /// `None` when it is not tried again.
    pub retry_at: Option<Instant>,
    backoff: Backoff,
}

impl Setback {
    fn lasts(&self) -> bool {
        self.retry_at.is_none_or(|at| Instant::now() < at)
    }

    /// For a unit that has been planned.
    pub fn is_over(&self) -> bool {
        self.is_stall || !self.lasts()
    }
}

impl UnitState {
    pub fn set_back(&mut self, message: String, is_rehearsal: bool, retries: bool) {
        let first = || Backoff::new(Duration::from_millis(250), Duration::from_secs(60));
        let mut backoff = self.setback.take().map_or_else(first, |old| old.backoff);
        let retry_at = retries.then(|| Instant::now() + backoff.failed());
        self.setback = Some(Setback { message, is_rehearsal, is_stall: false, retry_at, backoff });
    }

    /// The setback, while it is not to be tried again.
    pub fn pause(&self) -> Option<&Setback> {
        self.setback.as_ref().filter(|setback| setback.lasts())
    }
}

/// Units that wait for something other than a topic.
#[derive(Default)]
pub struct Waits {
    pub wave: BTreeSet<Arc<UnitId>>,
    /// In the order in which they get the free slots.
    pub slot: BTreeSet<(i32, Arc<UnitId>)>,
    /// Woken for a free slot, and not planned yet.
    pub offered: BTreeSet<Arc<UnitId>>,
    /// For the cache to be current again, or discovery to answer.
    pub cache: BTreeSet<Arc<UnitId>>,
    /// For every file to be readable and no cluster to be orphaned.
    pub pruning: BTreeSet<Arc<UnitId>>,
    /// For the clone to have a commit of theirs again: it may only have been lost with its disk.
    pub history: BTreeSet<Arc<UnitId>>,
    /// For a shared manifest's first outcome.
    pub needs: HashMap<UnitId, Vec<Arc<UnitId>>>,
}

impl Engine<'_> {
    pub(super) fn policy(&self, unit: &UnitId) -> Policy {
        let labels = self.repository.catalog.unit(unit).map(|unit| unit.labels.clone()).unwrap_or_default();
        let policy = self.repository.policy(&labels);
        if self.args.observe { Policy { mode: Mode::Observe, ..policy } } else { policy }
    }

    pub(super) fn max_rolling(&self) -> usize {
        self.repository.max_rolling().of(self.cluster_count)
    }

    /// Why nothing at all may be written, if the `Fleet` is the reason.
    pub(super) fn fleet_fault(&self) -> Option<&'static str> {
        match self.repository.catalog.fleet() {
            FleetState::Unreadable => Some("the Fleet cannot be read"),
            FleetState::Absent if self.records.fleet.status.has_fleet => {
                Some("the Fleet has left git: put it back, with an empty spec for the default policy")
            }
            FleetState::Absent | FleetState::Present(_) => None,
        }
    }

    pub(super) fn wake(&mut self, unit: &UnitId, priority: Priority) {
        let known = self.units.get_key_value(unit).map(|(unit, _)| unit.clone());
        let unit = known.unwrap_or_else(|| Arc::new(unit.clone()));
        let state = self.units.entry(unit.clone()).or_default();
        state.is_at_rest = false;
        match &mut state.job {
            Some(next) => *next = priority.min(*next),
            None => self.queue.push(&unit, priority, self.ledger.place(&unit).wave),
        }
    }

    pub(super) fn wake_all(&mut self, units: impl IntoIterator<Item = Arc<UnitId>>, priority: Priority) {
        units.into_iter().for_each(|unit| self.wake(&unit, priority));
    }

    pub(super) fn interested(&self, topic: Topic) -> impl Iterator<Item = Arc<UnitId>> {
        let entries = self.interests.range((topic, None)..).take_while(move |(other, _)| *other == topic);
        entries.filter_map(|(_, unit)| unit.clone())
    }

    pub(super) fn wake_topic(&mut self, topic: Topic, priority: Priority) {
        self.wake_all(self.interested(topic).collect::<Vec<_>>(), priority);
    }

    /// Replaces what wakes the unit.
    pub(super) fn subscribe(&mut self, unit: &Arc<UnitId>, topics: Vec<Topic>, wake_at: Option<Instant>) {
        let state = self.units.entry(unit.clone()).or_default();
        if *state.topics != topics {
            for topic in state.topics.iter().filter(|topic| topics.binary_search(topic).is_err()) {
                self.interests.remove(&(*topic, Some(unit.clone())));
            }
            let added = topics.iter().filter(|topic| state.topics.binary_search(topic).is_err());
            self.interests.extend(added.map(|topic| (*topic, Some(unit.clone()))));
            state.topics = topics.into();
        }
        if let Some(old) = std::mem::replace(&mut state.wake_at, wake_at) {
            self.timers.remove(&(old, unit.clone()));
        }
        self.timers.extend(wake_at.map(|at| (at, unit.clone())));
    }

    pub(super) fn set_place(&mut self, unit: &UnitId, place: Place) {
        if self.ledger.set(unit, place) && !self.waits.wave.is_empty() {
            let is_free = |unit: &Arc<UnitId>| self.ledger.unfinished_below(self.ledger.place(unit).wave).is_none();
            let freed: Vec<_> = self.waits.wave.iter().filter(|unit| is_free(unit)).cloned().collect();
            self.wake_all(freed, Priority::Background);
        }
    }

    pub(super) fn release_waits(&mut self) {
        let now = Instant::now();
        while self.timers.first().is_some_and(|(at, _)| *at <= now) {
            self.timers.pop_first().inspect(|(_, unit)| self.wake(unit, Priority::Background));
        }
        while !self.waits.slot.is_empty() && self.ledger.rolling() + self.waits.offered.len() < self.max_rolling() {
            let Some((_, unit)) = self.waits.slot.pop_first() else { break };
            self.wake(&unit, Priority::Normal);
            self.waits.offered.insert(unit);
        }
        if let Some(unit) = self.runs.next_waiting() {
            self.wake(&unit, Priority::Normal);
        }
        if !self.waits.cache.is_empty() && !self.cache.is_stale() && !self.cache.is_probing() {
            let waiting = std::mem::take(&mut self.waits.cache);
            self.wake_all(waiting, Priority::Background);
        }
    }

    pub(super) fn fetched(&mut self, Fetched { began, result }: Fetched) -> anyhow::Result<()> {
        let update = match result {
            Ok(update) => update,
            Err(error) if self.is_daemon() => {
                self.metrics.source_failed();
                tracing::warn!("cannot fetch: {error:#}");
                return Ok(());
            }
            Err(error) => return Err(error.context("cannot fetch")),
        };
        if let Some(update) = update {
            let was_unreadable = self.repository.catalog.has_unreadable();
            let invalidated = self.repository.take(update);
            if self.has_started {
                self.take_commit(invalidated, was_unreadable, began);
            }
        }
        let is_back = |unit: &&Arc<UnitId>| self.repository.has_commit(&self.records.status(unit).rewritten_from);
        let cleared: Vec<_> = self.waits.history.iter().filter(is_back).cloned().collect();
        self.wake_all(cleared, Priority::Background);
        self.has_fetched |= began >= self.began;
        self.metrics.source_fetched(&self.repository.commit.revision);
        Ok(())
    }

    /// Planning starts once there is a fresh commit, and the records tell which clusters hold slots.
    pub(super) fn start_if_ready(&mut self) {
        if self.has_started || !self.has_fetched || !self.records.is_listed() {
            return;
        }
        self.has_started = true;
        self.observer.beat(true);
        self.records.begin(self.args.bootstrap);
        let mut units: BTreeSet<_> = self.repository.catalog.ids().cloned().collect();
        for (unit, status) in self.records.own() {
            let (wave, rolling) = (self.policy(unit).wave, status.rollout.is_some());
            self.ledger.set(unit, Place { wave, rolling, rolled_at: status.rolled_at, blocks: false });
            units.insert(unit.clone());
        }
        units.extend(self.cache.world.objects().filter_map(|object| object.owner.clone()));
        self.take_commit(
            Invalidated { units: units.into_iter().collect(), moved: Vec::new(), policy: true },
            false,
            self.began,
        );
    }

    fn take_commit(
        &mut self,
        Invalidated { mut units, moved, policy }: Invalidated,
        was_unreadable: bool,
        at: Instant,
    ) {
        let catalog = &self.repository.catalog;
        let commit = &self.repository.commit;
        // A command prints all this as its result.
        let is_daemon = self.is_daemon();
        if is_daemon {
            tracing::info!(
                revision = commit.revision,
                author = commit.author,
                changed = units.len(),
                "taking a commit"
            );
        }
        self.observer.commit_taken(commit);
        if units
            .iter()
            .any(|unit| catalog.unit(unit).is_none() || !self.units.get(unit).is_some_and(|state| state.is_settled))
        {
            self.cluster_count = catalog.ids().filter(|unit| unit.is_cluster()).count();
        }
        let errors: Vec<_> =
            catalog.problems().iter().filter(|problem| problem.is_error()).map(ToString::to_string).collect();
        errors.iter().take(MOST_RECORDED_ERRORS).filter(|_| is_daemon).for_each(|error| tracing::warn!("{error}"));
        self.metrics.set_repository_errors(errors.len());
        let status = &mut self.records.fleet.status;
        status.has_fleet |= catalog.fleet() != FleetState::Absent;
        status.errors = errors.into_iter().take(MOST_RECORDED_ERRORS).collect();

        units.extend(
            moved.into_iter().filter(|unit| self.units.get(unit).is_some_and(|state| !state.problems.is_empty())),
        );
        if policy {
            units.extend(self.units.keys().map(|unit| UnitId::clone(unit)));
        } else if was_unreadable != catalog.has_unreadable() {
            units.extend(self.waits.pruning.iter().map(|unit| UnitId::clone(unit)));
        }
        units.retain(|unit| self.units.contains_key(unit) || !catalog.is_unselected(unit) || self.records.is_own(unit));
        let priority =
            if units.len() <= MOST_URGENT_UNITS && !policy { Priority::Urgent } else { Priority::Background };
        let mut tally = self.unsettled.take().map_or_else(Tally::default, Tally::carried_over);
        for unit in units {
            // Until it is planned, a later wave must assume that this one is going to roll.
            let place = Place { wave: self.policy(&unit).wave, blocks: unit.is_cluster(), ..self.ledger.place(&unit) };
            self.waits.slot.remove(&(self.ledger.place(&unit).wave, Arc::new(unit.clone())));
            self.ledger.set(&unit, place);
            self.wake(&unit, priority);
            if let Some(state) = self.units.get_mut(&unit) {
                (state.is_settled, state.commit_at, state.setback, state.streak) = (false, Some(at), None, 0);
            }
            if let UnitId::Shared(key) = &unit {
                self.wake_topic(Topic::input(key), Priority::Background);
            }
            tally.has_departures |= unit.is_cluster() && self.repository.catalog.unit(&unit).is_none();
            tally.open.insert(unit);
        }
        self.unsettled = Some(tally);
        self.report_commit();
    }

    /// Drops all memory of a unit that is neither in git nor anywhere else.
    pub(super) fn forget(&mut self, unit: &Arc<UnitId>) {
        self.subscribe(unit, Vec::new(), None);
        self.set_place(unit, Place::default());
        self.metrics.remove(unit);
        self.runs.forget(unit);
        self.units.remove(unit);
    }
}
