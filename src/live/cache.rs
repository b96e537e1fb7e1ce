//! Keeps a [`World`] equal to the management cluster: starts a watch for each type that a plan asks for, and
//! orders what the watches say against what requests have answered.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use super::api::{Api, ApiError, Resource, escape};
use super::discovery::{Discovery, Found};
use super::list::Trust;
use super::watch::{Follower, Update};
use crate::diff::Schema;
use crate::kinds::{CAPI, HYPERSHIFT};
use crate::model::{INSTANCE_LABEL, Input, ObjectKey, ObjectType, UnitId};
use crate::plan::{LiveObject, Topic, TypeState, World, is_custodian};

/// A type that the server lacked is looked for again no sooner than this.
const PROBE_PAUSE: Duration = Duration::from_secs(1);
/// Units wait this long for a broken list before they show as failed.
const PATIENCE: Duration = Duration::from_secs(45);
/// Longer than any request.
const TOMBSTONE_LIFE: Duration = Duration::from_secs(120);

pub enum News {
    Probed(ObjectType, Result<(Found, Option<Arc<Schema>>), ApiError>),
    /// It is time to ask discovery again, after it failed.
    Retry(ObjectType),
    Objects(ObjectType, Update<Arc<LiveObject>>),
    Input(ObjectKey, Update<Arc<Value>>),
}

impl News {
    /// For discovery's word that a type is served.
    pub fn served(&self) -> Option<(&ObjectType, &Resource)> {
        match self {
            Self::Probed(object_type, Ok((Found::Served(resource), _))) => Some((object_type, resource)),
            _ => None,
        }
    }
}

/// What a request showed of an object.
pub struct Sighting {
    pub object_type: ObjectType,
    pub key: ObjectKey,
    /// `None` when it is gone.
    pub object: Option<Arc<LiveObject>>,
    /// The cached version when the request was made. If that is still cached, this is newer whatever its number.
    pub basis: Option<u64>,
}

/// What a piece of news has changed.
#[derive(Default)]
pub struct Stir {
    pub topics: Vec<Topic>,
    /// Of the objects in which only the readiness of machines has changed.
    pub readiness: Vec<Topic>,
    /// The units that the changed objects belong to.
    pub owners: Vec<UnitId>,
    /// It came from a list, so it may concern the whole fleet.
    pub is_bulk: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// Everything is read once, as it is now.
    Once,
    /// Read as it is now, and then watched.
    Current,
    /// Read from the server's own cache, which the watches then bring up to date.
    CatchingUp,
}

struct Feed {
    resource: Resource,
    /// What the type's state is while it is listed.
    listed: TypeState,
    task: AbortHandle,
    /// Since when its objects may be out of date.
    stale_since: Option<Instant>,
    /// While a list runs: the objects that answers have brought since it began.
    answered: Option<HashSet<ObjectKey>>,
    /// The version at which an object went, so that a late answer or event does not bring it back.
    tombstones: HashMap<ObjectKey, (u64, Instant)>,
}

pub struct Cache {
    pub world: World,
    api: Api,
    instance: Arc<str>,
    discovery: Arc<Discovery>,
    feeds: HashMap<ObjectType, Feed>,
    /// When each type was last looked for; `None` while that is under way.
    probes: HashMap<ObjectType, Option<Instant>>,
    inputs: HashMap<ObjectKey, Result<Input, String>>,
    /// How many of them have had no answer yet.
    pending_inputs: usize,
    relists: Option<watch::Sender<()>>,
    freshness: Freshness,
    news: mpsc::UnboundedSender<News>,
    tasks: JoinSet<()>,
}

/// Templates, MachineSets and other tools' objects matter whoever made them. Of any other type, Secrets above all,
/// only this instance's own objects are cached.
fn is_watched_whole(object_type: &ObjectType) -> bool {
    let group = object_type.group();
    group.ends_with(CAPI) || group == HYPERSHIFT || is_custodian(&object_type.key("", ""))
}

