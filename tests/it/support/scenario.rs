//! A management cluster, simulated machines, a repository and plumbline, wired together. Any failure panics.
//!
//! ```ignore
//! let edge = Spec::nutanix("edge");
//! let fleet = Scenario::running([&edge]);
//! fleet.push(&edge.image("md-0", "new"));
//! fleet.settle();
//! assert_eq!(fleet.replaced(), ["edge/md-0: 3"]);
//! ```

use std::cell::Cell;
use std::time::Duration;

use plumbline_lab::{Client, ControlPlanes, Controllers, Daemon, Metrics, Proxy, RECORDS_NAMESPACE, Simulator};

use super::*;

/// How many looks in a row, this far apart, must find nothing going on before the daemon counts as at rest.
const QUIET_LOOKS: usize = 12;
const LOOK_INTERVAL: Duration = Duration::from_millis(25);
const MOST_PASSES: usize = 20;

/// The fields are in the order of dropping: all that writes stops before the server goes to the next test.
pub struct Scenario {
    pub daemon: Option<Daemon>,
    pub sim: Simulator,
    /// All of plumbline's requests pass through it.
    pub proxy: Proxy,
    pub repo: Repo,
    /// The admin's client, whose requests are not in the audit log.
    pub api: Client,
    pub lab: Lab,
    mark: Cell<Mark>,
}

