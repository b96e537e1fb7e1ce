//! One leader for each instance, chosen through a Lease that is changed only by compare-and-swap.
//!
//! No two clocks are ever compared. A leader may write for two thirds of the Lease's duration, counted from when it
//! sent its last renewal. A standby waits the whole duration, counted from when it saw that renewal.

use std::future::poll_fn;
use std::task::Poll;
use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Context as _;
use futures::{StreamExt as _, stream::BoxStream};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api, ResourceExt as _,
    api::{PostParams, WatchEvent, WatchParams},
};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::AbortHandle,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::model::FIELD_MANAGER;

pub const DEFAULT_DURATION: Duration = Duration::from_secs(15);

/// A standby changes this annotation to pass a push hook on to the leader.
const HOOK_ANNOTATION: &str = "plumbline.dev/hook";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const SWAP_ATTEMPTS: usize = 5;

#[derive(Clone)]
pub struct Elector {
    api: Api<Lease>,
    name: String,
    identity: String,
    duration: Duration,
}

/// Dropping it ends the leadership too, but leaves the Lease to run out.
pub struct Leadership {
    elector: Elector,
    guard: Guard,
    hooks: Arc<Notify>,
    renewer: AbortHandle,
}

/// To be asked before every write.
#[derive(Clone)]
pub struct Guard(Arc<Term>);

struct Term {
    /// By the monotonic clock, which runs while the process is stopped, and by the wall clock, which also runs while
    /// the machine sleeps.
    ends: Mutex<(Instant, SystemTime)>,
    ended: CancellationToken,
}

/// What a standby last saw, and when that will have run out.
struct Sighting {
    spec: Option<LeaseSpec>,
    free_at: Instant,
}

impl Elector {
    /// The Lease is `plumbline-<instance>`. `identity` gets a random suffix, so that no two processes share one.
    pub fn new(client: kube::Client, namespace: &str, instance: &str, identity: &str) -> Self {
        let (name, identity) = (format!("plumbline-{instance}"), format!("{identity}_{:08x}", fastrand::u32(..)));
        Self { api: Api::namespaced(client, namespace), name, identity, duration: DEFAULT_DURATION }
    }

    /// In whole seconds, as the Lease has it.
    pub fn with_duration(self, duration: Duration) -> Self {
        Self { duration: Duration::from_secs(duration.as_secs().clamp(1, 3600)), ..self }
    }

