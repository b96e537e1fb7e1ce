//! The frame around a generated object.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::kinds::{CAPI_ETCD, CAPI_INFRASTRUCTURE};
use crate::model::{CLUSTER_NAME_LABEL, Desired, ObjectKey};
use crate::render::data::data;
use crate::spec::eksa::{FIRST_TEMPLATE, Names};

pub fn api_version(key: &ObjectKey) -> String {
    match key.group.as_str() {
        "" => "v1".into(),
        group @ (CAPI_INFRASTRUCTURE | CAPI_ETCD) => format!("{group}/v1beta1"),
        group => format!("{group}/v1beta2"),
    }
}

/// `fields` are the object's, less its identity.
pub fn object(key: ObjectKey, mut fields: Value) -> Desired {
    fields["apiVersion"] = api_version(&key).into();
    fields["kind"] = key.kind.as_str().into();
    fields["metadata"]["name"] = key.name.as_str().into();
    if !key.namespace.is_empty() {
        fields["metadata"]["namespace"] = key.namespace.as_str().into();
    }
    Desired::with_key(key, fields)
}

pub fn template(key: ObjectKey, spec: Value) -> Desired {
    let template_stem = key.name.strip_suffix(FIRST_TEMPLATE).map(str::to_owned);
    Desired { template_stem, ..object(key, data! { "spec": { "template": { "spec": spec } } }) }
}

pub fn reference(key: &ObjectKey) -> Value {
    data! { "apiGroup": &key.group, "kind": &key.kind, "name": &key.name }
}

pub fn cluster_label(names: Names) -> Value {
    json!({ CLUSTER_NAME_LABEL: names.cluster })
}

pub fn secret_data<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Value {
    Value::Object(entries.into_iter().map(|(key, plain)| (key.into(), STANDARD.encode(plain).into())).collect())
}

/// A Secret that `clusterctl move` takes along although no object owns it.
pub fn movable_secret(key: ObjectKey, data: Value) -> Desired {
    object(key, data! { "metadata": { "labels": { "clusterctl.cluster.x-k8s.io/move": "true" } }, "data": data })
}
