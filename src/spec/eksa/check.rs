//! A place in a spec at which checks report, and the checks that several kinds share.

use std::cell::RefCell;
use std::fmt::{self, Display};
use std::net::IpAddr;

use base64::{Engine as _, engine::general_purpose::STANDARD};

use super::units::duration;
use crate::model::{Labels, Problem, check_label};
use crate::spec::yaml::Document;

#[derive(Clone, Copy)]
enum Step<'a> {
    /// One or more field names, joined by dots.
    Fields(&'a str),
    Key(&'a str),
    Index(usize),
}

/// A path is put together only when there is something to report, so a valid spec costs no allocation.
#[derive(Clone, Copy)]
pub struct At<'a> {
    document: &'a Document,
    problems: &'a RefCell<Vec<Problem>>,
    parent: Option<&'a At<'a>>,
    step: Step<'a>,
}

impl<'a> At<'a> {
    pub fn new(document: &'a Document, fields: &'a str, problems: &'a RefCell<Vec<Problem>>) -> Self {
        Self { document, problems, parent: None, step: Step::Fields(fields) }
    }

    pub fn field(&'a self, fields: &'a str) -> Self {
        Self { parent: Some(self), step: Step::Fields(fields), ..*self }
    }

    pub fn key(&'a self, key: &'a str) -> Self {
        Self { parent: Some(self), step: Step::Key(key), ..*self }
    }

    pub fn index(&'a self, index: usize) -> Self {
        Self { parent: Some(self), step: Step::Index(index), ..*self }
    }

    /// Runs `check` on each entry of the list in `field`.
    pub fn each<T>(&self, field: &str, entries: impl IntoIterator<Item = T>, mut check: impl FnMut(T, At)) {
        let list = self.field(field);
        entries.into_iter().enumerate().for_each(|(index, entry)| check(entry, list.index(index)));
    }

    fn pointer(&self) -> String {
        let token = match self.step {
            Step::Fields(fields) => fields.replace('.', "/"),
            Step::Key(key) => key.replace('~', "~0").replace('/', "~1"),
            Step::Index(index) => index.to_string(),
        };
        format!("{}/{token}", self.parent.map(Self::pointer).unwrap_or_default())
    }

    fn problem(&self, message: impl Display) -> Problem {
        self.document.problem_at(&self.pointer(), format!("{self} {message}"))
    }

    /// `message` continues a sentence that starts with this field's path.
    pub fn error(&self, message: impl Display) {
        self.problems.borrow_mut().push(self.problem(message));
    }

    pub fn warn(&self, message: impl Display) {
        self.problems.borrow_mut().push(self.problem(message).into_warning());
    }

    /// Returns `holds`, so that further checks can depend on it.
    pub fn must(&self, holds: bool, otherwise: impl Display) -> bool {
        if !holds {
            self.error(otherwise);
        }
        holds
    }

    pub fn no_effect(&self, is_given: bool, reason: impl Display) {
        if is_given {
            self.warn(format_args!("has no effect: {reason}"));
        }
    }

    pub fn required(&self, text: &str) -> bool {
        self.must(!text.is_empty(), "is required")
    }

    pub fn one_of(&self, text: &str, allowed: &[&str]) -> bool {
        let is_allowed = allowed.contains(&text);
        if !is_allowed {
            self.error(format_args!("must be one of {}", allowed.join(", ")));
        }
        is_allowed
    }

    /// For text that Cluster API puts into a machine's boot configuration as it is, where nothing can escape it.
    pub fn boot_text(&self, text: &str) -> bool {
        self.must(!text.contains(char::is_control), "must be one line, without control characters")
            && self.no_jinja(text)
    }

    fn no_jinja(&self, text: &str) -> bool {
        self.must(!has_jinja(text), "must not contain {{, {% or {#, which cloud-init would run as a template")
    }

    pub fn host(&self, text: &str) -> bool {
        self.required(text) && self.must(is_host(text), "must be a host name or an IP address, without scheme or port")
    }

    /// For text that becomes part of an object's name.
    pub fn name(&self, text: &str) -> bool {
        let is_name = text.split('.').all(|part| is_word(part, "-")) && !text.contains(char::is_uppercase);
        self.required(text)
            && self
                .must(is_name, "must be lower-case letters, digits and '-', and start and end with a letter or digit")
    }

    pub fn duration(&self, text: &str) {
        self.must(text.is_empty() || duration(text).is_some(), "must be a duration such as 90s or 10m");
    }

    pub fn label(&self, key: &str, value: &str) {
        if let Err(fault) = check_label(key, value) {
            self.error(format_args!("is not valid: {fault}"));
        }
    }

    pub fn labels(&self, labels: &Labels) {
        for (key, value) in labels {
            self.key(key).label(key, value);
        }
    }

    pub fn certificates(&self, text: &str) {
        let decodes = |block: &str| {
            let body = block.split_once("-----END CERTIFICATE-----").map(|(body, _)| body.split_whitespace());
            body.is_some_and(|lines| STANDARD.decode(lines.collect::<String>()).is_ok_and(|der| !der.is_empty()))
        };
        let mut blocks = text.split("-----BEGIN CERTIFICATE-----").skip(1).peekable();
        self.must(blocks.peek().is_some() && blocks.all(decodes), "must be certificates in PEM form");
        self.no_jinja(text);
    }

    /// Reports each name that an earlier entry of the list in `field` has too.
    pub fn unique<'n>(&self, field: &str, names: impl IntoIterator<Item = &'n str>) {
        let mut seen = std::collections::BTreeSet::new();
        self.each(field, names, |name, at| {
            at.must(name.is_empty() || seen.insert(name), "repeats an earlier entry");
        });
    }
}

impl Display for At<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.parent, self.step) {
            (Some(parent), Step::Fields(fields)) => write!(f, "{parent}.{fields}"),
            (Some(parent), Step::Key(key)) => write!(f, "{parent}[{key:?}]"),
            (Some(parent), Step::Index(index)) => write!(f, "{parent}[{index}]"),
            (None, Step::Fields(name) | Step::Key(name)) => f.write_str(name),
            (None, Step::Index(index)) => write!(f, "[{index}]"),
        }
    }
}

/// cloud-init runs the whole boot configuration as a Jinja template.
pub fn has_jinja(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|opener| text.contains(opener))
}

/// 1 to 63 letters and digits, with `inner` allowed between them.
fn is_word(text: &str, inner: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || inner.contains(c))
}

fn is_domain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|label| is_word(label, "-_"))
}

pub fn is_host(text: &str) -> bool {
    is_domain(text.strip_suffix('.').unwrap_or(text)) || text.parse::<IpAddr>().is_ok()
}

pub fn is_port(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit()) && text.parse::<u16>().is_ok_and(|port| port > 0)
}
