//! The life of one daemon on a mixed fleet: first sync, commits, hand edits, a restart, a fleet-wide change.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plumbline_lab::fleet::{self, CONTROL_PLANE, Format, Mix};
use plumbline_lab::{Lab, Options, Scratch, Simulator, Spec, User, wait_within};
use serde_json::json;

use super::run::{FLAGS, LONGEST_REACTION, Run, arrival, pool};
use super::{Bench, TRIES, await_idle_machine, median, shapes};

pub const FIRST_SYNC: &str = "first sync";
pub const PUSH: &str = "push hook to changed object";
pub const REPAIR: &str = "hand edit to repair";
pub const MEMORY: &str = "peak memory";
pub const RESTART: &str = "restart until at rest";
pub const PLAN: &str = "`plan`";

const OWN_TIME: &str = "plumbline's own processor time";
const BARE_FETCH: &str = "the git server's own time for a fetch";
const HOLD: &str = "one image changed: hook until it is held";
const STATUS_UPDATES_A_SECOND: u32 = 100;
const STATUS_SECONDS: u32 = 5;

pub fn measure(bench: &mut Bench) -> Result<()> {
    let specs = fleet::generate(bench.clusters, bench.args.seed, Mix::Everything);
    let mut files = fleet::repository(&specs);
    files.insert(
        fleet::POLICY_FILE.to_owned(),
        fleet::policy(json!({"policies": [{"selector": {}, "approval": "required"}]})),
    );
    let (repo, lab, cache) = (shapes::pushed(&files)?, bench.management_cluster(Options::default())?, Scratch::new()?);
    let plumbline = bench.plumbline.clone().kubeconfig(lab.kubeconfig(User::Plumbline)?).in_folder(repo.path());
    let plumbline = plumbline.env("XDG_CACHE_HOME", cache.path());
    let start = Instant::now();
    let daemon = plumbline.daemon(&repo.url(), &FLAGS)?;
    let mut run = Run { daemon, plumbline, specs, fresh_count: 100, repo, lab };
    run.all(bench, start).with_context(|| format!("the end of plumbline's log:\n{}", run.daemon.log_tail()))
}

impl Run {
    fn all(&mut self, bench: &mut Bench, start: Instant) -> Result<()> {
        self.first_sync(bench, start)?;
        self.bring_up_machines()?;
        self.commands(bench);
        self.status_updates(bench, "100 status updates a second", &Vec::from_iter(&self.specs))?;
        self.reactions(bench)?;
        bench.column.record(MEMORY, "MiB", self.peak_memory());
        self.restart(bench)?;
        if bench.is_last_size() {
            self.large_repository(bench)?;
        }
        self.release_change(bench)
    }

    /// No machines are simulated yet, so the servers work for plumbline alone.
    fn first_sync(&mut self, bench: &mut Bench, start: Instant) -> Result<()> {
        let stored = |lab: &Lab| lab.stored("cluster.x-k8s.io/clusters");
        wait_within(LONGEST_REACTION, "the first sync is under way", || stored(&self.lab).map(|count| count > 0))?;
        // A smaller fleet is synced before a commit can be made.
        if bench.clusters >= 1000 {
            let commit = self.push_scaling(bench.clusters - 1)?;
            if stored(&self.lab)? < bench.clusters {
                bench.column.milliseconds(&format!("{PUSH}, during the first sync"), self.poll_last_pool(&commit));
            }
        }
        let activity = self.until_rest(|| Ok(start))?;
        ensure!(stored(&self.lab)? == bench.clusters, "only {} clusters were created", stored(&self.lab)?);
        bench.column.milliseconds(FIRST_SYNC, Ok(activity.took));
        bench.column.milliseconds(&format!("{FIRST_SYNC}: {OWN_TIME}"), self.daemon.cpu_time());
        Ok(())
    }

    /// The simulator then stops, and takes no processor time from what follows.
    fn bring_up_machines(&self) -> Result<()> {
        let sim = Simulator::start(&self.lab.api);
        sim.skip_provisioning();
        sim.settle()?;
        wait_within(LONGEST_REACTION * 5, "every cluster is Synced", || -> Result<_> {
            let synced = self.daemon.metrics()?.sum("plumbline_cluster_phase", &[("phase", "Synced")]);
            Ok(synced as usize == self.specs.len())
        })?;
        self.until_rest(|| Ok(Instant::now())).map(drop)
    }

    fn commands(&self, bench: &mut Bench) {
        bench.time(PLAN, &self.plumbline, &["plan", "."]);
        bench.time("`status`", &self.plumbline, &["status"]);
        bench.time("`import`", &self.plumbline, &["import", &self.specs[0].name]);
        let scrape = |_| {
            let start = Instant::now();
            self.daemon.get("/metrics").map(|_| start.elapsed())
        };
        bench.column.milliseconds("metrics scrape", (0..TRIES).map(scrape).collect::<Result<_>>().map(median));
    }

