//! Values that differ in text and not in meaning. An adopted cluster keeps these as it has them.

use serde_json::Value;

use crate::model::{FieldPath, Segment};

pub(super) fn is_same(path: &FieldPath, desired: &Value, live: &Value) -> bool {
    let (Some(desired), Some(live)) = (desired.as_str(), live.as_str()) else { return false };
    match (path.last_field(), entry_name(path)) {
        // EKS Anywhere stores the full path that vCenter gives for a relative one.
        ("resourcePool", _) => {
            let relative = desired.trim_start_matches("*/");
            !relative.starts_with('/') && live.ends_with(&format!("/{relative}"))
        }
        ("value", "node-labels" | "feature-gates") => sorted(desired) == sorted(live),
        ("content", file) if file.ends_with(".toml") => {
            is_same_when(desired, live, |text| text.parse::<toml::Table>().ok())
        }
        ("content", file) if [".yaml", ".yml", ".json"].iter().any(|ending| file.ends_with(ending)) => {
            is_same_when(desired, live, documents)
        }
        ("content", _) => desired.trim_end() == live.trim_end(),
        _ => false,
    }
}

fn is_same_when<T: PartialEq>(desired: &str, live: &str, read: impl Fn(&str) -> Option<T>) -> bool {
    read(desired).is_some_and(|desired| Some(desired) == read(live))
}

/// The path or name of the list entry that holds the field.
fn entry_name(path: &FieldPath) -> &str {
    match path.0.iter().rev().nth(1) {
        Some(Segment::Entry(key)) => key.values().find_map(Value::as_str).unwrap_or_default(),
        _ => "",
    }
}

fn sorted(list: &str) -> Vec<&str> {
    let mut items: Vec<_> = list.split(',').collect();
    items.sort_unstable();
    items
}

fn documents(text: &str) -> Option<Vec<Value>> {
    let mut documents: Vec<Value> = serde_saphyr::from_multiple(text).ok()?;
    documents.iter_mut().for_each(normalize);
    Some(documents)
}

/// Drops what Kubernetes reads as absent, and orders a container's variables unless one refers to another.
fn normalize(value: &mut Value) {
    match value {
        Value::Array(entries) => entries.iter_mut().for_each(normalize),
        Value::Object(fields) => {
            fields.values_mut().for_each(normalize);
            fields.retain(|name, field| {
                let is_blank = field.as_object().is_some_and(|fields| fields.is_empty());
                !(field.is_null() || is_blank && matches!(name.as_str(), "status" | "resources" | "metadata"))
            });
            if let Some(Value::Array(variables)) = fields.get_mut("env")
                && !variables.iter().any(|variable| variable["value"].as_str().is_some_and(|text| text.contains("$(")))
            {
                variables.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
            }
        }
        _ => {}
    }
}
