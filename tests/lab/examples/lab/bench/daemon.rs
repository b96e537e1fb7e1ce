//! The life of one daemon on a mixed fleet: first sync, commits, hand edits, a restart, a fleet-wide change.

use std::sync::mpsc::{Receiver, channel};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plumbline_lab::fleet::{self, Format, Mix};
use plumbline_lab::{
    Daemon, Lab, Options, Plumbline, Proxy, Repo, Request, Scratch, Simulator, Spec, User, wait_within,
};
use serde_json::{Value, json};

use super::{Bench, TRIES, median, shapes};

pub const FIRST_SYNC: &str = "first sync";
pub const PUSH: &str = "push hook to changed object";
pub const REPAIR: &str = "hand edit to repair";
pub const MEMORY: &str = "peak memory";
pub const RESTART: &str = "restart until at rest";
pub const PLAN: &str = "`plan`";

/// The daemon is at rest once it has been idle for this long.
const QUIET: Duration = Duration::from_millis(1500);
const LONGEST_STEP: Duration = Duration::from_secs(3600);
const LONGEST_REACTION: Duration = Duration::from_secs(120);
const STATUS_UPDATES_A_SECOND: u32 = 100;
const STATUS_SECONDS: u32 = 5;
const FLAGS: [&str; 3] = ["--bootstrap", "--poll-interval", "1h"];

struct Run {
    daemon: Daemon,
    plumbline: Plumbline,
    specs: Vec<Spec>,
    /// A count for `md-0` that no cluster has had.
    fresh_count: u32,
    repo: Repo,
    lab: Lab,
}

/// What the daemon did until it came to rest.
struct Activity {
    took: Duration,
    requests: Vec<Request>,
}

impl Activity {
    fn writes(&self) -> usize {
        self.requests.iter().filter(|request| request.is_write()).count()
    }
}

type PoolEvents = Receiver<(Instant, Value)>;

