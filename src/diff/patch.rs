//! From changes to the planned object, and from that to a patch.

use serde_json::{Value, json};

use crate::model::{Change, FieldPath, Segment};

/// Makes `changes` in `object`. `desired` gives the place of a new list entry, and the empty parents to keep.
pub fn apply_changes<'a>(object: &mut Value, desired: &Value, changes: impl Iterator<Item = &'a Change> + Clone) {
    for change in changes.clone() {
        if let Some(value) = &change.to {
            set(object, desired, &change.path.0, value);
        }
    }
    for change in changes.filter(|change| change.to.is_none()) {
        remove(object, desired, change.path.clone());
    }
}

fn set(parent: &mut Value, desired: &Value, path: &[Segment], value: &Value) {
    let Some((segment, rest)) = path.split_first() else {
        *parent = value.clone();
        return;
    };
    if segment.get(parent).is_none() {
        insert(parent, desired, segment);
    }
    if let Some(child) = segment.get_mut(parent) {
        set(child, segment.get(desired).unwrap_or(&Value::Null), rest, value);
    }
}

fn insert(parent: &mut Value, desired: &Value, segment: &Segment) {
    match (segment, &mut *parent) {
        (Segment::Field(name), Value::Object(fields)) => drop(fields.insert(name.clone(), Value::Null)),
        (Segment::Field(name), _) => *parent = json!({ name: null }),
        (Segment::Entry(key), Value::Array(entries)) => {
            // Right after the nearest entry that comes before it in git.
            let wanted = desired.as_array().map_or(&[][..], Vec::as_slice);
            // Git may leave a part of the key, such as a port's protocol, to the server's default.
            let same_key =
                |live: &Value, git: &Value| key.keys().all(|field| git[field].is_null() || live[field] == git[field]);
            let entry = Value::Object(key.clone());
            let index = segment.position(wanted).or_else(|| wanted.iter().position(|git| same_key(&entry, git)));
            let place = index.map_or(entries.len(), |index| {
                let mut earlier = wanted.iter().take(index).rev();
                earlier.find_map(|before| entries.iter().position(|e| same_key(e, before))).map_or(0, |at| at + 1)
            });
            entries.insert(place, entry);
        }
        (Segment::Entry(key), _) => *parent = json!([key]),
    }
}

/// Schemas refuse an empty list or map (`minItems`, `minProperties`), so a parent that this empties goes too.
fn remove(object: &mut Value, desired: &Value, mut path: FieldPath) {
    while let Some(segment) = path.0.pop() {
        let is_emptied = match (path.get_mut(object), &segment) {
            (Some(Value::Object(fields)), Segment::Field(name)) => fields.remove(name).is_some() && fields.is_empty(),
            (Some(Value::Array(entries)), Segment::Entry(_)) => {
                segment.position(entries).map(|index| entries.remove(index)).is_some() && entries.is_empty()
            }
            _ => false,
        };
        if !is_emptied || path.get(desired).is_some_and(|kept| !kept.is_null()) {
            return;
        }
    }
}

/// The RFC 6902 operations that turn `live` into `planned`; none if they are equal.
///
/// The first makes the server answer 409 if `live` is stale. A `test` would answer an ambiguous 422.
pub fn guarded_patch(live: &Value, planned: &Value) -> Vec<Value> {
    let Ok(Value::Array(mut operations)) = serde_json::to_value(json_patch::diff(live, planned)) else {
        return Vec::new();
    };
    if !operations.is_empty() {
        let version = &live["metadata"]["resourceVersion"];
        operations.insert(0, json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
    }
    operations
}