impl Cache {
    pub fn new(api: Api, instance: &str, freshness: Freshness) -> (Self, mpsc::UnboundedReceiver<News>) {
        let (news, receiver) = mpsc::unbounded_channel();
        let cache = Self {
            world: World::default(),
            discovery: Arc::new(Discovery::new(api.clone())),
            api,
            instance: instance.into(),
            feeds: HashMap::new(),
            probes: HashMap::new(),
            inputs: HashMap::new(),
            pending_inputs: 0,
            relists: (freshness != Freshness::Once).then(|| watch::Sender::new(())),
            freshness,
            news,
            tasks: JoinSet::new(),
        };
        (cache, receiver)
    }

    pub fn resource(&self, object_type: &ObjectType) -> Option<&Resource> {
        self.feeds.get(object_type).map(|feed| &feed.resource)
    }

    pub fn follower<T>(
        &self,
        object_type: &ObjectType,
        collection: String,
        convert: impl Fn(Value) -> Option<T> + Send + Sync + 'static,
    ) -> Follower<T> {
        let relists = self.relists.as_ref().map(watch::Sender::subscribe);
        Follower {
            trust: Trust::CacheIfCurrent,
            api: self.api.clone(),
            object_type: object_type.clone(),
            collection,
            selector: String::new(),
            convert: Arc::new(convert),
            relists,
        }
    }

    pub fn relist(&self) {
        self.relists.iter().for_each(|relists| relists.send_replace(()));
    }

    /// Some type or input is being read for the first time.
    pub fn is_warming(&self) -> bool {
        self.world.types().any(|(_, state)| matches!(state, TypeState::Listing)) || self.pending_inputs > 0
    }

    pub fn pending_inputs(&self) -> usize {
        self.pending_inputs
    }

    pub fn is_probing(&self) -> bool {
        self.probes.values().any(Option::is_none)
    }

    /// A watch has broken, and events may have been missed.
    pub fn is_stale(&self) -> bool {
        self.feeds.values().any(|feed| feed.stale_since.is_some())
    }

    /// Starts to watch a type, or reads again what the server says of it.
    pub fn want(&mut self, object_type: &ObjectType) {
        self.probe_unless_within(object_type, PROBE_PAUSE);
    }

    /// Like `want`, but an answer is sure to follow, after a pause in which the server can catch up.
    pub fn want_again(&mut self, object_type: &ObjectType) {
        if self.probes.get(object_type) != Some(&None) {
            self.probe(object_type, PROBE_PAUSE / 2);
        }
    }

    /// For a preview of a CRD that is yet to be written: takes the type to be served, with any field. Returns whether
    /// that is new.
    pub fn presume(&mut self, object_type: &ObjectType) -> bool {
        let state = match self.world.type_state(object_type) {
            Some(TypeState::Unserved(_)) => TypeState::Listed { whole: true, schema: None },
            Some(TypeState::Listed { whole, schema }) => {
                TypeState::Listed { whole: *whole, schema: schema.as_deref().map(Schema::opened) }
            }
            _ => return false,
        };
        !self.set_type(object_type, state).topics.is_empty()
    }

    /// Looks again for other tools whose CRDs were not installed. Returns whether an answer is outstanding.
    pub fn recheck_custodians(&mut self) -> bool {
        let unserved = self.world.types().filter(|(_, state)| matches!(state, TypeState::Unserved(_)));
        let custodians: Vec<_> =
            unserved.map(|(found, _)| found.clone()).filter(|found| is_custodian(&found.key("", ""))).collect();
        custodians.iter().for_each(|object_type| self.probe_unless_within(object_type, 3 * PROBE_PAUSE));
        custodians.iter().any(|object_type| self.probes.get(object_type) == Some(&None))
    }

    fn probe_unless_within(&mut self, object_type: &ObjectType, pause: Duration) {
        if self.probes.get(object_type).is_none_or(|last| last.is_some_and(|last| last.elapsed() >= pause)) {
            self.probe(object_type, Duration::ZERO);
        }
    }

