//! KubeKit clusters in the engine. Where another unit reads the cache, these have OpenTofu's last plan, and where it
//! sends requests, these apply that plan. The runs have workers of their own, so they delay no patch.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::pass::{Decided, Work};
use super::queue::Priority;
use super::{Engine, Event, Purpose};
use crate::live::{Api, KubeArgs};
use crate::model::{Digest, Mode, Phase, Rendered, Step, UnitId, VmCluster};
use crate::plan::{self, Clearance, Findings, VmProposal};
use crate::source::Backoff;
use crate::tofu::{Folder, Goal, Planned, Tofu, TofuArgs};

/// An older plan is made again before it is applied: someone may have changed a VM since.
const FRESH: Duration = Duration::from_secs(60);
/// Slow enough that a wrong password does not lock the vCenter account.
const FIRST_RETRY: Duration = Duration::from_secs(45);

/// For an interrupted run to store its state, within a pod's usual 30 seconds.
const WIND_DOWN: Duration = Duration::from_secs(25);

pub(super) struct Runs {
    tofu: Arc<Tofu>,
    /// Interrupts every run, also when the engine is merely dropped.
    stop: Option<DropGuard>,
    clusters: HashMap<Arc<UnitId>, Cluster>,
    running: usize,
    /// For a worker. A cluster is admitted only when one is free, so that no clearance grows stale in a queue.
    waiting: VecDeque<Arc<UnitId>>,
}

struct Cluster {
    /// Of the rendering and the login that the rest is about.
    inputs: Digest,
    survey: Option<Survey>,
    failure: Option<String>,
    /// When to plan again: to find drift, or after a failure.
    due: Instant,
    backoff: Backoff,
    is_running: bool,
}

struct Survey {
    findings: Findings,
    planned: Planned,
    at: Instant,
}

/// What a worker brings back.
pub(super) struct Ran {
    unit: Arc<UnitId>,
    applied: Option<(Decided, Vec<Step>)>,
    survey: Option<Survey>,
    failure: Option<String>,
}

impl Runs {
    pub fn new(args: &TofuArgs, kube: &KubeArgs, api: &Api, cache_dir: Option<PathBuf>, purpose: Purpose) -> Self {
        let stop = CancellationToken::new();
        // A folder may hold a state that is not stored yet, which must not reach another management cluster.
        let kind = if purpose == Purpose::Plan { "tofu-plan" } else { "tofu" };
        let root = cache_dir.map(|cache| cache.join(kind).join(Digest::of(&(&api.host, &kube.namespace)).short()));
        let tofu = Arc::new(Tofu::new(args.clone(), kube.clone(), api.client(), root, stop.clone()));
        Self { tofu, stop: Some(stop.drop_guard()), clusters: HashMap::new(), running: 0, waiting: VecDeque::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.running == 0 && self.waiting.is_empty()
    }

    /// Returns how long to wait for the end, given how long requests get.
    pub fn interrupt(&mut self, within: Duration) -> Duration {
        self.stop = None;
        self.waiting.clear();
        if self.running == 0 || within.is_zero() { within } else { within.max(WIND_DOWN) }
    }

    pub fn forget(&mut self, unit: &UnitId) {
        self.clusters.remove(unit);
    }

    /// The cluster that the next free worker is for.
    pub fn next_waiting(&mut self) -> Option<Arc<UnitId>> {
        if self.has_worker() { self.waiting.pop_front() } else { None }
    }

    fn has_worker(&self) -> bool {
        self.running < usize::from(self.tofu.args().tofu_workers)
    }

    /// Checks for drift go last.
    fn wait(&mut self, unit: &Arc<UnitId>, is_routine: bool) {
        self.waiting.retain(|other| other != unit);
        if is_routine { self.waiting.push_back(unit.clone()) } else { self.waiting.push_front(unit.clone()) }
    }
}

impl Engine<'_> {
    pub(super) fn pass_vms(&mut self, unit: &Arc<UnitId>, priority: Priority, rendered: Rendered) {
        let Some(vms) = &rendered.vms else { return };
        let inputs = Digest::of(&(&vms.configuration, &vms.login, rendered.decommission));
        let (interval, retries) = (self.runs.tofu.args().tofu_interval, self.is_daemon());
        let new = || Cluster {
            inputs,
            survey: None,
            failure: None,
            due: Instant::now(),
            backoff: Backoff::new(FIRST_RETRY, interval),
            is_running: false,
        };
        let cluster = self.runs.clusters.entry(unit.clone()).or_insert_with(new);
        if cluster.is_running {
            return;
        } else if cluster.inputs != inputs {
            *cluster = new();
        }
        let (is_known, due) = (cluster.survey.is_some() || cluster.failure.is_some(), cluster.due);
        let is_over = rendered.decommission && self.records.status(unit).phase == Phase::Deleted;
        let rests = !retries || is_over && cluster.failure.is_none();
        if !is_known || !rests && due <= Instant::now() {
            return match self.runs.has_worker() {
                true => self.start_run(unit, rendered, None),
                false => self.runs.wait(unit, is_known),
            };
        }
        self.units.entry(unit.clone()).or_default().recheck_at = (!rests).then_some(due);
        match self.admit_vms(unit, &rendered) {
            Err(failure) => self.stalled(unit, Err(failure), Vec::new()),
            Ok((decided, work, None)) => self.planned(unit, priority, decided, work, Vec::new()),
            Ok((decided, work, Some(clearance))) => {
                if self.runs.has_worker() {
                    self.start_run(unit, rendered, Some((decided.clone(), clearance)));
                } else {
                    self.runs.wait(unit, false);
                }
                self.planned(unit, priority, decided, work, Vec::new());
            }
        }
    }

