//! The integration tests: one binary, with a module for each topic. `support` has the fixtures.

// A panic is how a test fails, in its helpers too.
#![allow(clippy::unwrap_used)]

mod repository;
pub mod support;
