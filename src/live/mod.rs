//! The management cluster as it is.

pub mod connect;

pub use connect::KubeArgs;
