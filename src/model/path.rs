//! A place inside an object. List entries are named by their key, so a path outlives a reordering.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Segment {
    Field(String),
    /// The list entry whose key fields have these values.
    Entry(Map<String, Value>),
}

impl Segment {
    pub fn entry(field: &str, value: &str) -> Self {
        Self::Entry(Map::from_iter([(field.to_owned(), Value::from(value))]))
    }

    /// Where in `list` the entry that this segment names is.
    pub fn position(&self, list: &[Value]) -> Option<usize> {
        let Self::Entry(key) = self else { return None };
        list.iter().position(|entry| key.iter().all(|(field, value)| &entry[field] == value))
    }

    pub fn get<'a>(&self, parent: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Field(name) => parent.get(name),
            Self::Entry(_) => parent.get(self.position(parent.as_array()?)?),
        }
    }

    pub fn get_mut<'a>(&self, parent: &'a mut Value) -> Option<&'a mut Value> {
        match self {
            Self::Field(name) => parent.get_mut(name),
            Self::Entry(_) => {
                let index = self.position(parent.as_array()?)?;
                parent.get_mut(index)
            }
        }
    }
}

/// Shown as a JSON Pointer in which `name=value` stands for a list index: `/spec/files/path=~1etc~1motd/content`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldPath(pub Vec<Segment>);

impl FieldPath {
    pub fn fields(names: &[&str]) -> Self {
        Self(names.iter().map(|name| Segment::Field((*name).into())).collect())
    }

    pub fn field(self, name: &str) -> Self {
        self.with(Segment::Field(name.into()))
    }

    pub fn with(mut self, segment: Segment) -> Self {
        self.0.push(segment);
        self
    }

    pub fn get<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(object, |value, segment| segment.get(value))
    }

    pub fn get_mut<'a>(&self, object: &'a mut Value) -> Option<&'a mut Value> {
        self.0.iter().try_fold(object, |value, segment| segment.get_mut(value))
    }

    /// Whether this path is `pattern` or lies below it. `*` stands for any one segment.
    pub fn is_under(&self, pattern: &[&str]) -> bool {
        self.0.len() >= pattern.len() && self.overlaps(pattern)
    }

    pub fn is(&self, pattern: &[&str]) -> bool {
        self.0.len() == pattern.len() && self.overlaps(pattern)
    }

    /// Whether one of this path and `pattern` is a prefix of the other.
    pub fn overlaps(&self, pattern: &[&str]) -> bool {
        self.0.iter().zip(pattern).all(|(segment, wanted)| match segment {
            Segment::Field(name) => name == wanted || *wanted == "*",
            Segment::Entry(_) => *wanted == "*",
        })
    }

    /// The last segment that is a field.
    pub fn last_field(&self) -> &str {
        let field = self.0.iter().rev().find_map(|segment| match segment {
            Segment::Field(name) => Some(name.as_str()),
            Segment::Entry(_) => None,
        });
        field.unwrap_or_default()
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|segment| {
            let text = match segment {
                Segment::Field(name) => name.clone(),
                Segment::Entry(key) => {
                    let part = |(field, value): (&String, &Value)| match value {
                        Value::String(text) => format!("{field}={text}"),
                        other => format!("{field}={other}"),
                    };
                    key.iter().map(part).collect::<Vec<_>>().join(",")
                }
            };
            write!(f, "/{}", text.replace('~', "~0").replace('/', "~1"))
        })
    }
}

impl Serialize for FieldPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