fn pool(spec: &Spec) -> String {
    format!("{}-md-0", spec.name)
}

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
        self.reactions(bench)?;
        self.status_updates(bench)?;
        bench.column.record(MEMORY, "MiB", self.daemon.usage("VmHWM").map(|kibibytes| kibibytes as f64 / 1024.0));
        self.restart(bench)?;
        self.relist(bench)?;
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
            let commit = self.scale(bench.clusters - 1)?;
            if stored(&self.lab)? < bench.clusters {
                bench.column.milliseconds(&format!("{PUSH}, during the first sync"), self.poll_last_pool(&commit));
            }
        }
        let activity = self.until_rest(|| Ok(start))?;
        ensure!(stored(&self.lab)? == bench.clusters, "only {} clusters were created", stored(&self.lab)?);
        bench.column.milliseconds(FIRST_SYNC, Ok(activity.took));
        Ok(())
    }

    /// The simulator then stops, and takes no processor time from what follows.
    fn bring_up_machines(&self) -> Result<()> {
        let sim = Simulator::start(&self.lab.api);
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
        let (took, requests) = self.pushes(&events)?;
        bench.column.milliseconds(PUSH, Ok(took));
        bench.column.count("requests for a one-cluster commit", requests);
        let (mut repairs, mut floors) = (Vec::new(), Vec::new());
        for name in self.specs.iter().take(TRIES).map(pool) {
            let declared = self.lab.api.get("MachineDeployment", &name)?["spec"]["replicas"].take();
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
        bench.column.milliseconds("the servers' own time, patch to watch event", Ok(median(floors)));
        Ok(())
    }

    /// The median time from hook to watch event, and the most requests that one commit took.
    fn pushes(&mut self, events: &PoolEvents) -> Result<(Duration, usize)> {
        let (mut times, mut requests) = (Vec::new(), 0);
        for turn in 0..TRIES {
            let index = turn * self.specs.len() / TRIES;
            let commit = self.scale(index)?;
            let activity = self.until_rest(|| {
                let start = self.hook(&commit)?;
                times.push(arrival(events, &pool(&self.specs[index]), &json!(self.fresh_count))? - start);
                Ok(start)
            })?;
            requests = requests.max(activity.requests.len());
        }
        Ok((median(times), requests))
    }

    /// Status changes that mean nothing to a rollout, as controllers write all day.
    fn status_updates(&self, bench: &mut Bench) -> Result<()> {
        let mut share = 0.0;
        let activity = self.until_rest(|| {
            let (start, used) = (Instant::now(), self.daemon.cpu_time()?);
            for (turn, spec) in (0..STATUS_UPDATES_A_SECOND * STATUS_SECONDS).zip(self.specs.iter().cycle()) {
                sleep((Duration::from_secs(turn.into()) / STATUS_UPDATES_A_SECOND).saturating_sub(start.elapsed()));
                self.lab.api.set_status(
                    "KubeadmControlPlane",
                    &spec.name,
                    json!({"selector": format!("turn={turn}")}),
                )?;
            }
            // By the nominal time, so that a server that cannot keep up does not flatter the figure.
            share = (self.daemon.cpu_time()? - used).as_secs_f64() / f64::from(STATUS_SECONDS);
            Ok(start)
        })?;
        bench.column.record("100 status updates a second: share of a core", "%", Ok(share * 100.0));
        bench.column.count("100 status updates a second: requests", activity.requests.len());
        Ok(())
    }

    fn restart(&mut self, bench: &mut Bench) -> Result<()> {
        self.daemon.stop()?;
        // It needs the Lease, so it can only run now.
        bench.time("`sync`, nothing to do", &self.plumbline, &["sync", "--repo", &self.repo.url()]);
        let (mark, start) = (self.lab.audit.mark()?, Instant::now());
        self.daemon.restart()?;
        let mut activity = self.until_rest(|| self.wait_ready().map(|()| start))?;
        activity.requests = self.lab.audit.requests(mark)?;
        bench.column.milliseconds(RESTART, Ok(activity.took));
        bench.column.count("writes after a restart", activity.writes());
        Ok(())
    }

    /// A stand-in daemon runs behind the proxy, which can expire its watches.
    fn relist(&mut self, bench: &mut Bench) -> Result<()> {
        self.daemon.stop()?;
        let proxy = Proxy::start(&self.lab)?;
        let stand_in = self.plumbline.clone().kubeconfig(&proxy.kubeconfig).daemon(&self.repo.url(), &FLAGS)?;
        let original = std::mem::replace(&mut self.daemon, stand_in);
        self.until_rest(|| self.wait_ready().map(|()| Instant::now()))?;
        let commit = self.scale(bench.clusters - 1)?;
        proxy.expire_watches();
        bench.column.milliseconds(&format!("{PUSH}, during a relist"), self.poll_last_pool(&commit));
        self.daemon.stop()?;
        self.daemon = original;
        self.daemon.restart()?;
        self.until_rest(|| self.wait_ready().map(|()| Instant::now())).map(drop)
    }

    fn large_repository(&mut self, bench: &mut Bench) -> Result<()> {
        let (commits, megabytes) = (bench.args.history, bench.args.unrelated);
        let commit = shapes::bloat(&self.repo, commits, megabytes)?;
        self.until_rest(|| self.deliver(&commit))?;
        let (took, _) = self.pushes(&self.pool_events()?)?;
        bench.column.milliseconds(&format!("{PUSH}, beside {commits} commits and {megabytes} MB"), Ok(took));
        Ok(())
    }

    /// Every EKS Anywhere spec gets a new patch release, and waits for approval.
    fn release_change(&self, bench: &mut Bench) -> Result<()> {
        self.repo.write(fleet::RELEASES_FILE, fleet::releases(2))?;
        let commit = self.repo.push("Take the next patch release")?;
        let activity = self.until_rest(|| self.deliver(&commit))?;
        let affected = self.specs.iter().filter(|spec| spec.format != Format::Plain).count();
        let held = self.daemon.metrics()?.sum("plumbline_holds", &[("reason", "ApprovalRequired")]);
        ensure!(held as usize >= affected, "only {held} of {affected} clusters wait for approval");
        bench.column.milliseconds("every Release changed: hook until all are held", Ok(activity.took));
        bench.time_once("`approve --all`", &self.plumbline, &["approve", "--all", "--yes"]);
        Ok(())
    }

    /// Pushes a new count for one cluster's pool. The daemon does not know yet.
    fn scale(&mut self, index: usize) -> Result<String> {
        self.fresh_count += 1;
        self.specs[index] = self.specs[index].count("md-0", self.fresh_count);
        self.repo.write_all(&self.specs[index].files())?;
        self.repo.push("Scale a pool")
    }

    /// Times a commit to the last cluster by reading its pool, since a watch would drown in a busy fleet's events.
    fn poll_last_pool(&self, commit: &str) -> Result<Duration> {
        let index = self.specs.len() - 1;
        let start = self.hook(commit)?;
        wait_within(LONGEST_STEP, "the commit is applied", || {
            let pool = self.lab.api.get("MachineDeployment", &pool(&self.specs[index]));
            pool.map(|pool| pool["spec"]["replicas"] == self.fresh_count)
        })?;
        Ok(start.elapsed())
    }

    /// Gives the moment before the hook was sent.
    fn hook(&self, commit: &str) -> Result<Instant> {
        let start = Instant::now();
        let status = self.daemon.hook(commit)?;
        ensure!(status < 300, "the push hook was answered with {status}");
        Ok(start)
    }

    /// Sends the hook, and waits for a fetch that may be long.
    fn deliver(&self, commit: &str) -> Result<Instant> {
        let start = self.hook(commit)?;
        wait_within(LONGEST_REACTION * 5, "the commit is fetched", || self.daemon.has_fetched(commit))?;
        Ok(start)
    }

    fn wait_ready(&self) -> Result<()> {
        wait_within(LONGEST_REACTION * 5, "the daemon is ready", || self.daemon.is_ready())
    }

    fn pool_events(&self) -> Result<PoolEvents> {
        let (watch, (sender, receiver)) = (self.lab.api.watch("MachineDeployment")?, channel());
        spawn(move || {
            watch.map(|mut event| (Instant::now(), event["object"].take())).try_for_each(|event| sender.send(event))
        });
        Ok(receiver)
    }

    /// Runs `cause`, which gives the moment to count from, and follows the daemon to its last request or computation.
    fn until_rest(&self, cause: impl FnOnce() -> Result<Instant>) -> Result<Activity> {
        let mut mark = self.lab.audit.mark()?;
        let start = cause()?;
        let (mut last, mut used, mut requests) = (Instant::now(), self.daemon.cpu_time()?, Vec::new());
        while last.elapsed() < QUIET.max((last - start) / 20) {
            ensure!(start.elapsed() < LONGEST_STEP, "the daemon does not come to rest");
            let now = Instant::now();
            let new = self.lab.audit.drain(&mut mark)?;
            let before = std::mem::replace(&mut used, self.daemon.cpu_time()?);
            if !new.is_empty() || (used > before && self.daemon.is_busy()) {
                last = now;
            }
            requests.extend(new);
            sleep((start.elapsed() / 50).clamp(Duration::from_millis(10), Duration::from_millis(200)));
        }
        Ok(Activity { took: last - start, requests })
    }
}

/// When a watch showed the pool with this count.
fn arrival(events: &PoolEvents, pool: &str, count: &Value) -> Result<Instant> {
    loop {
        let (at, object) =
            events.recv_timeout(LONGEST_REACTION).with_context(|| format!("{pool} never got {count}"))?;
        if object["metadata"]["name"] == pool && object["spec"]["replicas"] == *count {
            return Ok(at);
        }
    }
}
