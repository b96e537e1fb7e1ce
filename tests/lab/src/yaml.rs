//! YAML streams to JSON values and back.

use anyhow::Result;
use serde_json::Value;

/// The non-empty documents of a stream, of any size.
pub fn parse(stream: &str) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! { budget: None, strict_booleans: true };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(stream, options)?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

pub fn stream(documents: &[Value]) -> String {
    serde_saphyr::to_string_multiple(documents).expect("every JSON value can be written as YAML")
}
