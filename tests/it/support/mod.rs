//! Fixtures. `use crate::support::*;` brings all that a scenario needs.

mod scenario;

use std::path::PathBuf;
use std::sync::LazyLock;

pub use plumbline_lab::{
    Fault, GitFault, Lab, Mark, Options, Output, Plumbline, Repo, Request, Scratch, Signal, Spec, Stall, Tally, User,
    fleet, items, text, wait_until,
};
pub use serde_json::{Value, json};

pub use self::scenario::Scenario;

/// The binary under test, with no cluster.
pub fn plumbline() -> Plumbline {
    Plumbline::new(env!("CARGO_BIN_EXE_plumbline"))
}

/// `options` with plumbline's own CRDs.
pub fn with_records(options: Options) -> Options {
    static CRDS: LazyLock<Vec<Value>> = LazyLock::new(|| plumbline().crds().unwrap());
    options.crds(CRDS.iter().cloned())
}

/// A path in the folder of upstream CRDs and cases. Only the Makefile's `SHARED_SUITES` may use it.
pub fn shared(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("PLUMBLINE_SHARED").expect("PLUMBLINE_SHARED is not set: use make")).join(path)
}
