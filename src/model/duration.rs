//! Durations in settings.

use std::time::Duration;

/// Reads `90s`, `10m` or `1h30m`. A year is the most, so that adding one to a time cannot overflow.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    let is_sensible = |duration: &Duration| !duration.is_zero() && *duration <= Duration::from_hours(24 * 366);
    parsed.filter(is_sensible).ok_or("expected a duration such as 30s, 5m or 2h")
}
