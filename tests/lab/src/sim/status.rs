//! The `status` that Cluster API would write for a group of machines. No I/O.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::group::{Group, replicas};
use super::machines::Machines;
use super::store::Kind;
use crate::{items, text};

pub fn is_v1beta1(object: &Value) -> bool {
    text(&object["apiVersion"]).ends_with("/v1beta1")
}

/// Keeps the transition time of a condition whose status stays the same.
fn condition(object: &Value, kind: &str, holds: bool, reason: &str) -> Value {
    let status = if holds { "True" } else { "False" };
    let same = items(&object["status"]["conditions"]).iter().find(|old| old["type"] == kind && old["status"] == status);
    let since = same.map_or_else(|| json!(format!("{:.0}", Timestamp::now())), |old| old["lastTransitionTime"].clone());
    let mut condition = json!({"type": kind, "status": status, "reason": reason, "lastTransitionTime": since});
    if !is_v1beta1(object) {
        condition["message"] = json!("");
        condition["observedGeneration"] = object["metadata"]["generation"].clone();
    }
    condition
}

/// A condition whose reason is its own type, negated if need be.
fn plain_condition(object: &Value, kind: &str, holds: bool) -> Value {
    condition(object, kind, holds, &format!("{}{kind}", if holds { "" } else { "Not" }))
}

fn is_available(machines: &Machines) -> bool {
    machines.ready() >= machines.wanted
}

fn counters(owner: &Value, machines: &Machines) -> Value {
    let (total, ready) = (machines.all.len(), machines.ready());
    let mut status =
        json!({"observedGeneration": owner["metadata"]["generation"], "replicas": total, "readyReplicas": ready});
    if is_v1beta1(owner) {
        status["updatedReplicas"] = json!(machines.current());
        status["unavailableReplicas"] = json!(total - ready);
    } else {
        status["upToDateReplicas"] = json!(machines.current());
        status["availableReplicas"] = json!(ready);
    }
    status
}

fn conditions(owner: &Value, machines: &Machines, available: bool) -> Value {
    let available = plain_condition(owner, "Available", available);
    if is_v1beta1(owner) {
        let reason = if machines.is_rolling() { "RollingUpdateInProgress" } else { "UpToDate" };
        let up_to_date = condition(owner, "MachinesSpecUpToDate", !machines.is_rolling(), reason);
        return json!([plain_condition(owner, "Ready", machines.is_done()), available, up_to_date]);
    }
    json!([
        available,
        plain_condition(owner, "RollingOut", machines.is_rolling()),
        plain_condition(owner, "ScalingUp", machines.all.len() < machines.wanted),
        plain_condition(owner, "ScalingDown", machines.all.len() > machines.wanted),
        plain_condition(owner, "MachinesReady", !machines.is_provisioning()),
    ])
}

pub fn control_plane(owner: &Value, machines: &Machines) -> Value {
    let (mut status, initialized) = (counters(owner, machines), machines.ready() > 0);
    status["version"] = json!(machines.lowest_version());
    status["conditions"] = conditions(owner, machines, initialized);
    if is_v1beta1(owner) {
        status["initialized"] = json!(initialized);
        status["ready"] = json!(initialized);
    } else {
        status["initialization"] = json!({"controlPlaneInitialized": initialized});
    }
    status
}

pub fn finished_control_plane(owner: &Value) -> Value {
    let target = Group::new(Kind::ControlPlane, owner, false).machines.target;
    control_plane(owner, &Machines::new(target, replicas(owner)))
}

/// As in Cluster API, the phase is `Running` in the middle of a rollout too.
pub fn deployment(owner: &Value, machines: &Machines) -> Value {
    let mut status = counters(owner, machines);
    status["availableReplicas"] = json!(machines.ready());
    status["phase"] = json!(if is_available(machines) { "Running" } else { "ScalingUp" });
    status["conditions"] = conditions(owner, machines, is_available(machines));
    status
}

pub fn set(set: &Value, total: usize, ready: usize, up_to_date: usize) -> Value {
    let mut status = json!({
        "observedGeneration": set["metadata"]["generation"],
        "replicas": total, "readyReplicas": ready, "availableReplicas": ready,
    });
    if !is_v1beta1(set) {
        status["upToDateReplicas"] = json!(up_to_date);
    }
    status
}

pub fn etcd_endpoints(machines: &Machines) -> Vec<String> {
    let members = machines.all.iter().filter(|machine| machine.ready);
    members.map(|machine| format!("https://etcd-{}.invalid:2379", machine.serial)).collect()
}

/// `ready` turns true once the new members have joined; the `Ready` condition only once the old ones have left.
pub fn etcd(owner: &Value, group: &Group) -> Value {
    let machines = &group.machines;
    let settled = !machines.is_rolling() && !group.has_old_members;
    let reason = if settled { "UpToDate" } else { "EtcdRollingUpdateInProgress" };
    json!({
        "observedGeneration": owner["metadata"]["generation"],
        "ready": machines.is_done(),
        "replicas": machines.ready(),
        "initialized": machines.ready() > 0,
        "creationComplete": machines.is_done() || owner["status"]["creationComplete"] == true,
        "endpoints": etcd_endpoints(machines).join(","),
        "conditions": [
            plain_condition(owner, "Ready", machines.is_done() && settled),
            condition(owner, "EtcdMachinesSpecUpToDate", settled, reason),
        ],
    })
}

pub fn cluster(cluster: &Value, initialized: bool) -> Value {
    let mut status = json!({
        "observedGeneration": cluster["metadata"]["generation"],
        "phase": if initialized { "Provisioned" } else { "Provisioning" },
        "conditions": [plain_condition(cluster, if is_v1beta1(cluster) { "Ready" } else { "Available" }, initialized)],
    });
    if is_v1beta1(cluster) {
        status["controlPlaneReady"] = json!(initialized);
    } else {
        status["initialization"] = json!({"controlPlaneInitialized": initialized});
    }
    status
}