    fn probe(&mut self, object_type: &ObjectType, delay: Duration) {
        self.probes.insert(object_type.clone(), None);
        if self.world.type_state(object_type).is_none() {
            self.world.set_type(object_type.clone(), TypeState::Listing);
        }
        let (discovery, news, object_type) = (self.discovery.clone(), self.news.clone(), object_type.clone());
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn(async move {
            tokio::time::sleep(delay).await;
            let probe = async {
                let found = discovery.find(&object_type).await?;
                let is_merged = matches!(found, Found::Served(_)) && !is_custodian(&object_type.key("", ""));
                Ok((found, if is_merged { discovery.schema(&object_type).await? } else { None }))
            };
            let result = probe.await;
            _ = news.send(News::Probed(object_type, result));
        });
    }

    /// `None` until `want_input` has been called for it.
    pub fn input(&self, key: &ObjectKey) -> Option<&Result<Input, String>> {
        self.inputs.get(key)
    }

    /// Watches one object by its name.
    pub fn want_input(&mut self, object_type: &ObjectType, key: &ObjectKey) {
        if self.inputs.contains_key(key) {
            return;
        }
        self.inputs.insert(key.clone(), Ok(Input::Pending));
        self.pending_inputs += 1;
        let mut follower = self.follower(object_type, String::new(), |mut object: Value| {
            object
                .get_mut("metadata")?
                .as_object_mut()?
                .retain(|field, _| matches!(field.as_str(), "name" | "namespace"));
            Some(Arc::new(object))
        });
        follower.selector = format!("fieldSelector=metadata.name%3D{}", escape(&key.name));
        let (discovery, news, key, follows) =
            (self.discovery.clone(), self.news.clone(), key.clone(), self.relists.is_some());
        self.tasks.spawn(async move {
            let tell = |update| _ = news.send(News::Input(key.clone(), update));
            follower.collection = loop {
                match discovery.find(&follower.object_type).await {
                    Ok(Found::Served(resource)) => break resource.collection(&key.namespace),
                    Ok(Found::Unserved(_)) => tell(Update::Listed { objects: Vec::new(), version: 0 }),
                    Err(error) => tell(Update::Failed(error)),
                }
                if !follows {
                    return;
                }
                tokio::time::sleep(10 * PROBE_PAUSE).await;
            };
            follower.run(tell).await;
        });
    }

    pub fn hear(&mut self, news: News) -> Stir {
        match news {
            News::Probed(object_type, result) => self.probed(object_type, result),
            News::Retry(object_type) => {
                self.want(&object_type);
                Stir::default()
            }
            News::Objects(object_type, update) => self.update(&object_type, update),
            News::Input(key, update) => self.update_input(key, update),
        }
    }

    fn set_type(&mut self, object_type: &ObjectType, state: TypeState) -> Stir {
        let is_same = self.world.type_state(object_type) == Some(&state);
        self.world.set_type(object_type.clone(), state);
        Stir {
            topics: if is_same { Vec::new() } else { vec![Topic::object_type(object_type)] },
            is_bulk: true,
            ..Stir::default()
        }
    }

