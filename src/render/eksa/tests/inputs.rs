//! A group's digest changes if, and only if, a commit changes what replaces its machines.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use proptest::prelude::*;

use super::*;
use crate::kinds::template_refs;
use crate::model::{Digest, Offline};

/// For each group, its digest and all that Cluster API compares to decide on new machines.
fn groups(rendered: &Rendered) -> BTreeMap<ObjectKey, (Digest, Value)> {
    let holders = rendered.objects.iter().filter(|object| !template_refs(&object.key, &object.body).is_empty());
    let group = |holder: &Desired| {
        let templates = template_refs(&holder.key, &holder.body).into_iter();
        let templates: Value =
            templates.map(|found| rendered.object(&found.target).unwrap().body["spec"].clone()).collect();
        let mut spec = holder.body["spec"].clone();
        if let Some(Value::Object(config)) = spec.pointer_mut("/kubeadmConfigSpec/clusterConfiguration") {
            config.remove("dns");
        }
        let own = ["/version", "/kubeadmConfigSpec", "/etcdadmConfigSpec", "/template/spec"].map(|at| spec.pointer(at));
        (holder.key.clone(), (holder.inputs.unwrap(), json!([own, templates])))
    };
    holders.map(group).collect()
}

fn digests(rendered: &Rendered) -> Vec<Digest> {
    groups(rendered).into_values().map(|(digest, _)| digest).collect()
}

/// A new value for one place in one document; `None` removes it.
#[derive(Clone, Debug)]
struct Edit {
    document: usize,
    pointer: String,
    value: Option<Value>,
}

impl Edit {
    fn on(&self, repository: &Repository) -> Repository {
        let mut edited = repository.clone();
        let document = &mut edited.0[self.document];
        let operation = match &self.value {
            Some(value) => json!([{"op": "replace", "path": self.pointer, "value": value}]),
            None => json!([{"op": "remove", "path": self.pointer}]),
        };
        // An earlier edit may have removed the place.
        let _ = json_patch::patch(document, &serde_json::from_value::<json_patch::Patch>(operation).unwrap());
        edited
    }
}

/// Removing each part of each document, and changing each value in a way that is likely to stay valid.
fn edits(repository: &Repository) -> Vec<Edit> {
    fn walk(document: usize, pointer: String, value: &Value, found: &mut Vec<Edit>) {
        let mut below =
            |step: String, child| walk(document, format!("{pointer}/{}", step.replace('/', "~1")), child, found);
        let changed = match value {
            Value::Object(fields) => return fields.iter().for_each(|(key, child)| below(key.clone(), child)),
            Value::Array(entries) => {
                return entries.iter().enumerate().for_each(|(at, child)| below(at.to_string(), child));
            }
            Value::Bool(flag) => json!(!flag),
            Value::Number(number) => json!(number.as_i64().unwrap() + 2),
            Value::String(text) if text.starts_with("-----") => json!(text.replace("-\n", "-\nAAAA\n")),
            Value::String(text) => match text.rfind(|c: char| c.is_ascii_digit()) {
                Some(at) => {
                    json!(format!("{}{}{}", &text[..at], (text.as_bytes()[at] - b'0' + 1) % 10, &text[at + 1..]))
                }
                None => json!(format!("{text}x")),
            },
            Value::Null => return,
        };
        found.push(Edit { document, pointer, value: Some(changed) });
    }
    let mut found = Vec::new();
    for (index, document) in repository.0.iter().enumerate() {
        for part in ["spec", "status"] {
            walk(index, format!("/{part}"), &document[part], &mut found);
        }
    }
    let above = |edit: &Edit| {
        let ends = edit.pointer.match_indices('/').map(|(at, _)| at).skip(2).chain([edit.pointer.len()]);
        ends.map(|end| (edit.document, edit.pointer[..end].to_owned())).collect::<Vec<_>>()
    };
    let places: std::collections::BTreeSet<_> = found.iter().flat_map(above).collect();
    found.extend(places.into_iter().map(|(document, pointer)| Edit { document, pointer, value: None }));
    found
}

static FIXTURES: LazyLock<[(Repository, Vec<Edit>); 4]> = LazyLock::new(|| {
    let optional =
        [("imageRepository", "example.com/k8s"), ("etcd", "example.com/etcd:3.5.9-0"), ("coreDNS", "a/dns:v1")];
    let released = optional.into_iter().fold(Repository::nutanix().plain(), |repository, (field, value)| {
        repository.set("Release/1.33", &format!("/spec/{field}"), value)
    });
    [Repository::nutanix(), Repository::vsphere(), Repository::bottlerocket(), released].map(|repository| {
        let edits = edits(&repository);
        (repository, edits)
    })
});

