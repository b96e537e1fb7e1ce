//! A type's JSON Schema, cut down once to what typed reading checks.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

pub(super) enum Shape {
    Any,
    Text,
    Choice(Vec<String>),
    Bool,
    Integer {
        min: i128,
        max: i128,
    },
    Number,
    List(Box<Shape>),
    /// `rest` is the shape of the keys that `fields` does not name; without it they are errors.
    Mapping {
        fields: Vec<Field>,
        rest: Option<Box<Shape>>,
    },
    Either(Vec<Shape>),
}

pub(super) struct Field {
    pub name: String,
    pub shape: Shape,
    pub required: bool,
}

impl Shape {
    pub fn of<T: JsonSchema + 'static>() -> Arc<Self> {
        static SHAPES: RwLock<BTreeMap<TypeId, Arc<Shape>>> = RwLock::new(BTreeMap::new());
        if let Some(shape) = SHAPES.read().get(&TypeId::of::<T>()) {
            return shape.clone();
        }
        let generator = SchemaSettings::default().with(|settings| settings.inline_subschemas = true).into_generator();
        let shape = Arc::new(Self::from_schema(generator.into_root_schema_for::<T>().as_value()));
        SHAPES.write().insert(TypeId::of::<T>(), shape.clone());
        shape
    }

    fn from_schema(schema: &Value) -> Self {
        let constants = entries(&schema["enum"]).chain(schema.get("const"));
        let choices: Vec<_> = constants.filter_map(Value::as_str).map(str::to_owned).collect();
        if !choices.is_empty() {
            return Self::Choice(choices);
        }
        let types = entries(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str);
        let mut options: Vec<_> = types.filter_map(|name| Self::from_type(name, schema)).collect();
        let branches = entries(&schema["anyOf"]).chain(entries(&schema["oneOf"]));
        for branch in branches.filter(|branch| branch["type"] != "null").map(Self::from_schema) {
            match (options.last_mut(), branch) {
                (Some(Self::Choice(choices)), Self::Choice(more)) => choices.extend(more),
                (_, branch) => options.push(branch),
            }
        }
        if options.len() > 1 { Self::Either(options) } else { options.pop().unwrap_or(Self::Any) }
    }

    fn from_type(name: &str, schema: &Value) -> Option<Self> {
        Some(match name {
            "string" => Self::Text,
            "boolean" => Self::Bool,
            "number" => Self::Number,
            "integer" => {
                let (min, max) = match schema["format"].as_str() {
                    Some("int32") => (i32::MIN.into(), i32::MAX.into()),
                    Some("uint32") => (0, u32::MAX.into()),
                    _ => (i64::MIN.into(), i64::MAX.into()),
                };
                let bound = |key: &str| schema[key].as_i64().map(i128::from);
                Self::Integer { min: bound("minimum").unwrap_or(min), max: bound("maximum").unwrap_or(max) }
            }
            "array" => Self::List(Box::new(Self::from_schema(&schema["items"]))),
            "object" => {
                let field = |(name, field): (&String, &Value)| Field {
                    name: name.clone(),
                    shape: Self::from_schema(field),
                    required: entries(&schema["required"]).any(|required| required == name),
                };
                let properties = schema["properties"].as_object();
                let rest = match &schema["additionalProperties"] {
                    Value::Bool(false) => None,
                    Value::Null if properties.is_some() => None,
                    rest => Some(Box::new(Self::from_schema(rest))),
                };
                Self::Mapping { fields: properties.into_iter().flatten().map(field).collect(), rest }
            }
            _ => return None,
        })
    }

    /// Completes "expected ...".
    pub fn describe(&self) -> String {
        match self {
            Self::Any => "anything".into(),
            Self::Text => "text".into(),
            Self::Choice(choices) => format!("one of {}", choices.join(", ")),
            Self::Bool => "true or false".into(),
            Self::Integer { .. } => "a whole number".into(),
            Self::Number => "a number".into(),
            Self::List(_) => "a list".into(),
            Self::Mapping { .. } => "a mapping".into(),
            Self::Either(options) => options.iter().map(Self::describe).collect::<Vec<_>>().join(" or "),
        }
    }
}

fn entries(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
