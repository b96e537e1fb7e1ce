//! Reads an OpenAPI v3 document down to [`Schema`]s.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::diff::Schema;

/// By kind.
#[derive(Deserialize)]
#[serde(from = "Document")]
pub struct Schemas(HashMap<String, Arc<Schema>>);

#[derive(Deserialize)]
struct Document {
    components: Components,
}

#[derive(Deserialize)]
struct Components {
    #[serde(default)]
    schemas: HashMap<String, Node>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Node {
    #[serde(rename = "$ref")]
    reference: Option<String>,
    all_of: Vec<Node>,
    properties: HashMap<String, Node>,
    items: Option<Box<Node>>,
    /// A schema, or `true`.
    additional_properties: Option<Value>,
    default: Option<Value>,
    #[serde(rename = "x-kubernetes-list-map-keys")]
    keys: Vec<String>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    keeps_unknown: bool,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    is_embedded: bool,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kinds: Vec<Kind>,
}

#[derive(Deserialize)]
struct Kind {
    kind: String,
}

impl Schemas {
    pub fn of(&self, kind: &str) -> Option<Arc<Schema>> {
        self.0.get(kind).cloned()
    }
}

impl From<Document> for Schemas {
    fn from(document: Document) -> Self {
        let named = &document.components.schemas;
        let mut builder = Builder { named, built: HashMap::new() };
        let kinds = named.values().filter_map(|node| Some((node.kinds.first()?.kind.clone(), node)));
        Self(kinds.map(|(kind, node)| (kind, builder.build(node))).collect())
    }
}

struct Builder<'a> {
    named: &'a HashMap<String, Node>,
    built: HashMap<&'a str, Arc<Schema>>,
}

impl<'a> Builder<'a> {
    fn target(&self, node: &Node) -> Option<(&'a String, &'a Node)> {
        let reference = node.reference.as_ref().or_else(|| node.all_of.first()?.reference.as_ref())?;
        self.named.get_key_value(reference.rsplit('/').next()?)
    }

    fn build(&mut self, node: &Node) -> Arc<Schema> {
        if let Some((name, target)) = self.target(node) {
            if let Some(known) = self.built.get(name.as_str()) {
                return known.clone();
            }
            // Where a schema contains itself, the inner one accepts anything.
            self.built.insert(name, Arc::default());
            let schema = self.build(target);
            self.built.insert(name, schema.clone());
            return schema;
        }
        let entry = node.items.as_deref().map(|items| self.target(items).map_or(items, |(_, target)| target));
        let default = |key: &String| entry?.properties.get(key)?.default.clone();
        let keys = node.keys.iter().map(|key| (key.clone(), default(key))).collect();
        let values = node.additional_properties.as_ref().map(|values| Node::deserialize(values).unwrap_or_default());
        Arc::new(Schema {
            keys,
            fields: node.properties.iter().map(|(name, field)| (name.clone(), self.build(field))).collect(),
            items: node.items.as_deref().or(values.as_ref()).map(|items| self.build(items)),
            closed: !node.properties.is_empty() && !node.keeps_unknown && !node.is_embedded,
        })
    }
}
