//! What plumbline's own documents have in common.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::yaml::Document;
use crate::model::{Problem, Selector};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[expect(dead_code, reason = "the header is only checked")]
struct Envelope<Spec> {
    api_version: String,
    kind: String,
    #[serde(default)]
    metadata: Map<String, Value>,
    spec: Spec,
}

pub(super) fn read_spec<Spec: DeserializeOwned + JsonSchema + 'static>(
    document: &Document,
) -> Result<Spec, Vec<Problem>> {
    document.read::<Envelope<Spec>>().map(|envelope| envelope.spec)
}

/// Gathers the problems of one document, so that all of them are reported.
pub(super) struct Checks<'a> {
    document: &'a Document,
    problems: Vec<Problem>,
}

impl<'a> Checks<'a> {
    pub fn of(document: &'a Document) -> Self {
        Self { document, problems: Vec::new() }
    }

    pub fn accept<T>(&mut self, pointer: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.problems.push(self.document.problem_at(pointer, message))).ok()
    }

    pub fn require(&mut self, holds: bool, pointer: &str, message: &str) {
        self.accept(pointer, if holds { Ok(()) } else { Err(message.to_owned()) });
    }

    pub fn selector(&mut self, pointer: &str, selector: &Selector) {
        self.accept(pointer, selector.check());
    }

    pub fn finish<T>(self, value: T) -> Result<T, Vec<Problem>> {
        if self.problems.is_empty() { Ok(value) } else { Err(self.problems) }
    }
}

/// A DNS label, as a namespace's name must be.
pub fn is_dns_label(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
        && !name.starts_with('-')
        && !name.ends_with('-')
}
