//! The `Fleet` document: where generated objects go, and the policy of each cluster.

use std::sync::Arc;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::Deserialize;

use super::DEFAULT_FLEET_NAMESPACE;
use super::envelope::{Checks, is_dns_label, read_spec};
use super::yaml::Document;
use crate::model::{ApprovalPolicy, Ignore, Labels, MaxRolling, Mode, Policy, Problem, Selector, Window};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FleetSpec {
    /// Where objects generated from EKS Anywhere specs go; by default `eksa-system`.
    namespace: Option<String>,
    /// How many clusters may replace machines at once: a number or a percentage; by default 5.
    max_rolling: Option<CountOrPercent>,
    /// Later matches override earlier ones, field by field.
    #[serde(default)]
    policies: Vec<PolicySpec>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum CountOrPercent {
    Count(u32),
    Percent(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct PolicySpec {
    /// The clusters that it is for, by their labels; by default all.
    #[serde(default)]
    selector: Selector,
    mode: Option<Mode>,
    /// A disruption waits for lower waves.
    wave: Option<i32>,
    /// How long it waits after them, such as `1h30m`.
    soak: Option<String>,
    /// How long a rollout may take before it is `Failed`.
    progress_deadline: Option<String>,
    /// Whether disruption and decommissioning wait for `plumbline approve`.
    approval: Option<ApprovalPolicy>,
    /// When a disruption may start; `[]` is always.
    windows: Option<Vec<WindowSpec>>,
    ignore: Option<Vec<Ignore>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WindowSpec {
    /// A cron expression of five fields, such as `0 22 * * SAT`.
    start: String,
    /// Such as `6h`.
    duration: String,
    /// Such as `Europe/Berlin`; by default `UTC`.
    time_zone: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum FleetState {
    #[default]
    Absent,
    /// It is invalid, given twice, or in a file that cannot be read.
    Unreadable,
    Present(Arc<Fleet>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fleet {
    namespace: Option<String>,
    max_rolling: MaxRolling,
    rules: Vec<Rule>,
}

/// One checked entry of `policies`.
#[derive(Clone, Debug, PartialEq)]
struct Rule {
    selector: Selector,
    mode: Option<Mode>,
    wave: Option<i32>,
    soak: Option<SignedDuration>,
    progress_deadline: Option<SignedDuration>,
    approval: Option<ApprovalPolicy>,
    windows: Option<Vec<Window>>,
    ignore: Option<Vec<Ignore>>,
}

impl Fleet {
    pub fn read(document: &Document) -> Result<Self, Vec<Problem>> {
        let FleetSpec { namespace, max_rolling, policies } = read_spec(document)?;
        let mut checks = Checks::of(document);
        checks.require(namespace.as_deref().is_none_or(is_dns_label), "/spec/namespace", "not a valid namespace");
        let max_rolling = max_rolling.and_then(|given| checks.accept("/spec/maxRolling", given.checked()));
        let rule =
            |(index, policy): (usize, PolicySpec)| policy.checked(&format!("/spec/policies/{index}"), &mut checks);
        let rules = policies.into_iter().enumerate().map(rule).collect();
        checks.finish(Self { namespace, max_rolling: max_rolling.unwrap_or_default(), rules })
    }

    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or(DEFAULT_FLEET_NAMESPACE)
    }

    pub fn max_rolling(&self) -> MaxRolling {
        self.max_rolling
    }

    pub fn policy(&self, labels: &Labels) -> Policy {
        let matching = self.rules.iter().filter(|rule| rule.selector.matches(labels));
        matching.fold(Policy::default(), |before, rule| Policy {
            mode: rule.mode.unwrap_or(before.mode),
            wave: rule.wave.unwrap_or(before.wave),
            soak: rule.soak.unwrap_or(before.soak),
            progress_deadline: rule.progress_deadline.unwrap_or(before.progress_deadline),
            approval: rule.approval.unwrap_or(before.approval),
            windows: rule.windows.clone().unwrap_or(before.windows),
            ignore: rule.ignore.clone().unwrap_or(before.ignore),
        })
    }
}

impl CountOrPercent {
    fn checked(self) -> Result<MaxRolling, String> {
        let parsed = match self {
            Self::Count(count) => Some(MaxRolling::Count(count as usize)),
            Self::Percent(text) => match text.strip_suffix('%') {
                Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(MaxRolling::Percent),
                None => text.parse().ok().map(MaxRolling::Count),
            },
        };
        parsed.ok_or_else(|| "maxRolling must be a whole number from 0, or a percentage up to 100%".into())
    }
}

impl PolicySpec {
    fn checked(self, at: &str, checks: &mut Checks<'_>) -> Rule {
        checks.selector(&format!("{at}/selector"), &self.selector);
        let soak = self.soak.and_then(|text| checks.accept(&format!("{at}/soak"), parse_duration(&text)));
        let deadline_at = format!("{at}/progressDeadline");
        let deadline = self.progress_deadline.and_then(|text| checks.accept(&deadline_at, parse_duration(&text)));
        checks.require(deadline != Some(SignedDuration::ZERO), &deadline_at, "progressDeadline must be more than 0");
        let mut window = |(index, window): (usize, &WindowSpec)| {
            let at = format!("{at}/windows/{index}");
            let duration = checks.accept(&format!("{at}/duration"), parse_duration(&window.duration))?;
            checks.accept(&at, Window::new(&window.start, duration, window.time_zone.as_deref().unwrap_or("UTC")))
        };
        let windows = self.windows.map(|windows| windows.iter().enumerate().filter_map(&mut window).collect());
        for (index, ignore) in self.ignore.iter().flatten().enumerate() {
            for (position, path) in ignore.paths.iter().enumerate() {
                let pointer = format!("{at}/ignore/{index}/paths/{position}");
                checks.require(
                    path.starts_with('/'),
                    &pointer,
                    "a path must be a JSON Pointer, such as /spec/replicas",
                );
            }
        }
        let Self { selector, mode, wave, approval, ignore, .. } = self;
        Rule { selector, mode, wave, soak, progress_deadline: deadline, approval, windows, ignore }
    }
}

/// A duration as Go writes it (`90s`, `1h30m`, `0`), of at most a year.
pub fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    let duration = if text == "0" { Some(SignedDuration::ZERO) } else { text.parse().ok() };
    duration
        .filter(|duration| (SignedDuration::ZERO..=SignedDuration::from_hours(366 * 24)).contains(duration))
        .ok_or_else(|| format!("{text:?} is not a duration of up to a year in h, m and s, such as 48h or 1h30m"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::yaml::{Secrecy, parse};

    fn read(spec: &str) -> Result<Fleet, Vec<String>> {
        let text = format!("apiVersion: plumbline.dev/v1alpha1\nkind: Fleet\n{spec}");
        let documents = parse("fleet.yaml", text.as_bytes(), Secrecy::Open).unwrap();
        Fleet::read(&documents[0]).map_err(|problems| problems.iter().map(Problem::to_string).collect())
    }

    #[test]
    fn later_policies_override_earlier_ones_field_by_field() {
        let fleet = read(
            "spec:
  maxRolling: 10%
  policies:
  - {mode: apply, soak: 1h30m, windows: [{start: 0 22 * * SAT, duration: 6h}]}
  - {selector: {matchLabels: {env: dev}}, wave: -1, windows: [], approval: required}",
        )
        .unwrap();
        let (dev, other) = (fleet.policy(&Labels::from([("env".into(), "dev".into())])), fleet.policy(&Labels::new()));
        assert_eq!((dev.mode, dev.wave, dev.soak.as_mins(), dev.windows.len()), (Mode::Apply, -1, 90, 0));
        assert_eq!((other.approval, other.wave, other.windows[0].time_zone.as_str()), (Default::default(), 0, "UTC"));
        assert_eq!((fleet.max_rolling(), fleet.namespace()), (MaxRolling::Percent(10), "eksa-system"));
    }

    #[test]
    fn every_bad_value_is_reported_at_its_line() {
        let problems = read(
            "spec:
  maxRolling: -1
  policies:
  - soak: 2d
    selector: {matchExpressions: [{key: env, operator: In}]}
    windows: [{start: 0 22 * * SAT, duration: 6h, timeZone: Berlin}]
    ignore: [{kind: MachineDeployment, paths: [spec.replicas]}]",
        )
        .unwrap_err();
        let mut lines: Vec<_> = problems.iter().map(|problem| problem.split(':').nth(1).unwrap()).collect();
        lines.sort_unstable();
        assert_eq!(lines, ["4", "6", "7", "8", "9"], "{problems:#?}");
    }

    #[test]
    fn a_misspelt_spec_is_not_an_empty_policy() {
        let expected = r#"fleet.yaml:3:1: unknown field "sepc" in the document; did you mean "spec"?"#;
        assert_eq!(read("sepc: {maxRolling: 1}").unwrap_err(), [expected]);
    }

    #[test]
    fn durations_read_as_in_go() {
        for (text, seconds) in [("0", 0), ("90s", 90), ("1.5h", 5400), ("1h30m0s", 5400), ("2000ms", 2)] {
            assert_eq!(parse_duration(text).unwrap().as_secs(), seconds);
        }
        for text in ["", "5", "-1h", "1d", "soon", "99999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
