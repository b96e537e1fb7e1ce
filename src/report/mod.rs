//! One state, shown as text, JSON, Markdown, records, Events and metrics.

pub mod events;
mod metrics;
pub mod plan;
pub mod problems;
pub mod progress;
pub mod records;
pub mod status;
pub mod style;
pub mod table;

pub use metrics::Metrics;
pub use plan::Format;
