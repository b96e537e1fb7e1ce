//! When a group of machines is rolling, and when it is done.

use serde_json::{Value, json};

use crate::kinds::{CAPI, CAPI_CONTROL_PLANE, CAPI_ETCD, ETCD_UPGRADING_ANNOTATION, Progress};
use crate::model::ObjectKey;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Done,
    Rolling,
    /// Neither: scaling, unready, or not seen by its controller yet.
    Unfinished,
}
use State::{Done, Rolling, Unfinished};

fn state(progress: &Progress) -> State {
    assert!(!(progress.done && progress.rolling));
    [(progress.done, Done), (progress.rolling, Rolling)].into_iter().find(|it| it.0).map_or(Unfinished, |it| it.1)
}

/// A finished group of three, after `patch`.
fn group(patch: &Value) -> Value {
    let mut object = json!({
        "metadata": {"generation": 2},
        "spec": {"replicas": 3},
        "status": {
            "observedGeneration": 2, "replicas": 3, "upToDateReplicas": 3, "readyReplicas": 3, "availableReplicas": 3,
        },
    });
    json_patch::merge(&mut object, patch);
    object
}

#[track_caller]
fn expect(group_name: &str, kind: &str, cases: &[(Value, State)]) {
    for (patch, expected) in cases {
        let progress = Progress::of(&ObjectKey::new(group_name, kind, "n", "a"), &group(patch));
        assert_eq!(state(&progress), *expected, "{kind} {patch}");
    }
}

fn condition(name: &str, status: &str) -> Value {
    json!({"status": {"conditions": [{"type": name, "status": status}]}})
}

#[test]
fn a_group_is_done_when_every_counter_agrees_for_the_present_generation() {
    let cases = [
        (json!({}), Done),
        (json!({"status": null}), Unfinished),
        (json!({"metadata": {"generation": 3}}), Unfinished),
        (json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}), Unfinished),
        (json!({"spec": {"replicas": 4}}), Unfinished),
        (json!({"spec": {"replicas": 2}}), Unfinished),
        (json!({"status": {"readyReplicas": 2}}), Unfinished),
        (json!({"status": {"availableReplicas": 2}}), Unfinished),
        (json!({"status": {"upToDateReplicas": 2, "phase": "Running", "ready": true}}), Rolling),
        (json!({"status": {"replicas": 4}}), Rolling),
        (condition("RollingOut", "True"), Rolling),
        // v1beta1 has another name for one counter, and leaves out one that is 0.
        (json!({"status": {"upToDateReplicas": null, "updatedReplicas": 3}}), Done),
        (json!({"status": {"upToDateReplicas": null, "updatedReplicas": 2}}), Rolling),
        (json!({"status": {"upToDateReplicas": null}}), Rolling),
    ];
    expect(CAPI_CONTROL_PLANE, "KubeadmControlPlane", &cases);
    expect(CAPI, "MachineDeployment", &cases);
}

#[test]
fn a_control_plane_must_also_be_available_and_run_its_version() {
    let versions = |wanted, runs| json!({"spec": {"version": wanted}, "status": {"version": runs}});
    let cases = [
        (versions("v1.31.0", "v1.30.4"), Rolling),
        (versions("1.31.0", "v1.31.0"), Done),
        (condition("Available", "False"), Unfinished),
    ];
    expect(CAPI_CONTROL_PLANE, "KubeadmControlPlane", &cases);
}

#[test]
fn a_pool_that_replaces_nothing_unprompted_or_has_no_machines_is_done() {
    let on_delete = json!({"spec": {"rollout": {"strategy": {"type": "OnDelete"}}}, "status": {"upToDateReplicas": 0}});
    let none = json!({"replicas": null, "upToDateReplicas": null, "readyReplicas": null, "availableReplicas": null});
    expect(CAPI, "MachineDeployment", &[(on_delete, Done), (json!({"spec": {"replicas": 0}, "status": none}), Done)]);
}

#[test]
fn etcd_is_done_once_it_is_ready_whatever_its_ready_condition_says() {
    let old_members_remain =
        json!({"ready": true, "replicas": 6, "conditions": [{"type": "Ready", "status": "False"}]});
    let cases = [
        (json!({"status": old_members_remain}), Done),
        (json!({"status": {"ready": false}}), Unfinished),
        (json!({"status": {"ready": true, "replicas": 2}}), Unfinished),
        (json!({"status": {"ready": true, "observedGeneration": 1}}), Unfinished),
        (json!({"status": {"ready": true}, "metadata": {"annotations": {ETCD_UPGRADING_ANNOTATION: "true"}}}), Rolling),
    ];
    expect(CAPI_ETCD, "EtcdadmCluster", &cases);
}

#[test]
fn machine_sets_overrule_a_pool_whose_counters_lag() {
    let template = |name: &str| json!({"spec": {"infrastructureRef": {"name": name}}});
    let set = |name, count: u32| json!({"spec": {"template": template(name)}, "status": {"replicas": count}});
    let pool = group(&json!({"spec": {"template": template("new")}}));
    for (old, new, expected) in [(3, 0, Rolling), (1, 3, Rolling), (0, 3, Done)] {
        let mut progress = Progress::of(&ObjectKey::new(CAPI, "MachineDeployment", "n", "a"), &pool);
        progress.confirm(&pool, &[&set("old", old), &set("new", new)]);
        assert_eq!(state(&progress), expected, "{old} old and {new} new");
    }
}
