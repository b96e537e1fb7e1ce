//! Bytes to documents: decoding, the limits, aliases, merge keys and duplicate keys.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use granit_parser::{Event, Marker, Parser, ScalarStyle, Tag};
use rayon::prelude::*;

use super::Document;
use super::node::{Kind, Node, close_collection, open_collection, push_scalar};
use crate::model::Problem;

pub const MAX_FILE_BYTES: usize = 64 << 20;
pub const MAX_DEPTH: usize = 100;
/// Anchors and aliases may copy this much, plus `ALIAS_FACTOR` times the text's size, up to `MAX_ALIAS_BYTES`.
const ALIAS_BYTES: usize = 1 << 20;
const ALIAS_FACTOR: usize = 20;
const MAX_ALIAS_BYTES: usize = 128 << 20;
/// A file is parsed in parallel, in runs of documents of about this size.
const RUN_BYTES: usize = 256 << 10;
/// More faults in one document would only repeat the first ones.
const MAX_FAULTS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrecy {
    Open,
    Decrypted,
}

/// UTF-8, or what a byte order mark says. The flag tells whether some bytes were not valid and have been replaced.
pub fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (text, malformed)
}

/// The documents of a file, less the empty ones.
pub fn parse(file: &str, bytes: &[u8], secrecy: Secrecy) -> Result<Vec<Document>, Problem> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Problem::in_file(file, format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let (text, malformed) = decode(bytes);
    let bad = if malformed { text.find(char::REPLACEMENT_CHARACTER) } else { text.find('\0') };
    if let Some(offset) = bad {
        let (line, last) = text[..offset].split('\n').enumerate().last().unwrap_or_default();
        let message = "the file is neither UTF-8 text, nor UTF-16 with a byte order mark";
        return Err(problem(file, (line + 1, last.chars().count() + 1), message));
    }
    let file = Arc::<str>::from(file);
    let runs = runs(&text);
    let budget_per_byte = (ALIAS_BYTES + ALIAS_FACTOR * text.len()).min(MAX_ALIAS_BYTES) / text.len().max(1);
    let parse_run = |&(lines_before, run): &(usize, &str)| {
        Builder::new(&file, secrecy, lines_before, budget_per_byte * run.len()).documents(run)
    };
    let parsed: Vec<_> = match runs.as_slice() {
        [only] => return parse_run(only),
        several => several.par_iter().map(parse_run).collect(),
    };
    Ok(parsed.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
}

/// Cuts before `---` lines, which end a document wherever they stand. Each run comes with the lines before it.
fn runs(mut text: &str) -> Vec<(usize, &str)> {
    let (mut runs, mut lines) = (Vec::new(), 0);
    // A directive belongs to the document after it.
    if text.len() > RUN_BYTES && !text.starts_with('%') && !text.contains("\n%") {
        let marker = if text.contains("\n---\r\n") { "\n---\r\n" } else { "\n---\n" };
        while let Some(found) = text.get(text.ceil_char_boundary(RUN_BYTES)..).and_then(|rest| rest.find(marker)) {
            let (run, rest) = text.split_at(text.ceil_char_boundary(RUN_BYTES) + found + 1);
            runs.push((lines, run));
            lines += run.bytes().filter(|byte| *byte == b'\n').count();
            text = rest;
        }
    }
    runs.push((lines, text));
    runs
}

type Position = (usize, usize);

fn problem(file: &str, (line, column): Position, message: impl Into<String>) -> Problem {
    Problem { line: line as u32, column: column as u32, ..Problem::in_file(file, message) }
}

/// A list or mapping whose end has not come yet.
struct Open {
    kind: Kind,
    start: usize,
    body: usize,
    anchor: usize,
    /// Levels of collections below this one.
    height: usize,
    children: usize,
    /// Where this mapping's keys start in `Builder::keys`.
    first_key: usize,
    merges: bool,
}

struct Builder<'a> {
    file: &'a Arc<str>,
    secrecy: Secrecy,
    lines_before: usize,
    /// Bytes that anchors and aliases may still copy.
    budget: usize,
    tape: Vec<u8>,
    open: Vec<Open>,
    /// Hashes of the keys of the open mappings. Only a repeated one makes a mapping worth a second look.
    keys: Vec<u64>,
    /// Each anchor's node and height.
    anchors: HashMap<usize, (Vec<u8>, usize)>,
    faults: Vec<Problem>,
}

