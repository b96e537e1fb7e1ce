//! The integration tests: one binary, with a module for each topic. `support` has the fixtures.

// A panic is how a test fails, in its helpers too.
#![allow(clippy::unwrap_used)]

mod cli;
mod cli_import;
mod cli_records;
mod deploy;
mod git;
mod hypershift;
mod kubekit;
mod kubekit_cases;
mod kubekit_plans;
mod kubekit_tofu;
mod kubekit_vsphere;
mod leadership;
mod monitoring;
mod monitoring_events;
mod outages;
mod render;
mod repository;
mod rollouts;
pub mod support;
mod sync;
