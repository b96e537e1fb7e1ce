//! A document that is applied as written, less what only a server or plumbline sets.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::yaml::Document;
use crate::model::{BASE_ANNOTATION, INSTANCE_LABEL, ObjectKey};

const SERVER_METADATA: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

const BOOKKEEPING_ANNOTATIONS: [&str; 5] = [
    BASE_ANNOTATION,
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    "machinedeployment.clusters.x-k8s.io/revision",
    "cluster.x-k8s.io/conversion-data",
];

#[derive(Clone, Debug)]
pub struct Manifest {
    /// With the namespace that it really gets.
    pub key: Arc<ObjectKey>,
    pub document: Document,
}

impl Manifest {
    /// The same for a clean document and for what `kubectl get` prints of it. A null field counts as absent.
    pub fn body(&self) -> Value {
        let mut body = self.document.value();
        drop_nulls(&mut body);
        if let Some(fields) = body.as_object_mut() {
            fields.remove("status");
        }
        if let Some(metadata) = body.get_mut("metadata").and_then(Value::as_object_mut) {
            // In an object that a server printed, these came from its controllers.
            if metadata.contains_key("uid") || metadata.contains_key("resourceVersion") {
                metadata.remove("ownerReferences");
                metadata.remove("finalizers");
            }
            metadata.retain(|field, _| !SERVER_METADATA.contains(&field.as_str()));
            remove_keys(metadata, "labels", &[INSTANCE_LABEL]);
            remove_keys(metadata, "annotations", &BOOKKEEPING_ANNOTATIONS);
            match self.key.namespace.as_str() {
                "" => metadata.remove("namespace"),
                namespace => metadata.insert("namespace".into(), namespace.into()),
            };
        }
        body
    }
}

fn remove_keys(metadata: &mut Map<String, Value>, field: &str, keys: &[&str]) {
    if let Some(map) = metadata.get_mut(field).and_then(Value::as_object_mut) {
        map.retain(|key, _| !keys.contains(&key.as_str()));
        if map.is_empty() {
            metadata.remove(field);
        }
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            drop_nulls(field);
            !field.is_null()
        }),
        Value::Array(entries) => entries.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
