//! Whether one commit is in the history of another.

use std::{
    collections::{HashSet, VecDeque},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use git2::{ErrorCode, Oid, Repository};
use parking_lot::Mutex;

use super::parse_id;

const MAX_WALKS: usize = 4;
const MAX_STRANGERS: usize = 10_000;
/// Few enough that a fetch or a question hardly waits for them.
const COMMITS_AT_A_TIME: usize = 500;

/// A fleet asks about thousands of revisions behind one tip, so the history is walked once, in spare time or as far as
/// the questions reach, and a newer tip takes over the walk of the one before.
#[derive(Clone)]
pub struct Ancestry(Arc<Shared>);

struct Shared {
    path: PathBuf,
    /// Last used first.
    walks: Mutex<Vec<Walk>>,
    met_damage: AtomicBool,
}

struct Walk {
    tip: Oid,
    /// The leading bytes of each commit found behind the tip.
    seen: HashSet<u128>,
    /// Seen, but their parents are not yet.
    ahead: VecDeque<Oid>,
    /// Revisions that the repository lacks.
    strangers: HashSet<u128>,
}

impl Ancestry {
    pub(in crate::source) fn new(path: PathBuf) -> Self {
        Self(Arc::new(Shared { path, walks: Mutex::default(), met_damage: AtomicBool::new(false) }))
    }

    /// True if `revision` is `tip` or one of its ancestors; false if either is unknown.
    pub fn contains(&self, tip: &str, revision: &str) -> bool {
        if tip == revision {
            return true;
        }
        let (Some(tip), Some(revision)) = (parse_id(tip), parse_id(revision)) else { return false };
        self.search(tip, revision).unwrap_or_else(|error| {
            tracing::warn!("cannot read the history of {tip}: {}", error.message());
            self.0.met_damage.fetch_or(error.code() != ErrorCode::NotFound, Ordering::Relaxed);
            false
        })
    }

    /// Reads some more of the history behind `tip`, so that a later question need not. Returns whether any is left.
    pub fn read_ahead(&self, tip: &str) -> bool {
        let Some(tip) = parse_id(tip) else { return false };
        let mut walks = self.0.walks.lock();
        if walks.iter().any(|walk| walk.tip == tip && walk.ahead.is_empty()) {
            return false;
        }
        let read = self.resume(&mut walks, tip, |walk, repository| {
            (0..COMMITS_AT_A_TIME).try_for_each(|_| walk.step(repository))?;
            Ok(!walk.ahead.is_empty())
        });
        // A question will meet the same fault, and report it.
        read.unwrap_or(false)
    }

    fn search(&self, tip: Oid, revision: Oid) -> Result<bool, git2::Error> {
        let mut walks = self.0.walks.lock();
        match walks.iter().find(|walk| walk.tip == tip).and_then(|walk| walk.answer(revision)) {
            Some(answer) => Ok(answer),
            None => self.resume(&mut walks, tip, |walk, repository| walk.reach(repository, revision)),
        }
    }

    /// Gives the walk behind `tip` to `work`. False if the repository lacks the tip.
    fn resume(
        &self,
        walks: &mut Vec<Walk>,
        tip: Oid,
        work: impl FnOnce(&mut Walk, &Repository) -> Result<bool, git2::Error>,
    ) -> Result<bool, git2::Error> {
        let repository = Repository::open(&self.0.path)?;
        if tip.object_format() != repository.object_format() || !repository.odb()?.exists(tip) {
            return Ok(false);
        }
        let is_behind = |walk: &Walk| repository.graph_descendant_of(tip, walk.tip).unwrap_or(false);
        let mut walk = match walks.iter().position(|walk| walk.tip == tip).or_else(|| walks.iter().position(is_behind))
        {
            Some(at) => walks.remove(at),
            None => Walk { tip, seen: HashSet::new(), ahead: VecDeque::new(), strangers: HashSet::new() },
        };
        if walk.seen.insert(key(tip)) {
            walk.tip = tip;
            walk.ahead.push_front(tip);
            walk.strangers.clear();
        }
        let result = work(&mut walk, &repository)?;
        walks.insert(0, walk);
        walks.truncate(MAX_WALKS);
        Ok(result)
    }

    pub(super) fn met_damage(&self) -> bool {
        self.0.met_damage.load(Ordering::Relaxed)
    }

    /// Holds questions back while the clone is swapped.
    pub(super) fn replace_repository<T>(&self, swap: impl FnOnce() -> T) -> T {
        let _walks = self.0.walks.lock();
        self.0.met_damage.store(false, Ordering::Relaxed);
        swap()
    }
}

impl Walk {
    fn answer(&self, revision: Oid) -> Option<bool> {
        let found = self.seen.contains(&key(revision));
        (found || self.ahead.is_empty() || self.strangers.contains(&key(revision))).then_some(found)
    }

    fn reach(&mut self, repository: &Repository, revision: Oid) -> Result<bool, git2::Error> {
        if self.answer(revision).is_none() && !repository.odb()?.exists(revision) {
            self.strangers.extend((self.strangers.len() < MAX_STRANGERS).then(|| key(revision)));
            return Ok(false);
        }
        while self.answer(revision).is_none() {
            self.step(repository)?;
        }
        Ok(self.seen.contains(&key(revision)))
    }

    fn step(&mut self, repository: &Repository) -> Result<(), git2::Error> {
        let Some(next) = self.ahead.pop_front() else { return Ok(()) };
        match repository.find_commit(next) {
            Ok(commit) => self.ahead.extend(commit.parent_ids().filter(|parent| self.seen.insert(key(*parent)))),
            // The edge of a shallow repository.
            Err(error) if error.code() == ErrorCode::NotFound => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn key(id: Oid) -> u128 {
    id.as_bytes().first_chunk().copied().map_or(0, u128::from_le_bytes)
}
