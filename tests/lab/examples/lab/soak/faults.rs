//! Crashes of the daemon, and outages that it must get over without a restart.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use plumbline_lab::{Fault, RECORDS_NAMESPACE, Request, Rule, wait_within};

use super::Soak;
use super::commits::FIRST_POOL;

/// A daemon is killed at one of its first so many writes.
const LONGEST_LIFE: usize = 30;
/// Or this long after it is ready, if it has too little to write.
const IDLE_LIFE: Duration = Duration::from_millis(1500);
/// How many requests meet a fault before it is lifted.
const HITS: usize = 6;
const NEEDS_A_PERSON: [&str; 6] =
    ["FirstRun", "ApprovalRequired", "Inherited", "RepairDisrupts", "ManagedElsewhere", "HistoryRewritten"];

#[derive(Clone, Copy)]
pub enum Outage {
    ApiServer,
    Etcd,
    Token,
    Throttling,
    Errors,
    Stalls,
    LostAnswers,
    Watches,
    FullDisk,
}

impl Outage {
    pub const ALL: [Self; 9] = [
        Self::ApiServer,
        Self::Etcd,
        Self::Token,
        Self::Throttling,
        Self::Errors,
        Self::Stalls,
        Self::LostAnswers,
        Self::Watches,
        Self::FullDisk,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::ApiServer => "API server killed",
            Self::Etcd => "etcd killed",
            Self::Token => "token expired",
            Self::Throttling => "429 answers",
            Self::Errors => "500 answers",
            Self::Stalls => "stalled connections",
            Self::LostAnswers => "lost answers",
            Self::Watches => "watches silent, then expired",
            Self::FullDisk => "cache disk full",
        }
    }
}

fn is_work(request: &Request) -> bool {
    request.is_write() && !request.is_background()
}

