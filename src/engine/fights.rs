//! Notices when another writer keeps undoing a repair.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::model::{Cause, Hold, HoldReason, Step};

/// One repair of a field is forgiven in this time.
const FORGIVEN: Duration = Duration::from_secs(120);
/// So many in a burst make a fight.
const BURST: u32 = 8;

#[derive(Default)]
pub struct Fights {
    /// For each repaired field: when all its repairs will have been forgiven.
    debts: HashMap<String, Instant>,
    fight: Option<(Hold, Instant)>,
}

impl Fights {
    pub fn note_repairs(&mut self, step: &Step, now: Instant) {
        self.debts.retain(|_, clear| *clear > now);
        for change in step.changes.iter().filter(|change| change.cause == Cause::Drift) {
            let field = format!("{} {} {}", step.key.kind, step.key.name, change.path).trim_end().to_owned();
            let clear = self.debts.entry(field.clone()).or_insert(now);
            *clear += FORGIVEN;
            if *clear > now + FORGIVEN * (BURST - 1) {
                let rival = change.manager.as_deref().unwrap_or("another writer");
                let hold =
                    Hold::new(HoldReason::Fight, format!("{rival} keeps changing {field}; repairs have slowed down"));
                self.fight = Some((hold, now + FORGIVEN));
            }
        }
    }

    /// The hold on repairs, and its end.
    pub fn current(&self, now: Instant) -> Option<&(Hold, Instant)> {
        self.fight.as_ref().filter(|(_, until)| now < *until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Action, Change, FieldPath, ObjectKey};

    /// How many of 100 edits, this far apart, are repaired.
    fn repairs(gap: Duration) -> usize {
        let change = Change {
            path: FieldPath::fields(&["a"]),
            from: None,
            to: None,
            cause: Cause::Drift,
            manager: None,
            time: None,
        };
        let (key, changes) = (ObjectKey::new("", "K", "", "n"), vec![change]);
        let step = Step {
            action: Action::Patch,
            api_version: "v1".into(),
            key,
            changes,
            replaces: None,
            patch: vec![],
            hold: None,
            write: None,
        };
        let (mut fights, start) = (Fights::default(), Instant::now());
        let times = (0..100).map(|n| start + gap * n);
        times
            .filter(|now| {
                fights.current(*now).is_none() && {
                    fights.note_repairs(&step, *now);
                    true
                }
            })
            .count()
    }

    #[test]
    fn quick_repairs_are_bounded_and_slow_ones_are_not() {
        assert_eq!(repairs(Duration::from_millis(10)), 8);
        assert!((9..20).contains(&repairs(Duration::from_secs(10))));
        assert_eq!(repairs(Duration::from_secs(180)), 100);
    }
}
