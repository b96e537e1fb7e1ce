//! Masking by value: a password is as secret inside a control plane's `files` as inside a Secret.

use std::fmt;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::Value;

pub const MASK: &str = "(masked)";

/// Shorter values (`true`, `443`) occur by chance everywhere. They are masked only where a Secret holds them.
const SHORTEST: usize = 5;

/// The secret values that went into one unit.
#[derive(Clone, Default, PartialEq)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Registers `value` as typed, in base64 and as it stands inside a JSON string.
    pub fn add(&mut self, value: &str) {
        if value.len() < SHORTEST {
            return;
        }
        let quoted = Value::from(value).to_string();
        let escaped = quoted.get(1..quoted.len() - 1).unwrap_or_default().to_owned();
        self.0.extend([value.to_owned(), STANDARD.encode(value), escaped]);
    }

    /// Registers every value of a Secret's `data` and `stringData`.
    pub fn add_secret(&mut self, secret: &Value) {
        let values = |field: &str| secret[field].as_object().into_iter().flat_map(|data| data.values());
        for value in values("data").chain(values("stringData")) {
            self.add(&value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        }
        for plain in values("data").filter_map(|value| STANDARD.decode(value.as_str()?).ok()) {
            self.add(&String::from_utf8_lossy(&plain));
        }
    }

    pub fn mask_text(&self, text: &str) -> String {
        // Longest first, so that no value leaves the rest of a longer one showing.
        let mut found: Vec<_> = self.0.iter().filter(|value| text.contains(value.as_str())).collect();
        found.sort_by_key(|value| std::cmp::Reverse(value.len()));
        found.iter().fold(text.to_owned(), |text, value| text.replace(value.as_str(), MASK))
    }

    /// Masks the registered values, and registry credentials, in every string of `value`.
    pub fn mask_value(&self, value: &mut Value) {
        for_each_string(value, &mut |text| *text = mask_authorization(&self.mask_text(text)));
    }

    /// Masks a whole object for display: all of a Secret's data, and the registered values anywhere.
    pub fn mask_object(&self, object: &mut Value) {
        if object["kind"] == "Secret" {
            for field in ["data", "stringData"] {
                object.get_mut(field).into_iter().for_each(mask_whole);
            }
        }
        self.mask_value(object);
    }
}

/// Masks every scalar in `value` and keeps its shape.
pub fn mask_whole(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(mask_whole),
        Value::Array(entries) => entries.iter_mut().for_each(mask_whole),
        scalar => *scalar = MASK.into(),
    }
}

/// A live `hosts.toml` may hold a password that has been rotated since, which no input names any more.
fn mask_authorization(text: &str) -> String {
    const SCHEME: &str = "Basic ";
    let line = |line: &str| match line.split_once(SCHEME) {
        Some((before, token)) if before.to_lowercase().contains("authorization") && !token.starts_with('(') => {
            let rest = token.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "+/=".contains(c));
            format!("{before}{SCHEME}{MASK}{rest}")
        }
        _ => line.to_owned(),
    };
    text.split_inclusive('\n').map(line).collect()
}

fn for_each_string(value: &mut Value, visit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(entries) => entries.iter_mut().for_each(|entry| for_each_string(entry, visit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| for_each_string(field, visit)),
        _ => {}
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}
