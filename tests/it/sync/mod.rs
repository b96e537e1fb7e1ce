//! From a commit to synced objects, through the binary and a real API server.

mod cost;
mod manifests;
mod merge;
mod plan;
mod recovery;
mod secrets;
mod shared;
mod templates;

use base64::prelude::*;
use plumbline_lab::yaml;

use crate::support::*;

const BASE: &str = "plumbline.dev/base";
const INSTANCE: &str = "plumbline.dev/instance";
const NOTHING: [&str; 0] = [];

/// The daemon has taken the last commit, and these clusters have all of it.
#[track_caller]
fn wait_synced(fleet: &Scenario, clusters: &[&str]) {
    fleet.settle();
    clusters.iter().for_each(|cluster| fleet.wait_phase(cluster, "Synced"));
    fleet.wait_quiet();
}

#[track_caller]
fn wait_field(fleet: &Scenario, kind: &str, name: &str, pointer: &str, wanted: Value) {
    let found = || fleet.api.find(kind, name).unwrap().and_then(|object| object.pointer(pointer).cloned());
    wait_until(&format!("{kind} {name} has {wanted} at {pointer}"), || found().unwrap_or_default() == wanted)
        .unwrap_or_else(|error| panic!("{error}: it has {:?}", found()));
}

/// Every write that was sent since the mark, accepted or not, records and Events included.
fn attempts(fleet: &Scenario) -> Vec<String> {
    let is_read = |request: &String| request.starts_with("get") || request.starts_with("list");
    fleet.requests().into_iter().filter(|request| !is_read(request)).collect()
}

/// `plan` finds nothing, and `sync` sends nothing.
#[track_caller]
fn assert_sync_is_quiet(fleet: &Scenario) {
    fleet.mark();
    let plan = fleet.plan();
    assert_eq!([&plan["clusters"], &plan["shared"], &plan["errors"]], [&json!([]); 3], "{plan:#}");
    fleet.sync();
    assert_eq!(attempts(fleet), NOTHING);
}

#[track_caller]
fn assert_restart_is_quiet(fleet: &mut Scenario) {
    fleet.mark();
    fleet.restart();
    fleet.settle();
    assert_eq!(attempts(fleet), NOTHING);
    assert_eq!(fleet.metrics().sum("plumbline_drift_detected_total", &[]), 0.0);
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

/// The steps of a JSON plan, for clusters and shared manifests alike.
fn steps(plan: &Value) -> Vec<&Value> {
    items(&plan["clusters"]).iter().chain(items(&plan["shared"])).flat_map(|unit| items(&unit["steps"])).collect()
}

/// The values of a Secret, a line each.
fn secret_text(secret: &Value) -> String {
    let values = secret["data"].as_object().into_iter().flat_map(|data| data.values());
    values.map(|value| String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap()).unwrap() + "\n").collect()
}

/// An object as a backup holds it.
fn without_server_fields(mut object: Value) -> Value {
    let gone = json!({"uid": null, "resourceVersion": null, "managedFields": null, "ownerReferences": null});
    fleet::merge(&mut object, &json!({"metadata": gone, "status": null}));
    object
}