    fn reactions(&mut self, bench: &mut Bench) -> Result<()> {
        let events = self.pool_events()?;
        let (took, requests) = self.pushes(&events, Self::scale_in_turn)?;
        bench.column.milliseconds(PUSH, Ok(took));
        bench.column.count("requests for a one-cluster commit", requests);
        bench.column.milliseconds(BARE_FETCH, self.bare_fetches());
        let (mut repairs, mut floors) = (Vec::new(), Vec::new());
        for name in self.specs.iter().take(TRIES).map(pool) {
            let declared = self.lab.api.get("MachineDeployment", &name)?["spec"]["replicas"].take();
            await_idle_machine();
            let start = Instant::now();
            self.lab.api.as_manager("kubectl-edit").merge(
                "MachineDeployment",
                &name,
                json!({"spec": {"replicas": 0}}),
            )?;
            floors.push(arrival(&events, &name, &json!(0))? - start);
            repairs.push(arrival(&events, &name, &declared)? - start);
            self.until_rest(|| Ok(start))?;
        }
        bench.column.milliseconds(REPAIR, Ok(median(repairs)));
        bench.column.milliseconds("the API server's own time, patch to watch event", Ok(median(floors)));

        let (took, _) = self.pushes(&events, Self::scale_by_overlay)?;
        bench.column.milliseconds(&format!("{PUSH}, through an overlay"), Ok(took));
        let (took, _) = self.pushes(&events, Self::scale_and_add_file)?;
        bench.column.milliseconds(&format!("{PUSH}, with a new file among kustomizations"), Ok(took));
        bench.column.milliseconds(HOLD, self.hold_new_image());
        Ok(())
    }

    fn bare_fetches(&self) -> Result<Duration> {
        let (old, new) = (self.repo.git(&["rev-parse", "HEAD~"])?, self.repo.head()?);
        let fetch = |_| {
            await_idle_machine();
            let start = Instant::now();
            self.repo.fetch_bare(&old, &new).map(|()| start.elapsed())
        };
        (0..TRIES).map(fetch).collect::<Result<_>>().map(median)
    }

    /// One control plane after another loses a machine's readiness, and has it back with the next update.
    fn status_updates(&self, bench: &mut Bench, measure: &str, specs: &[&Spec]) -> Result<()> {
        let mut share = 0.0;
        let activity = self.until_rest(|| {
            let (start, used) = (Instant::now(), self.daemon.cpu_time()?);
            let each_twice = specs.iter().cycle().flat_map(|spec| [spec; 2]);
            for (turn, spec) in (0..STATUS_UPDATES_A_SECOND * STATUS_SECONDS).zip(each_twice) {
                sleep((Duration::from_secs(turn.into()) / STATUS_UPDATES_A_SECOND).saturating_sub(start.elapsed()));
                let machines = spec.machines().get(CONTROL_PLANE).and_then(|(count, _)| *count).unwrap_or(1);
                let status = json!({"readyReplicas": machines - 1 + turn % 2});
                self.lab.api.set_status("KubeadmControlPlane", &spec.name, status)?;
            }
            // By the nominal time, so that a server that cannot keep up does not flatter the figure.
            share = (self.daemon.cpu_time()? - used).as_secs_f64() / f64::from(STATUS_SECONDS);
            Ok(start)
        })?;
        bench.column.record(&format!("{measure}: share of a core"), "%", Ok(share * 100.0));
        bench.column.count(&format!("{measure}: requests"), activity.requests.len());
        Ok(())
    }

    fn restart(&mut self, bench: &mut Bench) -> Result<()> {
        self.daemon.stop()?;
        // It needs the Lease, so it can only run now.
        bench.time("`sync`, nothing to do", &self.plumbline, &["sync", "--repo", &self.repo.url()]);
        let activity = self.start_again()?;
        bench.column.milliseconds(RESTART, Ok(activity.took));
        bench.column.milliseconds(&format!("restart: {OWN_TIME}"), self.daemon.cpu_time());
        bench.column.count("writes after a restart", activity.writes());
        Ok(())
    }

    fn large_repository(&mut self, bench: &mut Bench) -> Result<()> {
        let (commits, megabytes) = (bench.args.history, bench.args.unrelated);
        let commit = shapes::bloat(&self.repo, commits, megabytes)?;
        self.until_rest(|| self.deliver(&commit))?;
        let (took, _) = self.pushes(&self.pool_events()?, Self::scale_in_turn)?;
        let beside = format!("beside {commits} commits and {megabytes} MB");
        bench.column.milliseconds(&format!("{PUSH}, {beside}"), Ok(took));
        bench.column.milliseconds(&format!("{BARE_FETCH}, {beside}"), self.bare_fetches());
        bench.column.record(&format!("{MEMORY}, while cloning those"), "MiB", self.peak_memory());
        // A fetch that finds nothing, as the next poll would.
        self.until_rest(|| self.hook(&commit))?;
        bench.column.milliseconds(&format!("{HOLD}, {beside}"), self.hold_new_image());
        self.daemon.stop()?;
        bench.column.milliseconds(&format!("{RESTART}, {beside}"), self.start_again().map(|activity| activity.took));
        bench.column.record(&format!("{MEMORY} in that restart"), "MiB", self.peak_memory());
        Ok(())
    }

    /// Every EKS Anywhere spec gets a new patch release, and waits for approval.
    fn release_change(&self, bench: &mut Bench) -> Result<()> {
        self.repo.write(fleet::RELEASES_FILE, fleet::releases(2))?;
        let commit = self.repo.push("Take the next patch release")?;
        let activity = self.until_rest(|| self.deliver(&commit))?;
        let affected: Vec<_> = self.specs.iter().filter(|spec| spec.format != Format::Plain).collect();
        let held = self.daemon.metrics()?.sum("plumbline_holds", &[("reason", "ApprovalRequired")]);
        ensure!(held as usize >= affected.len(), "only {held} of {} clusters wait for approval", affected.len());
        bench.column.milliseconds("every Release changed: hook until all are held", Ok(activity.took));
        self.status_updates(bench, "100 status updates a second while they are held", &affected)?;
        bench.column.record(&format!("{MEMORY}, while they are held"), "MiB", self.peak_memory());
        bench.time_once("`approve --all`", &self.plumbline, &["approve", "--all", "--yes"]);
        Ok(())
    }
}
