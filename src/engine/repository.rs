//! The repository as of its last good commit, and the thread that fetches the next.

use std::sync::mpsc as blocking;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::model::{Commit, FileChange, Labels, MaxRolling, Policy};
use crate::source::{Ancestry, Backoff, Source, SourceArgs, Update};
use crate::spec::{Catalog, CatalogOptions, FleetState, Invalidated};

pub struct Fetched {
    pub began: Instant,
    pub result: anyhow::Result<Option<Update>>,
}

/// Asks for a fetch. Requests that come while one runs make one more.
#[derive(Clone)]
pub struct Waker(Option<blocking::SyncSender<()>>);

impl Waker {
    pub fn wake(&self) {
        self.0.iter().for_each(|sender| _ = sender.try_send(()));
    }
}

pub struct Repository {
    pub catalog: Catalog,
    pub commit: Commit,
    pub(super) cache_dir: Option<std::path::PathBuf>,
    ancestry: Option<Ancestry>,
    waker: Waker,
    fetches: Option<mpsc::UnboundedReceiver<Fetched>>,
}

impl Repository {
    /// Files that do not change, and have no history.
    pub fn of_files(options: CatalogOptions, files: Vec<FileChange>) -> Self {
        Self {
            catalog: Catalog::of(options, files),
            commit: Commit::default(),
            cache_dir: None,
            ancestry: None,
            waker: Waker(None),
            fetches: None,
        }
    }

    /// Fetches whenever it is woken and, with `poll`, at that interval and when a local repository changes.
    pub fn follow(options: CatalogOptions, args: &SourceArgs, poll: Option<Duration>) -> anyhow::Result<Self> {
        let mut source = Source::open(args)?;
        let ancestry = source.ancestry();
        let (wakes, woken) = blocking::sync_channel(1);
        let (sender, fetches) = mpsc::unbounded_channel();
        let waker = Waker(Some(wakes));
        if poll.is_some() {
            let waker = waker.clone();
            source.watch(move || waker.wake())?;
        }
        let poll = poll.unwrap_or(Duration::MAX);
        std::thread::Builder::new().name("git".into()).spawn(move || keep_fetching(source, poll, &woken, &sender))?;
        Ok(Self {
            catalog: Catalog::new(options),
            commit: Commit::default(),
            cache_dir: args.cache_dir.clone(),
            ancestry: Some(ancestry),
            waker,
            fetches: Some(fetches),
        })
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    pub(super) fn is_fixed(&self) -> bool {
        self.fetches.is_none()
    }

    pub(super) async fn next(&mut self) -> Fetched {
        match &mut self.fetches {
            Some(fetches) => match fetches.recv().await {
                Some(fetched) => fetched,
                // Going on without it would leave every later commit unapplied.
                None => std::panic::resume_unwind(Box::new("the git thread has died")),
            },
            None => std::future::pending().await,
        }
    }

    pub(super) fn pending(&mut self) -> Option<Fetched> {
        self.fetches.as_mut()?.try_recv().ok()
    }

    pub(super) fn take(&mut self, update: Update) -> Invalidated {
        self.commit = update.commit;
        self.catalog.apply(update.changes)
    }

    /// For a standby: keeps up with git, so that it has nothing to clone or parse when it takes over.
    pub async fn keep_warm(&mut self) -> std::convert::Infallible {
        loop {
            match self.next().await.result {
                Ok(update) => drop(update.map(|update| self.take(update))),
                Err(error) => tracing::warn!("cannot fetch: {error:#}"),
            }
        }
    }

    /// Files without a history are taken at their word.
    pub(super) fn has_commit(&self, revision: &str) -> bool {
        let tip = &self.commit.revision;
        tip.is_empty()
            || tip == revision
            || self.ancestry.as_ref().is_none_or(|ancestry| ancestry.contains(tip, revision))
    }

    pub(super) fn policy(&self, labels: &Labels) -> Policy {
        match self.catalog.fleet() {
            FleetState::Present(fleet) => fleet.policy(labels),
            FleetState::Absent | FleetState::Unreadable => Policy::default(),
        }
    }

    pub(super) fn max_rolling(&self) -> MaxRolling {
        match self.catalog.fleet() {
            FleetState::Present(fleet) => fleet.max_rolling(),
            FleetState::Absent | FleetState::Unreadable => MaxRolling::default(),
        }
    }
}

fn keep_fetching(
    mut source: Source,
    poll: Duration,
    woken: &blocking::Receiver<()>,
    sender: &mpsc::UnboundedSender<Fetched>,
) {
    let (ancestry, mut tip) = (source.ancestry(), String::new());
    let (mut backoff, mut pause) = (Backoff::new(poll.min(Duration::from_secs(1)), poll), poll);
    while woken.recv_timeout(pause) != Err(blocking::RecvTimeoutError::Disconnected) {
        let fetched = Fetched { began: Instant::now(), result: source.fetch() };
        let is_quiet = matches!(fetched.result, Ok(None));
        if let Ok(update) = &fetched.result {
            update.iter().for_each(|update| tip.clone_from(&update.commit.revision));
            backoff.reset();
        }
        pause = if fetched.result.is_ok() { poll } else { backoff.failed() };
        if sender.send(fetched).is_err() {
            return;
        }
        // Else the first disruptive commit would stop the engine for as long as it takes to read the history.
        while is_quiet && !pause.is_zero() && ancestry.read_ahead(&tip) {
            pause = if woken.try_recv().is_ok() { Duration::ZERO } else { pause };
        }
    }
}
