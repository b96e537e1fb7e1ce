//! Waiting on a condition.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// Long enough for a busy machine. Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// What a condition may return: `bool`, `Option<T>`, or a `Result` of either, whose error means "not yet".
pub trait Outcome {
    type Value;
    fn outcome(self) -> Result<Option<Self::Value>>;
}

impl Outcome for bool {
    type Value = ();
    fn outcome(self) -> Result<Option<()>> {
        Ok(self.then_some(()))
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn outcome(self) -> Result<Option<T>> {
        Ok(self)
    }
}

impl<O: Outcome> Outcome for Result<O> {
    type Value = O::Value;
    fn outcome(self) -> Result<Option<O::Value>> {
        self?.outcome()
    }
}

/// Polls `condition` until it holds. `LAB_PATIENCE` sets the limit, in seconds.
pub fn wait_until<O: Outcome>(what: &str, condition: impl FnMut() -> O) -> Result<O::Value> {
    let seconds = std::env::var("LAB_PATIENCE").ok().and_then(|seconds| seconds.parse().ok());
    wait_within(seconds.map_or(PATIENCE, Duration::from_secs), what, condition)
}

pub fn wait_within<O: Outcome>(limit: Duration, what: &str, mut condition: impl FnMut() -> O) -> Result<O::Value> {
    let start = Instant::now();
    loop {
        match condition().outcome() {
            Ok(Some(value)) => return Ok(value),
            Ok(None) if start.elapsed() > limit => bail!("not within {limit:?}: {what}"),
            Err(error) if start.elapsed() > limit => bail!("not within {limit:?}: {what}: {error:#}"),
            _ => std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200))),
        }
    }
}
