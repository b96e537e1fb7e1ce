//! Requests to the API server, as bytes. No body is ever logged: it may be a Secret.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, header};
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::lease::Guard;
use super::{KubeArgs, client::client};
use crate::model::{FIELD_MANAGER, ObjectKey};
use crate::report::Metrics;

const TIMEOUT: Duration = Duration::from_secs(30);
const LIST_TIMEOUT: Duration = Duration::from_secs(90);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    /// Of the API server's URL.
    pub host: String,
    metrics: Metrics,
    /// Without one, nothing can be written.
    guard: Option<Guard>,
}

/// `message` is the server's own, and may quote the object that was sent: see `apply::explain`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// 0 when there was no answer.
    pub code: u16,
    pub message: String,
}

impl ApiError {
    pub(super) fn unanswered(error: impl Into<anyhow::Error>) -> Self {
        Self { code: 0, message: format!("no answer from the API server: {}", error.into().root_cause()) }
    }

    /// serde's own message may quote a value.
    pub(super) fn unreadable(error: serde_json::Error) -> Self {
        match error.is_io() {
            true => Self::unanswered(error),
            false => {
                Self { code: 0, message: format!("the API server's answer is unreadable at column {}", error.column()) }
            }
        }
    }

    pub(super) fn of_status(code: u16, status: &Value) -> Self {
        let message =
            status["message"].as_str().map_or_else(|| format!("the API server answered {code}"), str::to_owned);
        Self { code, message }
    }
}

/// Where the objects of one type are.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub api_version: String,
    pub plural: String,
    pub namespaced: bool,
}

pub fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, ESCAPED)
}

/// `/api/v1` or `/apis/GROUP/VERSION`.
pub(super) fn root_path(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

impl Resource {
    /// An empty namespace means all.
    pub fn collection(&self, namespace: &str) -> String {
        match self.namespaced && !namespace.is_empty() {
            true => format!("{}/namespaces/{}/{}", root_path(&self.api_version), escape(namespace), self.plural),
            false => format!("{}/{}", root_path(&self.api_version), self.plural),
        }
    }

    pub fn path(&self, key: &ObjectKey) -> String {
        format!("{}/{}", self.collection(&key.namespace), escape(&key.name))
    }
}

impl Api {
    pub async fn connect(args: &KubeArgs, metrics: Metrics) -> anyhow::Result<Self> {
        let mut config = args.config().await?;
        // A retry must pass the leadership check again.
        config.default_retry = false;
        let agent = concat!("plumbline/", env!("CARGO_PKG_VERSION"));
        config.headers.push((header::USER_AGENT, header::HeaderValue::from_static(agent)));
        let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        Ok(Self { client: client(config)?, host, metrics, guard: None })
    }

    /// Another cluster, which may be written for as long as this one may.
    pub fn elsewhere(&self, mut config: kube::Config) -> kube::Result<Self> {
        config.default_retry = false;
        let host = config.cluster_url.host().unwrap_or_default().to_owned();
        Ok(Self { client: config.try_into()?, host, ..self.clone() })
    }

    pub fn leads(&self) -> bool {
        self.guard.as_ref().and_then(Guard::remaining).is_some()
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// May write for as long as `guard` lasts.
    pub fn leading(&self, guard: Guard) -> Self {
        Self { guard: Some(guard), ..self.clone() }
    }

    /// `None` for 404.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        match self.call("get", Method::GET, path, None).await {
            Err(error) if error.code == 404 => Ok(None),
            answer => decode(&answer?).map(Some),
        }
    }

    /// The body of a list or a watch, as it arrives.
    pub async fn stream(&self, verb: &str, path: &str) -> Result<Body, ApiError> {
        let patience = if verb == "list" { LIST_TIMEOUT } else { TIMEOUT };
        timeout(patience, self.open(verb, Method::GET, path, None)).await.map_err(ApiError::unanswered)?
    }

    pub async fn create(&self, collection: &str, object: &Value, dry_run: bool) -> Result<Value, ApiError> {
        decode(&self.call("create", Method::POST, &write_path(collection, dry_run), Some(object)).await?)
    }

    /// `patch` is an RFC 6902 patch.
    pub async fn patch(&self, path: &str, patch: &Value, dry_run: bool) -> Result<Value, ApiError> {
        decode(&self.call("patch", Method::PATCH, &write_path(path, dry_run), Some(patch)).await?)
    }

    pub async fn delete(&self, path: &str, options: &Value) -> Result<Value, ApiError> {
        decode(&self.call("delete", Method::DELETE, path, Some(options)).await?)
    }

    async fn call(&self, verb: &str, method: Method, path: &str, body: Option<&Value>) -> Result<Bytes, ApiError> {
        let exchange =
            async { self.open(verb, method, path, body).await?.collect_bytes().await.map_err(ApiError::unanswered) };
        timeout(TIMEOUT, exchange).await.map_err(ApiError::unanswered)?
    }

    /// Waits out the server's back-pressure, and returns every other failure. A request with a body is a write.
    async fn open(&self, verb: &str, method: Method, path: &str, body: Option<&Value>) -> Result<Body, ApiError> {
        let began = Instant::now();
        loop {
            let payload = body.map(serde_json::to_vec).transpose().map_err(ApiError::unanswered)?;
            let has_stopped_leading = async {
                match (&self.guard, body) {
                    (_, None) => std::future::pending().await,
                    (Some(guard), Some(_)) => guard.run_out().await,
                    (None, Some(_)) => {}
                }
            };
            // The clocks are read before every step of a write, so one that was frozen midway sends no more.
            let (head, answer) = tokio::select! {
                biased;
                () = has_stopped_leading => return Err(ApiError { code: 0, message: "this process does not lead".into() }),
                sent = self.send(verb, method.clone(), path, payload.unwrap_or_default()) => sent?.into_parts(),
            };
            if head.status.is_success() {
                return Ok(answer);
            }
            let status = serde_json::from_slice(&answer.collect_bytes().await.unwrap_or_default()).unwrap_or_default();
            let seconds =
                head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u16>().ok());
            let pause =
                Duration::from_secs(seconds.unwrap_or(1).into()) + Duration::from_millis(fastrand::u64(20..200));
            if head.status != http::StatusCode::TOO_MANY_REQUESTS || began.elapsed() + pause >= TIMEOUT {
                return Err(ApiError::of_status(head.status.as_u16(), &status));
            }
            sleep(pause).await;
        }
    }

    async fn send(&self, verb: &str, method: Method, path: &str, body: Vec<u8>) -> Result<Response<Body>, ApiError> {
        let content_type = if method == Method::PATCH { "application/json-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type);
        let request =
            request.header(header::ACCEPT, "application/json").body(body.into()).map_err(ApiError::unanswered)?;
        let response = self.client.send(request).await;
        self.metrics.api_request(verb, response.as_ref().map_or(0, |response| response.status().as_u16()));
        response.map_err(ApiError::unanswered)
    }
}

fn write_path(path: &str, dry_run: bool) -> String {
    format!("{path}?fieldManager={FIELD_MANAGER}&fieldValidation=Strict{}", if dry_run { "&dryRun=All" } else { "" })
}

pub(super) fn decode<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, ApiError> {
    serde_json::from_slice(bytes).map_err(ApiError::unreadable)
}