impl Soak<'_> {
    /// Kills the daemon in the middle of its work: one write, which the server may have carried out, gets no answer.
    pub fn crash(&mut self) -> Result<()> {
        let (last, seen) = (self.random.usize(..LONGEST_LIFE), AtomicUsize::new(0));
        let fault = if self.random.bool() { Fault::Block } else { Fault::LoseAnswer };
        let fatal = self.proxy.inject(fault, move |request| is_work(request) && seen.fetch_add(1, SeqCst) >= last);
        // Records are written behind the clusters' objects, and a crash must be safe however far behind they are.
        let lag = (self.random.u8(..3) == 0)
            .then(|| self.sometimes(Fault::Block, |request| request.is("patch", "clustersyncs")));
        self.work()?;
        self.edit_by_hand()?;
        wait_within(self.patience(), "the daemon leads", || fatal.hits() > 0 || self.leads())?;
        if wait_within(IDLE_LIFE, "the fatal write", || fatal.hits() > 0).is_ok() {
            self.count("fault: SIGKILL, of those during a write".to_owned());
        }
        self.daemon.kill();
        drop((fatal, lag));
        // Waiting for the Lease to run out each time would be most of the run.
        if self.random.u8(..4) > 0 {
            self.wait_for_answers()?;
            self.lab.api.delete("Lease", &format!("{RECORDS_NAMESPACE}/plumbline-default"))?;
        }
        self.daemon.restart()
    }

    /// Gives the time from the end of the outage until a new commit has been applied.
    pub fn suffer(&mut self, outage: Outage) -> Result<Duration> {
        wait_within(self.patience(), "the daemon leads", || self.leads())?;
        self.edit_by_hand()?;
        self.work()?;
        match outage {
            Outage::ApiServer => {
                let held = self.hold_writes()?;
                self.lab.stop_api_server();
                drop(held);
                self.work()?;
                self.lab.restart_api_server()?;
            }
            Outage::Etcd => {
                let _held = self.hold_writes()?;
                self.lab.restart_etcd()?;
            }
            Outage::Token => {
                self.token.expire(&self.lab)?;
                self.until_logged("Unauthorized")?;
                self.token.replace(&self.lab)?;
            }
            Outage::Throttling => self.meet(Fault::Status(429), |_| true)?,
            Outage::Errors => self.meet(Fault::Status(500), |_| true)?,
            Outage::Stalls => self.meet(Fault::Delay, |_| true)?,
            Outage::LostAnswers => self.meet(Fault::LoseAnswer, is_work)?,
            Outage::Watches => {
                let silence = self.proxy.drop_events(|event| event["object"]["kind"] != "Lease");
                self.until_hit(&silence)?;
                self.proxy.expire_watches();
                drop(silence);
                self.proxy.cut_connections();
            }
            Outage::FullDisk => {
                self.until(|soak| soak.disk.fill(), "No space left on device")?;
                self.disk.free()?;
            }
        }
        let start = Instant::now();
        let (probe, count) = self.commits.probe();
        self.push(&probe)?;
        let pool = format!("{}-{FIRST_POOL}", probe.spec.name);
        wait_within(self.patience(), "the daemon applies a new commit", || {
            self.lab.api.get("MachineDeployment", &pool).map(|pool| pool["spec"]["replicas"] == count)
        })?;
        let took = start.elapsed();
        // The next crash would hide whatever the outage has left stuck.
        wait_within(self.patience(), "no cluster is Failed or waits for a person", || self.is_untroubled())?;
        Ok(took)
    }

    fn is_untroubled(&self) -> Result<bool> {
        let metrics = self.daemon.metrics()?;
        let held = |reason| metrics.sum("plumbline_holds", &[("reason", reason)]);
        let failed = metrics.sum("plumbline_cluster_phase", &[("phase", "Failed")]);
        Ok(failed + NEEDS_A_PERSON.map(held).iter().sum::<f64>() == 0.0)
    }

    /// A standby is ready too.
    fn leads(&self) -> bool {
        self.daemon.metrics().is_ok_and(|metrics| metrics.sum("plumbline_leader", &[]) > 0.0) && self.daemon.is_ready()
    }

    /// The fault meets half of the requests that match.
    fn sometimes(&mut self, fault: Fault, matches: fn(&Request) -> bool) -> Rule {
        let random = Mutex::new(self.random.fork());
        self.proxy.inject(fault, move |request| matches(request) && random.lock().bool())
    }

    fn meet(&mut self, fault: Fault, matches: fn(&Request) -> bool) -> Result<()> {
        let rule = self.sometimes(fault, matches);
        self.until_hit(&rule)
    }

    fn until_hit(&mut self, rule: &Rule) -> Result<()> {
        self.work()?;
        self.provoke("requests meet the fault", |_| Ok(rule.hits() >= HITS))
    }

    fn until_logged(&mut self, complaint: &str) -> Result<()> {
        self.until(|_| Ok(()), complaint)
    }

    /// Keeps up `cause` until the daemon has noticed.
    fn until(&mut self, cause: fn(&Self) -> Result<()>, complaint: &str) -> Result<()> {
        let before = self.daemon.log().matches(complaint).count();
        cause(self)?;
        self.work()?;
        self.provoke(&format!("the daemon logs {complaint:?}"), |soak| {
            cause(soak).map(|()| soak.daemon.log().matches(complaint).count() > before)
        })
    }

    /// Gives the daemon work until a fault has shown. How much depends on speed, so it is not drawn from the seed.
    fn provoke(&mut self, what: &str, has_shown: impl Fn(&Self) -> Result<bool>) -> Result<()> {
        let deadline = Instant::now() + self.patience();
        while wait_within(IDLE_LIFE, what, || has_shown(self)).is_err() {
            anyhow::ensure!(Instant::now() < deadline, "not within {:?}: {what}", self.patience());
            let (probe, _) = self.commits.probe();
            self.push(&probe)?;
        }
        Ok(())
    }

    /// A server that dies during a write may store it and not log it, and the judge needs every write. To the daemon,
    /// a lost answer is the same.
    fn hold_writes(&mut self) -> Result<Rule> {
        let held = self.proxy.inject(Fault::Block, is_work);
        self.wait_for_answers()?;
        self.judge_writes()?;
        Ok(held)
    }

    fn wait_for_answers(&self) -> Result<()> {
        wait_within(self.patience(), "no request is open", || self.proxy.requests_at_rest()).map(drop)
    }
}
