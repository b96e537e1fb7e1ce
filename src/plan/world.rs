//! What is known of the management cluster, and a view of it that notes what one plan depends on.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{LiveObject, Topic};
use crate::diff::Schema;
use crate::model::{ObjectKey, ObjectType};

/// Stands for whichever version of a kind the server prefers.
pub fn any_version(group: &str, kind: &str) -> ObjectType {
    ObjectType::new(&format!("{group}/"), kind)
}

/// A type that has no state has not been asked for yet.
#[derive(Clone, Debug, PartialEq)]
pub enum TypeState {
    /// A cache that has not finished listing is not an empty cluster.
    Listing,
    Listed {
        /// Otherwise only objects with this instance's label are watched.
        whole: bool,
        schema: Option<Arc<Schema>>,
    },
    /// What `any_version` turned out to mean.
    Means(ObjectType),
    /// With the versions that the server has instead.
    Unserved(Vec<String>),
    Failed(String),
}

#[derive(Default)]
pub struct World {
    types: HashMap<ObjectType, TypeState>,
    /// By `Topic::object`: one entry for each API version that the object is watched in.
    objects: HashMap<Topic, Vec<Arc<LiveObject>>>,
    index: HashMap<Topic, HashSet<Topic>>,
    /// Objects of partly watched types that were looked for, and are not there.
    absent: HashSet<Topic>,
    /// There is no server: every type is served, and all that exists is here.
    offline: bool,
}

impl World {
    pub fn offline() -> Self {
        Self { offline: true, ..Self::default() }
    }

    pub fn type_state(&self, object_type: &ObjectType) -> Option<&TypeState> {
        self.types.get(object_type)
    }

    pub fn types(&self) -> impl Iterator<Item = (&ObjectType, &TypeState)> {
        self.types.iter()
    }

    pub fn set_type(&mut self, object_type: ObjectType, state: TypeState) {
        self.types.insert(object_type, state);
    }

    pub fn get(&self, key: &ObjectKey, api_version: &str) -> Option<&Arc<LiveObject>> {
        self.objects
            .get(&Topic::object(key))?
            .iter()
            .find(|object| object.api_version == api_version && &object.key == key)
    }

    pub fn objects(&self) -> impl Iterator<Item = &Arc<LiveObject>> {
        self.objects.values().flatten()
    }

    /// Returns the topics that this changes.
    pub fn put(&mut self, object: Arc<LiveObject>) -> Vec<Topic> {
        let id = Topic::object(&object.key);
        self.absent.remove(&id);
        let versions = self.objects.entry(id).or_insert_with(|| Vec::with_capacity(1));
        let old =
            versions.iter().position(|old| old.api_version == object.api_version).map(|at| versions.swap_remove(at));
        versions.push(object.clone());
        if old.as_ref().is_some_and(|old| old.fingerprint == object.fingerprint && old.topics == object.topics) {
            return Vec::new();
        }
        let mut changed = self.unindex(id, old.as_deref());
        for topic in &object.topics {
            self.index.entry(*topic).or_default().insert(id);
        }
        changed.extend(&object.topics);
        changed
    }

    /// Forgets the object in one version. For a partly watched type it is unknown from then on, unless `is_gone`.
    pub fn remove(&mut self, key: &ObjectKey, api_version: &str, is_gone: bool) -> Vec<Topic> {
        let id = Topic::object(key);
        let old = self.objects.get_mut(&id).and_then(|versions| {
            let at = versions.iter().position(|old| old.api_version == api_version)?;
            Some(versions.swap_remove(at))
        });
        if self.objects.get(&id).is_some_and(Vec::is_empty) {
            self.objects.remove(&id);
        }
        let is_partial = matches!(
            self.types.get(&ObjectType::new(api_version, &key.kind)),
            Some(TypeState::Listed { whole: false, .. })
        );
        if is_gone && is_partial {
            self.absent.insert(id);
        }
        self.unindex(id, old.as_deref())
    }

    fn unindex(&mut self, id: Topic, old: Option<&LiveObject>) -> Vec<Topic> {
        let old_topics = old.map_or(&[][..], |old| &old.topics);
        for topic in old_topics {
            let is_kept = self.objects.get(&id).into_iter().flatten().any(|version| version.topics.contains(topic));
            if !is_kept && self.index.get_mut(topic).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                self.index.remove(topic);
            }
        }
        old_topics.iter().copied().chain([id]).collect()
    }

    fn newest(&self, id: Topic) -> Option<&Arc<LiveObject>> {
        self.objects.get(&id)?.iter().max_by_key(|object| object.resource_version)
    }
}

pub enum Observed<'w> {
    Unknown,
    Absent,
    Present(&'w Arc<LiveObject>),
}

/// What the engine must find out before a unit can be planned.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Want {
    Type(ObjectType),
    Read(ObjectType, ObjectKey),
}

impl Want {
    /// The type that is not known to be served.
    pub fn object_type(&self) -> Option<&ObjectType> {
        match self {
            Self::Type(object_type) => Some(object_type),
            Self::Read(..) => None,
        }
    }
}

