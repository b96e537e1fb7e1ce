//! The integration tests: one binary, with a module for each topic. `support` has the fixtures.

// A panic is how a test fails, in its helpers too.
#![allow(clippy::unwrap_used)]

mod cli;
mod cli_import;
mod cli_records;
mod monitoring;
mod render;
mod repository;
mod deploy;
mod git;
mod leadership;
pub mod support;
mod kubekit_cases;
