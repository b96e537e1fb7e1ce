//! Development tools.
