//! One state, shown as text, JSON, Markdown, records, Events and metrics.

pub mod style;
