//! plumbline keeps a fleet of Kubernetes clusters equal to a git repository.
//!
//! This library is the inside of the `plumbline` binary and promises no stable API. `docs/architecture.md` is its map.

pub mod apply;
pub mod cli;
pub mod daemon;
pub mod diff;
pub mod engine;
pub mod kinds;
pub mod live;
pub mod model;
pub mod plan;
pub mod render;
pub mod report;
pub mod source;
pub mod spec;
pub mod tofu;
