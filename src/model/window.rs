//! When maintenance windows are open. A window starts by the wall clock of its zone and lasts in real time.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use super::{Opening, Policy, Window};

const DAY: SignedDuration = SignedDuration::from_hours(24);

impl Window {
    pub fn new(start: &str, duration: SignedDuration, time_zone: &str) -> Result<Self, String> {
        let window = Self { start: start.into(), duration, time_zone: time_zone.into() };
        if duration < SignedDuration::from_mins(1) || duration > DAY * 366 {
            return Err("a window must last between a minute and a year".into());
        }
        window.schedule()?;
        match window.first_start_after(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(window),
            None => Err(format!("{start:?} never occurs")),
        }
    }

    fn schedule(&self) -> Result<(Cron, TimeZone), String> {
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let cron = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(&self.start).map_err(|error| {
            format!("{:?} is not a cron expression of five fields (minute hour day month weekday): {error}", self.start)
        })?;
        let zone = TimeZone::get(&self.time_zone).ok().filter(|zone| !zone.is_unknown());
        Ok((cron, zone.ok_or_else(|| format!("{:?} is not a time zone such as Europe/Berlin", self.time_zone))?))
    }

    fn first_start_after(&self, time: Timestamp) -> Option<ZonedDateTime> {
        let (cron, zone) = self.schedule().ok()?;
        cron.find_next_occurrence(&Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(zone), false).ok()
    }
}

impl Policy {
    /// `None` while a disruption may start.
    pub fn closed_until(&self, now: Timestamp) -> Option<Opening> {
        if self.windows.is_empty() {
            return None;
        }
        // The first start whose window has not ended by now.
        let start = |window: &Window| window.first_start_after(now.checked_sub(window.duration).ok()?);
        let Some((start, window)) = self
            .windows
            .iter()
            .filter_map(|window| Some((start(window)?, window)))
            .min_by_key(|(at, _)| at.timestamp())
        else {
            return Some(Opening { at: None, text: "never".into() });
        };
        let wait = start.timestamp().duration_since(now);
        let format = if wait < DAY * 7 { "%a %H:%M" } else { "%a %Y-%m-%d %H:%M" };
        let text = format!("{} {}", start.strftime(format), window.time_zone);
        wait.is_positive().then_some(Opening { at: Some(start.timestamp()), text })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opens(windows: &[(&str, i64)], now: &str) -> Option<String> {
        let window =
            |(start, hours): &(&str, i64)| Window::new(start, SignedDuration::from_hours(*hours), "Europe/Berlin");
        let policy =
            Policy { windows: windows.iter().map(|given| window(given).unwrap()).collect(), ..Policy::default() };
        let opening = policy.closed_until(now.parse().unwrap())?;
        Some(format!("{} = {}", opening.text, opening.at.unwrap()))
    }

    #[test]
    fn a_window_includes_its_start_and_excludes_its_end() {
        let saturday = [("0 22 * * SAT", 6)];
        let opening = "Sat 22:00 Europe/Berlin = 2026-01-03T21:00:00Z";
        assert_eq!(opens(&saturday, "2026-01-03T20:59:59.9Z").unwrap(), opening);
        assert_eq!(opens(&saturday, "2026-01-03T21:00:00Z"), None);
        assert_eq!(opens(&saturday, "2026-01-04T02:59:59.9Z"), None);
        assert!(opens(&saturday, "2026-01-04T03:00:00Z").unwrap().ends_with("2026-01-10T21:00:00Z"));
        assert_eq!(opens(&[], "2026-01-04T03:00:00Z"), None);
    }

    #[test]
    fn the_earliest_of_several_windows_counts_and_a_far_one_has_its_date() {
        let opening = opens(&[("0 0 1 6 *", 1), ("0 0 1 3 *", 1)], "2026-01-04T03:00:00Z");
        assert_eq!(opening.unwrap(), "Sun 2026-03-01 00:00 Europe/Berlin = 2026-02-28T23:00:00Z");
    }

    #[test]
    fn a_start_that_daylight_saving_skips_moves_and_one_that_it_repeats_counts_once() {
        let nightly = [("30 2 * * *", 1)];
        assert_eq!(opens(&nightly, "2026-03-29T00:00:00Z").unwrap(), "Sun 03:00 Europe/Berlin = 2026-03-29T01:00:00Z");
        assert_eq!(opens(&nightly, "2026-03-29T01:59:00Z"), None);
        assert_eq!(opens(&nightly, "2026-10-25T00:45:00Z"), None);
        assert!(opens(&nightly, "2026-10-25T01:45:00Z").unwrap().ends_with("2026-10-26T01:30:00Z"));
    }

    #[test]
    fn a_window_that_cannot_open_is_refused() {
        let hour = SignedDuration::from_hours(1);
        for (start, zone) in [("0 0 30 2 *", "UTC"), ("0 0 22 * * SAT", "UTC"), ("", "UTC"), ("0 0 * * *", "Berlin")] {
            assert!(Window::new(start, hour, zone).is_err(), "{start} {zone}");
        }
        assert!(Window::new("0 0 * * *", SignedDuration::ZERO, "UTC").is_err());
    }
}
