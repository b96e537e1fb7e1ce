//! What docs/rollouts.md and docs/handover.md promise, through the binary.

mod classes;
mod controllers;
mod deletion;
mod handover;
mod order;
mod policy;
mod preview;
mod restore;
mod shared;
mod unasked;
mod versions;

use plumbline_lab::yaml;

use crate::support::*;

const NOTHING: [&str; 0] = [];
const EKS_ANYWHERE: &str = "anywhere.eks.amazonaws.com/v1alpha1";
const PAUSED: &str = "cluster.x-k8s.io/paused";

impl Scenario {
    /// Pushes a cluster's files, and waits for the daemon to do all that it is going to.
    fn roll_out(&self, spec: &Spec) -> String {
        self.roll_out_all([spec])
    }

    fn roll_out_all<'a>(&self, specs: impl IntoIterator<Item = &'a Spec>) -> String {
        let commit = self.push_all(specs);
        self.settle();
        commit
    }

    fn set_policy(&self, spec: Value) {
        self.push_policy(spec);
        self.settle();
    }

    /// A command that must succeed, and then all that the daemon does about it.
    fn command(&self, arguments: &[&str]) -> Output {
        let output = self.run(arguments).success().unwrap();
        self.wait_quiet();
        output
    }

    /// Approves the plan that the cluster's record shows, and gives its id.
    fn approve_shown(&self, cluster: &str) -> String {
        let id = text(&self.status(cluster)["planId"]).to_owned();
        self.command(&["approve", cluster, &id, "--yes"]);
        id
    }

    fn release_machines(&self) {
        self.sim.release_all();
        self.wait_quiet();
    }

    fn hand_edit(&self, kind: &str, name: &str, patch: Value) {
        self.edit_as("kubectl-edit", kind, name, patch);
        self.wait_quiet();
    }

    /// Another tool's server-side apply, and all that the machines do about it.
    fn apply_as(&self, manager: &str, documents: &[Value]) {
        documents.iter().for_each(|document| drop(self.api.as_manager(manager).apply(document).unwrap()));
        self.sim.settle().unwrap();
    }

    fn restart_and_settle(&mut self) {
        self.restart();
        self.settle();
    }

    /// The phase, and then the reasons of the holds: `Held WindowClosed`.
    fn standing(&self, cluster: &str) -> String {
        [vec![self.phase(cluster)], self.holds(cluster)].concat().join(" ")
    }

    #[track_caller]
    fn assert_stands(&self, cluster: &str, standing: &str) {
        assert_eq!(self.standing(cluster), standing, "{:#}\n{:#?}", self.status(cluster), self.writes());
    }

    #[track_caller]
    fn assert_says(&self, cluster: &str, phase: &str, words: &str) {
        let status = self.status(cluster);
        assert!(status["phase"] == phase && text(&status["message"]).contains(words), "not {words:?}: {status:#}");
    }

    fn pool_size(&self, deployment: &str) -> Value {
        self.get("MachineDeployment", deployment)["spec"]["replicas"].take()
    }

    fn deletions(&self) -> Vec<String> {
        self.writes().into_iter().filter(|write| write.starts_with("delete")).collect()
    }

    /// The fields below `spec` that were patched, like `a-md-0 /spec/replicas`.
    fn spec_writes(&self) -> Vec<String> {
        let of_request = |request: Request| {
            let paths = items(&request.body).iter().map(|operation| text(&operation["path"]));
            paths.filter(|path| path.starts_with("/spec")).map(|path| format!("{} {path}", request.name)).collect()
        };
        self.write_requests().into_iter().flat_map::<Vec<_>, _>(of_request).collect()
    }
}

/// A cluster's entry in a plan; null if it has nothing to do.
fn entry<'a>(plan: &'a Value, cluster: &str) -> &'a Value {
    items(&plan["clusters"]).iter().find(|entry| entry["name"] == cluster).unwrap_or(&Value::Null)
}

/// The groups whose machines a plan replaces, in the form of [`Scenario::replaced`].
fn to_replace(plan: &Value) -> Vec<String> {
    let mut groups = Vec::new();
    for cluster in items(&plan["clusters"]) {
        for pool in items(&cluster["pools"]).iter().filter(|pool| pool["replace"] != 0) {
            let group = text(&pool["name"]).replace("control plane", fleet::CONTROL_PLANE);
            groups.push(format!("{}/{group}: {}", text(&cluster["name"]), pool["replace"]));
        }
    }
    groups.sort();
    groups
}

fn numbered(count: usize, make: impl Fn(&str) -> Spec) -> Vec<Spec> {
    (0..count).map(|number| make(&format!("c{number:02}"))).collect()
}

fn each(specs: &[Spec], change: impl Fn(&Spec) -> Spec) -> Vec<Spec> {
    specs.iter().map(change).collect()
}

/// A `Fleet` spec with one policy for all clusters.
fn for_all(policy: Value) -> Value {
    json!({"policies": [policy]})
}

/// Windows that open six hours from now, or are open now.
fn windows(is_open: bool) -> Value {
    let hour = (jiff::Timestamp::now().as_second() / 3600 + 6) % 24;
    json!([{"start": format!("0 {hour} * * *"), "duration": if is_open { "22h" } else { "1h" }}])
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or((plumbline_lab::CLUSTERS_NAMESPACE, name));
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}
