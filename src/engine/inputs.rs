//! What a pass reads besides its own objects: credentials and Bundles, and which cluster this is.

use std::cell::RefCell;
use std::sync::Arc;

use serde_json::Value;

use crate::live::{Api, Cache};
use crate::model::{Input, LiveInputs, ObjectKey, ObjectType, Rendered, Secrets, UnitId};
use crate::plan::{Topic, View};
use crate::render::manifests;
use crate::spec::Catalog;

/// Answers a rendering from git, then from the cache, and notes what neither has yet.
pub struct Inputs<'a> {
    catalog: &'a Catalog,
    cache: &'a Cache,
    view: &'a View<'a>,
    pub wanted: RefCell<Vec<(ObjectType, ObjectKey)>>,
    pub failure: RefCell<Option<String>>,
}

impl<'a> Inputs<'a> {
    pub fn new(catalog: &'a Catalog, cache: &'a Cache, view: &'a View<'a>) -> Self {
        Self { catalog, cache, view, wanted: RefCell::default(), failure: RefCell::default() }
    }
}

impl LiveInputs for Inputs<'_> {
    fn get(&self, object_type: &ObjectType, namespace: &str, name: &str) -> Input {
        let key = object_type.key(namespace, name);
        self.view.depend_on(Topic::input(&key));
        if let Some(manifest) = self.catalog.manifest(&key) {
            let desired = manifests::desired(&manifest, &mut Secrets::default());
            return desired.map_or(Input::Absent, |desired| Input::Present(Arc::new(desired.body)));
        }
        match self.cache.input(&key) {
            None | Some(Ok(Input::Pending)) => self.wanted.borrow_mut().push((object_type.clone(), key)),
            Some(Ok(input)) => return input.clone(),
            Some(Err(error)) => *self.failure.borrow_mut() = Some(error.clone()),
        }
        Input::Pending
    }
}

/// The cluster that the management cluster itself is.
pub enum Home {
    Asked,
    /// As Cluster API has noted it on the nodes, if it made them.
    Known(Option<UnitId>),
}

pub fn home_topic() -> Topic {
    Topic::object_type(&ObjectType::new("", "home"))
}

impl Home {
    pub async fn find(api: &Api) -> Result<Self, String> {
        let nodes = api.get::<Value>("/api/v1/nodes?limit=5").await;
        let nodes = nodes.map_err(|error| format!("cannot tell whether plumbline runs in this cluster: {error}"))?;
        let named = |node: &Value| {
            let note =
                |name: &str| node["metadata"]["annotations"][format!("cluster.x-k8s.io/cluster-{name}")].as_str();
            Some(UnitId::cluster(note("namespace")?, note("name")?))
        };
        Ok(Self::Known(nodes.iter().filter_map(|nodes| nodes["items"].as_array()).flatten().find_map(named)))
    }

    /// `host` is that of the API server in use.
    pub fn is(&self, rendered: &Rendered, host: &str) -> bool {
        let is_endpoint = |body: &Value| {
            body["spec"]["controlPlaneEndpoint"]["host"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(host))
        };
        !matches!(self, Self::Known(home) if home.as_ref() != Some(&rendered.id))
            || rendered.objects.iter().any(|object| is_endpoint(&object.body))
    }
}