    fn probed(&mut self, object_type: ObjectType, result: Result<(Found, Option<Arc<Schema>>), ApiError>) -> Stir {
        self.probes.insert(object_type.clone(), Some(Instant::now()));
        let is_listed = matches!(self.world.type_state(&object_type), Some(TypeState::Listed { .. }));
        let state = match result {
            Err(_) if self.feeds.contains_key(&object_type) => return Stir::default(),
            Err(error) => {
                let (news, object_type) = (self.news.clone(), object_type.clone());
                self.tasks.spawn(async move {
                    tokio::time::sleep(3 * PROBE_PAUSE).await;
                    _ = news.send(News::Retry(object_type));
                });
                TypeState::Failed(error.message)
            }
            Ok((Found::Unserved(others), _)) => match others.first().filter(|_| object_type.api_version.ends_with('/'))
            {
                Some(preferred) => {
                    // A version that is watched already saves a second copy of every object.
                    let mut versions = others.iter().map(|version| ObjectType::new(version, &object_type.kind));
                    let watched = versions.find(|exact| self.probes.contains_key(exact));
                    let exact = watched.unwrap_or_else(|| ObjectType::new(preferred, &object_type.kind));
                    if !self.probes.contains_key(&exact) {
                        self.want(&exact);
                    }
                    TypeState::Means(exact)
                }
                None => {
                    let mut stir = self.update(&object_type, Update::Listed { objects: Vec::new(), version: u64::MAX });
                    self.feeds.remove(&object_type).inspect(|feed| feed.task.abort());
                    stir.topics.extend(self.set_type(&object_type, TypeState::Unserved(others)).topics);
                    return Stir { is_bulk: true, ..stir };
                }
            },
            Ok((Found::Served(resource), schema)) => {
                let listed = TypeState::Listed { whole: is_watched_whole(&object_type), schema };
                match self.feeds.get_mut(&object_type) {
                    Some(feed) => feed.listed = listed.clone(),
                    None => self.follow(&object_type, resource, listed.clone()),
                }
                if !is_listed {
                    return Stir::default();
                }
                listed
            }
        };
        self.set_type(&object_type, state)
    }

    fn follow(&mut self, object_type: &ObjectType, resource: Resource, listed: TypeState) {
        let instance = self.instance.clone();
        let mut follower = self.follower(object_type, resource.collection(""), move |object| {
            LiveObject::new(&object, &instance).map(Arc::new)
        });
        if self.freshness == Freshness::CatchingUp {
            follower.trust = Trust::Cache;
        }
        if !is_watched_whole(object_type) {
            follower.selector = format!("labelSelector={}", escape(&format!("{INSTANCE_LABEL}={}", self.instance)));
        }
        let (news, told) = (self.news.clone(), object_type.clone());
        let task = self.tasks.spawn(follower.run(move |update| _ = news.send(News::Objects(told.clone(), update))));
        self.world.set_type(object_type.clone(), TypeState::Listing);
        let feed = Feed { resource, listed, task, stale_since: None, answered: None, tombstones: HashMap::new() };
        self.feeds.insert(object_type.clone(), feed);
    }

    fn update(&mut self, object_type: &ObjectType, update: Update<Arc<LiveObject>>) -> Stir {
        let Some(feed) = self.feeds.get_mut(object_type) else { return Stir::default() };
        let is_listed = matches!(self.world.type_state(object_type), Some(TypeState::Listed { .. }));
        let cached =
            |key: &ObjectKey| self.world.get(key, &object_type.api_version).map(|object| object.resource_version);
        let mut stir = Stir::default();
        match update {
            Update::Listing { is_routine } => {
                feed.answered = Some(HashSet::new());
                feed.tombstones.clear();
                feed.stale_since = feed.stale_since.or((is_listed && !is_routine).then(Instant::now));
            }
            Update::Failed(error) => {
                let is_lasting = !is_listed || feed.stale_since.is_some_and(|since| since.elapsed() > PATIENCE);
                if error.code == 404 {
                    self.want(object_type);
                } else if is_lasting {
                    // The units that need the type now fail, and no other has to wait for it.
                    feed.stale_since = None;
                    tracing::warn!("cannot list {object_type}: {error}");
                    return self.set_type(object_type, TypeState::Failed(error.message));
                }
            }
            Update::Listed { objects, version } => return self.replace(object_type, objects, version),
            Update::Changed(object) => {
                let known = cached(&object.key).or(feed.tombstones.get(&object.key).map(|(version, _)| *version));
                if known < Some(object.resource_version) {
                    self.put(object, &mut stir);
                }
            }
            Update::Gone(object) if cached(&object.key) > Some(object.resource_version) => {}
            // A filtered watch also says this of an object that has lost its label, so it is read before it is believed.
            Update::Gone(object) => {
                feed.bury(&object.key, object.resource_version);
                stir.topics = self.world.remove(&object.key, &object_type.api_version, false);
            }
        }
        stir
    }