impl<'a> Builder<'a> {
    fn new(file: &'a Arc<str>, secrecy: Secrecy, lines_before: usize, budget: usize) -> Self {
        let (tape, open, keys, anchors, faults) = Default::default();
        Self { file, secrecy, lines_before, budget, tape, open, keys, anchors, faults }
    }

    fn documents(mut self, text: &str) -> Result<Vec<Document>, Problem> {
        let options = granit_parser::options! { emit_comments: false };
        let mut documents = Vec::new();
        for event in Parser::new_from_str_with_options(text, options) {
            let (event, span) = event.map_err(|error| {
                let hint = likely_cause(text);
                problem(self.file, self.position(error.marker()), format!("invalid YAML: {}{hint}", error.info()))
            })?;
            let at = self.position(&span.start);
            match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    let start = self.tape.len();
                    // The parser spells an omitted value `~`.
                    let omitted = style.is_omitted();
                    self.scalar(if omitted { "" } else { &value }, style, tag.as_deref(), at);
                    self.finish_node(start, anchor_id, 0, at)?;
                }
                Event::Alias { anchor_id, .. } => self.alias(anchor_id, at)?,
                Event::SequenceStart { anchor_id, .. } => self.begin(Kind::List, anchor_id, at)?,
                Event::MappingStart { anchor_id, .. } => self.begin(Kind::Mapping, anchor_id, at)?,
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.end(at)?,
                Event::DocumentEnd { .. } => documents.extend(self.take_document()),
                _ => {}
            }
        }
        Ok(documents)
    }

    fn position(&self, marker: &Marker) -> Position {
        (self.lines_before + marker.line(), marker.col() + 1)
    }

    fn fault(&mut self, at: Position, message: impl Into<String>) {
        if self.faults.len() < MAX_FAULTS {
            self.faults.push(problem(self.file, at, message));
        }
    }

    fn scalar(&mut self, text: &str, style: ScalarStyle, tag: Option<&Tag>, at: Position) {
        let mut text = Cow::Borrowed(text);
        let kind = match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")).as_ref().map(Option::as_deref) {
            None if style.is_plain() => Kind::Bare,
            None | Some(Some("str" | "timestamp")) => Kind::Quoted,
            Some(Some("int" | "float" | "bool" | "null" | "merge")) => Kind::Bare,
            Some(Some("binary")) => {
                match STANDARD.decode(text.split_whitespace().collect::<String>()).map(String::from_utf8) {
                    Ok(Ok(decoded)) => text = Cow::Owned(decoded),
                    _ => self.fault(at, "a !!binary value must be UTF-8 text in base64"),
                }
                Kind::Quoted
            }
            Some(_) => {
                self.fault(at, "YAML tags are not supported; put quotes around a value that starts with \"!\"");
                Kind::Quoted
            }
        };
        push_scalar(&mut self.tape, kind, at, &text);
    }

    fn alias(&mut self, anchor: usize, at: Position) -> Result<(), Problem> {
        let Some((node, height)) = self.anchors.get(&anchor) else {
            return Err(problem(self.file, at, "an alias cannot stand inside its own anchor"));
        };
        let (start, height) = (self.tape.len(), *height);
        self.tape.extend_from_slice(node);
        self.spend(self.tape.len() - start, at)?;
        self.check_depth(height, at)?;
        self.finish_node(start, 0, height, at)
    }

    fn spend(&mut self, bytes: usize, at: Position) -> Result<(), Problem> {
        let message = "anchors and aliases expand too far for a file of this size";
        self.budget = self.budget.checked_sub(bytes).ok_or_else(|| problem(self.file, at, message))?;
        Ok(())
    }

    fn check_depth(&self, height: usize, at: Position) -> Result<(), Problem> {
        if self.open.len() + height > MAX_DEPTH {
            return Err(problem(self.file, at, format!("nested more than {MAX_DEPTH} levels deep")));
        }
        Ok(())
    }

    fn begin(&mut self, kind: Kind, anchor: usize, at: Position) -> Result<(), Problem> {
        self.check_depth(1, at)?;
        let start = self.tape.len();
        let body = open_collection(&mut self.tape, kind, at);
        let first_key = self.keys.len();
        self.open.push(Open { kind, start, body, anchor, height: 0, children: 0, first_key, merges: false });
        Ok(())
    }

    fn end(&mut self, at: Position) -> Result<(), Problem> {
        let Some(open) = self.open.pop() else { return Ok(()) };
        close_collection(&mut self.tape, open.body);
        let keys = &mut self.keys[open.first_key..];
        keys.sort_unstable();
        if open.merges || keys.array_windows().any(|[a, b]| a == b) {
            self.rewrite_mapping(&open);
        }
        self.keys.truncate(open.first_key);
        self.finish_node(open.start, open.anchor, open.height + 1, at)
    }

    /// Notes the node from `start` to the tape's end with its anchor and its parent.
    fn finish_node(&mut self, start: usize, anchor: usize, height: usize, at: Position) -> Result<(), Problem> {
        if anchor != 0 {
            self.spend(self.tape.len() - start, at)?;
            self.anchors.insert(anchor, (self.tape[start..].to_vec(), height));
        }
        let Some(parent) = self.open.last_mut() else { return Ok(()) };
        parent.height = parent.height.max(height);
        parent.children += 1;
        if parent.kind == Kind::Mapping && parent.children % 2 == 1 {
            let key = Node::first(str::from_utf8(&self.tape[start..]).unwrap_or_default());
            parent.merges |= is_merge_key(key);
            self.keys.push(xxhash_rust::xxh3::xxh3_64(key.body.as_bytes()));
            if height > 0 {
                let message = "a key must be text; if this is a {{ template }}, render it first or exclude the file";
                return Err(problem(self.file, position_of(key), message));
            }
        }
        Ok(())
    }

    /// Writes the mapping at the tape's end again, with its merge keys resolved and each key once.
    fn rewrite_mapping(&mut self, open: &Open) {
        let written = String::from_utf8_lossy(&self.tape[open.start..]).into_owned();
        let mapping = Node::first(&written);
        let mut own = HashMap::new();
        let mut entries = Vec::new();
        for (key, value) in mapping.pairs().filter(|(key, _)| !is_merge_key(*key)) {
            let (first, _, _) = *own.entry(key.body).or_insert((key, value, entries.len()));
            if own.len() > entries.len() {
                entries.push((key, value));
            } else {
                self.fault(
                    position_of(key),
                    format!("duplicate key {:?}, first given on line {}", key.body, first.line),
                );
            }
        }
        let mut merged = HashMap::new();
        let mut own_before = 0;
        for (merge_key, sources) in mapping.pairs() {
            if !is_merge_key(merge_key) {
                own_before += 1;
                continue;
            }
            let mut seen = std::collections::HashSet::new();
            for source in sources.items().chain((!sources.is_list()).then_some(sources)) {
                if !source.is_mapping() {
                    self.fault(position_of(merge_key), "\"<<\" merges a mapping or a list of mappings");
                }
                for (key, value) in source.pairs().filter(|(key, _)| seen.insert(key.body)) {
                    // kubectl lets `<<` override the keys above it, and kustomize does not.
                    let above = match own.get(key.body) {
                        Some((_, given, index)) => (*index < own_before).then_some(*given),
                        None => merged.insert(key.body, value).or_else(|| {
                            entries.push((key, value));
                            None
                        }),
                    };
                    if above.is_some_and(|given| given.fingerprint() != value.fingerprint()) {
                        let message = format!(
                            "{:?} is given both above \"<<\" and by it, and tools disagree on which counts; \
                             put one \"<<\" first in the mapping",
                            key.body
                        );
                        self.fault(position_of(merge_key), message);
                    }
                }
            }
        }
        self.tape.truncate(open.body);
        for node in entries.into_iter().flat_map(<[Node; 2]>::from) {
            self.tape.extend_from_slice(node.tape().as_bytes());
        }
        close_collection(&mut self.tape, open.body);
    }

    fn take_document(&mut self) -> Option<Document> {
        let tape = Box::<str>::from(str::from_utf8(&self.tape).unwrap_or_default());
        self.tape.clear();
        self.anchors.clear();
        let faults = std::mem::take(&mut self.faults);
        (!Node::first(&tape).is_null()).then(|| Document::new(self.file.clone(), tape, self.secrecy, faults))
    }
}

/// What the parser's own message would not tell.
fn likely_cause(text: &str) -> &'static str {
    let mut causes = text.lines().map(|line| match line {
        _ if line.starts_with("<<<<<<< ") => "; the file has the markers of a merge conflict",
        _ if line.starts_with("```") => "; the file has a Markdown code fence",
        _ if line.contains(":\u{a0}") || line.starts_with('\u{a0}') => "; the file has no-break spaces (U+00A0)",
        _ => "",
    });
    causes.find(|cause| !cause.is_empty()).unwrap_or_default()
}

fn is_merge_key(key: Node<'_>) -> bool {
    key.kind == Kind::Bare && key.body == "<<"
}

fn position_of(node: Node<'_>) -> Position {
    (node.line as usize, node.column as usize)
}
