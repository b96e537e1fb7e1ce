//! Values that differ only in how the server spells them.

use jiff::SignedDuration;
use kube_quantity::ParsedQuantity;
use serde_json::Value;

/// Whether the server may drop this value when it stores the object.
pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(entries) => entries.is_empty(),
        Value::Object(fields) => fields.values().all(|field| field.is_null() || field.is_object() && is_empty(field)),
    }
}

/// Whether `live` has all that `desired` has. `field` is their name; it is empty where the name is a user's own.
pub(super) fn covers(field: &str, desired: &Value, live: &Value) -> bool {
    match (desired, live) {
        (Value::Object(desired), Value::Object(live)) => desired.iter().all(|(name, wanted)| match live.get(name) {
            Some(found) => wanted.is_null() || covers(name, wanted, found),
            None => is_empty(wanted),
        }),
        (Value::Array(desired), Value::Array(live)) => {
            desired.len() == live.len() && desired.iter().zip(live).all(|(wanted, found)| covers(field, wanted, found))
        }
        (Value::Number(desired), Value::Number(live)) if desired.is_f64() || live.is_f64() => {
            desired.as_f64() == live.as_f64()
        }
        _ => desired == live || same_scalar(field, desired, live),
    }
}

pub(super) fn same(field: &str, a: &Value, b: &Value) -> bool {
    covers(field, a, b) && covers(field, b, a)
}

/// Goes by the field's name, since `1.10` and `1.1` are one quantity but two image tags.
fn same_scalar(field: &str, a: &Value, b: &Value) -> bool {
    let text = |value: &Value| value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string));
    let (Some(a), Some(b)) = (text(a), text(b)) else { return false };
    let field = field.to_lowercase();
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| field.ends_with(ending));
    if field == "version" {
        a.trim_start_matches('v') == b.trim_start_matches('v')
    } else if ends_with(&["size", "memory", "cpu", "storage"]) {
        let quantity = |text: &str| is_modest(text).then(|| ParsedQuantity::try_from(text).ok()).flatten();
        quantity(&a).is_some_and(|a| Some(a) == quantity(&b))
    } else if field.contains("timeout") || ends_with(&["duration", "period", "interval", "ttl"]) {
        a.parse::<SignedDuration>().is_ok_and(|a| b.parse().is_ok_and(|b: SignedDuration| a == b))
    } else {
        false
    }
}

/// The quantity library's arithmetic overflows on absurd values.
fn is_modest(quantity: &str) -> bool {
    quantity.len() <= 13 && !quantity.contains(['e', 'E', 'P'])
}
