//! From a unit to the objects that git wants. No I/O.

pub mod infrastructure;
pub mod kubekit;
pub mod manifests;