    /// Waits, through any failure, until this process leads.
    pub async fn acquire(&self) -> Leadership {
        let (mut sighting, mut complaint) = (None, String::new());
        loop {
            match self.stand_by(&mut sighting).await.map_err(|error| format!("{error:#}")) {
                Ok(Some(leadership)) => return leadership,
                Ok(None) => complaint.clear(),
                Err(error) => {
                    if complaint != error {
                        tracing::warn!("cannot take the Lease {}: {error}", self.name);
                    }
                    complaint = error;
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// For a command: fails at the first error, and when another holder is still there after `patience`.
    pub async fn try_acquire(&self, patience: Duration) -> anyhow::Result<Leadership> {
        let (mut sighting, name) = (None, &self.name);
        let attempts = async {
            loop {
                if let Some(taken) = self.stand_by(&mut sighting).await.transpose() {
                    return taken.with_context(|| format!("cannot take the Lease {name}"));
                }
            }
        };
        let running = format!("another plumbline holds the Lease {name}: push to let it sync, or stop it first");
        timeout(patience, attempts).await.ok().context(running)?
    }

    /// Returns once the Lease has been seen in another process's hands.
    pub async fn has_other_holder(&self) {
        while !self.get().await.is_ok_and(|lease| lease.is_some_and(|l| holder(&l).is_some() && !self.holds(&l))) {
            sleep(RETRY_PAUSE).await;
        }
    }

    /// For a standby that has received a push hook: makes the leader's [`Leadership::forwarded_hook`] return.
    pub async fn forward_hook(&self) -> anyhow::Result<()> {
        self.swap(|lease| {
            lease.annotations_mut().insert(HOOK_ANNOTATION.into(), format!("{:016x}", fastrand::u64(..)));
            true
        })
        .await
    }

    /// `None` means "look again".
    async fn stand_by(&self, sighting: &mut Option<Sighting>) -> anyhow::Result<Option<Leadership>> {
        let mut lease = self.get().await?;
        let mut changes = None;
        loop {
            let free_at = self.note(sighting, lease.as_ref());
            if free_at <= Instant::now() {
                return self.take(lease).await;
            }
            let changes = changes.get_or_insert_with(|| self.changes(lease.as_ref()));
            match tokio::time::timeout_at(free_at, changes.next()).await {
                Ok(Some(next)) => lease = next,
                Ok(None) => return Ok(None),
                Err(_elapsed) => {}
            }
        }
    }

    fn note(&self, sighting: &mut Option<Sighting>, lease: Option<&Lease>) -> Instant {
        let spec = lease.and_then(|lease| lease.spec.as_ref());
        match sighting {
            // A Lease that was deleted under its holder counts until it would have run out.
            Some(last) if lease.is_none() && last.spec.is_some() => {
                *last = Sighting { spec: None, free_at: last.free_at.max(Instant::now() + self.duration) };
                last.free_at
            }
            Some(last) if last.spec.as_ref() == spec => last.free_at,
            _ => {
                let other = lease.and_then(holder).filter(|holder| *holder != self.identity);
                if let Some(other) = other.filter(|_| sighting.is_none()) {
                    tracing::info!("standing by: {other} holds the Lease {}", self.name);
                }
                let seconds = spec.and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
                let wait = other.map_or(Duration::ZERO, |_| seconds.map_or(self.duration, Duration::from_secs));
                sighting.insert(Sighting { spec: spec.cloned(), free_at: Instant::now() + wait }).free_at
            }
        }
    }

    async fn take(&self, lease: Option<Lease>) -> anyhow::Result<Option<Leadership>> {
        let mut lease = lease.unwrap_or_default();
        lease.metadata.name = Some(self.name.clone());
        let transitions = lease.spec.as_ref().and_then(|spec| spec.lease_transitions);
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: i32::try_from(self.duration.as_secs()).ok(),
            acquire_time: Some(MicroTime(Timestamp::now())),
            renew_time: Some(MicroTime(Timestamp::now())),
            lease_transitions: Some(transitions.map_or(0, |count| count.saturating_add(1))),
            ..LeaseSpec::default()
        });
        let ends = Mutex::new(self.term_from_now());
        let Some(lease) = self.put(&lease).await? else { return Ok(None) };
        let (guard, hooks) = (Guard(Arc::new(Term { ends, ended: CancellationToken::new() })), Arc::default());
        let renewer = tokio::spawn(self.clone().lead(lease, guard.clone(), Arc::clone(&hooks))).abort_handle();
        Ok(Some(Leadership { elector: self.clone(), guard, hooks, renewer }))
    }

    fn term_from_now(&self) -> (Instant, SystemTime) {
        let length = self.duration * 2 / 3;
        (Instant::now() + length, SystemTime::now() + length)
    }

    async fn lead(self, lease: Lease, guard: Guard, hooks: Arc<Notify>) {
        let _ends_the_term = guard.0.ended.clone().drop_guard();
        tokio::select! {
            () = guard.run_out() => {}
            () = self.renew(lease.clone(), &guard) => {}
            () = self.follow(lease, &hooks) => {}
        }
    }

    /// Returns when the Lease is someone else's.
    async fn renew(&self, mut lease: Lease, guard: &Guard) {
        let mut pause = self.duration / 6;
        while self.holds(&lease) {
            sleep(pause).await;
            if guard.remaining().is_none() {
                return;
            }
            let ends = self.term_from_now();
            lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
            let outcome = match self.put(&lease).await {
                Ok(Some(renewed)) => {
                    guard.extend(ends);
                    Ok((renewed, self.duration / 6))
                }
                Ok(None) => match self.get().await {
                    // etcd has been restored, and the watches of this term may stay silent for ever.
                    Ok(Some(older)) if version(&older) < version(&lease) => return,
                    newer => newer.map(|newer| (newer.unwrap_or_default(), Duration::ZERO)),
                },
                Err(error) => Err(error),
            };
            (lease, pause) = outcome.unwrap_or_else(|error| {
                tracing::warn!("cannot renew the Lease {}: {error:#}", self.name);
                (lease, RETRY_PAUSE.min(self.duration / 6))
            });
        }
    }

    /// Passes hooks on, and returns as soon as the Lease is deleted or someone else's.
    async fn follow(&self, mut lease: Lease, hooks: &Notify) {
        loop {
            let mut changes = self.changes(Some(&lease));
            let last = futures::stream::once(self.get()).filter_map(async |newest| newest.ok());
            let mut states = std::pin::pin!(changes.by_ref().chain(last));
            while let Some(state) = states.next().await {
                let Some(next) = state.filter(|next| self.holds(next)) else { return };
                if next.annotations().get(HOOK_ANNOTATION) != lease.annotations().get(HOOK_ANNOTATION) {
                    hooks.notify_one();
                }
                lease = next;
            }
        }
    }

    fn holds(&self, lease: &Lease) -> bool {
        holder(lease) == Some(&self.identity)
    }

    /// The Lease's states after `since`, `None` for deleted. Ends, after a pause, when the watch fails or falls silent.
    fn changes(&self, since: Option<&Lease>) -> BoxStream<'static, Option<Lease>> {
        let (api, silence) = (self.api.clone(), self.duration);
        let params = WatchParams::default().fields(&format!("metadata.name={}", self.name)).disable_bookmarks();
        let version = since.and_then(|lease| lease.resource_version()).unwrap_or_default();
        let opened =
            async move { Some(timeout(REQUEST_TIMEOUT, api.watch(&params, &version)).await.ok()?.ok()?.boxed()) };
        let states = move |events: Option<BoxStream<'static, _>>| {
            futures::stream::unfold(events, move |mut events| async move {
                let event = async { timeout(silence, events.as_mut()?.next()).await.ok()? };
                match event.await {
                    Some(Ok(WatchEvent::Added(lease) | WatchEvent::Modified(lease))) => Some((Some(lease), events)),
                    Some(Ok(WatchEvent::Deleted(_))) => Some((None, events)),
                    _ => {
                        sleep(RETRY_PAUSE).await;
                        None
                    }
                }
            })
        };
        futures::stream::once(opened).flat_map(states).boxed()
    }

