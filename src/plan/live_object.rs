//! A live object as the cache keeps it: compressed bytes, and the little that finds it and tells when it matters.

use std::hash::{Hash, Hasher};

use serde_json::Value;
use xxhash_rust::xxh3::Xxh3Default;

use super::packed::Packed;
use crate::diff::Base;
use crate::kinds::{self, Progress, Role};
use crate::model::{BASE_ANNOTATION, CLUSTER_NAME_LABEL, INSTANCE_LABEL, ObjectKey, ObjectType, UnitId};

/// Something that a plan can depend on. The same value indexes the cache and wakes the units that asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Topic(u64);

fn hash(value: impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Topic {
    pub fn object(key: &ObjectKey) -> Self {
        Self(hash(("object", key)))
    }

    /// Whether a type is served and listed.
    pub fn object_type(object_type: &ObjectType) -> Self {
        Self(hash(("type", object_type)))
    }

    /// An object that renderings read.
    pub fn input(key: &ObjectKey) -> Self {
        Self(hash(("input", key)))
    }

    /// The objects whose base names this unit.
    pub fn owned(unit: &UnitId) -> Self {
        Self(hash(("owned", unit)))
    }

    /// The machine groups and MachineSets of a cluster, whoever made them.
    pub fn members(namespace: &str, cluster: &str) -> Self {
        Self(hash(("members", namespace, cluster)))
    }

    pub fn referrers(key: &ObjectKey) -> Self {
        Self(hash(("referrers", key)))
    }

    /// The objects of a kind that have this name, in any namespace.
    pub fn named(group: &str, kind: &str, name: &str) -> Self {
        Self(hash(("named", group, kind, name)))
    }

    pub fn endpoint(endpoint: &str) -> Self {
        Self(hash(("endpoint", endpoint)))
    }
}

pub struct LiveObject {
    pub key: ObjectKey,
    pub api_version: String,
    pub resource_version: u64,
    /// The unit that its base names, unless its label names another instance.
    pub owner: Option<UnitId>,
    /// Of all that planning reads: an update that leaves it equal wakes nobody.
    pub(super) fingerprint: Fingerprint,
    pub(super) topics: Box<[Topic]>,
    packed: Packed,
}

#[derive(PartialEq)]
pub(super) struct Fingerprint {
    /// How many machines are ready, and whether that is all that was missing.
    readiness: (u32, bool),
    rest: u64,
}

impl LiveObject {
    /// `None` for a value without type and name.
    pub fn new(object: &Value, instance: &str) -> Option<Self> {
        let key = ObjectKey::of(object)?;
        let metadata = &object["metadata"];
        let is_foreign = metadata["labels"][INSTANCE_LABEL].as_str().is_some_and(|label| label != instance);
        let owner = Base::read_owner(&key, object).filter(|_| !is_foreign);
        Some(Self {
            api_version: object["apiVersion"].as_str()?.to_owned(),
            resource_version: metadata["resourceVersion"].as_str().and_then(|text| text.parse().ok()).unwrap_or(0),
            fingerprint: fingerprint(&key, object),
            topics: topics(&key, object, owner.as_ref()),
            packed: Packed::new(&key.kind, &serde_json::to_vec(object).ok()?),
            owner,
            key,
        })
    }

    pub fn value(&self) -> Value {
        serde_json::from_slice(&self.packed.bytes()).unwrap_or_default()
    }

    pub fn differs_only_in_readiness(&self, other: &Self) -> bool {
        self.fingerprint.rest == other.fingerprint.rest && self.topics == other.topics
    }

    pub fn object_type(&self) -> ObjectType {
        ObjectType::new(&self.api_version, &self.key.kind)
    }
}

fn fingerprint(key: &ObjectKey, object: &Value) -> Fingerprint {
    let body =
        object.as_object().into_iter().flatten().filter(|(name, _)| !matches!(name.as_str(), "metadata" | "status"));
    let metadata = ["uid", "labels", "deletionTimestamp", "finalizers"].map(|field| &object["metadata"][field]);
    // Conversion stores the whole status in an annotation, and MachineSets get a copy of their deployment's base.
    let is_noise = |name: &str| {
        name == "cluster.x-k8s.io/conversion-data" || name == BASE_ANNOTATION && Role::of(key) == Role::MachineSet
    };
    let annotations =
        object["metadata"]["annotations"].as_object().into_iter().flatten().filter(|(name, _)| !is_noise(name));
    let progress = Progress::of(key, object);
    let readiness = (progress.ready, progress.done);
    let status = (Progress { ready: 0, done: false, ..progress }, kinds::is_paused(object));
    Fingerprint { readiness, rest: hash((body.collect::<Vec<_>>(), metadata, annotations.collect::<Vec<_>>(), status)) }
}

fn topics(key: &ObjectKey, object: &Value, owner: Option<&UnitId>) -> Box<[Topic]> {
    let role = Role::of(key);
    let mut topics: Vec<_> = kinds::references(key, object).iter().map(Topic::referrers).collect();
    topics.extend(owner.map(Topic::owned));
    topics.extend(endpoint(key, object).as_deref().map(Topic::endpoint));
    if role.stage().is_some() || role == Role::MachineSet {
        topics.extend(cluster_name(object).map(|cluster| Topic::members(&key.namespace, cluster)));
    }
    if role.is_vital() {
        topics.push(Topic::referrers(&ObjectKey::new("", "Namespace", "", &key.namespace)));
    }
    if super::custody::is_custodian(key) {
        topics.push(Topic::named(&key.group, &key.kind, &key.name));
    }
    topics.sort_unstable();
    topics.dedup();
    topics.into()
}

pub(super) fn cluster_name(object: &Value) -> Option<&str> {
    object["spec"]["clusterName"].as_str().or_else(|| object["metadata"]["labels"][CLUSTER_NAME_LABEL].as_str())
}

/// `host:port` of a Cluster or an infrastructure cluster.
pub(super) fn endpoint(key: &ObjectKey, object: &Value) -> Option<String> {
    let endpoint = &object["spec"]["controlPlaneEndpoint"];
    let host = endpoint["host"].as_str().filter(|host| !host.is_empty())?;
    let port = endpoint["port"].as_u64().unwrap_or(6443);
    matches!(Role::of(key), Role::Cluster | Role::Infrastructure).then(|| format!("{}:{port}", host.to_lowercase()))
}
