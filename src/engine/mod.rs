//! Gathers, plans and applies: `plan`, `sync` and `run` are this one loop with different ends.
//!
//! One task owns all state and plans one unit at a time, so the cap and the waves need no lock, and a preview admits
//! clusters in the same order as a sync. Requests run in other tasks and report back. Each pass notes the topics
//! that it looked at, and a unit is planned again only when one of those changes.

mod conclude;
mod definitions;
mod fights;
mod guest;
mod inputs;
mod jobs;
mod kubekit;
mod offline;
mod outcome;
mod pass;
mod queue;
mod records;
mod repository;
mod units;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

pub use offline::plan_between;
pub use outcome::{Summary, UnitSummary};
pub use repository::{Repository, Waker};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::inputs::Home;
use self::jobs::Finished;
use self::queue::{Priority, Queue};
use self::records::{Records, Written};
use self::repository::Fetched;
use self::units::UnitState;
use crate::live::{Api, Cache, Freshness, KubeArgs, News, Stir, Update};
use crate::model::{ClusterSyncStatus, Commit, Hold, HoldReason, ObjectType, Phase, UnitId};
use crate::plan::{Ledger, Topic};
use crate::report::Metrics;
use crate::spec::CatalogOptions;

/// The loop shows that it is alive at least this often.
const TICK: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Syncing")]
pub struct EngineArgs {
    /// Take only the clusters whose labels match, as in kubectl
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub selector: Option<crate::model::Selector>,
    /// Write nothing to clusters, whatever git says
    #[arg(long)]
    pub observe: bool,
    /// Create clusters without approval although this instance has no records yet
    #[arg(long)]
    pub bootstrap: bool,
    /// How many clusters are written at once
    #[arg(long, default_value_t = 16, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=512))]
    pub concurrency: u16,
    #[command(flatten)]
    pub tofu: crate::tofu::TofuArgs,
}

