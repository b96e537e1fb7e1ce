//! How long to wait after a failure.

use std::time::Duration;

/// Doubles from `first` to `longest`. Each wait is cut by up to a quarter, so that instances fall out of step.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, failures: 0 }
    }

    /// Counts a failure and returns the wait before the next attempt.
    pub fn failed(&mut self) -> Duration {
        let full = self.first.saturating_mul(2u32.saturating_pow(self.failures)).min(self.longest);
        self.failures = self.failures.saturating_add(1);
        full.mul_f64(1.0 - fastrand::f64() / 4.0)
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_limit_and_start_over() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        for full in [1.0, 2.0, 4.0].into_iter().chain([5.0; 100]) {
            assert!((full * 0.75..=full).contains(&backoff.failed().as_secs_f64()));
        }
        backoff.reset();
        assert!(backoff.failed() <= Duration::from_secs(1));
    }
}