    async fn get(&self) -> anyhow::Result<Option<Lease>> {
        Ok(timeout(REQUEST_TIMEOUT, self.api.get_opt(&self.name)).await.context("no answer")??)
    }

    /// Creates, or replaces the version that `lease` names. `None` if someone else was faster.
    async fn put(&self, lease: &Lease) -> anyhow::Result<Option<Lease>> {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
        let request = async {
            match lease.metadata.resource_version {
                Some(_) => self.api.replace(&self.name, &params, lease).await,
                None => self.api.create(&params, lease).await,
            }
        };
        match timeout(REQUEST_TIMEOUT, request).await.context("no answer")? {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
            Err(kube::Error::Api(status)) => anyhow::bail!("{}", status.message),
            written => Ok(Some(written?)),
        }
    }

    /// Writes what `change` makes of the newest Lease, if there is one and it returns true.
    async fn swap(&self, change: impl Fn(&mut Lease) -> bool) -> anyhow::Result<()> {
        for _ in 0..SWAP_ATTEMPTS {
            let Some(mut lease) = self.get().await? else { return Ok(()) };
            if !change(&mut lease) || self.put(&lease).await?.is_some() {
                return Ok(());
            }
        }
        anyhow::bail!("the Lease {} keeps changing", self.name)
    }
}

fn version(lease: &Lease) -> Option<u64> {
    lease.metadata.resource_version.as_ref()?.parse().ok()
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Leadership {
    pub fn guard(&self) -> Guard {
        self.guard.clone()
    }

    /// Returns when this process no longer leads. That is for good: to lead again, call `acquire` again.
    pub async fn lost(&self) {
        self.guard.0.ended.cancelled().await;
    }

    /// Returns when a standby has passed on a push hook since the last call.
    pub async fn forwarded_hook(&self) {
        self.hooks.notified().await;
    }

    /// Hands over at once, so every write must have ended.
    pub async fn release(&self) {
        self.end();
        let vacate = |lease: &mut Lease| {
            let is_ours = self.elector.holds(lease);
            lease.spec.get_or_insert_default().holder_identity = None;
            is_ours
        };
        if let Err(error) = self.elector.swap(vacate).await {
            tracing::warn!("cannot release the Lease {}, which will run out instead: {error:#}", self.elector.name);
        }
    }

    fn end(&self) {
        self.guard.0.ended.cancel();
        self.renewer.abort();
    }
}

impl Drop for Leadership {
    fn drop(&mut self) {
        self.end();
    }
}

impl Guard {
    /// How long a write may take from now. Once `None`, always `None`. Reads the clocks itself, so it is right even
    /// if nothing else in the process has run for a while.
    pub fn remaining(&self) -> Option<Duration> {
        let (monotonic, wall) = *self.0.ends.lock();
        let left = monotonic.checked_duration_since(Instant::now()).min(wall.duration_since(SystemTime::now()).ok());
        if left.is_none() {
            self.0.ended.cancel();
        }
        left.filter(|_| !self.0.ended.is_cancelled())
    }

    fn extend(&self, ends: (Instant, SystemTime)) {
        if self.remaining().is_some() {
            *self.0.ends.lock() = ends;
        }
    }

    /// Returns once the term is over. It reads the clocks each time it is polled, and not only when a timer fires.
    pub async fn run_out(&self) {
        while let Some(left) = self.remaining() {
            let mut timer = std::pin::pin!(sleep(left));
            poll_fn(|context| if self.remaining().is_none() { Poll::Ready(()) } else { timer.as_mut().poll(context) })
                .await;
        }
    }
}
