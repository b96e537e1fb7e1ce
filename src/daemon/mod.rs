//! What only the long-running process has: its listeners.

pub mod hooks;
pub mod http;
mod run;

pub use run::{DRAIN, DaemonArgs, elector, run, stop_signal};
