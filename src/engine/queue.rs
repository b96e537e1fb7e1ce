//! The units that wait to be planned, each at most once.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::kinds;
use crate::model::UnitId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A small commit: someone has just pushed, and is watching.
    Urgent,
    Normal,
    /// Whatever concerns much of the fleet at once.
    Background,
}

/// Shared manifests go before the clusters that need them, and waves in their order.
type Position = (Priority, u8, i32);

#[derive(Default)]
pub struct Queue {
    order: BTreeSet<(Position, Arc<UnitId>)>,
    positions: HashMap<Arc<UnitId>, Position>,
}

impl Queue {
    /// A unit that waits already keeps the better of its two places.
    pub fn push(&mut self, unit: &Arc<UnitId>, priority: Priority, wave: i32) {
        let rank = match unit.as_ref() {
            UnitId::Shared(key) => kinds::creation_rank(key),
            UnitId::Cluster { .. } => u8::MAX,
        };
        let position = (priority, rank, wave);
        if let Some(old) = self.positions.get(unit) {
            if *old <= position {
                return;
            }
            self.order.remove(&(*old, unit.clone()));
        }
        self.positions.insert(unit.clone(), position);
        self.order.insert((position, unit.clone()));
    }

    pub fn pop(&mut self, lowest: Priority) -> Option<(Arc<UnitId>, Priority)> {
        self.order.first().filter(|((priority, ..), _)| *priority <= lowest)?;
        let ((priority, ..), unit) = self.order.pop_first()?;
        self.positions.remove(&unit);
        Some((unit, priority))
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }
}
