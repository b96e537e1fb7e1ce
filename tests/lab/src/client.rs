//! A small Kubernetes client for JSON values.
//!
//! A *kind* is `MachineDeployment`, or `Cluster.anywhere.eks.amazonaws.com` to name the group; a bare kind means the
//! core or Cluster API one. A *name* is `namespace/name`, or a bare name in `eksa-system` or with no namespace.

use std::fmt;
use std::io::{BufRead, BufReader, Lines};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde_json::{Value, json};
use ureq::http::Response;
use ureq::{Agent, Body, BodyReader};

use crate::{CLUSTERS_NAMESPACE, items, text, yaml};

const JSON: &str = "application/json";
const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// The server's refusal of a request.
#[derive(Debug)]
pub struct ApiError {
    pub code: u16,
    pub message: String,
}

impl ApiError {
    /// The HTTP status behind an error from the client, if the server answered.
    pub fn code_of(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Self>().map(|refusal| refusal.code)
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for ApiError {}

#[derive(Clone)]
struct Resource {
    group: String,
    version: String,
    kind: String,
    plural: String,
    namespaced: bool,
}

impl Resource {
    fn collection(&self, namespace: Option<&str>) -> String {
        let Self { group, version, plural, .. } = self;
        let root = if group.is_empty() { format!("/api/{version}") } else { format!("/apis/{group}/{version}") };
        match namespace.filter(|_| self.namespaced) {
            Some(namespace) => format!("{root}/namespaces/{namespace}/{plural}"),
            None => format!("{root}/{plural}"),
        }
    }
}

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    url: String,
    token: String,
    manager: String,
    /// Each group's preferred version comes first.
    resources: Arc<Mutex<Vec<Resource>>>,
}

impl Client {
    pub(crate) fn new(agent: Agent, url: String, token: &str) -> Self {
        Self { agent, url, token: token.to_owned(), manager: "lab".to_owned(), resources: Arc::default() }
    }

    /// The same client, writing as another field manager, such as `kubectl-edit`.
    pub fn as_manager(&self, manager: &str) -> Self {
        Self { manager: manager.to_owned(), ..self.clone() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    pub fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.call("GET", &self.path(kind, name)?, JSON, None)
    }

    pub fn find(&self, kind: &str, name: &str) -> Result<Option<Value>> {
        unless_missing(self.get(kind, name))
    }

    /// The objects of a kind in all namespaces.
    pub fn list(&self, kind: &str) -> Result<Vec<Value>> {
        Ok(self.list_versioned(kind)?.0)
    }

    /// The names of the objects of a kind, sorted by namespace and name.
    pub fn names(&self, kind: &str) -> Result<Vec<String>> {
        Ok(self.list(kind)?.iter().map(|object| text(&object["metadata"]["name"]).to_owned()).collect())
    }

    /// A list, and the resource version to watch from.
    pub fn list_versioned(&self, kind: &str) -> Result<(Vec<Value>, String)> {
        let mut list = self.call("GET", &self.resource(kind, None)?.collection(None), JSON, None)?;
        let version = text(&list["metadata"]["resourceVersion"]).to_owned();
        Ok((serde_json::from_value(list["items"].take())?, version))
    }

    pub fn create(&self, object: &Value) -> Result<Value> {
        self.write("POST", &self.collection_of(object)?, "", JSON, object)
    }

    /// A forced server-side apply.
    pub fn apply(&self, object: &Value) -> Result<Value> {
        let path = format!("{}/{}", self.collection_of(object)?, text(&object["metadata"]["name"]));
        self.write("PATCH", &path, "&force=true", "application/apply-patch+yaml", object)
    }

    pub fn apply_yaml(&self, stream: &str) -> Result<Vec<Value>> {
        yaml::parse(stream)?.iter().map(|object| self.apply(object)).collect()
    }

    pub fn merge(&self, kind: &str, name: &str, patch: Value) -> Result<Value> {
        self.write("PATCH", &self.path(kind, name)?, "", "application/merge-patch+json", &patch)
    }

    /// An RFC 6902 patch.
    pub fn patch(&self, kind: &str, name: &str, operations: Value) -> Result<Value> {
        self.write("PATCH", &self.path(kind, name)?, "", "application/json-patch+json", &operations)
    }

    /// Merges fields into an object's `status`.
    pub fn set_status(&self, kind: &str, name: &str, status: Value) -> Result<Value> {
        let path = format!("{}/status", self.path(kind, name)?);
        self.write("PATCH", &path, "", "application/merge-patch+json", &json!({"status": status}))
    }

    /// Asks for an object's deletion. One that is already gone is no error.
    pub fn delete(&self, kind: &str, name: &str) -> Result<()> {
        unless_missing(self.call("DELETE", &self.path(kind, name)?, JSON, None)).map(drop)
    }

    /// Deletes an object and strips its finalizers, as `clusterctl move` does.
    pub fn destroy(&self, kind: &str, name: &str) -> Result<()> {
        self.delete(kind, name)?;
        unless_missing(self.merge(kind, name, json!({"metadata": {"finalizers": null}}))).map(drop)
    }

    pub fn create_namespace(&self, name: &str) -> Result<()> {
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).map(drop)
    }

    /// The changes to a kind from now on.
    pub fn watch(&self, kind: &str) -> Result<Watch> {
        let path = format!("{}?limit=1", self.resource(kind, None)?.collection(None));
        self.watch_from(kind, text(&self.call("GET", &path, JSON, None)?["metadata"]["resourceVersion"]))
    }

