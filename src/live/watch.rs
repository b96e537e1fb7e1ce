//! Lists a collection and follows it, listing again whenever an event may have been missed.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt as _;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::api::{Api, ApiError, decode, escape};
use super::list::Trust;
use crate::model::ObjectType;
use crate::source::Backoff;

/// The server ends each watch after this long, which proves the connection. Bookmarks cannot: a quiet type gets none.
const WATCH_SECONDS: std::ops::Range<u64> = 90..150;
const GRACE: Duration = Duration::from_secs(15);

pub enum Update<T> {
    /// A list begins. Unless `is_routine`, what was known may be out of date until it ends.
    Listing {
        is_routine: bool,
    },
    Listed {
        objects: Vec<T>,
        version: u64,
    },
    Changed(T),
    Gone(T),
    Failed(ApiError),
}

pub struct Follower<T> {
    pub api: Api,
    pub object_type: ObjectType,
    pub collection: String,
    /// `labelSelector=...`, or empty.
    pub selector: String,
    pub convert: Arc<dyn Fn(Value) -> Option<T> + Send + Sync>,
    /// Asks for a routine list. `None` to list once and not watch.
    pub relists: Option<watch::Receiver<()>>,
    /// For the next list. Every one after the first has `Trust::Nothing`.
    pub(super) trust: Trust,
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: Value,
}

impl<T: Send + 'static> Follower<T> {
    pub async fn run(mut self, tell: impl Fn(Update<T>) + Sync) {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));
        let (mut relists, mut is_routine) = (self.relists.take(), false);
        loop {
            relists.iter_mut().for_each(watch::Receiver::mark_unchanged);
            tell(Update::Listing { is_routine });
            let trust = std::mem::replace(&mut self.trust, Trust::Nothing);
            let version = match self.list(trust).await {
                Ok((objects, version)) => {
                    tell(Update::Listed { objects, version: version.parse().unwrap_or(0) });
                    Some(version)
                }
                Err(error) => {
                    tell(Update::Failed(error));
                    None
                }
            };
            let Some(relists) = &mut relists else { return };
            is_routine = false;
            if let Some(version) = version {
                let began = Instant::now();
                tokio::select! {
                    error = self.follow(version, &tell) => tracing::debug!("the watch of {} ended: {error}", self.object_type),
                    Ok(()) = relists.changed() => is_routine = true,
                }
                if began.elapsed() > Duration::from_secs(2) {
                    backoff.reset();
                }
                tell(Update::Listing { is_routine });
            }
            sleep(backoff.failed()).await;
        }
    }

    /// Returns when it can no longer vouch for the events.
    async fn follow(&self, mut version: String, tell: &(impl Fn(Update<T>) + Sync)) -> ApiError {
        loop {
            if let Err(error) = self.watch(&mut version, tell).await {
                return error;
            }
        }
    }

    async fn watch(&self, version: &mut String, tell: &(impl Fn(Update<T>) + Sync)) -> Result<(), ApiError> {
        let seconds = fastrand::u64(WATCH_SECONDS);
        let ends = Instant::now() + Duration::from_secs(seconds);
        let query =
            format!("watch=1&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}", escape(version));
        let mut body = self.api.stream("watch", &format!("{}?{query}&{}", self.collection, self.selector)).await?;
        let mut line = Vec::new();
        while let Some(frame) = timeout_at(ends + GRACE, body.frame()).await.map_err(ApiError::unanswered)? {
            let data = frame.map_err(ApiError::unanswered)?.into_data().unwrap_or_default();
            for part in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(part);
                if !line.ends_with(b"\n") {
                    continue;
                }
                let Event { r#type, object } = decode(&std::mem::take(&mut line))?;
                if let Some(seen) = object["metadata"]["resourceVersion"].as_str() {
                    seen.clone_into(version);
                }
                match r#type.as_str() {
                    "ERROR" => return Err(ApiError::of_status(410, &object)),
                    "BOOKMARK" => {}
                    "DELETED" => (self.convert)(object).map(Update::Gone).into_iter().for_each(tell),
                    _ => (self.convert)(object).map(Update::Changed).into_iter().for_each(tell),
                }
            }
        }
        let is_early = Instant::now() + GRACE < ends;
        if is_early { Err(ApiError::unanswered(anyhow::anyhow!("the connection was closed"))) } else { Ok(()) }
    }
}
