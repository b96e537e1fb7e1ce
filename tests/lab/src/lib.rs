//! The test bed for plumbline's tests, demo and benchmarks. It drives the built binary from outside.
//!
//! ```text
//! Spec ─▶ Repo ─▶ Plumbline ─▶ Proxy ─▶ Lab (kube-apiserver, etcd) ◀─▶ Simulator
//!                                        └─▶ Audit
//! ```
//!
//! Every server listens on loopback only, and ends with the process that started it.

mod audit;
mod client;
mod controllers;
pub mod crds;
mod etcd;
pub mod fleet;
mod git;
pub mod http;
pub mod hypershift;
mod lab;
mod metrics;
mod plumbline;
pub mod process;
mod proxy;
mod request;
mod server;
mod sim;
mod tls;
mod wait;
pub mod yaml;

pub use audit::{Audit, Mark};
pub use client::{ApiError, Client, Watch};
pub use controllers::{ControlPlanes, Controllers};
pub use fleet::Spec;
pub use git::{Files, GitFault, Repo};
pub use lab::{Lab, Options};
pub use metrics::{Metrics, Sample};
pub use plumbline::{Daemon, Output, Plumbline};
pub use process::{Process, Scratch, Signal, free_port};
pub use proxy::{Fault, Proxy, Rule};
pub use request::Request;
pub use server::{Server, Snapshot, User};
pub use sim::{Simulator, Stall, Tally};
pub use tls::Certificates;
pub use wait::{Outcome, wait_until, wait_within};

/// Where objects generated from EKS Anywhere specs go, and where a name without a namespace is looked for.
pub const CLUSTERS_NAMESPACE: &str = "eksa-system";
/// Where plumbline keeps its Lease and records.
pub const RECORDS_NAMESPACE: &str = "plumbline-system";

/// The text of a JSON string; empty for any other value.
pub fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The entries of a JSON array; none for any other value.
pub fn items(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
