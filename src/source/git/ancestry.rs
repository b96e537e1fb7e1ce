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

/// A fleet asks about thousands of revisions behind one tip, so the history is walked once, only as far as the
/// questions reach, and a newer tip takes over the walk of the one before.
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

    fn search(&self, tip: Oid, revision: Oid) -> Result<bool, git2::Error> {
        let mut walks = self.0.walks.lock();
        let known = walks.iter().position(|walk| walk.tip == tip);
        if let Some(answer) = known.and_then(|at| walks.get(at)?.answer(revision)) {
            return Ok(answer);
        }
        let repository = Repository::open(&self.0.path)?;
        if tip.object_format() != repository.object_format() || !repository.odb()?.exists(tip) {
            return Ok(false);
        }
        let is_behind = |walk: &Walk| repository.graph_descendant_of(tip, walk.tip).unwrap_or(false);
        let mut walk = match known.or_else(|| walks.iter().position(is_behind)) {
            Some(at) => walks.remove(at),
            None => Walk { tip, seen: HashSet::new(), ahead: VecDeque::new(), strangers: HashSet::new() },
        };
        if walk.seen.insert(key(tip)) {
            walk.tip = tip;
            walk.ahead.push_front(tip);
            walk.strangers.clear();
        }
        let found = walk.reach(&repository, revision)?;
        walks.insert(0, walk);
        walks.truncate(MAX_WALKS);
        Ok(found)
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
        while !self.seen.contains(&key(revision)) {
            let Some(next) = self.ahead.pop_front() else { return Ok(false) };
            match repository.find_commit(next) {
                Ok(commit) => self.ahead.extend(commit.parent_ids().filter(|parent| self.seen.insert(key(*parent)))),
                // The edge of a shallow repository.
                Err(error) if error.code() == ErrorCode::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }
}

fn key(id: Oid) -> u128 {
    id.as_bytes().first_chunk().copied().map_or(0, u128::from_le_bytes)
}