/// For each group that both have: whether its machines are replaced, and whether its digest changed.
fn compare(before: &Rendered, after: &Rendered) -> Vec<(ObjectKey, bool, bool)> {
    let after = groups(after);
    let both = groups(before).into_iter().filter_map(|(key, old)| Some((after.get(&key)?, key, old)));
    both.map(|(new, key, old)| (key, old.1 != new.1, old.0 != new.0)).collect()
}

fn check_each_edit((repository, edits): &(Repository, Vec<Edit>)) {
    // Spelling out a default, or what a system ignores, counts as a change, since the digest knows neither.
    let may_change_in_vain = |edit: &Edit| {
        ["/osFamily", "/users/0/name", "/kubeletConfiguration/kind", "/kubeletConfiguration/apiVersion"]
            .iter()
            .any(|end| edit.pointer.ends_with(end))
    };
    let (before, mut replacing, mut faults) = (repository.render(), 0, Vec::new());
    for edit in edits {
        let Ok(after) = edit.on(repository).render_on(&Live::new()) else { continue };
        for (group, is_replaced, has_changed) in compare(&before, &after) {
            replacing += usize::from(is_replaced);
            if is_replaced != has_changed && (is_replaced || !may_change_in_vain(edit)) {
                faults.push(format!("{group}: replaced {is_replaced}, digest changed {has_changed}: {edit:?}"));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(replacing > 20, "only {replacing} edits were valid and replaced machines");
}

#[test]
fn each_edit_on_nutanix_changes_the_digests_of_just_the_groups_that_it_replaces() {
    check_each_edit(&FIXTURES[0]);
    check_each_edit(&FIXTURES[3]);
}

#[test]
fn each_edit_on_vsphere_changes_the_digests_of_just_the_groups_that_it_replaces() {
    check_each_edit(&FIXTURES[1]);
}

#[test]
fn each_edit_on_bottlerocket_changes_the_digests_of_just_the_groups_that_it_replaces() {
    check_each_edit(&FIXTURES[2]);
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn no_commit_in_any_history_replaces_machines_under_the_same_digest(
        fixture in 0..4_usize,
        history in prop::collection::vec(any::<prop::sample::Index>(), 1..16),
    ) {
        let (repository, edits) = &FIXTURES[fixture];
        let (mut repository, mut before) = (repository.clone(), repository.render());
        for edit in history.iter().map(|index| index.get(edits)) {
            let edited = edit.on(&repository);
            let Ok(after) = edited.render_on(&Live::new()) else { continue };
            for (group, is_replaced, has_changed) in compare(&before, &after) {
                prop_assert!(has_changed || !is_replaced, "{group}: {edit:?}");
            }
            (repository, before) = (edited, after);
        }
    }
}

#[test]
fn rotated_credentials_and_moved_live_bundles_leave_the_digests_alone() {
    let (repository, live) = Repository::nutanix().with_live_bundles();
    let before = repository.render_on(&live).unwrap();
    let moved = serde_json::to_string(&bundles()).unwrap().replace(".4-eks", ".5-eks");
    let moved = Live([Live::with_password("rotated").0, serde_json::from_str(&moved).unwrap()].concat());
    let after = repository.render_on(&moved).unwrap();
    assert_ne!(groups(&before), groups(&after));
    assert_eq!(digests(&before), digests(&after));
    assert_eq!(digests(&before), digests(&repository.render_on(&Offline).unwrap()));
}

#[test]
fn a_commit_that_picks_other_live_bundles_changes_every_digest() {
    let (repository, _) = Repository::nutanix().with_live_bundles();
    let before = repository.render_on(&Offline).unwrap();
    let after = repository.set(CLUSTER, "/spec/eksaVersion", "v0.26.1").render_on(&Offline).unwrap();
    assert!(digests(&before).iter().zip(digests(&after)).all(|(old, new)| *old != new));
}

#[test]
fn metadata_and_patches_of_counts_leave_the_digests_alone() {
    let harmless = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"replicas": 7}});
    let edited = Repository::nutanix()
        .set(CLUSTER, "/metadata/labels/team", "blue")
        .set("NutanixMachineConfig/large", "/metadata/name", "renamed")
        .set(CLUSTER, &format!("{GROUP}/machineGroupRef/name"), "renamed")
        .with_patch(json!({"kind": "MachineDeployment"}), "merge", harmless.clone())
        .with_patch(json!({"kind": "KubeadmControlPlane"}), "merge", harmless);
    assert_eq!(digests(&edited.render()), digests(&Repository::nutanix().render()));
}
