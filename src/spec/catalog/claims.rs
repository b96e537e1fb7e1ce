//! What only one unit may have: an object that it writes, and a control-plane endpoint.

use std::net::IpAddr;

use super::entry::Entry;
use super::index::{Pairs, Tag, Topic};
use crate::model::{ObjectKey, Problem, UnitId};
use crate::spec::yaml::Document;

pub(super) struct Claim {
    tag: Tag,
    subject: Subject,
    document: Document,
    pointer: &'static str,
}

enum Subject {
    Object(ObjectKey),
    /// A template or ConfigMap from git, which several units may write alike, but which none may generate.
    Shared(ObjectKey),
    Endpoint(String),
}

const NAME: &str = "/metadata/name";

impl Claim {
    pub fn object(key: ObjectKey, document: &Document) -> Self {
        Self {
            tag: Topic::Object(&key).tag(),
            subject: Subject::Object(key),
            document: document.clone(),
            pointer: NAME,
        }
    }

    pub fn shared(entry: &Entry) -> Self {
        let subject = Subject::Shared(ObjectKey::clone(&entry.key));
        Self { tag: entry.tag, subject, document: entry.document.clone(), pointer: NAME }
    }

    /// The host at `pointer`, if there is one.
    pub fn endpoint(document: &Document, pointer: &'static str, port: Option<&str>) -> Option<Self> {
        let host = document.text_at(pointer).filter(|host| !host.is_empty())?;
        let host = host.parse::<IpAddr>().map_or_else(|_| host.to_lowercase(), |address| address.to_string());
        let endpoint = format!("{host}:{}", port.filter(|port| *port != "0").unwrap_or("6443"));
        let tag = Topic::Endpoint(&endpoint).tag();
        Some(Self { tag, subject: Subject::Endpoint(endpoint), document: document.clone(), pointer })
    }

    fn is_exclusive(&self) -> bool {
        !matches!(self.subject, Subject::Shared(_))
    }

    /// Equal for claims that have the same rivals.
    pub fn identity(&self) -> (Tag, bool) {
        (self.tag, self.is_exclusive())
    }

    pub fn clash(&self, rival: &UnitId) -> Problem {
        let rival = if rival.is_cluster() { format!("the cluster {rival}") } else { "a manifest in git".to_owned() };
        let message = match &self.subject {
            Subject::Object(key) | Subject::Shared(key) => format!("{key} would be written for {rival} too"),
            Subject::Endpoint(_) if self.document.is_sensitive() => {
                format!("{rival} has the same control-plane endpoint")
            }
            Subject::Endpoint(endpoint) => format!("{rival} has the control-plane endpoint {endpoint} too"),
        };
        self.document.problem_at(self.pointer, message)
    }
}

/// One unit's claims, sorted.
#[derive(Default)]
pub(super) struct Held {
    exclusive: Box<[Tag]>,
    shared: Box<[Tag]>,
}

impl Held {
    pub fn of(claims: &[Claim]) -> Self {
        let tags = |exclusive: bool| {
            let mut tags: Vec<_> = claims.iter().filter(|c| c.is_exclusive() == exclusive).map(|c| c.tag).collect();
            tags.sort_unstable();
            tags.dedup();
            tags.into()
        };
        Self { exclusive: tags(true), shared: tags(false) }
    }
}

/// From each claim to the units that make it.
#[derive(Default)]
pub(super) struct Claims {
    exclusive: Pairs,
    shared: Pairs,
}

impl Claims {
    /// Returns the claims whose other holders gain or lose a rival.
    pub fn replace(&mut self, old: &Held, new: &Held, unit: Tag) -> Vec<Tag> {
        let mut changed = self.exclusive.replace(&old.exclusive, &new.exclusive, unit);
        let shared = self.shared.replace(&old.shared, &new.shared, unit);
        changed.extend(shared.into_iter().filter(|claim| self.exclusive.of(*claim).next().is_some()));
        changed
    }

    pub fn holders(&self, claim: Tag) -> impl Iterator<Item = Tag> {
        self.exclusive.of(claim).chain(self.shared.of(claim))
    }

    /// Those that `claim` cannot stand beside, its own unit included.
    pub fn rivals(&self, claim: &Claim) -> impl Iterator<Item = Tag> {
        self.exclusive.of(claim.tag).chain(self.shared.of(claim.tag).take_while(|_| claim.is_exclusive()))
    }

    pub fn is_contested(&self, claim: &Claim, unit: Tag) -> bool {
        self.rivals(claim).any(|rival| rival != unit)
    }
}
