//! Short ways to write OpenAPI schemas.

use serde_json::{Map, Value, json};

pub fn string() -> Value {
    json!({"type": "string"})
}

/// A string that may not be empty.
pub fn word() -> Value {
    json!({"type": "string", "minLength": 1, "maxLength": 512})
}

pub fn integer() -> Value {
    json!({"type": "integer"})
}

pub fn boolean() -> Value {
    json!({"type": "boolean"})
}

pub fn integer_or_string() -> Value {
    json!({"x-kubernetes-int-or-string": true})
}

pub fn string_map() -> Value {
    json!({"type": "object", "additionalProperties": string()})
}

/// An object with any content.
pub fn opaque() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// A list that is replaced as a whole.
pub fn list(entry: Value) -> Value {
    json!({"type": "array", "items": entry})
}

/// A list whose entries are told apart by `keys`.
pub fn keyed(keys: &[&str], entry: Value) -> Value {
    list(entry).with("x-kubernetes-list-type", "map").with("x-kubernetes-list-map-keys", keys)
}

/// Each pair gives names, separated by spaces, and their schema. A name that ends in `!` is required.
pub fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for (names, schema) in &fields {
        for name in names.split_whitespace() {
            required.extend(name.strip_suffix('!'));
            properties.insert(name.trim_end_matches('!').to_owned(), schema.clone());
        }
    }
    json!({"type": "object", "properties": properties, "required": required})
}

/// The `spec` of a template kind.
pub fn template(spec: Value) -> Value {
    object([("template!", object([("metadata", opaque()), ("spec", spec)]))])
}

pub trait Schema: Sized {
    fn with(self, keyword: &str, value: impl Into<Value>) -> Value;
    /// At least one entry or field.
    fn non_empty(self) -> Value;

    /// Fields that are not listed are kept.
    fn open(self) -> Value {
        self.with("x-kubernetes-preserve-unknown-fields", true)
    }

    fn rule(self, rule: &str, message: &str) -> Value {
        self.with("x-kubernetes-validations", json!([{"rule": rule, "message": message}]))
    }

    fn immutable(self) -> Value {
        self.rule("self == oldSelf", "field is immutable")
    }
}

impl Schema for Value {
    fn with(mut self, keyword: &str, value: impl Into<Value>) -> Value {
        self[keyword] = value.into();
        self
    }

    fn non_empty(self) -> Value {
        let keyword = if self["type"] == "array" { "minItems" } else { "minProperties" };
        self.with(keyword, 1)
    }
}

/// A namespaced CRD with one version and a status subresource. A spec with `replicas` gets the scale subresource.
pub fn crd(api_version: &str, kind: &str, spec: Value) -> Value {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let singular = kind.to_lowercase();
    let plural = match singular.as_str() {
        "bundles" => singular.clone(),
        name if name.ends_with('s') => format!("{name}es"),
        name => format!("{name}s"),
    };
    let mut subresources = json!({"status": {}});
    if !spec["properties"]["replicas"].is_null() {
        subresources["scale"] = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    }
    let schema = object([("apiVersion kind", string()), ("spec", spec), ("status", opaque())]);
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "singular": singular, "plural": plural},
            "versions": [{
                "name": version, "served": true, "storage": true,
                "subresources": subresources, "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}

pub fn cluster_scoped(mut crd: Value) -> Value {
    crd["spec"]["scope"] = "Cluster".into();
    crd
}

/// Makes `status` an ordinary field.
pub fn without_subresources(mut crd: Value) -> Value {
    crd["spec"]["versions"][0]["subresources"] = Value::Null;
    crd
}
