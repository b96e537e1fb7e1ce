//! The management cluster as it is.

mod api;
mod cache;
mod client;
mod connect;
mod discovery;
pub mod lease;
mod list;
mod openapi;
mod page;
mod token;
mod watch;

pub use api::{Api, ApiError, Resource};
pub use cache::{Cache, Freshness, News, Sighting, Stir};
pub use connect::KubeArgs;
pub use watch::{Follower, Update};
