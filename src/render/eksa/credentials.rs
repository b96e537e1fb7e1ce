//! Reads Secrets for a rendering, and keeps the values that must be masked.

use base64::{Engine as _, engine::general_purpose::STANDARD};

use super::KNOWN_AT_SYNC;
use crate::model::{Input, LiveInputs, ObjectType, Problem, Secrets};
use crate::spec::Unit;

pub struct Credentials<'a> {
    unit: &'a Unit,
    live: &'a dyn LiveInputs,
    secrets: Secrets,
}

/// A Secret in the namespace of the generated objects.
pub struct Source<'a> {
    unit: &'a Unit,
    name: String,
    /// The field of the Cluster that calls for it.
    pointer: &'static str,
    pub input: Input,
}

impl<'a> Credentials<'a> {
    pub fn new(unit: &'a Unit, live: &'a dyn LiveInputs) -> Self {
        Self { unit, live, secrets: Secrets::default() }
    }

    pub fn source(&self, name: &str, pointer: &'static str) -> Source<'a> {
        let input = self.live.get(&ObjectType::new("v1", "Secret"), self.unit.id.namespace(), name);
        Source { unit: self.unit, name: name.into(), pointer, input }
    }

    pub fn hide(&mut self, value: &str) {
        if value != KNOWN_AT_SYNC {
            self.secrets.add(value);
        }
    }

    pub fn into_secrets(self) -> Secrets {
        self.secrets
    }
}

impl Source<'_> {
    pub fn is_offline(&self) -> bool {
        matches!(self.input, Input::Offline)
    }

    pub fn problem(&self, fault: &str) -> Problem {
        let message = format!("Secret {}/{} {fault}", self.unit.id.namespace(), self.name);
        self.unit.root.problem_at(self.pointer, message)
    }

    /// `None` if the Secret has no such key, or nothing in it.
    pub fn optional(&self, key: &str) -> Result<Option<String>, Problem> {
        let secret = match &self.input {
            Input::Offline => return Ok(Some(KNOWN_AT_SYNC.into())),
            Input::Pending => return Err(self.problem("has not been read yet")),
            Input::Absent => return Err(self.problem("is neither in git nor on the management cluster")),
            Input::Present(secret) => secret,
        };
        let value = match (secret["stringData"][key].as_str(), secret["data"][key].as_str()) {
            (Some(plain), _) => Some(plain.to_owned()),
            (None, Some(encoded)) => {
                let text = STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                Some(text.ok_or_else(|| self.problem(&format!("has no base64-encoded text under {key:?}")))?)
            }
            (None, None) => None,
        };
        Ok(value.filter(|value| !value.is_empty()))
    }

    pub fn required(&self, key: &str) -> Result<String, Problem> {
        self.optional(key)?.ok_or_else(|| self.problem(&format!("lacks the key {key:?}")))
    }
}
