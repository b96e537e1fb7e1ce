//! What only the long-running process has: its listeners.

pub mod hooks;
pub mod http;
