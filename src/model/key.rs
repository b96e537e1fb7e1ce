//! Identities: of an object, of its type, and of the unit that is planned as one.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An object's identity, whatever API version it is read in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectKey {
    pub group: String,
    pub kind: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self { group: group.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn of(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        Some(Self::new(
            group_of(object["apiVersion"].as_str()?),
            object["kind"].as_str()?,
            metadata["namespace"].as_str().unwrap_or_default(),
            metadata["name"].as_str()?,
        ))
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }

    pub fn renamed(&self, name: &str) -> Self {
        Self::new(&self.group, &self.kind, &self.namespace, name)
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// A kind in one API version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectType {
    pub api_version: String,
    pub kind: String,
}

impl ObjectType {
    pub fn new(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into() }
    }

    pub fn of(object: &Value) -> Option<Self> {
        Some(Self::new(object["apiVersion"].as_str()?, object["kind"].as_str()?))
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    pub fn key(&self, namespace: &str, name: &str) -> ObjectKey {
        ObjectKey::new(self.group(), &self.kind, namespace, name)
    }
}

impl fmt::Display for ObjectType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.kind, self.api_version)
    }
}

/// What is planned, fails and is reported as one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum UnitId {
    /// `namespace` is that of the live Cluster or HostedCluster.
    Cluster { namespace: String, name: String },
    /// A manifest that belongs to no one cluster. A ClusterClass brings its templates along.
    Shared(ObjectKey),
}

impl UnitId {
    pub fn cluster(namespace: &str, name: &str) -> Self {
        Self::Cluster { namespace: namespace.into(), name: name.into() }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self, Self::Cluster { .. })
    }

    pub fn namespace(&self) -> &str {
        match self {
            Self::Cluster { namespace, .. } => namespace,
            Self::Shared(key) => &key.namespace,
        }
    }

    /// The name that commands take and reports show: `edge-1`, or `ClusterClass:quick` for a shared manifest.
    pub fn name(&self) -> String {
        match self {
            Self::Cluster { name, .. } => name.clone(),
            Self::Shared(key) => format!("{}:{}", key.kind, key.name),
        }
    }

    /// The name of the unit's ClusterSync.
    pub fn record_name(&self) -> String {
        match self {
            Self::Cluster { namespace, name } => format!("{name}.{namespace}"),
            // A manifest's own name need not be a valid record name (`system:viewer`).
            Self::Shared(key) => format!("shared-{}-{}", key.kind.to_lowercase(), super::Digest::of(key).short()),
        }
    }
}

impl fmt::Display for UnitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            "" => f.write_str(&self.name()),
            namespace => write!(f, "{namespace}/{}", self.name()),
        }
    }
}
