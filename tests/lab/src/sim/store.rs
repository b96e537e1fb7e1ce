//! The simulator's cache of the server, by cluster. Writes go through it, so it is never older than they are.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use crate::{Client, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Cluster,
    Etcd,
    ControlPlane,
    Deployment,
    Set,
}

impl Kind {
    pub const ALL: [Self; 5] = [Self::Cluster, Self::Etcd, Self::ControlPlane, Self::Deployment, Self::Set];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cluster => "Cluster",
            Self::Etcd => "EtcdadmCluster",
            Self::ControlPlane => "KubeadmControlPlane",
            Self::Deployment => "MachineDeployment",
            Self::Set => "MachineSet",
        }
    }
}

/// A kind, and `namespace/name`.
type Key = (Kind, String);

/// `namespace/name` of an object that `holder` names.
pub fn beside(holder: &Value, name: &Value) -> String {
    format!("{}/{}", text(&holder["metadata"]["namespace"]), text(name))
}

pub fn id(object: &Value) -> String {
    beside(object, &object["metadata"]["name"])
}

fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap_or_default()
}

/// Whether `live` already has all that a merge patch would give it.
fn includes(live: &Value, patch: &Value) -> bool {
    match patch {
        Value::Object(fields) => fields.iter().all(|(name, value)| includes(&live[name], value)),
        _ => live == patch,
    }
}

pub struct Store {
    pub api: Client,
    pub writes: usize,
    /// The clusters with a change that has not been acted on.
    pub dirty: BTreeSet<String>,
    objects: HashMap<Key, Arc<Value>>,
    /// What each cluster has, or references.
    members: HashMap<String, BTreeSet<Key>>,
    clusters: HashMap<Key, String>,
    /// The version of each kind's last list. Events up to it are old news.
    listed: HashMap<Kind, u64>,
}

impl Store {
    pub fn new(api: Client) -> Self {
        let (dirty, objects, members, clusters, listed) = Default::default();
        Self { api, writes: 0, dirty, objects, members, clusters, listed }
    }

    pub fn has_listed(&self, kinds: &[Kind]) -> bool {
        kinds.iter().all(|kind| self.listed.contains_key(kind))
    }

    pub fn get(&self, kind: Kind, id: &str) -> Option<Arc<Value>> {
        self.objects.get(&(kind, id.to_owned())).cloned()
    }

    pub fn members(&self, cluster: &str, kind: Kind) -> Vec<Arc<Value>> {
        let keys = self.members.get(cluster).into_iter().flatten().filter(|key| key.0 == kind);
        keys.filter_map(|key| self.objects.get(key).cloned()).collect()
    }

    pub fn touch_all(&mut self) {
        self.dirty.extend(self.members.keys().cloned());
    }

    pub fn list(&mut self, kind: Kind) -> Result<String> {
        let (objects, version) = self.api.list_versioned(kind.name())?;
        let present: HashSet<_> = objects.iter().map(id).collect();
        self.objects.retain(|key, _| key.0 != kind || present.contains(&key.1));
        for object in objects {
            self.put(kind, object);
        }
        self.listed.insert(kind, version.parse()?);
        self.touch_all();
        Ok(version)
    }

    pub fn observe(&mut self, kind: Kind, mut event: Value) {
        let object = event["object"].take();
        let key = (kind, id(&object));
        let known = self.objects.get(&key).map(|known| version(known)).max(self.listed.get(&kind).copied());
        if Some(version(&object)) > known {
            if event["type"] == "DELETED" {
                self.objects.remove(&key);
            } else {
                self.put(kind, object);
            }
            self.dirty.extend(self.clusters.get(&key).cloned());
        }
    }

    pub fn create(&mut self, kind: Kind, object: &Value) -> Result<Arc<Value>> {
        let created = self.api.create(object)?;
        Ok(self.wrote(kind, created))
    }

    /// Sends a merge patch unless it changes nothing. It fails if the object has changed since it was read.
    pub fn merge(&mut self, kind: Kind, object: Arc<Value>, mut patch: Value) -> Result<Arc<Value>> {
        if includes(&object, &patch) {
            return Ok(object);
        }
        patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
        let written = self.api.merge(kind.name(), &id(&object), patch)?;
        Ok(self.wrote(kind, written))
    }

    pub fn set_status(&mut self, kind: Kind, object: &Value, status: Value) -> Result<()> {
        if !includes(&object["status"], &status) {
            let written = self.api.set_status(kind.name(), &id(object), status)?;
            self.wrote(kind, written);
        }
        Ok(())
    }

    pub fn delete(&mut self, kind: Kind, object: &Value) -> Result<()> {
        if object["metadata"]["deletionTimestamp"].is_null() {
            self.api.delete(kind.name(), &id(object))?;
            self.writes += 1;
            self.forget(kind, object);
        }
        Ok(())
    }

    pub fn forget(&mut self, kind: Kind, object: &Value) {
        self.objects.remove(&(kind, id(object)));
    }

    /// The answer may carry someone else's change, whose event will now look old: so the cluster is looked at again.
    fn wrote(&mut self, kind: Kind, object: Value) -> Arc<Value> {
        self.writes += 1;
        let object = self.put(kind, object);
        self.dirty.extend(self.clusters.get(&(kind, id(&object))).cloned());
        object
    }

    fn put(&mut self, kind: Kind, mut object: Value) -> Arc<Value> {
        object["metadata"]["managedFields"].take();
        let (key, spec) = ((kind, id(&object)), &object["spec"]);
        match kind {
            Kind::Cluster => {
                self.link(&key.1, key.clone());
                self.link(&key.1, (Kind::ControlPlane, beside(&object, &spec["controlPlaneRef"]["name"])));
                self.link(&key.1, (Kind::Etcd, beside(&object, &spec["managedExternalEtcdRef"]["name"])));
            }
            Kind::Deployment | Kind::Set => self.link(&beside(&object, &spec["clusterName"]), key.clone()),
            Kind::ControlPlane | Kind::Etcd => {}
        }
        let object = Arc::new(object);
        self.objects.insert(key, object.clone());
        object
    }

    fn link(&mut self, cluster: &str, member: Key) {
        self.members.entry(cluster.to_owned()).or_default().insert(member.clone());
        self.clusters.insert(member, cluster.to_owned());
    }
}
