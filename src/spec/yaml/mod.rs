//! YAML and JSON as kubectl reads them, with the position of every node and the text of every scalar as typed.
//!
//! Places in a document are JSON Pointers (`/spec/workers/0/name`). Their keys match in another letter case where the
//! exact one is absent.

mod node;
mod parse;
mod scalar;
mod shape;
#[cfg(test)]
mod tests;
mod text_fields;
mod typed;

use std::fmt;
use std::sync::Arc;

pub use node::Node;
pub use parse::{MAX_DEPTH, MAX_FILE_BYTES, Secrecy, decode, parse};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use typed::KeyCase;

use crate::model::Problem;

/// One document, with aliases and merge keys resolved. About as large as its text, and cheap to clone.
#[derive(Clone)]
pub struct Document(Arc<Parsed>);

struct Parsed {
    file: Arc<str>,
    tape: Box<str>,
    fingerprint: u64,
    secrecy: Secrecy,
    faults: Box<[Problem]>,
}

impl Document {
    fn new(file: Arc<str>, tape: Box<str>, secrecy: Secrecy, faults: Vec<Problem>) -> Self {
        let fingerprint = Node::first(&tape).fingerprint();
        Self(Arc::new(Parsed { file, tape, fingerprint, secrecy, faults: faults.into() }))
    }

    /// `node`, which lies in this document, as a document of its own. The faults stay with the whole.
    pub fn part(&self, node: Node<'_>) -> Self {
        Self::new(self.0.file.clone(), node.tape().into(), self.0.secrecy, Vec::new())
    }

    /// Whether `other` is a clone of this very document.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn file(&self) -> &str {
        &self.0.file
    }

    /// For looking at a few fields without building a value.
    pub fn root(&self) -> Node<'_> {
        Node::first(&self.0.tape)
    }

    /// The scalar at `pointer`, as typed; `None` for null.
    pub fn text_at(&self, pointer: &str) -> Option<&str> {
        self.root().at(pointer)?.text()
    }

    pub fn api_version(&self) -> &str {
        self.text_at("/apiVersion").unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.text_at("/kind").unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.text_at("/metadata/name").unwrap_or_default()
    }

    /// Came from an encrypted file: none of its values may be shown.
    pub fn is_sensitive(&self) -> bool {
        self.0.secrecy == Secrecy::Decrypted
    }

    /// Equal for documents that differ only in comments, layout, key order and place. Never stored.
    pub fn fingerprint(&self) -> u64 {
        self.0.fingerprint
    }

    /// Duplicate keys and the like: errors that did not stop the parser.
    pub fn faults(&self) -> &[Problem] {
        &self.0.faults
    }

    /// The document as kubectl reads it, except that a bare scalar where Kubernetes wants text is the text as typed.
    pub fn value(&self) -> Value {
        text_fields::manifest_value(self.root())
    }

    /// An error at `pointer`, or at the nearest place above it that exists.
    pub fn problem_at(&self, pointer: &str, message: impl Into<String>) -> Problem {
        self.problem_on(self.root().nearest(pointer), message)
    }

    pub fn problem_on(&self, node: Node<'_>, message: impl Into<String>) -> Problem {
        Problem { line: node.line, column: node.column, ..Problem::in_file(self.file(), message) }
    }

    /// The whole document as a `T`, or every unknown field, missing field and wrong type in it.
    ///
    /// `T`'s schema decides: a struct refuses unknown fields, a string takes any scalar as typed, a null field counts
    /// as absent, and a `Value` takes anything. `serde(alias)` is not in the schema and has no effect.
    pub fn read<T: DeserializeOwned + JsonSchema + 'static>(&self) -> Result<T, Vec<Problem>> {
        self.read_at("", KeyCase::Exact)
    }

    /// Like [`Self::read`], for the part at `pointer`. An absent part reads like an empty mapping.
    pub fn read_at<T>(&self, pointer: &str, case: KeyCase) -> Result<T, Vec<Problem>>
    where
        T: DeserializeOwned + JsonSchema + 'static,
    {
        typed::read(self, pointer, case)
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Document({}:{})", self.file(), self.root().line)
    }
}