/// Why a unit cannot be planned now.
#[derive(Clone, Debug, PartialEq)]
pub enum Stall {
    /// One of the view's topics will change.
    Waiting,
    Failed(String),
}

pub struct View<'w> {
    world: &'w World,
    topics: RefCell<Vec<Topic>>,
    wants: RefCell<Vec<Want>>,
}

impl<'w> View<'w> {
    pub fn new(world: &'w World) -> Self {
        Self { world, topics: RefCell::default(), wants: RefCell::default() }
    }

    /// Everything that was looked at, and everything that was missing.
    pub fn finish(self) -> (Vec<Topic>, Vec<Want>) {
        let mut topics = self.topics.into_inner();
        topics.sort_unstable();
        topics.dedup();
        (topics, self.wants.into_inner())
    }

    pub fn depend_on(&self, topic: Topic) {
        self.topics.borrow_mut().push(topic);
    }

    /// Makes sure that these types are listed. The server may lack the `optional` ones.
    pub fn require(&self, needed: &[ObjectType], optional: &[ObjectType]) -> Result<(), Stall> {
        let needed = needed.iter().map(|object_type| self.listed(object_type, false));
        let results: Vec<_> = needed.chain(optional.iter().map(|object_type| self.listed(object_type, true))).collect();
        let failure = results.iter().find(|result| matches!(result, Err(Stall::Failed(_))));
        failure.or(results.iter().find(|result| result.is_err())).cloned().unwrap_or(Ok(()))
    }

    fn listed(&self, object_type: &ObjectType, is_optional: bool) -> Result<(), Stall> {
        if self.world.offline {
            return Ok(());
        }
        self.depend_on(Topic::object_type(object_type));
        let state = self.world.types.get(object_type);
        if state.is_none() || !is_optional && matches!(state, Some(TypeState::Unserved(_))) {
            self.wants.borrow_mut().push(Want::Type(object_type.clone()));
        }
        match state {
            None | Some(TypeState::Listing) => Err(Stall::Waiting),
            Some(TypeState::Listed { .. }) => Ok(()),
            Some(TypeState::Means(exact)) => self.listed(exact, is_optional),
            Some(TypeState::Unserved(_)) if is_optional => Ok(()),
            Some(TypeState::Unserved(others)) => Err(Stall::Failed(unserved(object_type, others))),
            Some(TypeState::Failed(error)) => Err(Stall::Failed(format!("cannot list {}: {error}", object_type.kind))),
        }
    }

    pub fn schema(&self, object_type: &ObjectType) -> Option<&'w Schema> {
        match self.world.types.get(object_type)? {
            TypeState::Listed { schema, .. } => schema.as_deref(),
            _ => None,
        }
    }

    pub fn get(&self, object_type: &ObjectType, key: &ObjectKey) -> Observed<'w> {
        let id = Topic::object(key);
        self.depend_on(id);
        let is_whole = self.world.offline
            || matches!(self.world.types.get(object_type), Some(TypeState::Listed { whole: true, .. }));
        match self.world.get(key, &object_type.api_version) {
            Some(object) => Observed::Present(object),
            None if is_whole || self.world.absent.contains(&id) => Observed::Absent,
            None => Observed::Unknown,
        }
    }

    /// Like `get`, but has an unknown object read.
    pub fn read(&self, object_type: &ObjectType, key: &ObjectKey) -> Result<Option<&'w Arc<LiveObject>>, Stall> {
        match self.get(object_type, key) {
            Observed::Present(object) => Ok(Some(object)),
            Observed::Absent => Ok(None),
            Observed::Unknown => {
                self.wants.borrow_mut().push(Want::Read(object_type.clone(), key.clone()));
                Err(Stall::Waiting)
            }
        }
    }

    /// The object in whichever version is cached.
    pub fn find(&self, key: &ObjectKey) -> Option<&'w Arc<LiveObject>> {
        self.depend_on(Topic::object(key));
        self.world.newest(Topic::object(key))
    }

    /// The objects under a topic, in key order.
    pub fn all(&self, topic: Topic) -> Vec<&'w Arc<LiveObject>> {
        self.depend_on(topic);
        let ids = self.world.index.get(&topic).into_iter().flatten();
        let mut objects: Vec<_> = ids.filter_map(|id| self.world.newest(*id)).collect();
        objects.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        objects
    }
}

fn unserved(object_type: &ObjectType, others: &[String]) -> String {
    let ObjectType { api_version, kind } = object_type;
    match others {
        [] => format!("the management cluster has no CRD for {kind} ({api_version}): install its provider"),
        _ if api_version.ends_with("x-k8s.io/v1beta2") => format!(
            "the management cluster serves {kind} only as {}, and {api_version} is needed: upgrade Cluster API to 1.11 or later",
            others.join(", ")
        ),
        _ => format!("the management cluster serves {kind} only as {}, not as {api_version}", others.join(", ")),
    }
}
