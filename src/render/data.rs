//! Builds objects as data, and the files inside them with serializers.

use serde::Serialize;
use serde_json::{Map, Value};

/// Like `json!`, but a field is left out if it is null, `""`, `[]` or `{}`, which Cluster API v1beta2 mostly refuses.
/// An empty value that means something is set afterwards. Values are moved, not copied.
macro_rules! data {
    (@fields $map:ident) => {};
    (@fields $map:ident $key:literal : { $($inner:tt)* } $(, $($rest:tt)*)?) => {
        $crate::render::data::put(&mut $map, $key, data! { $($inner)* });
        data!(@fields $map $($($rest)*)?);
    };
    (@fields $map:ident $key:literal : $value:expr $(, $($rest:tt)*)?) => {
        $crate::render::data::put(&mut $map, $key, $value);
        data!(@fields $map $($($rest)*)?);
    };
    ($($fields:tt)*) => {{
        let mut map = serde_json::Map::new();
        data!(@fields map $($fields)*);
        serde_json::Value::Object(map)
    }};
}
pub(crate) use data;

/// What `data!` takes.
pub trait IntoValue {
    fn into_value(self) -> Value;
}

macro_rules! by_conversion {
    ($($each:ty),*) => {$(
        impl IntoValue for $each {
            fn into_value(self) -> Value {
                self.into()
            }
        }
    )*};
}
by_conversion!(Value, String, bool, i32, u8, u16, u32, u64);

impl<T: Serialize + ?Sized> IntoValue for &T {
    fn into_value(self) -> Value {
        serde_json::to_value(self).unwrap_or_default()
    }
}

impl<T: IntoValue> IntoValue for Option<T> {
    fn into_value(self) -> Value {
        self.map_or(Value::Null, T::into_value)
    }
}

impl<T: IntoValue> IntoValue for Vec<T> {
    fn into_value(self) -> Value {
        list(self)
    }
}

impl<T: IntoValue, const N: usize> IntoValue for [T; N] {
    fn into_value(self) -> Value {
        list(self)
    }
}

pub fn list(entries: impl IntoIterator<Item: IntoValue>) -> Value {
    entries.into_iter().map(IntoValue::into_value).collect()
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(entries) => entries.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

pub fn put(map: &mut Map<String, Value>, key: &str, value: impl IntoValue) {
    let value = value.into_value();
    if !is_empty(&value) {
        map.insert(key.into(), value);
    }
}

/// A struct's own fields that are not empty.
pub fn present(value: &impl Serialize) -> Value {
    let mut value = value.into_value();
    value.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, field| !is_empty(field)));
    value
}

/// The fields of both objects.
pub fn joined(mut object: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut object, more) {
        fields.extend(more);
    }
    object
}

/// For a number or flag whose zero value means that it was left out.
pub fn given<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

// The serializers below fail only for what a `Value` cannot hold, or for a null in TOML, which `data!` leaves out.

/// Long lines are not folded, since a boot command edits one of these files line by line.
pub fn yaml(value: &Value) -> String {
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_with_options(value, options).unwrap_or_default()
}

/// One document of a stream, so that such texts can be concatenated.
pub fn yaml_document(value: &Value) -> String {
    format!("---\n{}", yaml(value))
}

pub fn toml(value: &Value) -> String {
    toml::to_string(value).unwrap_or_default()
}

/// `text` as a YAML block scalar gives it, which is how EKS Anywhere passes on certificates and policies.
pub fn block(text: &str) -> String {
    match text.trim_end_matches(['\r', '\n']) {
        "" => String::new(),
        lines => format!("{}\n", lines.replace("\r\n", "\n")),
    }
}
