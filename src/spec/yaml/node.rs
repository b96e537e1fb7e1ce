//! The tape that holds a document, and a view of one node on it.
//!
//! A node is its kind, line, column and body length, then its body: a scalar's text, a list's entries, or a mapping's
//! keys and values in turn. Numbers are written six bits to an ASCII byte, so the whole tape is a `str`.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::scalar::{Scalar, resolve};
use crate::model::Labels;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A scalar without quotes, whose type follows from its text.
    Bare,
    Quoted,
    List,
    Mapping,
}

const DIGIT: u8 = 0x3f;
const MORE: u8 = 0x40;
/// A collection's length is filled in afterwards, in this many bytes.
const LENGTH_BYTES: usize = 5;

fn push_number(tape: &mut Vec<u8>, mut number: usize) {
    while number > usize::from(DIGIT) {
        tape.push(number as u8 & DIGIT | MORE);
        number >>= 6;
    }
    tape.push(number as u8);
}

pub(super) fn push_scalar(tape: &mut Vec<u8>, kind: Kind, (line, column): (usize, usize), text: &str) {
    for number in [kind as usize, line, column, text.len()] {
        push_number(tape, number);
    }
    tape.extend_from_slice(text.as_bytes());
}

/// Returns where the body starts, for [`close_collection`].
pub(super) fn open_collection(tape: &mut Vec<u8>, kind: Kind, (line, column): (usize, usize)) -> usize {
    for number in [kind as usize, line, column] {
        push_number(tape, number);
    }
    tape.extend([0; LENGTH_BYTES]);
    tape.len()
}

pub(super) fn close_collection(tape: &mut [u8], body: usize) {
    let length = tape.len() - body;
    for (index, byte) in tape[body - LENGTH_BYTES..body].iter_mut().enumerate() {
        *byte = (length >> (6 * index)) as u8 & DIGIT | if index + 1 < LENGTH_BYTES { MORE } else { 0 };
    }
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub(super) kind: Kind,
    pub line: u32,
    pub column: u32,
    pub(super) body: &'a str,
    tape: &'a str,
}

impl<'a> Node<'a> {
    /// The node that `tape` starts with.
    pub(super) fn first(tape: &'a str) -> Self {
        let mut read = 0;
        let mut number = || {
            let (mut number, mut shift) = (0, 0);
            while let Some(byte) = tape.as_bytes().get(read) {
                read += 1;
                number |= u32::from(byte & DIGIT) << shift;
                shift += 6;
                if byte & MORE == 0 {
                    break;
                }
            }
            number
        };
        let kind = match number() {
            0 => Kind::Bare,
            1 => Kind::Quoted,
            2 => Kind::List,
            _ => Kind::Mapping,
        };
        let (line, column, length) = (number(), number(), number() as usize);
        Self { kind, line, column, body: &tape[read..read + length], tape: &tape[..read + length] }
    }

    pub(super) fn tape(self) -> &'a str {
        self.tape
    }

    pub fn is_mapping(self) -> bool {
        self.kind == Kind::Mapping
    }

    pub fn is_list(self) -> bool {
        self.kind == Kind::List
    }

    pub fn is_null(self) -> bool {
        self.kind == Kind::Bare && matches!(self.body, "" | "~" | "null" | "Null" | "NULL")
    }

    /// A scalar as typed; `None` for null and for collections.
    pub fn text(self) -> Option<&'a str> {
        (!self.is_mapping() && !self.is_list() && !self.is_null()).then_some(self.body)
    }

    /// What kubectl takes a scalar for.
    pub(super) fn scalar(self) -> Option<Scalar> {
        match self.kind {
            Kind::Bare => Some(resolve(self.body)),
            Kind::Quoted => Some(Scalar::Text),
            Kind::List | Kind::Mapping => None,
        }
    }

    /// A list's entries; nothing for any other node.
    pub fn items(self) -> impl Iterator<Item = Node<'a>> {
        siblings(if self.is_list() { self.body } else { "" })
    }

    /// A mapping's keys and values; nothing for any other node.
    pub fn entries(self) -> impl Iterator<Item = (&'a str, Node<'a>)> {
        self.pairs().map(|(key, value)| (key.body, value))
    }

    pub(super) fn pairs(self) -> impl Iterator<Item = (Node<'a>, Node<'a>)> {
        let mut nodes = siblings(if self.is_mapping() { self.body } else { "" });
        std::iter::from_fn(move || Some((nodes.next()?, nodes.next()?)))
    }

    /// The value of `key`, or else of that key in another letter case.
    pub fn get(self, key: &str) -> Option<Self> {
        self.pair(key).map(|(_, value)| value)
    }

    fn pair(self, key: &str) -> Option<(Self, Self)> {
        let mut other_case = None;
        for pair in self.pairs().filter(|(name, _)| name.body.eq_ignore_ascii_case(key)) {
            if pair.0.body == key {
                return Some(pair);
            }
            other_case = Some(pair);
        }
        other_case
    }

    /// One step of a pointer: the node that stands for the place (a key, or a list entry), and its value.
    fn step(self, token: &str) -> Option<(Self, Self)> {
        if self.is_list() {
            self.items().nth(token.parse().ok()?).map(|item| (item, item))
        } else if token.contains('~') {
            self.pair(&token.replace("~1", "/").replace("~0", "~"))
        } else {
            self.pair(token)
        }
    }

    pub fn at(self, pointer: &str) -> Option<Self> {
        pointer.split('/').skip(1).try_fold(self, |node, token| Some(node.step(token)?.1))
    }

    /// Where to point for `pointer`: at a scalar itself, else at the last key on the way that exists.
    pub(super) fn nearest(self, pointer: &str) -> Self {
        let (mut place, mut node) = (self, self);
        for token in pointer.split('/').skip(1) {
            match node.step(token) {
                Some(next) => (place, node) = next,
                None => return place,
            }
        }
        if node.text().is_some() { node } else { place }
    }

    /// A mapping of scalars, as typed.
    pub fn labels(self) -> Labels {
        let scalars = self.entries().filter(|(_, value)| value.scalar().is_some());
        scalars.map(|(key, value)| (key.to_owned(), value.body.to_owned())).collect()
    }

    pub fn fingerprint(self) -> u64 {
        let mix = |hash: u64, seed: u64| xxh3_64_with_seed(&hash.to_le_bytes(), seed);
        match self.kind {
            Kind::List => self.items().fold(2, |hash, item| mix(item.fingerprint(), hash)),
            Kind::Mapping => {
                let entries = self.entries().map(|(key, value)| xxh3_64_with_seed(key.as_bytes(), value.fingerprint()));
                mix(entries.fold(0, u64::wrapping_add), 3)
            }
            Kind::Bare | Kind::Quoted => {
                xxh3_64_with_seed(self.body.as_bytes(), u64::from(self.scalar() == Some(Scalar::Text)))
            }
        }
    }
}

fn siblings(mut tape: &str) -> impl Iterator<Item = Node<'_>> {
    std::iter::from_fn(move || {
        let node = (!tape.is_empty()).then(|| Node::first(tape))?;
        tape = &tape[node.tape.len()..];
        Some(node)
    })
}
