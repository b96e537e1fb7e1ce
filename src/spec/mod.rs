//! From files to units: YAML documents with their positions, typed specs, and their grouping into clusters. No I/O.

mod catalog;
pub mod eksa;
mod envelope;
mod fleet;
pub mod kubekit;
mod manifest;
mod patch;
mod release;
mod unit;
pub mod yaml;

pub use catalog::*;
pub use envelope::is_dns_label;
pub use fleet::*;
pub use manifest::*;
pub use patch::*;
pub use release::*;
pub use unit::*;

/// `; did you mean "x"?` for the candidate that `typed` is most likely a slip of, or nothing.
pub fn suggestion<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    closest(typed, candidates).map(|likely| format!("; did you mean {likely:?}?")).unwrap_or_default()
}

fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Comparing takes the square of the length, and no name is longer.
    let typed = (typed.len() <= 253).then(|| typed.to_lowercase())?;
    let tolerated = (typed.len() / 3).clamp(1, 5);
    let near = candidates.into_iter().filter(|name| name.len().abs_diff(typed.len()) <= tolerated);
    let scored = near.map(|name| (strsim::osa_distance(&typed, &name.to_lowercase()), name));
    scored.min().filter(|(distance, _)| *distance <= tolerated).map(|(_, name)| name)
}