    /// Where the cluster stands, and what may be applied now.
    fn admit_vms(&self, unit: &UnitId, rendered: &Rendered) -> Result<(Decided, Work, Option<Clearance>), String> {
        let cluster = self.runs.clusters.get(unit);
        let failure = cluster.and_then(|cluster| cluster.failure.as_deref());
        let (Some(vms), Some(survey)) = (&rendered.vms, cluster.and_then(|cluster| cluster.survey.as_ref())) else {
            return Err(failure.unwrap_or_default().to_owned());
        };
        let (policy, commit) = (self.policy(unit), self.repository.commit.clone());
        Ok(self.with_circumstances(unit, &policy, |given| {
            let proposal = VmProposal::new(rendered, vms, &survey.findings, given.status, policy.mode);
            let admission = plan::admit(&proposal.situation, given);
            let (plan, clearance) = proposal.steps(&admission);
            let clearance = clearance.filter(|_| self.purpose != Purpose::Plan && failure.is_none());
            let situation = proposal.situation;
            let mut status = plan::assess(&situation, &admission, &plan, given, &commit, failure);
            (status.provider, status.labels) = (rendered.provider.clone(), rendered.labels.clone());
            if clearance.is_some() && plan.deletes_cluster {
                (status.phase, status.message) = (Phase::Deleting, "OpenTofu is destroying its VMs".into());
            } else if clearance.is_some() && matches!(status.phase, Phase::Synced | Phase::Progressing) {
                (status.phase, status.message) = (Phase::Progressing, "OpenTofu is applying its plan".into());
            }
            // A disruption is recorded with its slot before it starts. The stored record wakes the unit again.
            let is_recorded = !admission.starts_disruption(&situation)
                || self.records.stored_rollout(unit) == admission.rollout.as_ref();

            let decided = Decided { situation, admission, plan, commit };
            (decided, Work::Record(Box::new(status)), clearance.filter(|_| is_recorded && self.api.leads()))
        }))
    }

    fn start_run(&mut self, unit: &Arc<UnitId>, rendered: Rendered, cleared: Option<(Decided, Clearance)>) {
        let may_write = self.purpose != Purpose::Plan && self.policy(unit).mode != Mode::Observe;
        let (Some(cluster), Some(vms)) = (self.runs.clusters.get_mut(unit), rendered.vms) else { return };
        cluster.is_running = true;
        self.runs.running += 1;
        let goal = if rendered.decommission { Goal::Destroy } else { Goal::Converge };
        let run = Run { tofu: self.runs.tofu.clone(), api: self.api.clone(), name: unit.name(), vms, goal, may_write };
        let (unit, admitted) = (unit.clone(), cleared.zip(cluster.survey.take()));
        self.spawn(async move {
            let mut ran = Ran { unit, applied: None, survey: None, failure: None };
            ran.failure = run.carry_out(admitted, &mut ran).await.err().map(|error| format!("{error:#}"));
            Event::Ran(Box::new(ran))
        });
    }