    pub fn watch_from(&self, kind: &str, version: &str) -> Result<Watch> {
        let path = format!("{}?watch=true&resourceVersion={version}", self.resource(kind, None)?.collection(None));
        let response = self.accepted("GET", &path, &[], &[])?;
        Ok(Watch(BufReader::new(response.into_body().into_reader()).lines()))
    }

    pub fn serves(&self, kind: &str) -> bool {
        self.resource(kind, None).is_ok()
    }

    pub fn is_ready(&self) -> bool {
        self.accepted("GET", "/readyz", &[], &[]).is_ok()
    }

    /// Any request. An answer other than 2xx is an [`ApiError`].
    pub fn call(&self, method: &str, path: &str, content_type: &str, body: Option<&Value>) -> Result<Value> {
        let body = body.map(serde_json::to_vec).transpose()?.unwrap_or_default();
        read_json(self.accepted(method, path, &[("content-type", content_type)], &body)?)
    }

    /// The URL path of an object.
    pub fn path(&self, kind: &str, name: &str) -> Result<String> {
        let (namespace, name) = name.split_once('/').unwrap_or((CLUSTERS_NAMESPACE, name));
        Ok(format!("{}/{name}", self.resource(kind, None)?.collection(Some(namespace))))
    }

    fn write(&self, method: &str, path: &str, query: &str, content_type: &str, body: &Value) -> Result<Value> {
        let path = format!("{path}?fieldManager={}&fieldValidation=Strict{query}", self.manager);
        self.call(method, &path, content_type, Some(body))
    }

    fn accepted(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<Response<Body>> {
        let bearer = format!("Bearer {}", self.token);
        let response = self.send(method, path, &[headers, &[("authorization", &bearer)]].concat(), body)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let code = response.status().as_u16();
        let message = text(&read_json(response).unwrap_or_default()["message"]).to_owned();
        Err(ApiError { code, message }).with_context(|| format!("{method} {path}"))
    }

    /// Sends exactly these headers, and takes any status for an answer.
    pub(crate) fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Response<Body>> {
        let url = format!("{}{path}", self.url);
        let request = match method {
            "GET" => {
                let add =
                    |request: ureq::RequestBuilder<_>, (name, value): &(&str, &str)| request.header(*name, *value);
                return Ok(headers.iter().fold(self.agent.get(url), add).call()?);
            }
            "POST" => self.agent.post(url),
            "PUT" => self.agent.put(url),
            "PATCH" => self.agent.patch(url),
            "DELETE" => self.agent.delete(url).force_send_body(),
            _ => bail!("the Kubernetes API has no method {method}"),
        };
        Ok(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send(body)?)
    }

    fn collection_of(&self, object: &Value) -> Result<String> {
        let api_version = text(&object["apiVersion"]);
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = self.resource(&format!("{}.{group}", text(&object["kind"])), Some(version))?;
        Ok(resource.collection(Some(object["metadata"]["namespace"].as_str().unwrap_or(CLUSTERS_NAMESPACE))))
    }

    fn resource(&self, kind: &str, version: Option<&str>) -> Result<Resource> {
        let (name, group) = kind.split_once('.').map_or((kind, None), |(name, group)| (name, Some(group)));
        let look_up = || {
            let resources = self.resources.lock();
            let fitting = resources.iter().filter(|resource| {
                resource.kind == name
                    && group.is_none_or(|group| group == resource.group)
                    && version.is_none_or(|version| version == resource.version)
            });
            fitting.min_by_key(|resource| (!resource.group.is_empty(), resource.group != "cluster.x-k8s.io")).cloned()
        };
        if let Some(resource) = look_up() {
            return Ok(resource);
        }
        self.discover()?;
        look_up().with_context(|| format!("the server has no kind {kind} {}", version.unwrap_or_default()))
    }

    pub(crate) fn discover(&self) -> Result<()> {
        let mut found = Vec::new();
        for root in ["/api", "/apis"] {
            let groups = read_json(self.accepted("GET", root, &[("accept", DISCOVERY)], &[])?)?;
            for group in items(&groups["items"]) {
                for version in items(&group["versions"]) {
                    found.extend(items(&version["resources"]).iter().map(|resource| Resource {
                        group: text(&group["metadata"]["name"]).to_owned(),
                        version: text(&version["version"]).to_owned(),
                        kind: text(&resource["responseKind"]["kind"]).to_owned(),
                        plural: text(&resource["resource"]).to_owned(),
                        namespaced: resource["scope"] == "Namespaced",
                    }));
                }
            }
        }
        *self.resources.lock() = found;
        Ok(())
    }
}

pub(crate) fn read_json(response: Response<Body>) -> Result<Value> {
    Ok(serde_json::from_slice(&response.into_body().into_with_config().limit(u64::MAX).read_to_vec()?)?)
}

fn unless_missing(answer: Result<Value>) -> Result<Option<Value>> {
    match answer {
        Err(error) if ApiError::code_of(&error) == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

/// Yields `{"type": ..., "object": ...}` events until the connection ends.
pub struct Watch(Lines<BufReader<BodyReader<'static>>>);

impl Iterator for Watch {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        serde_json::from_str(&self.0.next()?.ok()?).ok()
    }
}
