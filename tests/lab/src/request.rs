//! One request to the API server, as the audit log and the proxy both show it.

use std::fmt;

use serde_json::Value;

use crate::{RECORDS_NAMESPACE, text};

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// `get`, `list`, `watch`, `create`, `update`, `patch` or `delete`.
    pub verb: String,
    /// The plural, such as `machinedeployments`; empty for discovery and schemas.
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub dry_run: bool,
    /// The object or patch that was sent.
    pub body: Value,
    /// The status of the answer; 0 in the proxy, where there is none yet.
    pub code: u16,
}

impl Request {
    pub fn is(&self, verb: &str, resource: &str) -> bool {
        self.verb == verb && self.resource == resource
    }

    pub fn is_write(&self) -> bool {
        !self.dry_run && !["get", "list", "watch"].contains(&self.verb.as_str())
    }

    /// A watch or the Lease: all that a daemon at rest may send.
    pub fn is_background(&self) -> bool {
        self.verb == "watch" || self.resource == "leases"
    }

    /// About plumbline's own records or Events, or who it is, and not about a cluster.
    pub fn is_bookkeeping(&self) -> bool {
        self.namespace == RECORDS_NAMESPACE || self.resource == "events" || self.resource.starts_with("selfsubject")
    }

    pub(crate) fn parse(method: &str, target: &str, body: &[u8]) -> Self {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let segments: Vec<_> = path.split('/').skip(1).collect();
        let (namespace, rest) = match segments.as_slice() {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => match rest {
                ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
                _ => ("", rest),
            },
            _ => ("", [].as_slice()),
        };
        let segment = |index: usize| rest.get(index).copied().unwrap_or_default().to_owned();
        let verb = match method {
            "GET" if query.split('&').any(|pair| pair == "watch=true" || pair == "watch=1") => "watch",
            "GET" if rest.len() == 1 => "list",
            "POST" => "create",
            "PUT" => "update",
            other => other,
        };
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        Self {
            verb: verb.to_lowercase(),
            resource: segment(0),
            name: if verb == "create" && rest.len() == 1 { text(&body["metadata"]["name"]).into() } else { segment(1) },
            subresource: segment(2),
            namespace: namespace.to_owned(),
            dry_run: query.contains("dryRun=All") || body["dryRun"][0] == "All",
            body,
            code: 0,
        }
    }

    pub(crate) fn from_audit(mut event: Value) -> Self {
        let body = event["requestObject"].take();
        let field = |name: &str| text(&event["objectRef"][name]).to_owned();
        Self {
            verb: text(&event["verb"]).to_owned(),
            resource: field("resource"),
            subresource: field("subresource"),
            namespace: field("namespace"),
            name: field("name"),
            dry_run: text(&event["requestURI"]).contains("dryRun=All") || body["dryRun"][0] == "All",
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default() as u16,
            body,
        }
    }
}

/// `patch machinedeployments a-md-0`
impl fmt::Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let dry_run = if self.dry_run { "(dry run)" } else { "" };
        let words = [&self.verb, &self.resource, &self.name, &self.subresource, dry_run];
        formatter.write_str(&words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "))
    }
}
