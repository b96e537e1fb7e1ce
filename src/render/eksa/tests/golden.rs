//! Pins the rendering. Accepting a new snapshot of a control plane, an etcd cluster or a template means that every
//! such cluster differs after an upgrade of plumbline, and waits for approval to replace its machines.

use std::collections::BTreeSet;

use super::*;
use crate::render::yaml_document;
use crate::spec::eksa::outline;

fn all() -> [(&'static str, Repository); 5] {
    [
        ("nutanix_plain", Repository::nutanix().plain()),
        ("nutanix_full", Repository::nutanix()),
        ("vsphere_plain", Repository::vsphere().plain()),
        ("vsphere_full", Repository::vsphere()),
        ("bottlerocket_full", Repository::bottlerocket()),
    ]
}

#[test]
fn the_objects_are_pinned() {
    for (name, repository) in all() {
        let mut text = String::new();
        for mut object in repository.render().objects {
            if object.key.kind == "Secret" {
                object.body["data"]
                    .as_object_mut()
                    .unwrap()
                    .values_mut()
                    .for_each(|value| *value = decoded(value).into());
            }
            text += &yaml_document(&object.body);
        }
        insta::assert_snapshot!(name, text);
    }
}

/// The digests here must never change: a cluster whose digest changes has its machines replaced without approval.
#[test]
fn the_input_digests_and_the_marks_for_the_planner_are_pinned() {
    let mut text = String::new();
    let (repository, live) = Repository::nutanix().with_live_bundles();
    let renderings = all().map(|(name, repository)| (name, repository.render()));
    for (name, rendered) in renderings.into_iter().chain([("live_bundles", repository.render_on(&live).unwrap())]) {
        text += &format!("{name}\n");
        for object in &rendered.objects {
            let marks = (object.inputs.iter().map(|digest| format!("inputs={digest}")))
                .chain(object.pool.iter().map(|pool| format!("pool={pool}")))
                .chain(object.template_stem.iter().map(|stem| format!("stem={stem}")))
                .chain(object.create_only.iter().map(|path| format!("create-only={path}")))
                .chain(object.built_in.iter().map(|path| format!("built-in={path}")))
                .chain(object.follows_control_plane.then(|| "follows-control-plane".to_owned()))
                .collect::<Vec<_>>();
            if !marks.is_empty() {
                text += &format!("  {} {}\n", name_of(&object.body), marks.join(" "));
            }
        }
    }
    insta::assert_snapshot!("marks", text);
}

#[test]
fn the_outline_names_exactly_what_is_read_and_rendered() {
    for (name, repository) in all() {
        let unit = repository.unit().unwrap();
        let outline = outline(&unit.root, unit.inputs.first(), "eksa-system");
        let mut keys: Vec<_> = repository.render().objects.into_iter().map(|object| object.key).collect();
        keys.sort();
        assert_eq!(outline.objects, keys, "{name}");

        let mut live = Live::new();
        live.0.retain(|secret| outline.credentials.contains(&ObjectKey::of(secret).unwrap()));
        assert!(repository.render_on(&live).is_ok(), "{name}");
    }
}

#[test]
fn only_empty_values_that_mean_something_are_rendered() {
    fn find(key: &str, value: &Value, found: &mut BTreeSet<String>) {
        match value {
            Value::Object(fields) if !fields.is_empty() => {
                fields.iter().for_each(|(key, value)| find(key, value, found))
            }
            Value::Array(entries) if !entries.is_empty() => entries.iter().for_each(|entry| find(key, entry, found)),
            Value::Bool(_) | Value::Number(_) => {}
            Value::String(text) if !text.is_empty() => {}
            _ => drop(found.insert(key.into())),
        }
    }
    let mut found = BTreeSet::new();
    for object in all().iter().flat_map(|(_, repository)| repository.render().objects) {
        find("", &object.body, &mut found);
    }
    let labels = ["cluster.x-k8s.io/control-plane", "node-role.kubernetes.io/control-plane"];
    assert_eq!(Vec::from_iter(found), [labels[0], labels[1], "quiet", "selector", "taints"]);
}
