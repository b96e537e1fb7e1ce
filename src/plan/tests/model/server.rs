//! An API server in memory: versions and their guards, generations, a finalizer, and enough of `managedFields`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::model::{BASE_ANNOTATION, FIELD_MANAGER, ObjectKey, Write};

const HAND: &str = "kubectl-edit";

#[derive(Default)]
pub struct Server {
    pub objects: BTreeMap<ObjectKey, Value>,
    /// What the daemon's watches have yet to deliver.
    pub unseen: BTreeSet<ObjectKey>,
    version: u64,
}

impl Server {
    pub fn get(&self, key: &ObjectKey) -> Option<&Value> {
        self.objects.get(key)
    }

    fn stamp(&mut self, key: &ObjectKey) {
        self.version += 1;
        if let Some(object) = self.objects.get_mut(key) {
            object["metadata"]["resourceVersion"] = self.version.to_string().into();
        }
        self.unseen.insert(key.clone());
    }

    pub fn create(&mut self, mut object: Value) {
        let key = ObjectKey::of(&object).unwrap();
        object["metadata"]["uid"] = format!("u{}", self.version).into();
        object["metadata"]["generation"] = 1.into();
        assert!(self.objects.insert(key.clone(), object).is_none(), "{key} exists");
        self.stamp(&key);
    }

    pub fn update(&mut self, key: &ObjectKey, change: impl FnOnce(&mut Value)) {
        let object = self.objects.get_mut(key).unwrap();
        let spec = object["spec"].clone();
        change(object);
        if object["spec"] != spec {
            object["metadata"]["generation"] = (object["metadata"]["generation"].as_u64().unwrap() + 1).into();
        }
        self.stamp(key);
    }

    /// Returns whether that changed it.
    pub fn set_status(&mut self, key: &ObjectKey, status: Value) -> bool {
        let place = &mut self.objects.get_mut(key).unwrap()["status"];
        let differs = *place != status;
        if differs {
            *place = status;
            self.stamp(key);
        }
        differs
    }

    /// Sets the value at `pointer` as `kubectl edit` does, which then owns it.
    pub fn edit_by_hand(&mut self, key: &ObjectKey, pointer: &str, value: Value) {
        let owned = match value.as_array().map(Vec::len) {
            Some(2) => json!({r#"k:{"name":"flag"}"#: {}}),
            Some(_) => json!({".": {}}),
            None => json!({}),
        };
        let names = pointer.rsplit('/').filter(|name| !name.is_empty());
        let fields = names.fold(owned, |below, name| json!({format!("f:{name}"): below}));
        self.update(key, |object| {
            *object.pointer_mut(pointer).unwrap() = value;
            managers(object).push(json!({"manager": HAND, "fieldsV1": fields}));
        });
    }

    /// A Cluster has a finalizer, which its controller removes.
    pub fn delete(&mut self, key: &ObjectKey) {
        if key.kind == "Cluster" {
            self.update(key, |cluster| cluster["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into());
        } else {
            self.remove(key);
        }
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        if self.objects.remove(key).is_some() {
            self.stamp(key);
        }
    }

    /// Whether the answer to this request would be neither 409 nor 404.
    pub fn admits(&self, key: &ObjectKey, write: &Write) -> bool {
        let Some(object) = self.get(key) else { return matches!(write, Write::Create(_)) };
        let metadata = &object["metadata"];
        match write {
            Write::Create(_) => false,
            Write::Patch(patch) => {
                patch[0]["path"] != "/metadata/resourceVersion" || patch[0]["value"] == metadata["resourceVersion"]
            }
            Write::Delete { uid, resource_version } => {
                metadata["uid"] == *uid && metadata["resourceVersion"] == *resource_version
            }
        }
    }

    /// Carries out one of plumbline's requests.
    pub fn write(&mut self, key: &ObjectKey, write: &Write) {
        match write {
            Write::Create(object) => {
                let mut object = object.clone();
                own_base(&mut object);
                self.create(object);
            }
            Write::Patch(patch) => self.update(key, |object| {
                let before = object.clone();
                let patch: json_patch::Patch = serde_json::from_value(patch.clone()).unwrap();
                json_patch::patch(object, &patch).unwrap();
                assert!(*object != before, "a patch of {key} changes nothing");
                let mut kept = std::mem::take(managers(object));
                kept.retain(|entry| entry["manager"] != HAND || is_untouched(&entry["fieldsV1"], &before, object));
                *managers(object) = kept;
                own_base(object);
            }),
            Write::Delete { .. } => self.delete(key),
        }
    }
}

fn managers(object: &mut Value) -> &mut Vec<Value> {
    let metadata = object["metadata"].as_object_mut().unwrap();
    metadata.entry("managedFields").or_insert(json!([])).as_array_mut().unwrap()
}

fn own_base(object: &mut Value) {
    if managers(object).iter().all(|entry| entry["manager"] != FIELD_MANAGER) {
        let fields = json!({"f:metadata": {"f:annotations": {format!("f:{BASE_ANNOTATION}"): {}}}});
        managers(object).push(json!({"manager": FIELD_MANAGER, "fieldsV1": fields}));
    }
}

/// Whoever changes a field takes it from its owner.
fn is_untouched(fields: &Value, before: &Value, after: &Value) -> bool {
    match fields.as_object().and_then(|fields| fields.iter().next()) {
        Some((name, below)) => match name.strip_prefix("f:") {
            Some(name) => is_untouched(below, &before[name], &after[name]),
            None => before[1] == after[1],
        },
        None => before == after,
    }
}
