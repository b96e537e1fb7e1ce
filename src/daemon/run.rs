//! Wires the listeners, the Lease and the engine together, until a signal comes.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};

use super::{hooks, http};
use crate::engine::{Engine, EngineArgs, Observer, Purpose, Repository};
use crate::live::lease::{Elector, Leadership};
use crate::live::{Api, KubeArgs};
use crate::model::{Commit, duration};
use crate::report::Metrics;
use crate::source::{CommitState, CommitStatus, SourceArgs};

/// How long the writes under way get to end before the Lease is handed over.
pub const DRAIN: Duration = Duration::from_millis(1200);
/// An engine that has been silent for this long is stuck.
const STUCK: Duration = Duration::from_secs(180);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Daemon")]
pub struct DaemonArgs {
    /// How often git is fetched when no hook comes
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = duration)]
    pub poll_interval: Duration,
    /// How often every watched type is listed again, in case an event was lost
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = duration)]
    pub resync_interval: Duration,
    /// How long a leader that has died keeps the Lease
    #[arg(long, default_value = "15s", value_name = "DURATION", value_parser = duration)]
    pub lease_duration: Duration,
    /// Where /metrics, /healthz and /readyz are served
    #[arg(long, default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    pub metrics_addr: SocketAddr,
    /// Where POST /hooks/git is served [default: off]
    #[arg(long, value_name = "ADDRESS", requires = "webhook_secret_file")]
    pub webhook_addr: Option<SocketAddr>,
    /// The secret that the git host signs its hooks with
    #[arg(long, value_name = "FILE")]
    pub webhook_secret_file: Option<PathBuf>,
}

#[derive(Clone, Copy)]
enum Health {
    Starting,
    Standby,
    Leading { beat: Instant, is_ready: bool },
}

/// Turns what the engine tells into probes and commit statuses.
struct Reporter {
    health: Arc<Mutex<Health>>,
    outcome: watch::Sender<Option<(String, CommitState, String)>>,
}

impl Observer for Reporter {
    fn beat(&mut self, is_ready: bool) {
        *self.health.lock() = Health::Leading { beat: Instant::now(), is_ready };
    }

    fn commit_taken(&mut self, commit: &Commit) {
        self.outcome.send_replace(Some((commit.revision.clone(), CommitState::Pending, "syncing".into())));
    }

    fn commit_settled(&mut self, commit: &Commit, failed: usize, held: usize) {
        let (state, description) = match (failed, held) {
            (0, 0) => (CommitState::Success, "applied".to_owned()),
            (0, _) => (CommitState::Success, format!("applied; {held} held, see `plumbline status`")),
            _ => (CommitState::Failure, format!("{failed} failed, see `plumbline status`")),
        };
        self.outcome.send_replace(Some((commit.revision.clone(), state, description)));
    }
}

/// Tells the git host the newest outcome. A slow host delays nothing, and misses only outdated ones.
async fn report_commits(host: CommitStatus, mut outcomes: watch::Receiver<Option<(String, CommitState, String)>>) {
    while outcomes.changed().await.is_ok() {
        let Some((revision, state, description)) = outcomes.borrow_and_update().clone() else { continue };
        let host = host.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || host.report(&revision, state, &description)).await {
            tracing::warn!("cannot report the commit's status: {error:#}");
        }
    }
}

pub fn elector(api: &Api, kube: &KubeArgs) -> Elector {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "plumbline".into());
    Elector::new(api.client(), &kube.namespace, &kube.instance, &host)
}

/// Returns a future that ends at SIGTERM or SIGINT.
pub fn stop_signal() -> anyhow::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn listen(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("{flag}: cannot listen on {address}"))
}

