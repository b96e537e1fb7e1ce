//! The little that plumbline needs of the server's OpenAPI schema: list keys, and which fields exist.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

#[derive(Debug, Default, PartialEq)]
pub struct Schema {
    pub fields: HashMap<String, Arc<Schema>>,
    /// The schema of a list's entries, or of a map's values.
    pub items: Option<Arc<Schema>>,
    /// For a keyed list: each key field, with its default.
    pub keys: Vec<(String, Option<Value>)>,
    /// No field but those in `fields` is accepted.
    pub closed: bool,
}

impl Schema {
    pub fn field(&self, name: &str) -> Option<&Schema> {
        self.fields.get(name).or(self.items.as_ref()).map(Arc::as_ref)
    }

    /// The same list keys, with any field accepted.
    pub fn opened(&self) -> Arc<Self> {
        Arc::new(Self {
            fields: self.fields.iter().map(|(name, field)| (name.clone(), field.opened())).collect(),
            items: self.items.as_deref().map(Self::opened),
            keys: self.keys.clone(),
            closed: false,
        })
    }

    /// The first field of `value` that the server does not know, as `spec.a.b`.
    pub fn unknown_field(&self, value: &Value) -> Option<String> {
        match value {
            Value::Array(entries) => entries.iter().find_map(|entry| self.items.as_ref()?.unknown_field(entry)),
            Value::Object(fields) => fields.iter().find_map(|(name, child)| match self.field(name) {
                Some(schema) => schema.unknown_field(child).map(|below| format!("{name}.{below}")),
                None => self.closed.then(|| name.clone()),
            }),
            _ => None,
        }
    }
}
