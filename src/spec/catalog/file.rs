//! One file's entries, and how much of it can be trusted.

use std::sync::Arc;

use rayon::prelude::*;

use super::entry::{Entry, Scopes};
use super::header::PLUMBLINE;
use crate::model::{FileContent, Problem};
use crate::spec::yaml::{self, Document, Secrecy};

#[derive(Default)]
pub(super) struct File {
    /// In the order of the text, then the stale ones.
    pub entries: Vec<Arc<Entry>>,
    pub problems: Vec<Problem>,
    /// Why the file may hold more than `entries`.
    pub damage: Option<Damage>,
}

#[derive(Clone)]
pub(super) struct Damage {
    pub problem: Arc<Problem>,
    /// Some of it could not even be identified, so it may belong to any cluster nearby.
    pub stops_folder: bool,
    pub may_hold_fleet: bool,
    /// A Release or ClusterPatch, without which clusters would be rendered differently.
    pub may_hold_inputs: bool,
}

impl File {
    /// `None` for a removed file.
    pub fn read(path: &str, content: FileContent, scopes: &Scopes<'_>) -> Option<Self> {
        let (bytes, secrecy) = match content {
            FileContent::Text(bytes) => (bytes, Secrecy::Open),
            FileContent::Decrypted(bytes) => (bytes, Secrecy::Decrypted),
            FileContent::Unreadable(problem) => return Some(Self::new(Vec::new(), vec![problem], b"")),
            FileContent::Removed => return None,
        };
        let documents = match yaml::parse(path, &bytes, secrecy) {
            Ok(documents) => documents,
            Err(problem) => return Some(Self::new(Vec::new(), vec![problem], &bytes)),
        };
        let (mut objects, mut unidentified, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        documents.into_iter().for_each(|document| unwrap_lists(document, &mut objects, &mut unidentified));
        let read: Vec<_> = objects.into_par_iter().with_min_len(64).map(|object| Entry::read(object, scopes)).collect();
        for entry in read {
            match entry {
                Ok(entry) => entries.extend(entry.map(Arc::new)),
                Err(problem) => unidentified.push(problem),
            }
        }
        Some(Self::new(entries, unidentified, &bytes))
    }

    fn new(entries: Vec<Arc<Entry>>, unidentified: Vec<Problem>, bytes: &[u8]) -> Self {
        // Duplicate keys are also what a forgotten `---` looks like, and that hides a document.
        let fault = || entries.iter().find_map(|entry| entry.document.faults().first());
        let damage = unidentified.first().or_else(fault).map(|problem| {
            let (text, _) = yaml::decode(bytes.get(..yaml::MAX_FILE_BYTES).unwrap_or(bytes));
            let hides = |kind: &str| {
                let found = entries.iter().filter(|entry| entry.key.is(PLUMBLINE, kind)).count();
                text.contains("plumbline.dev/v") && kind_lines(&text, kind) > found
            };
            Damage {
                problem: Arc::new(problem.clone()),
                stops_folder: !unidentified.is_empty(),
                may_hold_fleet: hides("Fleet"),
                may_hold_inputs: hides("Release") || hides("ClusterPatch"),
            }
        });
        let mut problems = unidentified;
        problems.extend(entries.iter().flat_map(|entry| entry.problems()).cloned());
        Self { entries, problems, damage }
    }

    /// The same documents under other scopes.
    pub fn read_again(&self, scopes: &Scopes<'_>) -> Self {
        let read = |before: &Arc<Entry>| match Entry::read(before.document.clone(), scopes) {
            Ok(Some(entry)) => Arc::new(Entry { stale: before.stale.clone(), ..entry }),
            _ => before.clone(),
        };
        Self {
            entries: self.entries.iter().map(read).collect(),
            problems: self.problems.clone(),
            damage: self.damage.clone(),
        }
    }

    /// Remembers entries that a damaged file may still hold.
    pub fn keep(&mut self, entries: impl Iterator<Item = Arc<Entry>>) {
        if let Some(damage) = &self.damage {
            let stale = |entry: Arc<Entry>| Entry { stale: Some(damage.problem.clone()), ..Entry::clone(&entry) };
            self.entries.extend(entries.map(stale).map(Arc::new));
        }
    }
}

fn kind_lines(text: &str, kind: &str) -> usize {
    let names_kind = |line: &&str| {
        let mut words = line.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        words.any(|word| word == "kind") && words.next() == Some(kind)
    };
    text.lines().filter(names_kind).count()
}

fn unwrap_lists(document: Document, objects: &mut Vec<Document>, problems: &mut Vec<Problem>) {
    match document.root().get("items") {
        Some(items) if document.kind().ends_with("List") && (items.is_list() || items.is_null()) => {
            problems.extend_from_slice(document.faults());
            items.items().for_each(|item| unwrap_lists(document.part(item), objects, problems));
        }
        _ => objects.push(document),
    }
}

pub(super) fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}
