//! Carries out steps, in order, and decides nothing.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::live::{Api, ApiError, Resource, Sighting};
use crate::model::{ObjectKey, ObjectType, Secrets, Write};
use crate::plan::LiveObject;

const MOST_MESSAGE_CHARACTERS: usize = 600;
/// A longer quotation in a server's message is an object or a file, and not a name.
const MOST_QUOTED_CHARACTERS: usize = 80;

#[derive(Clone)]
pub struct Target {
    pub object_type: ObjectType,
    pub key: ObjectKey,
    pub resource: Resource,
    /// The cached version.
    pub basis: Option<u64>,
}

pub struct Request {
    pub target: Target,
    pub write: Write,
    /// It needs no earlier request to have succeeded.
    pub is_independent: bool,
    /// None of its values may be shown.
    pub is_secret: bool,
}

#[derive(Default)]
pub struct Job {
    /// Read first. If one is not as the cache has it, nothing is written.
    pub reads: Vec<Target>,
    pub requests: Vec<Request>,
    pub dry_run: bool,
    pub secrets: Secrets,
}

#[derive(Default)]
pub struct Report {
    pub sightings: Vec<Sighting>,
    /// The indexes of the requests that succeeded.
    pub done: Vec<usize>,
    /// The plan rested on an old view, and `sightings` has the new one.
    pub is_stale: bool,
    pub failure: Option<ApiError>,
}

pub async fn execute(api: &Api, instance: &str, job: Job) -> Report {
    let mut run = Run { api, instance, report: Report::default() };
    for target in &job.reads {
        run.read(target).await;
    }
    if run.report.failure.is_some() {
        return run.report;
    }
    for (index, request) in job.requests.iter().enumerate() {
        if run.report.is_stale
            || run.report.failure.as_ref().is_some_and(|failure| !is_refusal(failure) || !request.is_independent)
        {
            continue;
        }
        let Request { target, write, .. } = request;
        match run.send(request, job.dry_run).await {
            Ok(()) => run.report.done.push(index),
            // Someone else was first.
            Err(error)
                if (error.code == 409 || error.code == 404 && !matches!(write, Write::Create(_)))
                    && run.read(target).await => {}
            Err(error) => {
                let verb = match write {
                    Write::Create(_) => "create",
                    Write::Patch(_) => "patch",
                    Write::Delete { .. } => "delete",
                };
                let why = explain(&error.message, request.is_secret, &job.secrets);
                run.report
                    .failure
                    .get_or_insert(ApiError { message: format!("cannot {verb} {}: {why}", target.key), ..error });
            }
        }
    }
    run.report
}

/// The server has judged the request itself, so it will judge it the same again.
pub fn is_refusal(error: &ApiError) -> bool {
    matches!(error.code, 400 | 403 | 404 | 413 | 422)
}

struct Run<'a> {
    api: &'a Api,
    instance: &'a str,
    report: Report,
}

impl Run<'_> {
    fn see(&mut self, target: &Target, object: Option<&Value>) -> Option<u64> {
        let object = object.and_then(|object| LiveObject::new(object, self.instance)).map(Arc::new);
        let version = object.as_ref().map(|object| object.resource_version);
        let Target { object_type, key, basis, .. } = target.clone();
        self.report.sightings.push(Sighting { object_type, key, object, basis });
        version
    }

    /// Returns whether the object is other than the cache has it.
    async fn read(&mut self, target: &Target) -> bool {
        match self.api.get::<Value>(&target.resource.path(&target.key)).await {
            Ok(object) => {
                let is_stale = self.see(target, object.as_ref()) != target.basis;
                self.report.is_stale |= is_stale;
                is_stale
            }
            Err(error) => {
                self.report
                    .failure
                    .get_or_insert(ApiError { message: format!("cannot read {}: {error}", target.key), ..error });
                false
            }
        }
    }

    async fn send(&mut self, Request { target, write, .. }: &Request, dry_run: bool) -> Result<(), ApiError> {
        let (api, path) = (self.api, target.resource.path(&target.key));
        let object = match write {
            Write::Create(object) => {
                Some(api.create(&target.resource.collection(&target.key.namespace), object, dry_run).await?)
            }
            Write::Patch(patch) => Some(api.patch(&path, patch, dry_run).await?),
            Write::Delete { uid, resource_version } => {
                let options = json!({
                    "preconditions": {"uid": uid, "resourceVersion": resource_version},
                    "propagationPolicy": "Background",
                    "dryRun": if dry_run { &["All"][..] } else { &[] },
                });
                Some(api.delete(&path, &options).await?).filter(crate::kinds::is_terminating)
            }
        };
        if !dry_run {
            self.see(target, object.as_ref());
        }
        Ok(())
    }
}

/// A server's message without what it echoes of the request: a strict-validation error quotes the whole object.
pub fn explain(message: &str, is_secret: bool, secrets: &Secrets) -> String {
    const STRICT: &str = "strict decoding error: ";
    let message = match message.rsplit_once(STRICT) {
        Some((_, fields)) => fields.to_owned(),
        None if is_secret => {
            let harmless =
                ["field is immutable", "not found", "is forbidden", "cannot unmarshal", "illegal base64", "no answer"];
            let hint = harmless.into_iter().find(|hint| message.contains(hint)).unwrap_or("refused");
            format!("{hint} (the rest of the message may quote secret values, and is not shown)")
        }
        None => without_long_quotations(message),
    };
    let mut masked = Value::from(message);
    secrets.mask_value(&mut masked);
    masked.as_str().unwrap_or_default().chars().take(MOST_MESSAGE_CHARACTERS).collect()
}

fn without_long_quotations(message: &str) -> String {
    let mut is_escaped = false;
    let parts = message.split(|character| {
        let is_quote = character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_quote
    });
    let shown = parts
        .enumerate()
        .map(|(index, part)| if index % 2 == 1 && part.len() > MOST_QUOTED_CHARACTERS { "..." } else { part });
    shown.collect::<Vec<_>>().join("\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_keeps_its_reason_and_loses_the_echo() {
        let mut secrets = Secrets::default();
        secrets.add("hunter22");
        let long = "x\\\"y ".repeat(30);
        let cases = [
            (
                r#"Invalid value: "map[data:a2V5]": strict decoding error: unknown field "tpye""#.to_owned(),
                true,
                r#"unknown field "tpye""#,
            ),
            (
                format!(r#"spec.files: Invalid value: "{long}": too long"#),
                false,
                r#"spec.files: Invalid value: "...": too long"#,
            ),
            (
                r#"spec.user: Invalid value: "hunter22": bad"#.to_owned(),
                false,
                r#"spec.user: Invalid value: "(masked)": bad"#,
            ),
        ];
        for (message, is_secret, expected) in cases {
            assert_eq!(explain(&message, is_secret, &secrets), expected);
        }
        assert!(!explain("denied: the value abc is weak", true, &secrets).contains("abc"));
    }
}
