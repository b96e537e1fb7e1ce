//! Who wrote a live field, by the server's `managedFields`.

use serde_json::{Map, Value};

use crate::model::{BASE_ANNOTATION, FIELD_MANAGER, FieldPath, Segment};

#[derive(Clone, Copy, Debug)]
pub struct Owner<'a> {
    pub manager: &'a str,
    pub time: Option<&'a str>,
}

pub struct Owners<'a>(&'a [Value]);

#[derive(PartialEq)]
enum Claim {
    None,
    Exact,
    /// The manager's fields end above the path, as they do at an atomic list.
    Above,
}

impl<'a> Owners<'a> {
    pub fn of(object: &'a Value) -> Self {
        Self(object["metadata"]["managedFields"].as_array().map_or(&[], Vec::as_slice))
    }

    fn claims(&self, path: &FieldPath) -> impl Iterator<Item = (Owner<'a>, Claim)> {
        self.0.iter().map(move |entry| {
            let owner = Owner { manager: entry["manager"].as_str().unwrap_or_default(), time: entry["time"].as_str() };
            (owner, claim(&entry["fieldsV1"], &path.0))
        })
    }

    /// The latest writer other than plumbline.
    pub fn other(&self, path: &FieldPath) -> Option<Owner<'a>> {
        let others = self.claims(path).filter(|(owner, claim)| *claim != Claim::None && owner.manager != FIELD_MANAGER);
        others.max_by_key(|(owner, claim)| (*claim == Claim::Exact, owner.time)).map(|(owner, _)| owner)
    }

    /// A restore or a move makes its tool the writer of every field, the base included.
    pub fn wrote_base(&self) -> bool {
        self.includes_us(&FieldPath::fields(&["metadata", "annotations", BASE_ANNOTATION]))
    }

    fn includes_us(&self, path: &FieldPath) -> bool {
        self.claims(path).any(|(owner, claim)| claim == Claim::Exact && owner.manager == FIELD_MANAGER)
    }

    /// Whoever changes or removes a field takes it from plumbline. So a field that is still plumbline's alone holds
    /// what the server made of plumbline's own write.
    pub fn is_ours_alone(&self, path: &FieldPath) -> bool {
        self.includes_us(path) && self.other(path).is_none()
    }

    /// The writer of the object's latest change, for a field that is gone and so has no owner.
    pub fn latest_other(&self) -> Option<Owner<'a>> {
        let entries = self.0.iter().filter(|entry| entry["subresource"] != "status");
        let latest = entries.max_by_key(|entry| (entry["time"].as_str(), entry["manager"] != FIELD_MANAGER))?;
        let manager = latest["manager"].as_str().filter(|manager| *manager != FIELD_MANAGER)?;
        Some(Owner { manager, time: latest["time"].as_str() })
    }
}

fn claim(fields: &Value, path: &[Segment]) -> Claim {
    let Some(members) = fields.as_object() else { return Claim::None };
    let Some((segment, rest)) = path.split_first() else { return Claim::Exact };
    let child = match segment {
        Segment::Field(name) => members.get(&format!("f:{name}")),
        Segment::Entry(key) => members.iter().find(|(name, _)| names_entry(name, key)).map(|(_, child)| child),
    };
    match child {
        Some(child) => claim(child, rest),
        None if members.is_empty() => Claim::Above,
        None => Claim::None,
    }
}

/// The server's key may have more fields than plumbline's: `extraArgs` is keyed by name and value.
fn names_entry(member: &str, key: &Map<String, Value>) -> bool {
    let theirs = member.strip_prefix("k:").and_then(|text| serde_json::from_str::<Value>(text).ok());
    theirs.is_some_and(|theirs| key.iter().all(|(field, value)| &theirs[field] == value))
}
