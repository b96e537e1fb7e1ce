//! What the fleet-wide rules need to know of every cluster, summed up so that asking costs nothing.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use crate::model::UnitId;

/// One cluster's place in the fleet's rollouts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    pub wave: i32,
    /// Later waves wait for it: it rolls, is about to, or has not been planned since a commit changed it.
    pub blocks: bool,
    /// It takes one of the rolling slots.
    pub rolling: bool,
    pub rolled_at: Option<Timestamp>,
}

#[derive(Default)]
struct Wave {
    blockers: usize,
    rolled_at: Option<Timestamp>,
}

#[derive(Default)]
pub struct Ledger {
    places: HashMap<UnitId, Place>,
    waves: BTreeMap<i32, Wave>,
    rolling: usize,
}

impl Ledger {
    pub fn place(&self, unit: &UnitId) -> Place {
        self.places.get(unit).copied().unwrap_or_default()
    }

    /// Returns whether a wave has lost its last blocker.
    pub fn set(&mut self, unit: &UnitId, place: Place) -> bool {
        let old = match place == Place::default() {
            true => self.places.remove(unit),
            false => self.places.insert(unit.clone(), place),
        };
        let old = old.unwrap_or_default();
        self.rolling = self.rolling + usize::from(place.rolling) - usize::from(old.rolling);
        let wave = self.waves.entry(place.wave).or_default();
        wave.blockers += usize::from(place.blocks);
        wave.rolled_at = wave.rolled_at.max(place.rolled_at);
        let wave = self.waves.entry(old.wave).or_default();
        wave.blockers -= usize::from(old.blocks);
        old.blocks && wave.blockers == 0
    }

    pub fn rolling(&self) -> usize {
        self.rolling
    }

    /// The lowest wave below `wave` that has not finished.
    pub fn unfinished_below(&self, wave: i32) -> Option<i32> {
        self.waves.range(..wave).find(|(_, wave)| wave.blockers > 0).map(|(number, _)| *number)
    }

    pub fn last_rolled_below(&self, wave: i32) -> Option<Timestamp> {
        self.waves.range(..wave).filter_map(|(_, wave)| wave.rolled_at).max()
    }
}
