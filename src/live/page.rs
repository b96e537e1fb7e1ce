//! Reads a list as it arrives, one object at a time: a whole one can be hundreds of megabytes.

use std::io::{self, BufReader, Read};
use std::time::Duration;

use bytes::{Buf as _, Bytes};
use http_body_util::BodyExt as _;
use kube::client::Body;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use tokio::runtime::Handle;

use super::api::ApiError;

const SILENCE: Duration = Duration::from_secs(30);

/// Gives each item to `take`, and returns the list's `metadata`. Blocks, on a thread of the runtime's.
pub fn read(body: Body, take: &mut dyn FnMut(Map<String, Value>)) -> Result<Value, ApiError> {
    let reader = BufReader::with_capacity(32 << 10, Arriving { body, chunk: Bytes::new() });
    let list = serde_json::Deserializer::from_reader(reader).deserialize_map(List(take));
    list.map_err(ApiError::unreadable)
}

struct Arriving {
    body: Body,
    chunk: Bytes,
}

impl Read for Arriving {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let Some(frame) = Handle::current().block_on(tokio::time::timeout(SILENCE, self.body.frame()))? else {
                return Ok(0);
            };
            self.chunk = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
        }
        (&mut self.chunk).reader().read(buffer)
    }
}

struct List<'t>(&'t mut dyn FnMut(Map<String, Value>));

impl<'de> Visitor<'de> for List<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut metadata = None;
        while let Some(name) = fields.next_key::<String>()? {
            match name.as_str() {
                "metadata" => metadata = Some(fields.next_value()?),
                "items" => _ = fields.next_value_seed(List(self.0))?,
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        metadata.ok_or_else(|| serde::de::Error::missing_field("metadata"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0(item);
        }
        Ok(Value::Null)
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }
}

impl<'de> DeserializeSeed<'de> for List<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, items: D) -> Result<Value, D::Error> {
        items.deserialize_any(self)
    }
}
