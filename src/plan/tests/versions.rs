//! The rules on versions, held against what machines really run.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::kinds::{CAPI, CAPI_CONTROL_PLANE};
use crate::model::{CLUSTER_NAME_LABEL, ClusterSyncStatus, Desired, ObjectKey, Policy, Rendered, UnitId};
use crate::plan::{Context, LiveObject, View, World, propose};

fn object(group: &str, kind: &str, spec: Value) -> Value {
    let labels = json!({CLUSTER_NAME_LABEL: "a", "cluster.x-k8s.io/deployment-name": "a"});
    let metadata = json!({"namespace": "n", "name": "a", "labels": labels});
    json!({"apiVersion": format!("{group}/v1beta2"), "kind": kind, "metadata": metadata, "spec": spec})
}

fn control_plane(version: &str) -> Value {
    object(CAPI_CONTROL_PLANE, "KubeadmControlPlane", json!({"replicas": 3, "version": version}))
}

fn pool(kind: &str, version: &str) -> Value {
    object(CAPI, kind, json!({"replicas": 2, "template": {"spec": {"version": version}}}))
}

/// A control plane of three that is going from `lowest` to `version`, with so many new machines, and so many ready.
fn upgrading(lowest: &str, version: &str, [machines, new, ready]: [u32; 3]) -> Value {
    let mut live = control_plane(version);
    live["status"] = json!({
        "observedGeneration": 1, "version": lowest, "replicas": machines, "upToDateReplicas": new, "readyReplicas": ready,
    });
    live
}

fn running(version: &str) -> Value {
    upgrading(version, version, [3, 3, 3])
}

fn set(version: &str, machines: u32, ready: u32) -> Value {
    let mut set = pool("MachineSet", version);
    set["metadata"]["name"] = version.into();
    set["status"] = json!({"replicas": machines, "readyReplicas": ready});
    set
}

/// The first refusal; else `waits` if the pool waits for the control plane; else `ok`.
fn judge(live: Vec<Value>, [top, workers]: [&str; 2]) -> String {
    let mut world = World::offline();
    let cluster = object(CAPI, "Cluster", json!({}));
    for object in live.iter().chain([&cluster]) {
        world.put(Arc::new(LiveObject::new(object, "i").unwrap()));
    }
    let mut rendered = Rendered::new(UnitId::cluster("n", "a"), ObjectKey::of(&cluster).unwrap());
    let bodies = [cluster, control_plane(top), pool("MachineDeployment", workers)];
    rendered.objects = bodies.into_iter().filter_map(Desired::new).collect();
    let context = Context {
        view: &View::new(&world),
        instance: "i",
        policy: &Policy::default(),
        record: &ClusterSyncStatus::default(),
        declares: &|_| false,
        is_home: &|_| false,
        applied_types: &[],
        may_prune: true,
        has_orphans: false,
        tries_creates: true,
        is_released: false,
    };
    let situation = propose(&context, &rendered).unwrap().situation;
    let waits = situation.gates.iter().any(|gate| gate.awaits_version.is_some());
    situation.refusals.first().map_or(if waits { "waits" } else { "ok" }, String::as_str).to_owned()
}

#[test]
fn a_cluster_at_rest_moves_by_one_minor_version_with_its_control_plane_ahead() {
    let cases = [
        (["v1.30.4", "v1.30.4"], ["v1.30.9", "v1.30.9"], "ok"),
        (["v1.30.4", "v1.30.4"], ["v1.30.1", "v1.30.1"], "ok"),
        (["v1.30.4", "v1.30.4"], ["1.31.0", "v1.30.4"], "ok"),
        (["v1.9.0", "v1.9.0"], ["v1.10.0-eks-1-10-3", "v1.9.0"], "ok"),
        (["v1.30.4", "v1.30.4"], ["v1.31.0", "v1.31.0"], "waits"),
        (["v1.31.0", "v1.30.4"], ["v1.31.0", "v1.31.0"], "ok"),
        (["v1.30.4", "v1.28.0"], ["v1.31.0", "v1.28.0"], "ok"),
        (
            ["v1.30.4", "v1.29.0"],
            ["v1.29.0", "v1.29.0"],
            "control plane runs v1.30.4, and v1.29.0 is a minor downgrade",
        ),
        (
            ["v1.30.4", "v1.30.4"],
            ["v1.32.0", "v1.30.4"],
            "control plane runs v1.30.4, and v1.32.0 skips a minor version",
        ),
        (["v1.30.4", "v1.30.4"], ["v1.30.4", "v1.29.0"], "pool a runs v1.30.4, and v1.29.0 is a minor downgrade"),
        (["v1.30.4", "v1.28.0"], ["v1.30.4", "v1.30.4"], "pool a runs v1.28.0, and v1.30.4 skips a minor version"),
        (["v1.30.4", "v1.30.4"], ["v1.30.4", "v1.31.0"], "newer than the control plane's v1.30.4"),
        (["v1.30.4", "v1.27.0"], ["v1.31.0", "v1.27.0"], "3 minor versions behind the control plane's v1.31.0"),
        // The pool would follow only after the control plane has left it behind.
        (["v1.30.4", "v1.27.0"], ["v1.31.0", "v1.28.0"], "3 minor versions behind the control plane's v1.31.0"),
    ];
    for ([top, workers], wanted, expected) in cases {
        let found = judge(vec![running(top), pool("MachineDeployment", workers), set(workers, 2, 2)], wanted);
        assert!(found.ends_with(expected), "{top} and {workers} to {wanted:?}: {found}");
    }
}

#[test]
fn a_control_plane_that_is_upgrading_is_judged_by_its_machines() {
    let cases = [
        ([3, 0, 3], "v1.30.4", "ok"),
        ([4, 1, 3], "v1.30.4", "ok"),
        ([4, 1, 4], "v1.30.4", "is a minor downgrade"),
        ([3, 1, 2], "v1.30.4", "is a minor downgrade"),
        ([4, 1, 3], "v1.31.1", "ok"),
        ([4, 3, 4], "v1.32.0", "skips a minor version"),
    ];
    for (counts, wanted, expected) in cases {
        let live = vec![upgrading("v1.30.4", "v1.31.0", counts), pool("MachineDeployment", "v1.30.4")];
        let found = judge(live, [wanted, "v1.30.4"]);
        assert!(found.ends_with(expected), "{counts:?} to {wanted}: {found}");
    }
}

#[test]
fn a_pool_may_go_back_until_a_new_machine_is_ready() {
    for (ready, expected) in [(0, "ok"), (1, "is a minor downgrade")] {
        let sets = [set("v1.30.4", 2, 2), set("v1.31.0", 1, ready)];
        let live = [running("v1.31.0"), pool("MachineDeployment", "v1.31.0")].into_iter().chain(sets).collect();
        let found = judge(live, ["v1.31.0", "v1.30.4"]);
        assert!(found.ends_with(expected), "{ready} ready: {found}");
    }
}

#[test]
fn a_new_pool_waits_until_the_whole_control_plane_has_its_version() {
    assert_eq!(judge(vec![upgrading("v1.30.4", "v1.31.0", [4, 3, 4])], ["v1.31.0", "v1.31.0"]), "waits");
    assert_eq!(judge(vec![running("v1.31.0")], ["v1.31.0", "v1.31.0"]), "ok");
}
