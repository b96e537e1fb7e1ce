//! Every entry, found by key or by topic. A unit reads it through a `View`, which notes what was asked: when one of
//! those topics is touched, and only then, the unit is assembled again.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher as _, RandomState};
use std::sync::{Arc, LazyLock};

use super::entry::{Entry, Role};
use super::file::{Damage, File, folder_of};
use crate::model::{ObjectKey, Problem, UnitId};

/// A topic's hash, under a key that is random for each process so that no input can aim for a collision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Tag(u64);

#[derive(Hash)]
pub(super) enum Topic<'a> {
    Object(&'a ObjectKey),
    /// Whether this object is a shared unit, whatever its content.
    Shared(Tag),
    /// The manifests of which this object is a part.
    Holders(Tag),
    /// The roots with this namespace and name. An EKS Anywhere root has the Fleet's namespace, and none here.
    Roots(Option<&'a str>, &'a str),
    /// The manifests in this namespace that name this cluster.
    Members(&'a str, &'a str),
    Releases(&'a str),
    /// The patches for this cluster name.
    NamedPatches(&'a str),
    /// The patches with a selector whose first `matchLabels` entry is this, or that has none.
    Patches(Option<(&'a String, &'a String)>),
    Bundles,
    Fleet,
    /// The CustomResourceDefinitions of this group and kind.
    Definition(&'a str, &'a str),
    /// Which kinds have one.
    Definitions,
    /// The damaged files in this folder.
    Folder(&'a str),
    Endpoint(&'a str),
    Unit(&'a UnitId),
}

impl Topic<'_> {
    pub fn tag(&self) -> Tag {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Tag(HASHER.hash_one(self))
    }
}

/// A relation between tags, far smaller than a map of sets.
#[derive(Default)]
pub(super) struct Pairs(BTreeSet<(Tag, Tag)>);

impl Pairs {
    pub fn of(&self, left: Tag) -> impl Iterator<Item = Tag> {
        self.0.range((left, Tag(u64::MIN))..=(left, Tag(u64::MAX))).map(|(_, right)| *right)
    }

    /// Relates `right` to each of `new` in place of each of `old`, both sorted. Returns those that differ.
    pub fn replace(&mut self, old: &[Tag], new: &[Tag], right: Tag) -> Vec<Tag> {
        let mut changed: Vec<_> = old.iter().copied().filter(|left| new.binary_search(left).is_err()).collect();
        for left in &changed {
            self.0.remove(&(*left, right));
        }
        for left in new.iter().filter(|left| old.binary_search(left).is_err()) {
            self.0.insert((*left, right));
            changed.push(*left);
        }
        changed
    }
}

/// The entries with one key, by file and line, stale ones last. The first one counts.
#[derive(Default)]
struct Declarations {
    entries: Box<[Arc<Entry>]>,
    topics: Box<[Tag]>,
    /// The first entry that differs from the one that counts.
    conflict: Option<Box<Problem>>,
    /// One of them was decrypted.
    is_sensitive: bool,
}

impl Declarations {
    fn of(mut entries: Box<[Arc<Entry>]>) -> Option<Self> {
        entries.sort_by(|a, b| order(a).cmp(&order(b)));
        let (first, others) = entries.split_first()?;
        let conflict = others.iter().find(|other| other.stale.is_none() && !first.equals(other)).map(|other| {
            let message = format!("{} is also at {}, with other content", other.key, first.place());
            Box::new(other.document.problem_at("/metadata/name", message))
        });
        let mut topics: Vec<_> = entries.iter().flat_map(|entry| entry.topics()).collect();
        topics.sort_unstable();
        topics.dedup();
        let is_sensitive = entries.iter().any(|entry| entry.document.is_sensitive());
        Some(Self { entries, topics: topics.into(), conflict, is_sensitive })
    }

    /// Whether only equal copies have come or gone. Every cluster's file may repeat one document, and an edit of one
    /// file must not concern them all.
    fn counts_as(&self, other: &Self) -> bool {
        let is_sound = |it: &Self| it.conflict.is_none() && it.entries.last().is_some_and(|last| last.stale.is_none());
        self.entries.first().map(Arc::as_ptr) == other.entries.first().map(Arc::as_ptr)
            && is_sound(self)
            && is_sound(other)
            && (self.is_sensitive, &self.topics) == (other.is_sensitive, &other.topics)
    }
}

#[derive(Default)]
pub(super) struct Index {
    pub files: HashMap<String, File>,
    declarations: HashMap<Tag, Declarations>,
    listed: Pairs,
    /// By folder and path.
    damaged: BTreeMap<(String, String), Damage>,
    with_problems: BTreeSet<String>,
    conflicts: BTreeSet<Tag>,
}

/// What a batch of file changes did.
#[derive(Default)]
pub(super) struct Touched {
    pub topics: Vec<Tag>,
    /// Those that came and those that went.
    pub entries: Vec<Arc<Entry>>,
}

impl Index {
    /// Each path is given once.
    pub fn replace(&mut self, files: Vec<(String, Option<File>)>, touched: &mut Touched) {
        let mut changes = HashMap::<Tag, (Vec<Arc<Entry>>, Vec<Arc<Entry>>)>::new();
        for (path, new) in files {
            let (old, folder) = (self.files.remove(&path), folder_of(&path));
            let stops_folder = |file: &File| file.damage.as_ref().is_some_and(|damage| damage.stops_folder);
            if old.iter().chain(&new).any(stops_folder) {
                touched.topics.push(Topic::Folder(folder).tag());
            }
            if let Some(old) = old {
                self.damaged.remove(&(folder.into(), path.clone()));
                self.with_problems.remove(&path);
                old.entries.into_iter().for_each(|entry| changes.entry(entry.tag).or_default().0.push(entry));
            }
            if let Some(new) = new {
                self.damaged.extend(new.damage.clone().map(|damage| ((folder.into(), path.clone()), damage)));
                self.with_problems.extend((!new.problems.is_empty()).then(|| path.clone()));
                new.entries.iter().for_each(|entry| changes.entry(entry.tag).or_default().1.push(entry.clone()));
                self.files.insert(path, new);
            }
        }
        for (tag, (gone, come)) in changes {
            self.redeclare(tag, &gone, &come, &mut touched.topics);
            touched.entries.extend(gone.into_iter().chain(come));
        }
    }

    fn redeclare(&mut self, tag: Tag, gone: &[Arc<Entry>], come: &[Arc<Entry>], touched: &mut Vec<Tag>) {
        let before = self.declarations.remove(&tag).unwrap_or_default();
        let gone: BTreeSet<_> = gone.iter().map(Arc::as_ptr).collect();
        let kept = before.entries.iter().filter(|entry| !gone.contains(&Arc::as_ptr(entry)));
        let after = Declarations::of(Box::from_iter(kept.chain(come).cloned()));
        let topics = after.as_ref().map_or(&[][..], |after| &after.topics);
        self.listed.replace(&before.topics, topics, tag);
        if !after.as_ref().is_some_and(|after| after.counts_as(&before)) {
            touched.extend(before.topics.iter().chain(topics).chain([&tag]));
        }
        self.conflicts.remove(&tag);
        if let Some(after) = after {
            self.conflicts.extend(after.conflict.is_some().then_some(tag));
            self.declarations.insert(tag, after);
        }
    }

    pub fn get(&self, tag: Tag) -> Option<&Entry> {
        self.declarations.get(&tag)?.entries.first().map(Arc::as_ref)
    }

    /// Every declaration of the object.
    pub fn all(&self, tag: Tag) -> &[Arc<Entry>] {
        self.declarations.get(&tag).map_or(&[], |declarations| &declarations.entries)
    }

    pub fn conflict(&self, tag: Tag) -> Option<&Problem> {
        self.declarations.get(&tag)?.conflict.as_deref()
    }

    pub fn is_sensitive(&self, tag: Tag) -> bool {
        self.declarations.get(&tag).is_some_and(|declarations| declarations.is_sensitive)
    }

    /// In no particular order.
    pub fn list(&self, topic: &Topic<'_>) -> impl Iterator<Item = &Entry> + use<'_> {
        self.listed.of(topic.tag()).filter_map(|tag| self.get(tag))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.files.values().flat_map(|file| &file.entries)
    }

    /// Each damaged file's path.
    pub fn damaged(&self) -> impl Iterator<Item = (&str, &Damage)> {
        self.damaged.iter().map(|((_, path), damage)| (path.as_str(), damage))
    }

    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        let of_files = self.with_problems.iter().filter_map(|path| self.files.get(path));
        of_files.flat_map(|file| &file.problems).chain(self.conflicts.iter().filter_map(|tag| self.conflict(*tag)))
    }

    /// Why an object cannot be relied on: its file, or one of its files, is damaged.
    pub fn stale(&self, tag: Tag) -> Option<&Problem> {
        self.all(tag).last()?.stale.as_deref()
    }

    pub fn is_defined_as_global(&self, group: &str, kind: &str) -> bool {
        self.list(&Topic::Definition(group, kind)).any(|entry| entry.document.text_at("/spec/scope") == Some("Cluster"))
    }
}

fn order(entry: &Entry) -> (bool, &str, u32) {
    (entry.stale.is_some(), entry.document.file(), entry.document.root().line)
}

pub(super) struct View<'a> {
    pub index: &'a Index,
    pub fleet_namespace: &'a str,
    asked: RefCell<Vec<Tag>>,
}

impl<'a> View<'a> {
    pub fn new(index: &'a Index, fleet_namespace: &'a str) -> Self {
        Self { index, fleet_namespace, asked: RefCell::default() }
    }

    pub fn note(&self, topic: &Topic<'_>) {
        self.asked.borrow_mut().push(topic.tag());
    }

    pub fn get(&self, tag: Tag) -> Option<&'a Entry> {
        self.asked.borrow_mut().push(tag);
        self.index.get(tag)
    }

    /// In order of key.
    pub fn list(&self, topic: &Topic<'_>) -> Vec<&'a Entry> {
        self.note(topic);
        let mut entries: Vec<_> = self.index.list(topic).collect();
        entries.sort_by_key(|entry| &entry.key);
        entries
    }

    pub fn roots(&self, namespace: &str, name: &str) -> Vec<&'a Entry> {
        let mut roots = self.list(&Topic::Roots(Some(namespace), name));
        if namespace == self.fleet_namespace {
            roots.extend(self.list(&Topic::Roots(None, name)));
        }
        roots
    }

    /// The object, if it is a manifest that no cluster and no other manifest brings along.
    pub fn shared(&self, tag: Tag) -> Option<&'a Entry> {
        self.note(&Topic::Shared(tag));
        let entry = self.index.get(tag).filter(|entry| matches!(entry.role, Role::Manifest))?;
        let untracked = View::new(self.index, self.fleet_namespace);
        let in_cluster =
            entry.cluster_name().is_some_and(|name| !untracked.roots(&entry.key.namespace, name).is_empty());
        (!in_cluster && self.index.list(&Topic::Holders(tag)).next().is_none()).then_some(entry)
    }

    pub fn damage_in(&self, folder: &str) -> Option<&'a Problem> {
        self.note(&Topic::Folder(folder));
        let nearby = self.index.damaged.range((folder.to_owned(), String::new())..);
        let mut nearby = nearby.take_while(|((other, _), _)| other == folder).map(|(_, damage)| damage);
        nearby.find(|damage| damage.stops_folder).map(|damage| &*damage.problem)
    }

    /// Sorted.
    pub fn into_asked(self) -> Box<[Tag]> {
        let mut asked = self.asked.into_inner();
        asked.sort_unstable();
        asked.dedup();
        asked.into()
    }
}