impl Scenario {
    /// The clusters are in git, with the releases. plumbline has not run.
    pub fn new<'a>(specs: impl IntoIterator<Item = &'a Spec>) -> Self {
        Self::on(with_records(Options::default()).lease().unwrap(), specs)
    }

    /// The same on a lab of your choice, which needs [`with_records`].
    pub fn on<'a>(lab: Lab, specs: impl IntoIterator<Item = &'a Spec>) -> Self {
        Self::assemble(Simulator::start(&lab.api), lab, specs)
    }

    /// The same with Cluster API's real controllers in place of the simulator, for `make test-controllers`.
    /// Every spec must be [`Spec::on_loopback`].
    pub fn with_controllers<'a>(specs: impl IntoIterator<Item = &'a Spec>) -> (Self, Controllers) {
        let providers = [shared("crds/nutanix"), shared("crds/vsphere")];
        let lab = with_records(Options::bare().folders(providers)).fresh().unwrap();
        let controllers = Controllers::start(&lab, &shared("controllers"), ControlPlanes::WebhooksOnly).unwrap();
        (Self::assemble(Simulator::idle(&lab.api), lab, specs), controllers)
    }

    fn assemble<'a>(sim: Simulator, lab: Lab, specs: impl IntoIterator<Item = &'a Spec>) -> Self {
        for secret in fleet::credentials(fleet::PASSWORD) {
            lab.api.apply(&secret).unwrap();
        }
        let repo = Repo::new().unwrap();
        repo.write_all(&fleet::repository(specs)).unwrap();
        repo.push("Add the fleet").unwrap();
        let proxy = Proxy::start(&lab).unwrap();
        Self { daemon: None, sim, proxy, repo, api: lab.api.clone(), mark: lab.audit.mark().unwrap().into(), lab }
    }

    /// The clusters are up and `Synced`, by `plumbline sync`. Writes and machines count from here.
    pub fn synced<'a>(specs: impl IntoIterator<Item = &'a Spec>) -> Self {
        let scenario = Self::new(specs);
        scenario.converge_with(&["--bootstrap"]);
        scenario.begin();
        scenario
    }

    /// The clusters are up and `Synced`, by the daemon, which keeps running. Writes and machines count from here.
    pub fn running<'a>(specs: impl IntoIterator<Item = &'a Spec>) -> Self {
        let specs: Vec<_> = specs.into_iter().collect();
        let mut scenario = Self::new(specs.iter().copied());
        scenario.start(&["--bootstrap"]);
        specs.iter().for_each(|spec| scenario.wait_phase(&spec.name, "Synced"));
        scenario.settle();
        scenario.begin();
        scenario
    }

    fn begin(&self) {
        for record in self.api.list("ClusterSync").unwrap() {
            assert_eq!(record["status"]["phase"], "Synced", "{record:#}");
        }
        self.mark();
    }

    /// From now on, [`Self::requests`], [`Self::writes`] and [`Self::replaced`] leave out what came before.
    pub fn mark(&self) {
        self.mark.set(self.lab.audit.mark().unwrap());
        self.sim.clear_ledger();
    }

    // Git

    /// Commits and pushes a cluster's files. Like the other pushes, it does not wait for plumbline.
    pub fn push(&self, spec: &Spec) -> String {
        self.push_all([spec])
    }

    pub fn push_all<'a>(&self, specs: impl IntoIterator<Item = &'a Spec>) -> String {
        self.repo.write_all(&specs.into_iter().flat_map(Spec::files).collect()).unwrap();
        self.push_work_tree()
    }

    pub fn push_file(&self, path: &str, content: &str) -> String {
        self.repo.write(path, content).unwrap();
        self.push_work_tree()
    }

    /// Pushes a `Fleet` with this spec.
    pub fn push_policy(&self, spec: Value) -> String {
        self.push_file(fleet::POLICY_FILE, &fleet::policy(spec))
    }

    pub fn push_removal(&self, path: &str) -> String {
        self.repo.remove(path).unwrap();
        self.push_work_tree()
    }

    /// Commits whatever is in the work tree, pushes, and sends the daemon its hook.
    pub fn push_work_tree(&self) -> String {
        let commit = self.repo.push("Change the fleet").unwrap();
        if let Some(daemon) = &self.daemon {
            // A daemon that the test has killed finds the commit when it is back.
            let _ = daemon.hook(&commit);
        }
        commit
    }

    // Commands

    /// plumbline in the work tree, talking through the proxy.
    pub fn plumbline(&self) -> Plumbline {
        plumbline().kubeconfig(&self.proxy.kubeconfig).in_folder(self.repo.path())
    }

    /// Any command, whatever its exit code.
    pub fn run(&self, arguments: &[&str]) -> Output {
        self.plumbline().run(arguments).unwrap()
    }

    /// One `plumbline sync`, whatever its exit code. The machines then move as far as they can.
    pub fn try_sync(&self, arguments: &[&str]) -> Output {
        let output = self.run(&[&["sync", "--repo", &self.repo.url()], arguments].concat());
        self.sim.settle().unwrap();
        output
    }

    pub fn sync(&self) -> Output {
        self.try_sync(&[]).success().unwrap()
    }

    /// Syncs until a pass changes no cluster.
    pub fn converge(&self) {
        self.converge_with(&[]);
    }

    pub fn converge_with(&self, arguments: &[&str]) {
        let is_last = |_| {
            self.sim.settle().unwrap();
            let mark = self.lab.audit.mark().unwrap();
            self.try_sync(arguments).success().unwrap();
            self.lab.audit.writes(mark).unwrap().is_empty()
        };
        assert!((0..MOST_PASSES).any(is_last), "every sync writes: {:#?}", self.writes());
    }

    /// `plumbline plan -o json` for the pushed commit.
    pub fn plan(&self) -> Value {
        self.run(&["plan", "--repo", &self.repo.url(), "-o", "json"]).json().unwrap()
    }

    /// Approves a cluster's current plan, and gives its id.
    pub fn approve(&self, cluster: &str) -> String {
        let plan = self.plan();
        let planned = items(&plan["clusters"]).iter().find(|planned| planned["name"] == cluster);
        let id = text(&planned.unwrap_or_else(|| panic!("nothing is planned for {cluster}: {plan:#}"))["id"]);
        self.run(&["approve", cluster, id, "--yes"]).success().unwrap();
        id.to_owned()
    }

    // The daemon

    /// Starts the daemon, polling every second unless the arguments say otherwise. An earlier one is stopped.
    pub fn start(&mut self, arguments: &[&str]) {
        self.stop();
        let polls = arguments.iter().any(|argument| argument.starts_with("--poll-interval"));
        let arguments = [arguments, if polls { &[] } else { &["--poll-interval", "1s"] }].concat();
        self.daemon = Some(self.plumbline().daemon(&self.repo.url(), &arguments).unwrap());
    }

    pub fn stop(&mut self) {
        if let Some(mut daemon) = self.daemon.take()
            && daemon.exit_status().is_none()
        {
            daemon.stop().unwrap();
        }
    }

    /// SIGKILL. Its Lease is removed too, so that the next daemon need not wait for it to run out.
    pub fn kill(&mut self) {
        self.daemon.as_mut().expect("no daemon was started").kill();
        for lease in self.api.list("Lease").unwrap() {
            if lease["metadata"]["namespace"] == RECORDS_NAMESPACE {
                self.api.delete("Lease", &format!("{RECORDS_NAMESPACE}/{}", text(&lease["metadata"]["name"]))).unwrap();
            }
        }
    }

    /// Kills the daemon if it runs, and starts it again as it was.
    pub fn restart(&mut self) {
        self.kill();
        self.daemon.as_mut().unwrap().restart().unwrap();
    }

    pub fn daemon(&self) -> &Daemon {
        self.daemon.as_ref().expect("no daemon was started")
    }

    pub fn metrics(&self) -> Metrics {
        self.daemon().metrics().unwrap()
    }

    /// Waits until the daemon has the pushed commit, and then for [`Self::wait_quiet`].
    pub fn settle(&self) {
        let head = self.repo.head().unwrap();
        wait_until("the daemon has fetched the last commit", || self.daemon().has_fetched(&head)).unwrap();
        wait_until("the daemon is ready", || self.daemon().is_ready()).unwrap();
        self.wait_quiet();
    }

    /// Waits until no request is open, no thread of the daemon is running and no machine can move, and that lasts.
    /// It does not see the daemon's timers: for what follows a back-off, wait for the result itself.
    pub fn wait_quiet(&self) {
        let activity =
            || Some((self.proxy.requests_at_rest()?, self.sim.writes())).filter(|_| !self.daemon().is_busy());
        wait_until("the daemon comes to rest", || {
            self.sim.settle().unwrap();
            let before = activity();
            let is_still_quiet = |_| {
                std::thread::sleep(LOOK_INTERVAL);
                activity() == before
            };
            before.is_some() && (0..QUIET_LOOKS).all(is_still_quiet)
        })
        .unwrap_or_else(|error| panic!("{error}: {:#?}", self.requests().iter().rev().take(20).collect::<Vec<_>>()));
    }

    // The management cluster

    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.api.get(kind, name).unwrap()
    }

    pub fn names(&self, kind: &str) -> Vec<String> {
        self.api.names(kind).unwrap()
    }

    /// A merge patch by another writer, such as `kubectl-edit`.
    pub fn edit_as(&self, manager: &str, kind: &str, name: &str, patch: Value) {
        self.api.as_manager(manager).merge(kind, name, patch).unwrap();
    }

    /// The name of the machine template that a MachineDeployment references.
    pub fn template_of(&self, deployment: &str) -> String {
        let deployment = self.get("MachineDeployment", deployment);
        text(&deployment["spec"]["template"]["spec"]["infrastructureRef"]["name"]).to_owned()
    }

    /// The `status` of the ClusterSync of `name` or `namespace/name`; null if there is none.
    pub fn status(&self, cluster: &str) -> Value {
        let (namespace, name) = cluster.split_once('/').unwrap_or((plumbline_lab::CLUSTERS_NAMESPACE, cluster));
        let record = self.api.find("ClusterSync", &format!("{RECORDS_NAMESPACE}/{name}.{namespace}")).unwrap();
        record.unwrap_or_default()["status"].clone()
    }

    pub fn phase(&self, cluster: &str) -> String {
        text(&self.status(cluster)["phase"]).to_owned()
    }

    /// The reasons of a cluster's holds.
    pub fn holds(&self, cluster: &str) -> Vec<String> {
        items(&self.status(cluster)["holds"]).iter().map(|hold| text(&hold["reason"]).to_owned()).collect()
    }

    pub fn wait_phase(&self, cluster: &str, phase: &str) {
        wait_until(&format!("{cluster} is {phase}"), || self.phase(cluster) == phase)
            .unwrap_or_else(|error| panic!("{error}: {:#}", self.status(cluster)));
    }

    pub fn wait_hold(&self, cluster: &str, reason: &str) {
        wait_until(&format!("{cluster} is held for {reason}"), || {
            self.holds(cluster).iter().any(|held| held == reason)
        })
        .unwrap_or_else(|error| panic!("{error}: {:#}", self.status(cluster)));
    }

    // What happened since the mark

    /// Each of plumbline's requests but watches and the Lease, like `list clusters`.
    pub fn requests(&self) -> Vec<String> {
        self.lab.audit.requests(self.mark.get()).unwrap().iter().map(Request::to_string).collect()
    }

    /// Its accepted writes to clusters, in order, like `patch machinedeployments a-md-0`.
    pub fn writes(&self) -> Vec<String> {
        self.write_requests().iter().map(Request::to_string).collect()
    }

    /// The same with their bodies.
    pub fn write_requests(&self) -> Vec<Request> {
        self.lab.audit.writes(self.mark.get()).unwrap()
    }

    /// The machines that were replaced, like `a/md-0: 3`, sorted.
    pub fn replaced(&self) -> Vec<String> {
        self.sim.replaced().iter().map(|(group, count)| format!("{group}: {count}")).collect()
    }
}