    pub(super) fn ran(&mut self, Ran { unit, applied, survey, failure }: Ran) {
        self.runs.running -= 1;
        if let Some((decided, steps)) = applied {
            self.wrote(&unit, &decided, &steps);
        }
        if let Some(failure) = &failure {
            tracing::warn!(cluster = %unit, "{failure}");
        }
        let Some(cluster) = self.runs.clusters.get_mut(&unit) else { return };
        let is_at_rest = survey.as_ref().is_some_and(|survey| survey.findings.plan.changes.is_empty());
        if is_at_rest && failure.is_none() {
            cluster.backoff.reset();
        }
        let pause = if failure.is_some() { cluster.backoff.failed() } else { self.runs.tofu.args().tofu_interval };
        (cluster.survey, cluster.failure, cluster.due) = (survey, failure, Instant::now() + pause);
        cluster.is_running = false;
        self.wake(&unit, Priority::Normal);
    }
}

struct Run {
    tofu: Arc<Tofu>,
    api: Api,
    name: String,
    vms: VmCluster,
    goal: Goal,
    /// To the state's Secret.
    may_write: bool,
}

impl Run {
    /// Applies what was admitted, if anything, and then plans, however that went.
    async fn carry_out(&self, admitted: Option<((Decided, Clearance), Survey)>, ran: &mut Ran) -> anyhow::Result<()> {
        let folder = self.tofu.open(&self.name, &self.vms).await?;
        if self.may_write {
            folder.recover_state().await?;
        }
        let Some(((decided, clearance), survey)) = admitted else {
            ran.survey = Some(self.survey(&folder, &HashSet::new()).await?);
            return Ok(());
        };
        if let Err(error) = self.apply(&folder, &clearance, survey).await {
            if !folder.has_unstored_state() {
                ran.survey = self.survey(&folder, &HashSet::new()).await.ok();
            }
            return Err(error);
        }
        let steps = clearance.steps_of(&decided.plan);
        ran.applied = Some((decided, steps));
        let applied: HashSet<_> = clearance.changes.iter().map(|change| change.address.as_str()).collect();
        let left = &ran.survey.insert(self.survey(&folder, &applied).await?).findings.plan;
        let differs = left.changes.iter().find(|change| applied.contains(change.address.as_str()));
        let differs = differs.map(|change| change.name.as_str());
        let differs = differs.or((applied.is_empty() && left.changes_outputs).then_some("an output"));
        differs.map_or(Ok(()), |what| anyhow::bail!("{what} still differs after OpenTofu has applied its plan"))
    }

    async fn apply(&self, folder: &Folder<'_>, clearance: &Clearance, survey: Survey) -> anyhow::Result<()> {
        if self.goal == Goal::Destroy {
            self.refuse_home(clearance).await?;
        }
        let mut planned = survey.planned;
        if !clearance.is_whole || !planned.is_appliable() || survey.at.elapsed() > FRESH {
            let held_back = clearance.changes.iter().filter(|_| !clearance.is_whole);
            let targets: Vec<_> = held_back.map(|change| change.address.clone()).collect();
            planned = folder.plan(self.goal, &targets).await?;
            ensure!(clearance.covers(&planned.plan), "the VMs changed while the plan waited, so it was not applied");
        }
        folder.apply(planned).await
    }

    /// KubeKit's nodes have the names of their VMs.
    async fn refuse_home(&self, clearance: &Clearance) -> anyhow::Result<()> {
        let nodes = self.api.get::<Value>("/api/v1/nodes?limit=5").await;
        let nodes = nodes.context("cannot tell whether plumbline runs in this cluster")?.unwrap_or_default();
        let mut names =
            nodes["items"].as_array().into_iter().flatten().filter_map(|node| node["metadata"]["name"].as_str());
        let is_doomed = |node: &str| {
            let host = node.split('.').next().unwrap_or(node);
            clearance.changes.iter().any(|vm| vm.name.eq_ignore_ascii_case(node) || vm.name.eq_ignore_ascii_case(host))
        };
        ensure!(!names.any(is_doomed), "plumbline never deletes the cluster that it runs in");
        Ok(())
    }

    async fn survey(&self, folder: &Folder<'_>, applied: &HashSet<&str>) -> anyhow::Result<Survey> {
        let (stored, at) = (self.tofu.stored(&self.name).await?, Instant::now());
        let has_state = !stored.uid.is_empty();
        let planned = if has_state { folder.plan(self.goal, &[]).await? } else { folder.preview(self.goal).await? };
        let mut findings = Findings { plan: planned.plan.clone(), base: stored.base, state_uid: stored.uid };
        let base = findings.next_base(&self.vms, applied);
        if self.may_write && has_state && base != findings.base {
            self.tofu.store_base(&self.name, &base).await?;
            findings.base = base;
        }
        Ok(Survey { findings, planned, at })
    }
}
