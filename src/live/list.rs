//! Lists a collection. The API server's cache answers at a third of the cost of reading and decoding etcd.

use serde_json::Value;

use super::api::{ApiError, escape};
use super::page;
use super::watch::Follower;

const PAGE: usize = 500;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trust {
    /// It may be as far behind as a watch can be.
    Cache,
    /// A server that answers the first page from its cache may still go to etcd for all the others.
    CacheIfCurrent,
    /// For a later list: it is the cache that may have gone wrong.
    Nothing,
}

fn version_of(metadata: &Value) -> Option<u64> {
    metadata["resourceVersion"].as_str()?.parse().ok()
}

fn next_page(metadata: &Value) -> Option<String> {
    let token = metadata["continue"].as_str().filter(|token| !token.is_empty())?;
    Some(format!("limit={PAGE}&continue={}", escape(token)))
}

impl<T: Send + 'static> Follower<T> {
    /// The objects, and the version to watch from.
    pub(super) async fn list(&self, trust: Trust) -> Result<(Vec<T>, String), ApiError> {
        let lag = if trust == Trust::Cache { "&resourceVersion=0" } else { "" };
        let (mut objects, mut metadata) = self.page(&format!("limit={PAGE}{lag}")).await?;
        if trust == Trust::CacheIfCurrent
            && next_page(&metadata).is_some()
            && let Some(whole) = self.whole_from_cache(&metadata).await
        {
            (objects, metadata) = whole;
        }
        while let Some(query) = next_page(&metadata) {
            let (more, next) = self.page(&query).await?;
            objects.extend(more);
            metadata = next;
        }
        Ok((objects, metadata["resourceVersion"].as_str().unwrap_or_default().to_owned()))
    }

    /// Only if the cache's version lies between two of etcd's. It stays behind with an etcd that cannot report its
    /// progress, and is ahead after a restore.
    async fn whole_from_cache(&self, first_page: &Value) -> Option<(Vec<T>, Value)> {
        let before = version_of(first_page)?;
        // No object has this name.
        let cached = self.page("resourceVersion=0&fieldSelector=metadata.name%3D-").await.ok()?.1;
        let cached = version_of(&cached).filter(|cached| *cached >= before)?;
        version_of(&self.page("limit=1").await.ok()?.1).filter(|after| cached <= *after)?;
        self.page(&format!("resourceVersion={before}&resourceVersionMatch=NotOlderThan")).await.ok()
    }

    async fn page(&self, query: &str) -> Result<(Vec<T>, Value), ApiError> {
        let body = self.api.stream("list", &format!("{}?{query}&{}", self.collection, self.selector)).await?;
        let (convert, object_type) = (self.convert.clone(), self.object_type.clone());
        let read = tokio::task::spawn_blocking(move || {
            let mut objects = Vec::new();
            let metadata = page::read(body, &mut |mut object| {
                // The items of a built-in type's list lack these.
                object.insert("apiVersion".into(), object_type.api_version.as_str().into());
                object.insert("kind".into(), object_type.kind.as_str().into());
                objects.extend(convert(object.into()));
            })?;
            Ok((objects, metadata))
        });
        read.await.map_err(ApiError::unanswered)?
    }
}
