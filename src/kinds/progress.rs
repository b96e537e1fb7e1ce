//! How far a group of machines is, by its status and its MachineSets.

use serde_json::Value;

use super::{ETCD_UPGRADING_ANNOTATION, HYPERSHIFT, Role, hypershift, is_terminating};
use crate::model::{Digest, ObjectKey};

/// All of an object's status that planning depends on: a status update that leaves this equal is not looked at.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Progress {
    /// Its controller has seen the present spec.
    pub current: bool,
    pub machines: u32,
    pub up_to_date: u32,
    pub ready: u32,
    /// The lowest version that a machine runs.
    pub version: Option<String>,
    /// Machines of an older spec remain. Scaling alone is not rolling.
    pub rolling: bool,
    pub done: bool,
    /// For etcd: the members' addresses.
    pub endpoints: Vec<String>,
    /// For a hosted control plane: of its endpoint, and of whether and how its guest is reached.
    pub guest: Digest,
}

pub fn count(value: &Value) -> Option<u32> {
    value.as_u64().map(|count| u32::try_from(count).unwrap_or(u32::MAX))
}

pub fn condition<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == name)
}

pub(super) fn condition_is(object: &Value, name: &str, status: &str) -> bool {
    condition(object, name).is_some_and(|condition| condition["status"] == status)
}

/// The Kubernetes version in a control plane's, pool's or topology's spec.
pub fn spec_version(object: &Value) -> Option<&str> {
    let spec = &object["spec"];
    [&spec["version"], &spec["template"]["spec"]["version"], &spec["topology"]["version"]]
        .into_iter()
        .find_map(Value::as_str)
}

impl Progress {
    pub fn of(key: &ObjectKey, object: &Value) -> Self {
        let status = &object["status"];
        let counter = |names: &[&str]| names.iter().find_map(|name| count(&status[name]));
        let machines = counter(&["replicas"]).unwrap_or(0);
        let mut progress = Self {
            current: status["observedGeneration"].as_i64() >= object["metadata"]["generation"].as_i64().or(Some(0)),
            machines,
            up_to_date: counter(&["upToDateReplicas", "updatedReplicas"]).unwrap_or(0),
            ready: counter(&["readyReplicas"]).unwrap_or(0).min(counter(&["availableReplicas"]).unwrap_or(u32::MAX)),
            version: status["version"].as_str().map(str::to_owned),
            ..Self::default()
        };
        let wanted = count(&object["spec"]["replicas"]).unwrap_or(machines);
        match Role::of(key) {
            _ if key.group == HYPERSHIFT => hypershift::judge(key, object, &mut progress),
            Role::Etcd => progress.judge_etcd(object, wanted),
            Role::ControlPlane | Role::Pool => progress.judge_machines(key, object, wanted),
            Role::Cluster => progress.done = progress.current && !condition_is(object, "TopologyReconciled", "False"),
            Role::MachineSet => {}
            _ => return Self::default(),
        }
        progress.done &= !is_terminating(object);
        progress
    }

    /// Its `Ready` condition stays false until the control plane has rolled, so waiting for that would deadlock.
    fn judge_etcd(&mut self, object: &Value, wanted: u32) {
        let endpoints = object["status"]["endpoints"].as_str().unwrap_or_default().split(',');
        self.endpoints = endpoints.filter(|endpoint| !endpoint.is_empty()).map(str::to_owned).collect();
        self.rolling = !object["metadata"]["annotations"][ETCD_UPGRADING_ANNOTATION].is_null();
        self.done = self.current && !self.rolling && object["status"]["ready"] == true && self.machines >= wanted;
    }

    fn judge_machines(&mut self, key: &ObjectKey, object: &Value, wanted: u32) {
        let has_update_counter = key.kind == "MachineDeployment" || key.kind == "KubeadmControlPlane";
        if !has_update_counter
            && ["upToDateReplicas", "updatedReplicas"].iter().all(|name| object["status"][name].is_null())
        {
            self.up_to_date = self.machines;
        }
        let bare = |version: &str| version.trim_start_matches('v').to_owned();
        let lags =
            self.version.as_deref().zip(spec_version(object)).is_some_and(|(runs, wanted)| bare(runs) != bare(wanted));
        self.rolling = !waits_for_deletion(object)
            && (self.up_to_date < self.machines
                || lags && self.machines > 0
                || condition_is(object, "RollingOut", "True"));
        let is_unavailable = Role::of(key) == Role::ControlPlane && condition_is(object, "Available", "False");
        self.done = self.current && !self.rolling && !is_unavailable && self.machines == wanted && self.ready >= wanted;
    }

    /// A MachineDeployment's own counters lag behind its generation, so its MachineSets have the last word.
    pub fn confirm(&mut self, deployment: &Value, sets: &[&Value]) {
        let machines =
            |set: &Value| count(&set["status"]["replicas"]).max(count(&set["spec"]["replicas"])).unwrap_or(0);
        if !waits_for_deletion(deployment)
            && sets.iter().any(|set| machines(set) > 0 && !makes_same_machines(deployment, set))
        {
            (self.rolling, self.done) = (true, false);
        }
    }
}

/// With `OnDelete`, a machine is replaced only when someone deletes it.
pub fn waits_for_deletion(pool: &Value) -> bool {
    let spec = &pool["spec"];
    [&spec["rollout"]["strategy"]["type"], &spec["strategy"]["type"], &spec["management"]["replace"]["strategy"]]
        .into_iter()
        .any(|strategy| strategy == "OnDelete")
}

/// Whether a MachineDeployment would use this MachineSet.
pub fn makes_same_machines(deployment: &Value, set: &Value) -> bool {
    fn shape(object: &Value) -> [&str; 7] {
        let machine = &object["spec"]["template"]["spec"];
        let (infrastructure, bootstrap) = (&machine["infrastructureRef"], &machine["bootstrap"]);
        let mut fields = [
            &machine["version"],
            &machine["failureDomain"],
            &infrastructure["kind"],
            &infrastructure["name"],
            &bootstrap["configRef"]["kind"],
            &bootstrap["configRef"]["name"],
            &bootstrap["dataSecretName"],
        ]
        .map(|field| field.as_str().unwrap_or_default());
        fields[0] = fields[0].trim_start_matches('v');
        fields
    }
    shape(deployment) == shape(set)
}

/// The name of the MachineDeployment that a MachineSet belongs to.
pub fn deployment_of(set: &Value) -> Option<&str> {
    let owners = set["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    let owner = owners.filter(|owner| owner["kind"] == "MachineDeployment").find_map(|owner| owner["name"].as_str());
    owner.or_else(|| set["metadata"]["labels"]["cluster.x-k8s.io/deployment-name"].as_str())
}
