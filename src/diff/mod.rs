//! The three-way merge of one object, and the patch that carries it out. Knows nothing of Cluster API: what is
//! particular to a kind comes in through [`Rules`].

mod base;
mod merge;
mod owners;
mod patch;
mod schema;
mod spelling;
#[cfg(test)]
mod tests;

pub use base::{Base, BaseError, Mark};
pub use merge::{Merge, Merged};
pub use owners::Owners;
pub use patch::{apply_changes, guarded_patch};
pub use schema::Schema;
use serde_json::Value;
pub use spelling::is_empty;

use crate::model::FieldPath;

/// How a field departs from the plain three-way rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Plain,
    /// Keeps its live value when git does not declare it, or stops to.
    Sticky,
    /// An operator's lever: a change in git is written, and any other is left alone.
    Lever,
    /// Written only while it is absent.
    CreateOnly,
    /// A default of plumbline's own: an adopted object keeps what it has.
    BuiltIn,
    /// Never written after the object is created.
    Ignored,
}

pub trait Rules {
    fn treatment(&self, path: &FieldPath) -> Treatment;

    /// The field that identifies this list's entries, whatever the server's schema says. Their order means nothing.
    fn list_key(&self, path: &FieldPath) -> Option<&'static str>;

    /// Whether an empty value here differs from an absent one.
    fn emptiness_matters(&self, path: &FieldPath) -> bool;

    /// Whether a map that git drops may hold other people's fields, and so is emptied field by field.
    fn is_shared_map(&self, path: &FieldPath) -> bool;

    /// Whether an undeclared field that `manager` added is drift.
    fn is_intrusion(&self, path: &FieldPath, manager: &str) -> bool;

    /// Whether two different values mean the same. Asked at adoption only.
    fn means_the_same(&self, path: &FieldPath, desired: &Value, live: &Value) -> bool;
}