impl EngineArgs {
    pub fn catalog_options(&self, kube: &KubeArgs) -> CatalogOptions {
        CatalogOptions { selector: self.selector.clone().unwrap_or_default(), namespace: kube.namespace.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Writes nothing, and ends when every unit has its plan.
    Plan,
    /// Ends when nothing more can be written now, or with `wait` when rollouts have ended too.
    Sync { wait: bool },
    /// Never ends, and lists everything again at this interval.
    Run { resync: Duration, is_first_term: bool },
}

/// What the engine tells as it goes.
pub trait Observer {
    /// The loop is alive; `is_ready` once it has its commit and its records.
    fn beat(&mut self, _is_ready: bool) {}
    /// A unit has been assessed. `machines` is how many are up to date and ready, of how many.
    fn status(&mut self, _unit: &UnitId, _status: &ClusterSyncStatus, _machines: (u32, u32)) {}
    fn commit_taken(&mut self, _commit: &Commit) {}
    /// Every unit that the commit changed has been written, held or has failed.
    fn commit_settled(&mut self, _commit: &Commit, _failed: usize, _held: usize) {}
}

impl Observer for () {}

enum Event {
    Live(News),
    Fetched(Fetched),
    Finished(Box<Finished>),
    Record(&'static str, Update<Vec<u8>>),
    Written(Box<Written>),
    Home(Result<Home, String>),
    Ran(Box<kubekit::Ran>),
    Guest(Box<guest::GuestNews>),
}

pub struct Engine<'a> {
    purpose: Purpose,
    args: &'a EngineArgs,
    instance: Arc<str>,
    api: Api,
    metrics: Metrics,
    observer: &'a mut dyn Observer,
    repository: &'a mut Repository,
    /// Nothing is planned from a commit that was fetched before this.
    began: Instant,
    has_fetched: bool,
    has_started: bool,
    /// A pass has stalled, and nothing has been listed since.
    has_scouted: bool,
    cache: Cache,
    news: mpsc::UnboundedReceiver<News>,
    records: Records,
    ledger: Ledger,
    runs: kubekit::Runs,
    guests: guest::Guests,
    units: HashMap<Arc<UnitId>, UnitState>,
    cluster_count: usize,
    queue: Queue,
    /// `None` sorts first, so that a topic's units are a range.
    interests: BTreeSet<(Topic, Option<Arc<UnitId>>)>,
    timers: BTreeSet<(Instant, Arc<UnitId>)>,
    waits: units::Waits,
    orphans: HashSet<Arc<UnitId>>,
    /// The units that the present commit changed, and that have no outcome yet.
    unsettled: Option<outcome::Tally>,
    home: Option<Result<Home, String>>,
    /// When the CRD of each of these types was last written.
    defined_at: HashMap<ObjectType, Instant>,
    /// Jobs under way.
    running: usize,
    tasks: JoinSet<()>,
    sender: mpsc::UnboundedSender<Event>,
    events: mpsc::UnboundedReceiver<Event>,
}

impl<'a> Engine<'a> {
    /// To write, `api` must be leading.
    pub fn new(
        purpose: Purpose,
        args: &'a EngineArgs,
        kube: &KubeArgs,
        api: Api,
        metrics: Metrics,
        repository: &'a mut Repository,
        observer: &'a mut dyn Observer,
    ) -> Self {
        let freshness = match purpose {
            Purpose::Plan => Freshness::Once,
            // A later term may follow a restore of etcd, which leaves the server's cache ahead of it.
            Purpose::Run { is_first_term: true, .. } => Freshness::CatchingUp,
            Purpose::Run { .. } | Purpose::Sync { .. } => Freshness::Current,
        };
        let (cache, news) = Cache::new(api.clone(), &kube.instance, freshness);
        let (sender, events) = mpsc::unbounded_channel();
        Self {
            purpose,
            args,
            instance: kube.instance.as_str().into(),
            records: Records::new(kube, purpose != Purpose::Plan),
            runs: kubekit::Runs::new(&args.tofu, kube, &api, repository.cache_dir.clone(), purpose),
            guests: guest::Guests::default(),
            api,
            metrics,
            observer,
            began: Instant::now(),
            has_fetched: repository.is_fixed(),
            has_started: false,
            has_scouted: false,
            repository,
            cache,
            news,
            ledger: Ledger::default(),
            units: HashMap::new(),
            cluster_count: 0,
            queue: Queue::default(),
            interests: BTreeSet::new(),
            timers: BTreeSet::new(),
            waits: units::Waits::default(),
            orphans: HashSet::new(),
            unsettled: None,
            home: None,
            defined_at: HashMap::new(),
            running: 0,
            tasks: JoinSet::new(),
            sender,
            events,
        }
    }

    /// Runs until the purpose is met. Dropping the future stops it between two passes; `finish` then ends the writes.
    pub async fn run(&mut self) -> anyhow::Result<Summary> {
        self.follow_records();
        self.repository.waker().wake();
        let (mut resynced, mut ticked) = (Instant::now(), Instant::now());
        loop {
            while let Some(event) = self.pending_event() {
                self.handle(event)?;
            }
            if ticked.elapsed() >= TICK {
                ticked = Instant::now();
                self.tick(&mut resynced);
            }
            self.start_if_ready();
            self.release_waits();
            self.write_records();
            if let Some((unit, priority)) = self.next_unit() {
                self.pass(&unit, priority);
                // Lets whoever awaits this future beside a signal or a lost Lease have its turn.
                tokio::task::yield_now().await;
                continue;
            }
            self.metrics.set_queue_depth(self.queue.len() + self.running);
            if self.is_quiet() && self.note_first_run_over() && self.has_ended() {
                return Ok(self.summary());
            }
            let wake = self.timers.first().map_or(ticked + TICK, |(at, _)| (*at).min(ticked + TICK));
            let event = tokio::select! {
                Some(news) = self.news.recv() => Event::Live(news),
                Some(event) = self.events.recv() => event,
                fetched = self.repository.next() => Event::Fetched(fetched),
                () = tokio::time::sleep_until(wake) => continue,
            };
            self.handle(event)?;
        }
    }

    /// Lets the writes under way end, and stores what they did, so that the next leader starts from the truth.
    pub async fn finish(mut self, within: Duration) {
        let within = self.runs.interrupt(within);
        let drain = async {
            while self.running > 0 || !self.runs.is_idle() || self.records.has_work() {
                self.write_records();
                let Some(event) = self.events.recv().await else { return };
                _ = self.handle(event);
            }
        };
        _ = tokio::time::timeout(within, drain).await;
        self.tasks.shutdown().await;
        self.metrics.clear();
    }

    /// The daemon tries again and carries on where a command reports and ends.
    fn is_daemon(&self) -> bool {
        matches!(self.purpose, Purpose::Run { .. })
    }

    fn pending_event(&mut self) -> Option<Event> {
        let fetched = self.repository.pending().map(Event::Fetched);
        fetched.or_else(|| self.events.try_recv().ok()).or_else(|| self.news.try_recv().ok().map(Event::Live))
    }

    fn handle(&mut self, event: Event) -> anyhow::Result<()> {
        match event {
            Event::Live(news) => {
                self.learn_scope(&news);
                let stir = self.cache.hear(news);
                self.stir(stir);
            }
            Event::Fetched(fetched) => self.fetched(fetched)?,
            Event::Finished(finished) => self.finished(*finished),
            Event::Ran(ran) => self.ran(*ran),
            Event::Guest(news) => self.guest_news(*news),
            Event::Record(kind, update) => self.record_news(kind, update)?,
            Event::Written(written) => self.written(*written)?,
            Event::Home(home) => {
                self.home = Some(home);
                self.wake_topic(inputs::home_topic(), Priority::Normal);
            }
        }
        Ok(())
    }

    fn stir(&mut self, Stir { mut topics, readiness, owners, is_bulk }: Stir) {
        let priority = if is_bulk { Priority::Background } else { Priority::Normal };
        self.has_scouted &= !is_bulk || topics.is_empty();
        topics.sort_unstable();
        topics.dedup();
        for topic in topics {
            self.wake_topic(topic, priority);
        }
        for topic in readiness {
            let is_waiting = |unit: &Arc<UnitId>| self.units.get(unit).is_none_or(|state| !state.is_at_rest);
            self.wake_all(self.interested(topic).filter(is_waiting).collect::<Vec<_>>(), priority);
        }
        // An object of a unit that git does not have: an orphan, or a manifest to prune.
        for owner in owners {
            if self.has_started && !self.units.contains_key(&owner) {
                self.wake(&owner, priority);
            }
        }
    }

    fn tick(&mut self, resynced: &mut Instant) {
        self.observer.beat(self.has_started);
        self.metrics.set_queue_depth(self.queue.len() + self.running);
        while let Some(ended) = self.tasks.try_join_next() {
            // A unit whose job died would never be planned again.
            if let Some(panic) = ended.err().and_then(|error| error.try_into_panic().ok()) {
                std::panic::resume_unwind(panic);
            }
        }
        if matches!(self.purpose, Purpose::Run { resync, .. } if resynced.elapsed() >= resync) {
            *resynced = Instant::now();
            self.cache.relist();
        }
    }

    fn next_unit(&mut self) -> Option<(Arc<UnitId>, Priority)> {
        let cap = usize::from(self.args.concurrency);
        // Urgent work has room of its own. While first lists run, one background pass finds out what else must be read,
        // and the others would only stall like it.
        let lowest = match self.running {
            running if running >= 2 * cap => return None,
            running if running >= cap + cap / 2 => Priority::Urgent,
            running if running >= cap || self.has_scouted && self.cache.is_warming() => Priority::Normal,
            _ => Priority::Background,
        };
        self.queue.pop(lowest)
    }

    /// Nothing is being planned, read or written.
    fn is_quiet(&self) -> bool {
        self.has_started
            && self.queue.len() == 0
            && self.running == 0
            && self.runs.is_idle()
            && self.guests.is_idle()
            && !self.records.has_work()
            && !self.cache.is_warming()
            && !self.cache.is_probing()
            && !self.cache.is_stale()
            && !matches!(self.home, Some(Ok(Home::Asked)))
    }

    fn has_ended(&self) -> bool {
        let is_under_way = |unit: &Arc<UnitId>| {
            let status = self.records.status(unit);
            let soaks =
                self.waits.wave.contains(unit) && self.units.get(unit).is_some_and(|state| state.wake_at.is_some());
            // A hold on one change hides the rollout of another. These two holds stop the rollout as well.
            let is_stopped =
                |hold: &Hold| matches!(hold.reason, HoldReason::InputUnreadable | HoldReason::ManagedElsewhere);
            let rolls = status.phase == Phase::Held && status.rollout.is_some() && !status.holds.iter().any(is_stopped);
            matches!(status.phase, Phase::Progressing | Phase::Deleting) || rolls || soaks
        };
        match self.purpose {
            Purpose::Run { .. } => false,
            Purpose::Sync { wait: true } => !self.units.keys().any(is_under_way),
            Purpose::Sync { wait: false } | Purpose::Plan => true,
        }
    }

    fn spawn(&mut self, work: impl Future<Output = Event> + Send + 'static) {
        let sender = self.sender.clone();
        self.tasks.spawn(async move { _ = sender.send(work.await) });
    }
}