    fn put(&mut self, object: Arc<LiveObject>, stir: &mut Stir) {
        let owner = object.owner.clone();
        let old = self.world.get(&object.key, &object.api_version);
        let is_readiness = old.is_some_and(|old| old.differs_only_in_readiness(&object));
        let topics = self.world.put(object);
        stir.owners.extend(owner.filter(|_| !topics.is_empty()));
        if is_readiness { &mut stir.readiness } else { &mut stir.topics }.extend(topics);
    }

    /// The list is the truth, even where its versions are lower than the cached ones: etcd may have been restored.
    fn replace(&mut self, object_type: &ObjectType, objects: Vec<Arc<LiveObject>>, version: u64) -> Stir {
        let Some(feed) = self.feeds.get_mut(object_type) else { return Stir::default() };
        let (answered, state) = (feed.answered.take().unwrap_or_default(), feed.listed.clone());
        let deleted: HashSet<_> = feed.tombstones.keys().cloned().collect();
        feed.stale_since = None;
        let is_newer = |object: &LiveObject| object.resource_version > version && answered.contains(&object.key);
        let mut stir = self.set_type(object_type, state);
        let listed: HashSet<_> = objects.iter().map(|object| &object.key).collect();
        let of_type = self
            .world
            .objects()
            .filter(|object| object.key.kind == object_type.kind && object.api_version == object_type.api_version);
        let gone: Vec<_> =
            of_type.filter(|object| !listed.contains(&object.key) && !is_newer(object)).cloned().collect();
        for object in gone {
            stir.topics.extend(self.world.remove(&object.key, &object.api_version, false));
        }
        for object in objects.into_iter().filter(|object| !deleted.contains(&object.key)) {
            if !self.world.get(&object.key, &object.api_version).is_some_and(|cached| is_newer(cached)) {
                self.put(object, &mut stir);
            }
        }
        stir
    }

    /// Answers go into the cache at once: else a control plane that was just changed would still look finished.
    pub fn accept(&mut self, Sighting { object_type, key, object, basis }: Sighting) -> Stir {
        let mut stir = Stir::default();
        let Some(feed) = self.feeds.get_mut(&object_type) else { return stir };
        let cached = self.world.get(&key, &object_type.api_version).map(|object| object.resource_version);
        match object {
            Some(object) => {
                let is_buried =
                    feed.tombstones.get(&key).is_some_and(|(version, _)| *version > object.resource_version);
                if !is_buried && (cached == basis || cached < Some(object.resource_version)) {
                    feed.answered.iter_mut().for_each(|answered| _ = answered.insert(key.clone()));
                    self.put(object, &mut stir);
                }
            }
            None if cached == basis || cached.is_none() => {
                cached.inspect(|version| feed.bury(&key, *version));
                stir.topics = self.world.remove(&key, &object_type.api_version, true);
            }
            None => {}
        }
        stir
    }

    fn update_input(&mut self, key: ObjectKey, update: Update<Arc<Value>>) -> Stir {
        let old = self.inputs.get(&key);
        let new = match update {
            Update::Listing { .. } => return Stir::default(),
            Update::Failed(_) if matches!(old, Some(Ok(Input::Absent | Input::Present(_)))) => return Stir::default(),
            Update::Failed(error) => Err(format!("cannot read {key}: {error}")),
            Update::Listed { mut objects, .. } => Ok(objects.pop().map_or(Input::Absent, Input::Present)),
            Update::Changed(object) => Ok(Input::Present(object)),
            Update::Gone(_) => Ok(Input::Absent),
        };
        let topics = if old == Some(&new) { Vec::new() } else { vec![Topic::input(&key)] };
        self.pending_inputs -= usize::from(matches!(self.inputs.insert(key, new), Some(Ok(Input::Pending))));
        Stir { topics, is_bulk: true, ..Stir::default() }
    }
}

impl Feed {
    fn bury(&mut self, key: &ObjectKey, version: u64) {
        if self.tombstones.len() == self.tombstones.capacity() {
            self.tombstones.retain(|_, (_, at)| at.elapsed() < TOMBSTONE_LIFE);
        }
        self.tombstones.insert(key.clone(), (version, Instant::now()));
    }
}
