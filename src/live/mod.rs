//! The management cluster as it is.

pub mod connect;
pub mod lease;

pub use connect::KubeArgs;