pub async fn run(
    args: &DaemonArgs,
    source: &SourceArgs,
    kube: &KubeArgs,
    engine_args: &EngineArgs,
) -> anyhow::Result<()> {
    let mut stop = std::pin::pin!(stop_signal()?);
    let (metrics, health) = (Metrics::new(), Arc::new(Mutex::new(Health::Starting)));
    let mut repository = Repository::follow(engine_args.catalog_options(kube), source, Some(args.poll_interval))?;
    let api = Api::connect(kube, metrics.clone()).await?;
    let elector = elector(&api, kube).with_duration(args.lease_duration);
    let waker = repository.waker();
    waker.wake();

    let hooked = Arc::new(Notify::new());
    if let Some((address, secret)) = args.webhook_addr.zip(args.webhook_secret_file.clone()) {
        let (waker, hooked, health) = (waker.clone(), hooked.clone(), health.clone());
        let router = hooks::router(secret, move || {
            waker.wake();
            if !matches!(*health.lock(), Health::Leading { .. }) {
                hooked.notify_one();
            }
        })?;
        tokio::spawn(http::serve(listen(address, "--webhook-addr").await?, router));
    }
    tokio::spawn(http::serve(listen(args.metrics_addr, "--metrics-addr").await?, probes(&metrics, &health)));
    let mut reporter = Reporter { health: health.clone(), outcome: watch::Sender::new(None) };
    if let Some(host) = CommitStatus::new(source, &kube.instance)? {
        tokio::spawn(report_commits(host, reporter.outcome.subscribe()));
    }

    let mut is_first_term = true;
    loop {
        let leadership: Leadership = tokio::select! {
            leadership = elector.acquire() => leadership,
            never = repository.keep_warm() => match never {},
            never = stand_by(&elector, &hooked, &health) => match never {},
            () = &mut stop => return Ok(()),
        };
        tracing::info!(instance = kube.instance, "leading");
        reporter.beat(false);
        metrics.set_leader(true);
        let (purpose, api) =
            (Purpose::Run { resync: args.resync_interval, is_first_term }, api.leading(leadership.guard()));
        let mut engine = Engine::new(purpose, engine_args, kube, api, metrics.clone(), &mut repository, &mut reporter);
        let relay = async {
            loop {
                leadership.forwarded_hook().await;
                waker.wake();
            }
        };
        let end = tokio::select! {
            result = engine.run() => Some(result.map(drop)),
            () = leadership.lost() => None,
            () = relay => None,
            () = &mut stop => Some(Ok(())),
        };
        engine.finish(if end.is_some() { DRAIN } else { Duration::ZERO }).await;
        metrics.set_leader(false);
        if let Some(result) = end {
            leadership.release().await;
            return result;
        }
        tracing::warn!("no longer leading");
        is_first_term = false;
        *health.lock() = Health::Standby;
    }
}

/// A replica that the Lease does not come to at once is a standby: it is ready, and passes hooks on to the leader.
async fn stand_by(elector: &Elector, hooked: &Notify, health: &Mutex<Health>) -> std::convert::Infallible {
    elector.has_other_holder().await;
    *health.lock() = Health::Standby;
    loop {
        hooked.notified().await;
        if let Err(error) = elector.forward_hook().await {
            tracing::warn!("cannot pass a hook on to the leader, which will poll instead: {error:#}");
        }
    }
}

fn probes(metrics: &Metrics, health: &Arc<Mutex<Health>>) -> axum::Router {
    let (metrics, liveness, readiness) = (metrics.clone(), health.clone(), health.clone());
    let healthy = move || match *liveness.lock() {
        Health::Leading { beat, .. } if beat.elapsed() > STUCK => Err("the engine is stuck".to_owned()),
        _ => Ok(()),
    };
    let ready = move || match *readiness.lock() {
        Health::Starting => Err("waiting for the API server".to_owned()),
        Health::Leading { is_ready: false, .. } => Err("waiting for git and the records".to_owned()),
        Health::Leading { .. } | Health::Standby => Ok(()),
    };
    http::probes(move || metrics.encode(), healthy, ready)
}
