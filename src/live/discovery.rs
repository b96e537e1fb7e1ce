//! Which types the server has, where they are, and their schemas.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt as _, Shared};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::api::{Api, ApiError, Resource, escape, root_path};
use super::openapi::Schemas;
use crate::diff::Schema;
use crate::model::ObjectType;

/// Types of one group are asked for together, and share one answer.
const SHARED_FOR: Duration = Duration::from_millis(400);
/// The schema of a new CRD is published a little after its resource.
const SCHEMA_ATTEMPTS: usize = 8;

pub enum Found {
    Served(Resource),
    /// With the API versions that have the kind, the preferred one first.
    Unserved(Vec<String>),
}

type Answer<T> = Result<Option<Arc<T>>, ApiError>;
type Answers<T> = Mutex<HashMap<String, (Instant, Shared<BoxFuture<'static, Answer<T>>>)>>;

pub struct Discovery {
    api: Api,
    documents: Answers<Value>,
    schemas: Answers<Schemas>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    kind: String,
    namespaced: bool,
}

impl Discovery {
    pub fn new(api: Api) -> Self {
        Self { api, documents: Answers::default(), schemas: Answers::default() }
    }

    async fn shared<T: DeserializeOwned + Send + Sync + 'static>(
        &self,
        answers: &Answers<T>,
        path: String,
    ) -> Answer<T> {
        let answer = {
            let mut answers = answers.lock();
            answers.retain(|_, (asked, answer)| answer.peek().is_none() || asked.elapsed() < SHARED_FOR);
            let (api, wanted) = (self.api.clone(), path.clone());
            let ask = async move { Ok(api.get(&wanted).await?.map(Arc::new)) };
            answers.entry(path).or_insert_with(|| (Instant::now(), ask.boxed().shared())).1.clone()
        };
        answer.await
    }

    /// A type of `any_version` is never served as such.
    pub async fn find(&self, object_type: &ObjectType) -> Result<Found, ApiError> {
        let ObjectType { api_version, kind } = object_type;
        if !api_version.ends_with('/')
            && let Some(resource) = self.resource(api_version, kind).await?
        {
            return Ok(Found::Served(resource));
        }
        let mut others = Vec::new();
        if !object_type.group().is_empty() {
            let group = self.shared(&self.documents, format!("/apis/{}", escape(object_type.group()))).await?;
            let versions = group.iter().filter_map(|group| group["versions"].as_array()).flatten();
            for version in versions.filter_map(|version| version["groupVersion"].as_str()).collect::<Vec<_>>() {
                others.extend(self.resource(version, kind).await?.map(|resource| resource.api_version));
            }
        }
        Ok(Found::Unserved(others))
    }

    async fn resource(&self, api_version: &str, kind: &str) -> Result<Option<Resource>, ApiError> {
        let list = self.shared(&self.documents, root_path(api_version)).await?;
        let entries = list.iter().filter_map(|list| list["resources"].as_array()).flatten();
        let entry = entries
            .filter_map(|entry| Entry::deserialize(entry).ok())
            .find(|e| e.kind == kind && !e.name.contains('/'));
        Ok(entry.map(|entry| Resource {
            api_version: api_version.into(),
            plural: entry.name,
            namespaced: entry.namespaced,
        }))
    }

    pub async fn schema(&self, object_type: &ObjectType) -> Result<Option<Arc<Schema>>, ApiError> {
        // These have no list to key, and the core group's document is megabytes long.
        if object_type.api_version == "v1" && matches!(object_type.kind.as_str(), "Secret" | "ConfigMap" | "Namespace")
        {
            return Ok(None);
        }
        for _ in 0..SCHEMA_ATTEMPTS {
            let schemas =
                self.shared(&self.schemas, format!("/openapi/v3{}", root_path(&object_type.api_version))).await?;
            if let Some(schema) = schemas.and_then(|schemas| schemas.of(&object_type.kind)) {
                return Ok(Some(schema));
            }
            sleep(SHARED_FOR).await;
        }
        Ok(None)
    }
}
