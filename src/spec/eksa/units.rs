//! Durations, quantities and versions, read and spelt as Kubernetes does.

use std::fmt;
use std::time::Duration;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a whole number or text")]
pub enum IntOrString {
    Int(u64),
    Text(String),
}

impl IntOrString {
    /// The size that a quantity such as `8Gi` stands for, rounded up. Not by `kube_quantity`, which reads `4.5Gi`
    /// as `4Gi`.
    pub fn bytes(&self) -> Option<u64> {
        let text = match self {
            Self::Int(bytes) => return Some(*bytes),
            Self::Text(text) => text,
        };
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let (step, units) = family(unit);
        let power = if unit.is_empty() { 0 } else { units.iter().position(|known| *known == unit)? + 1 };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let scaled = [whole, fraction].concat().parse::<u128>().ok()?.checked_mul(step.pow(power as u32).into())?;
        scaled.div_ceil(10_u128.checked_pow(fraction.len().try_into().ok()?)?).try_into().ok()
    }

    /// A quantity in the largest unit of its family that needs no fraction: `8192Mi` is `8Gi`.
    pub fn canonical_quantity(&self) -> String {
        let (step, units) = family(if let Self::Text(text) = self { text } else { "" });
        let mut spelt = (self.bytes().unwrap_or_default(), "");
        for unit in units {
            if spelt.0 > 0 && spelt.0.is_multiple_of(step) {
                spelt = (spelt.0 / step, unit);
            }
        }
        format!("{}{}", spelt.0, spelt.1)
    }
}

/// The binary or the decimal units, whichever `quantity` ends in, and the step between them.
fn family(quantity: &str) -> (u64, [&'static str; 4]) {
    if quantity.ends_with('i') { (1024, ["Ki", "Mi", "Gi", "Ti"]) } else { (1000, ["k", "M", "G", "T"]) }
}

/// Reads Go's notation, such as `1h30m`.
pub fn duration(text: &str) -> Option<Duration> {
    if text == "0" {
        return Some(Duration::ZERO);
    }
    text.parse::<SignedDuration>().ok()?.try_into().ok()
}

/// A duration as Go prints it: `90s` is `1m30s`. Text that is no duration comes back unchanged.
pub fn canonical_duration(text: &str) -> String {
    let Some(duration) = duration(text) else { return text.to_owned() };
    let (hours, minutes) = (duration.as_secs() / 3600, duration.as_secs() / 60 % 60);
    let seconds = Duration::new(duration.as_secs() % 60, duration.subsec_nanos());
    match (hours, minutes) {
        (0, 0) if seconds.is_zero() => "0s".into(),
        (0, 0) => format!("{seconds:?}"),
        (0, _) => format!("{minutes}m{}s", seconds.as_secs_f64()),
        _ => format!("{hours}h{minutes}m{}s", seconds.as_secs_f64()),
    }
}

/// Reads an `eksaVersion`, such as `v0.26.1`.
pub fn eksa_version(text: &str) -> Option<semver::Version> {
    text.strip_prefix('v').unwrap_or(text).parse().ok()
}

/// A Kubernetes minor version: the 33 of `1.33`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Minor(pub u16);

impl Minor {
    pub fn parse(text: &str) -> Option<Self> {
        let minor = Self(text.strip_prefix("1.")?.parse().ok()?);
        (minor.to_string() == text).then_some(minor)
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_spelt_as_the_api_server_stores_them() {
        for (given, stored) in
            [("8192Mi", "8Gi"), ("4.5Gi", "4608Mi"), ("1024Gi", "1Ti"), ("5000M", "5G"), ("8589934592", "8589934592")]
        {
            assert_eq!(IntOrString::Text(given.into()).canonical_quantity(), stored);
        }
        for bad in ["8 GB", "", "-1Gi", "99999999999999Ei", "1e99", "999999999999999999999999999999Ti"] {
            assert_eq!(IntOrString::Text(bad.into()).bytes(), None, "{bad}");
        }
    }

    #[test]
    fn durations_are_spelt_as_go_prints_them() {
        for (given, printed) in
            [("3s", "3s"), ("90s", "1m30s"), ("1h", "1h0m0s"), ("1.5s", "1.5s"), ("500ms", "500ms"), ("0", "0s")]
        {
            assert_eq!(canonical_duration(given), printed);
        }
        assert_eq!([duration("10"), duration("-1s"), duration("soon")], [None; 3]);
    }
}
