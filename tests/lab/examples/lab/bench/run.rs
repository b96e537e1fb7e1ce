//! A daemon with its fleet, and the means to stir it and time its reaction.

use std::sync::mpsc::{Receiver, channel};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plumbline_lab::{Daemon, Lab, Plumbline, Repo, Request, Spec, wait_within};
use serde_json::{Value, json};

use super::{TRIES, await_idle_machine, median};

/// The daemon is at rest once it has been idle for this long.
const QUIET: Duration = Duration::from_millis(1500);
const LONGEST_STEP: Duration = Duration::from_secs(3600);
pub const LONGEST_REACTION: Duration = Duration::from_secs(120);
pub const FLAGS: [&str; 3] = ["--bootstrap", "--poll-interval", "1h"];

pub struct Run {
    pub daemon: Daemon,
    pub plumbline: Plumbline,
    pub specs: Vec<Spec>,
    /// A count for `md-0` that no cluster has had.
    pub fresh_count: u32,
    pub repo: Repo,
    pub lab: Lab,
}

/// What the daemon did until it came to rest.
pub struct Activity {
    pub took: Duration,
    pub requests: Vec<Request>,
}

impl Activity {
    pub fn writes(&self) -> usize {
        self.requests.iter().filter(|request| request.is_write()).count()
    }
}

pub type PoolEvents = Receiver<(Instant, Value)>;

pub fn pool(spec: &Spec) -> String {
    format!("{}-md-0", spec.name)
}

impl Run {
    pub fn start_again(&mut self) -> Result<Activity> {
        await_idle_machine();
        let (mark, start) = (self.lab.audit.mark()?, Instant::now());
        self.daemon.restart()?;
        let Activity { took, .. } = self.until_rest(|| self.wait_ready().map(|()| start))?;
        ensure!(self.has_assessed_all()?, "it seemed at rest before every cluster was assessed");
        Ok(Activity { took, requests: self.lab.audit.requests(mark)? })
    }

    /// From the hook until the cluster's record asks for approval. The commit is then taken back.
    pub fn hold_new_image(&self) -> Result<Duration> {
        let spec = &self.specs[self.specs.len() * 3 / 5];
        let push = |spec: &Spec| {
            self.repo.write_all(&spec.files())?;
            let commit = self.repo.push("Change an image")?;
            await_idle_machine();
            self.until_rest(|| self.hook(&commit))
        };
        let took = push(&spec.image("md-0", "patched"))?.took;
        let held = self.daemon.metrics()?.sum("plumbline_holds", &[("reason", "ApprovalRequired")]);
        ensure!(held == 1.0, "{held} clusters wait for approval");
        push(spec).map(|_| took)
    }

    pub fn peak_memory(&self) -> Result<f64> {
        Ok(self.daemon.usage("VmHWM")? as f64 / 1024.0)
    }

    /// The median time from hook to watch event, and the most requests that one commit took. `edit` gives a pool a
    /// fresh count in the work tree, and returns its cluster's index.
    pub fn pushes(
        &mut self,
        events: &PoolEvents,
        edit: fn(&mut Self, usize) -> Result<usize>,
    ) -> Result<(Duration, usize)> {
        let (mut times, mut requests) = (Vec::new(), 0);
        for turn in 0..TRIES {
            let index = edit(self, turn)?;
            let commit = self.repo.push("Scale a pool")?;
            await_idle_machine();
            let activity = self.until_rest(|| {
                let start = self.hook(&commit)?;
                times.push(arrival(events, &pool(&self.specs[index]), &json!(self.fresh_count))? - start);
                Ok(start)
            })?;
            requests = requests.max(activity.requests.len());
        }
        Ok((median(times), requests))
    }

    /// Pushes a new count for one cluster's pool. The daemon does not know yet.
    pub fn push_scaling(&mut self, index: usize) -> Result<String> {
        self.scale(index)?;
        self.repo.push("Scale a pool")
    }

    fn scale(&mut self, index: usize) -> Result<usize> {
        self.fresh_count += 1;
        self.specs[index] = self.specs[index].count("md-0", self.fresh_count);
        self.repo.write_all(&self.specs[index].files()).map(|()| index)
    }

    pub fn scale_in_turn(&mut self, turn: usize) -> Result<usize> {
        self.scale(turn * self.specs.len() / TRIES)
    }

    /// The overlay takes the real kustomize, changes no object, and is rewritten in each turn.
    pub fn scale_by_overlay(&mut self, turn: usize) -> Result<usize> {
        let overlay = json!({"metadata": {"name": format!("turn-{turn}")}, "buildMetadata": []});
        let index = self.specs.len() / 2;
        self.specs[index] = self.specs[index].kustomized(overlay);
        self.scale(index)
    }

    /// Whether a new file counts depends on every kustomization.
    pub fn scale_and_add_file(&mut self, turn: usize) -> Result<usize> {
        self.repo.write(&format!("values/{turn}.yaml"), "size: small\n")?;
        self.scale_in_turn(turn)
    }

    /// Times a commit to the last cluster by reading its pool, since a watch would drown in a busy fleet's events.
    pub fn poll_last_pool(&self, commit: &str) -> Result<Duration> {
        let index = self.specs.len() - 1;
        let start = self.hook(commit)?;
        wait_within(LONGEST_STEP, "the commit is applied", || {
            let pool = self.lab.api.get("MachineDeployment", &pool(&self.specs[index]));
            pool.map(|pool| pool["spec"]["replicas"] == self.fresh_count)
        })?;
        Ok(start.elapsed())
    }

    /// Gives the moment before the hook was sent.
    pub fn hook(&self, commit: &str) -> Result<Instant> {
        let start = Instant::now();
        let status = self.daemon.hook(commit)?;
        ensure!(status < 300, "the push hook was answered with {status}");
        Ok(start)
    }

    /// Sends the hook, and waits for a fetch that may be long.
    pub fn deliver(&self, commit: &str) -> Result<Instant> {
        let start = self.hook(commit)?;
        wait_within(LONGEST_REACTION * 5, "the commit is fetched", || self.daemon.has_fetched(commit))?;
        Ok(start)
    }

    fn has_assessed_all(&self) -> Result<bool> {
        Ok(self.daemon.metrics()?.sum("plumbline_cluster_phase", &[]) as usize == self.specs.len())
    }

    pub fn wait_assessed(&self) -> Result<()> {
        wait_within(LONGEST_REACTION * 5, "every cluster is assessed", || self.has_assessed_all())
    }

    fn wait_ready(&self) -> Result<()> {
        wait_within(LONGEST_REACTION * 5, "the daemon is ready", || self.daemon.is_ready())
    }

    pub fn pool_events(&self) -> Result<PoolEvents> {
        let (watch, (sender, receiver)) = (self.lab.api.watch("MachineDeployment")?, channel());
        spawn(move || {
            watch.map(|mut event| (Instant::now(), event["object"].take())).try_for_each(|event| sender.send(event))
        });
        Ok(receiver)
    }

    /// Runs `cause`, which gives the moment to count from, and follows the daemon to its last request or computation.
    pub fn until_rest(&self, cause: impl FnOnce() -> Result<Instant>) -> Result<Activity> {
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
pub fn arrival(events: &PoolEvents, pool: &str, count: &Value) -> Result<Instant> {
    loop {
        let (at, object) =
            events.recv_timeout(LONGEST_REACTION).with_context(|| format!("{pool} never got {count}"))?;
        if object["metadata"]["name"] == pool && object["spec"]["replicas"] == *count {
            return Ok(at);
        }
    }
}
