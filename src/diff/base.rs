//! The base annotation: what plumbline last wrote to an object, as a tree of field names with a hash for each value.
//!
//! This is a stored format. In the tree, a map is a JSON object; a keyed list is an object with a `k:{key}` member for
//! each entry and `#` for their order; anything else is a leaf. A leaf is `HASH`; or `HASH~LIVE`, where a live value
//! that hashes to `LIVE` was accepted as its equal at adoption; or `~`, for an undeclared field that is left alone.

use std::collections::BTreeMap;

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{BASE_ANNOTATION, Digest, FieldPath, ObjectKey, Segment, Subject, UnitId};

const VERSION: u32 = 1;

/// Annotations may take 256 KiB in all. This leaves most of that to others.
const MAX_BYTES: usize = 48 * 1024;

pub(super) const KEPT: &str = "~";
pub(super) const ORDER: &str = "#";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Base {
    #[serde(rename = "v")]
    version: u32,
    /// The object that this was written for. Controllers copy annotations to the objects that they make.
    #[serde(rename = "for")]
    object: Digest,
    #[serde(rename = "of")]
    owner: Subject,
    /// For a template: the name that it has in the rendering.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
    #[serde(default, skip_serializing_if = "Mark::is_blank")]
    pub mark: Mark,
    /// The UID of a restored copy. Writing it takes the annotation back from the tool that made the copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<String>,
    pub fields: Value,
}

/// What tells a disruption that a commit asked for from one that none did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mark {
    /// The git inputs of the group's machines, as of the last time that no commit's change to them was pending.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Digest>,
    /// The differences that were inherited, and still wait.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inherited: Vec<Digest>,
    /// By a digest of its place: the content that each template reference was last right for.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub templates: BTreeMap<Digest, Digest>,
    /// For a control plane that was changed in the middle of an upgrade: the version that a machine had joined at.
    /// Its status no longer tells, once that machine is outdated too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joined: Option<String>,
}

impl Mark {
    fn is_blank(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug, thiserror::Error, PartialEq)]
#[error("its base annotation has format {0}, which needs a newer plumbline")]
pub struct BaseError(u32);

impl Base {
    pub fn new(key: &ObjectKey, owner: &UnitId, fields: Value) -> Self {
        let (object, owner) = (Digest::of(key), Subject::of(owner));
        Self { version: VERSION, object, owner, line: None, mark: Mark::default(), copy: None, fields }
    }

    /// `None` for an object without a base of its own, which is then adopted: a damaged base is no worse than none.
    pub fn read(key: &ObjectKey, object: &Value) -> Result<Option<Self>, BaseError> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u32,
        }
        let Some(text) = object["metadata"]["annotations"][BASE_ANNOTATION].as_str() else { return Ok(None) };
        match serde_json::from_str::<Self>(text) {
            Ok(base) if base.version == VERSION => Ok((base.object == Digest::of(key)).then_some(base)),
            _ => match serde_json::from_str(text) {
                Ok(Versioned { v }) if v > VERSION => Err(BaseError(v)),
                _ => Ok(None),
            },
        }
    }

    /// The owner alone, without building the tree.
    pub fn read_owner(key: &ObjectKey, object: &Value) -> Option<UnitId> {
        #[derive(Deserialize)]
        struct Head {
            r#for: Digest,
            of: Subject,
        }
        let head: Head = serde_json::from_str(object["metadata"]["annotations"][BASE_ANNOTATION].as_str()?).ok()?;
        (head.r#for == Digest::of(key)).then(|| head.of.unit())
    }

    pub fn owner(&self) -> UnitId {
        self.owner.unit()
    }

    /// Whether `value` is what was last written at `path`.
    pub fn has(&self, path: &FieldPath, value: &Value) -> bool {
        let node = path.0.iter().try_fold(&self.fields, |node, segment| node.get(member_name(segment).as_ref()));
        node.and_then(Value::as_str).is_some_and(|leaf| declared_hash(leaf) == hash(value))
    }

    /// The annotation's text. Where the tree is too large, the deepest parts of `desired` shrink to one hash each.
    pub fn encode(&self, desired: &Value) -> String {
        let mut text = serde_json::to_string(self).unwrap_or_default();
        for depth in (0..8).rev() {
            if text.len() <= MAX_BYTES {
                break;
            }
            let shrunk = Self { fields: shrink(&self.fields, desired, depth), ..self.clone() };
            text = serde_json::to_string(&shrunk).unwrap_or_default();
        }
        text
    }
}

fn shrink(node: &Value, desired: &Value, depth: usize) -> Value {
    match (node, desired) {
        (Value::Object(members), Value::Object(_)) if depth > 0 => {
            members.iter().map(|(name, child)| (name.clone(), shrink(child, &desired[name], depth - 1))).collect()
        }
        (Value::Object(_), Value::Null) => KEPT.into(),
        (Value::Object(_), _) => hash(desired).into(),
        _ => node.clone(),
    }
}

/// 48 bits: a collision would only make a change in git look like drift.
pub(super) fn hash(value: &(impl Serialize + ?Sized)) -> String {
    let bits = xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(value).unwrap_or_default());
    URL_SAFE_NO_PAD.encode(&bits.to_be_bytes()[..6])
}

pub(super) fn declared_hash(leaf: &str) -> &str {
    leaf.split_once('~').map_or(leaf, |(declared, _)| declared)
}

pub(super) fn accepted_hash(leaf: &str) -> Option<&str> {
    leaf.split_once('~').map(|(_, live)| live)
}

/// Whether git declared anything at or below this node.
pub(super) fn declares(node: &Value) -> bool {
    match node {
        Value::Object(members) => members.is_empty() || members.values().any(declares),
        leaf => leaf != KEPT,
    }
}

/// Whether two nodes stand for the same declared values.
pub(super) fn same_declaration(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::String(a), Value::String(b)) => declared_hash(a) == declared_hash(b),
        (Value::Object(a), Value::Object(b)) => {
            let count = |members: &serde_json::Map<_, _>| members.values().filter(|node| declares(node)).count();
            count(a) == count(b)
                && a.iter().all(|(name, a)| !declares(a) || b.get(name).is_some_and(|b| same_declaration(a, b)))
        }
        _ => false,
    }
}

pub(super) fn member_name(segment: &Segment) -> std::borrow::Cow<'_, str> {
    match segment {
        Segment::Field(name) => name.into(),
        Segment::Entry(key) => format!("k:{}", serde_json::to_string(key).unwrap_or_default()).into(),
    }
}
