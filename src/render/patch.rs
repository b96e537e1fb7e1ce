//! Applies `ClusterPatch` documents to generated objects.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::model::{Desired, ObjectKey, Problem};
use crate::spec::ClusterPatch;

/// Besides a worker group, `target.pool` may name `control-plane` or `etcd` for their machine templates.
pub fn targets(patch: &ClusterPatch, object: &Desired, cluster: &str) -> bool {
    let target = &patch.spec.target;
    let in_pool = |wanted: &String| match (&object.pool, &object.template_stem) {
        (Some(pool), _) => pool == wanted,
        (None, stem) => stem.as_ref().is_some_and(|stem| *stem == format!("{cluster}-{wanted}")),
    };
    target.kind == object.key.kind && target.pool.as_ref().is_none_or(in_pool)
}

/// Returns errors, and a warning if a patch for this very cluster finds nothing to change.
pub fn apply(patch: &ClusterPatch, objects: &mut [Desired], cluster: &str) -> Vec<Problem> {
    let mut targets = objects.iter_mut().filter(|object| targets(patch, object, cluster)).peekable();
    if targets.peek().is_none() {
        // A selector may well cover clusters that lack the pool, or have another provider.
        let message = format!("the target matches no object that is generated for {cluster}");
        let warning = patch.document.problem_at("/spec/target", message).into_warning();
        return Vec::from_iter(patch.spec.cluster_name.is_some().then_some(warning));
    }
    targets.filter_map(|object| apply_to(patch, object).err()).collect()
}

fn apply_to(patch: &ClusterPatch, object: &mut Desired) -> Result<(), Problem> {
    let api_version = object.body["apiVersion"].clone();
    let built_in: Vec<_> = object.built_in.iter().map(|path| path.get(&object.body).cloned()).collect();

    if let Some(fields) = &patch.spec.merge {
        merge_fields(&mut object.body, fields);
    }
    for (index, operation) in patch.spec.json.iter().flatten().enumerate() {
        let fail = |reason: String| {
            let message = format!("this operation cannot be applied to {}: {reason}", object.key);
            patch.document.problem_at(&format!("/spec/json/{index}"), message)
        };
        let operation = json_patch::PatchOperation::deserialize(operation)
            .map_err(|_| fail("it is not an RFC 6902 operation".into()))?;
        json_patch::patch(&mut object.body, &[operation]).map_err(|error| fail(error.kind.to_string()))?;
    }
    if ObjectKey::of(&object.body).as_ref() != Some(&object.key) || object.body["apiVersion"] != api_version {
        let message = format!("a patch cannot change the apiVersion, kind, namespace or name of {}", object.key);
        return Err(patch.document.problem_at("/spec", message));
    }

    // What a patch has changed is the user's now, and no longer a default.
    let mut before = built_in.iter();
    object.built_in.retain(|path| before.next().is_some_and(|value| value.as_ref() == path.get(&object.body)));
    object.sensitive |= patch.document.is_sensitive();
    Ok(())
}

/// The field by which the entries of the list `field` are merged. Any other list is replaced.
fn merge_key(field: &str) -> Option<&'static str> {
    match field {
        "files" => Some("path"),
        "extraArgs" | "kubeletExtraArgs" | "extraEnvs" | "extraVolumes" | "users" => Some("name"),
        _ => None,
    }
}

/// RFC 7386, but for keyed lists.
fn merge_fields(target: &mut Value, patch: &Map<String, Value>) {
    if !target.is_object() {
        *target = Map::new().into();
    }
    let Some(fields) = target.as_object_mut() else { return };
    for (name, value) in patch {
        let field = fields.entry(name).or_insert(Value::Null);
        match (value, merge_key(name)) {
            (Value::Object(inner), _) => merge_fields(field, inner),
            (Value::Array(entries), Some(key)) => merge_entries(field, entries, key),
            (other, _) => *field = other.clone(),
        }
        if field.is_null() {
            fields.remove(name);
        }
    }
}

/// New entries go last, and `$patch: delete` removes one. An emptied list becomes null.
fn merge_entries(target: &mut Value, patch: &[Value], key: &str) {
    let mut entries = match target.take() {
        Value::Array(entries) => entries,
        _ => Vec::new(),
    };
    for change in patch {
        let position = entries.iter().position(|entry| entry.get(key).is_some_and(|name| *name == change[key]));
        match (position, change.as_object()) {
            _ if change["$patch"] == "delete" => drop(position.map(|position| entries.remove(position))),
            (Some(position), Some(fields)) => {
                let entry = &mut entries[position];
                // A file's old source and encoding do not outlive its content.
                if let (Some(file), true) =
                    (entry.as_object_mut(), fields.keys().any(|name| name.starts_with("content")))
                {
                    file.retain(|name, _| !name.starts_with("content") && name != "encoding");
                }
                merge_fields(entry, fields);
            }
            _ => entries.push(change.clone()),
        }
    }
    if !entries.is_empty() {
        *target = entries.into();
    }
}
