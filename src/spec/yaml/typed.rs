//! Typed reading: one walk along the type's shape finds every problem, and yields a value that serde then takes.
//!
//! Messages name fields and types, never values.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

use super::Document;
use super::node::Node;
use super::scalar::{Scalar, resolve};
use super::shape::{Field, Shape};
use crate::model::Problem;
use crate::spec::{closest, suggestion};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyCase {
    Exact,
    /// Field names match in any letter case, as they do for EKS Anywhere. The keys of a map stay as typed.
    Any,
}

pub(super) fn read<T>(document: &Document, pointer: &str, case: KeyCase) -> Result<T, Vec<Problem>>
where
    T: DeserializeOwned + JsonSchema + 'static,
{
    let shape = Shape::of::<T>();
    let mut walk = Walk { document, case, problems: Vec::new() };
    let place = Place { node: document.root().nearest(pointer), name: pointer.rsplit('/').next().unwrap_or_default() };
    let value = match (document.root().at(pointer).filter(|node| !node.is_null()), &*shape) {
        (Some(node), _) => walk.value(node, &shape, place),
        (None, Shape::Mapping { fields, .. }) => walk.mapping(std::iter::empty(), fields, None, place),
        (None, _) => Value::Null,
    };
    if !walk.problems.is_empty() {
        walk.problems.sort();
        return Err(walk.problems);
    }
    // What is left to fail is a type's own parsing. Tracking the path is slow, so only a failure pays for it.
    T::deserialize(&value).or_else(|_| serde_path_to_error::deserialize(&value)).map_err(|error| {
        let tokens = error.path().iter().map(|segment| match segment {
            Segment::Seq { index } => format!("/{index}"),
            other => format!("/{}", other.to_string().replace('~', "~0").replace('/', "~1")),
        });
        let reason = if document.is_sensitive() { "invalid value".to_owned() } else { error.inner().to_string() };
        let pointer = format!("{pointer}{}", tokens.collect::<String>());
        vec![document.problem_at(&pointer, format!("{}: {reason}", error.path()))]
    })
}

/// The key that a value stands under, for messages.
#[derive(Clone, Copy)]
struct Place<'a> {
    node: Node<'a>,
    name: &'a str,
}

impl Place<'_> {
    fn label(&self) -> String {
        if self.name.is_empty() { "the document".to_owned() } else { format!("{:?}", self.name) }
    }
}

struct Walk<'a> {
    document: &'a Document,
    case: KeyCase,
    problems: Vec<Problem>,
}

impl Walk<'_> {
    fn refuse(&mut self, node: Node<'_>, message: String) -> Value {
        self.problems.push(self.document.problem_on(node, message));
        Value::Null
    }

    fn value(&mut self, node: Node<'_>, shape: &Shape, place: Place<'_>) -> Value {
        match (shape, node.scalar()) {
            (Shape::Any, _) => node.value_under(place.name),
            (Shape::Text, Some(_)) => node.body.into(),
            (Shape::Choice(choices), Some(_)) if choices.iter().any(|choice| choice == node.body) => node.body.into(),
            (Shape::Choice(choices), Some(_)) => {
                let likely = suggestion(node.body, choices.iter().map(String::as_str));
                self.refuse(node, format!("{} must be {}{likely}", place.label(), shape.describe()))
            }
            (Shape::Bool, Some(Scalar::Bool(value))) => value.into(),
            (Shape::Number, Some(Scalar::Number(value))) => value.into(),
            (Shape::Integer { min, max }, Some(Scalar::Number(value))) if !value.is_f64() => match value.as_i128() {
                Some(given) if given < *min => self.refuse(node, format!("{} must be at least {min}", place.label())),
                Some(given) if given > *max => self.refuse(node, format!("{} must be at most {max}", place.label())),
                _ => value.into(),
            },
            (Shape::List(entry), None) if node.is_list() => {
                let mut item = |item: Node<'_>| match **entry {
                    Shape::Text if item.is_null() && item.body.is_empty() => {
                        self.refuse(item, format!("{} has an empty entry", place.label()))
                    }
                    _ => self.value(item, entry, Place { node: item, ..place }),
                };
                node.items().map(&mut item).collect()
            }
            (Shape::Mapping { fields, rest }, None) if node.is_mapping() => {
                self.mapping(node.pairs(), fields, rest.as_deref(), place)
            }
            (Shape::Either(options), _) => {
                self.either(node, options, place).unwrap_or_else(|| self.mismatch(node, shape, place))
            }
            _ => self.mismatch(node, shape, place),
        }
    }

    fn mismatch(&mut self, node: Node<'_>, shape: &Shape, place: Place<'_>) -> Value {
        let found = match node.scalar() {
            None if node.is_list() => "a list",
            None => "a mapping",
            Some(Scalar::Null) => "empty",
            Some(Scalar::Bool(_)) => "true or false",
            Some(Scalar::Number(number)) if number.is_f64() => "a fraction",
            Some(Scalar::Number(_)) => "a number",
            Some(Scalar::Text) if resolve(node.body) != Scalar::Text => "text in quotes",
            Some(Scalar::Text) => "text",
        };
        let at = if node.text().is_some() { node } else { place.node };
        self.refuse(at, format!("{} must be {}, not {found}", place.label(), shape.describe()))
    }

    /// The first option that fits. Text fits every scalar, so it is tried last.
    fn either(&mut self, node: Node<'_>, options: &[Shape], place: Place<'_>) -> Option<Value> {
        let is_text = |shape: &&Shape| matches!(shape, Shape::Text);
        options.iter().filter(|shape| !is_text(shape)).chain(options.iter().filter(is_text)).find_map(|shape| {
            let mut attempt = Walk { problems: Vec::new(), ..*self };
            let value = attempt.value(node, shape, place);
            attempt.problems.is_empty().then_some(value)
        })
    }

    fn mapping<'n>(
        &mut self,
        pairs: impl Iterator<Item = (Node<'n>, Node<'n>)>,
        fields: &[Field],
        rest: Option<&Shape>,
        place: Place<'_>,
    ) -> Value {
        let mut read = Map::new();
        // A misspelt field is reported once, and not again as missing.
        let mut misspelt = Vec::new();
        for (key, node) in pairs {
            let inner = Place { node: key, name: key.body };
            let any_case = |field: &&Field| self.case == KeyCase::Any && field.name.eq_ignore_ascii_case(key.body);
            match (fields.iter().find(|field| field.name == key.body).or_else(|| fields.iter().find(any_case)), rest) {
                (Some(_), _) if node.is_null() => {}
                (Some(field), _) => {
                    if read.insert(field.name.clone(), self.value(node, &field.shape, inner)).is_some() {
                        self.refuse(key, format!("duplicate key {:?}, in another letter case", field.name));
                    }
                }
                (None, Some(shape)) => {
                    read.insert(key.body.to_owned(), self.value(node, shape, inner));
                }
                (None, None) => {
                    let names = || fields.iter().map(|field| field.name.as_str());
                    misspelt.extend(closest(key.body, names()));
                    let likely = suggestion(key.body, names());
                    self.refuse(key, format!("unknown field {:?} in {}{likely}", key.body, place.label()));
                }
            }
        }
        for field in fields.iter().filter(|field| field.required && !read.contains_key(&field.name)) {
            if !misspelt.contains(&field.name.as_str()) {
                self.refuse(place.node, format!("{} lacks the field {:?}", place.label(), field.name));
            }
        }
        Value::Object(read)
    }
}
