//! What the owner of a group of machines asks for, in either API version.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::machines::{Machines, Shape};
use super::store::Kind;
use crate::fleet::{CONTROL_PLANE, ETCD};
use crate::text;

pub struct Group {
    pub name: String,
    pub machines: Machines,
    /// When a paced group may move again.
    pub next_step: Instant,
    /// Replaced etcd members stay until the control plane has moved to the new ones.
    pub has_old_members: bool,
    /// The last `rollout.after` that replaced machines.
    forced_at: Option<Timestamp>,
}

impl Group {
    /// Machines that the status already counts, or with `is_running` all, are taken to be running and up to date.
    pub fn new(kind: Kind, owner: &Value, is_running: bool) -> Self {
        let name = text(&owner["metadata"]["name"]);
        let name = match kind {
            Kind::ControlPlane => CONTROL_PLANE,
            Kind::Etcd => ETCD,
            _ => name.strip_prefix(&format!("{}-", text(&owner["spec"]["clusterName"]))).unwrap_or(name),
        };
        let counted = owner["status"]["replicas"].as_u64().unwrap_or_default() as usize;
        let running = if is_running { replicas(owner) } else { counted };
        let machines = Machines::new(shape(kind, owner, None), running);
        Self { name: name.to_owned(), machines, next_step: Instant::now(), has_old_members: false, forced_at: None }
    }

    pub fn aim(&mut self, kind: Kind, owner: &Value) {
        let after = rollout_after(owner).filter(|after| *after <= Timestamp::now());
        if after > self.forced_at && self.machines.all.iter().any(|machine| Some(machine.created) < after) {
            self.forced_at = after;
        }
        let holds_rollouts = owner["spec"]["paused"] == true;
        let target = if holds_rollouts { self.machines.target.clone() } else { shape(kind, owner, self.forced_at) };
        self.machines.aim(target, replicas(owner));
    }
}

pub fn rollout_after(owner: &Value) -> Option<Timestamp> {
    let spec = &owner["spec"];
    spec["rollout"]["after"].as_str().or(spec["rolloutAfter"].as_str())?.parse().ok()
}

/// `spec.replicas`, or what Cluster API's webhook would default it to.
pub fn replicas(owner: &Value) -> usize {
    let bound = |end: &str| -> Option<u64> {
        let annotation = format!("cluster.x-k8s.io/cluster-api-autoscaler-node-group-{end}-size");
        text(&owner["metadata"]["annotations"][annotation]).parse().ok()
    };
    let autoscaled = || Some(owner["status"]["replicas"].as_u64().unwrap_or(0).min(bound("max")?).max(bound("min")?));
    owner["spec"]["replicas"].as_u64().or_else(autoscaled).unwrap_or(1) as usize
}

/// The references to templates, the infrastructure template first.
pub fn templates(kind: Kind, owner: &Value) -> Vec<&Value> {
    let pointers: &[&str] = match kind {
        Kind::Etcd => &["/infrastructureTemplate"],
        Kind::ControlPlane => &["/machineTemplate/spec/infrastructureRef", "/machineTemplate/infrastructureRef"],
        _ => &["/template/spec/infrastructureRef", "/template/spec/bootstrap/configRef"],
    };
    pointers.iter().filter_map(|pointer| owner["spec"].pointer(pointer)).collect()
}

fn shape(kind: Kind, owner: &Value, forced_at: Option<Timestamp>) -> Arc<Shape> {
    let (spec, pool) = (&owner["spec"], &owner["spec"]["template"]["spec"]);
    let version = spec["version"].as_str().or(pool["version"].as_str()).unwrap_or_default().trim_start_matches('v');
    let mut kubeadm = spec["kubeadmConfigSpec"].clone();
    for in_place in ["/clusterConfiguration/dns", "/joinConfiguration/discovery"] {
        kubeadm.pointer_mut(in_place).map(Value::take);
    }
    // Templates count by name, never by content.
    let names: Vec<_> = templates(kind, owner).iter().map(|template| [&template["kind"], &template["name"]]).collect();
    let fields = json!([
        version,
        names,
        without_empty(kubeadm),
        spec["etcdadmConfigSpec"],
        pool["failureDomain"],
        pool["bootstrap"]["dataSecretName"],
    ]);
    let mut hasher = DefaultHasher::new();
    (fields, forced_at).hash(&mut hasher);
    Arc::new(Shape { digest: hasher.finish(), version: format!("v{version}"), template: spec["template"].clone() })
}

/// Cluster API takes an empty value for an absent one, except in `taints`.
fn without_empty(value: Value) -> Value {
    let is_empty = |value: &Value| value.is_null() || *value == "" || *value == json!({}) || *value == json!([]);
    match value {
        Value::Array(entries) => entries.into_iter().map(without_empty).collect(),
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(name, value)| (name, without_empty(value)));
            fields.filter(|(name, value)| name == "taints" || !is_empty(value)).collect()
        }
        scalar => scalar,
    }
}
