//! Drives the planner as `engine::pass` does. Everything in [`Daemon`] is lost in a crash.

use std::sync::Arc;

use jiff::Timestamp;

use super::git::{Cluster, api_version};
use super::{Model, say};
use crate::model::{
    Action, Cause, ClusterSyncStatus, Commit, Hold, HoldReason, ObjectKey, Phase, Rendered, Step, UnitPlan,
};
use crate::plan::{self, Admission, Circumstances, Context, Ledger, LiveObject, Place, Topic, View, World};

const INSTANCE: &str = "i";
/// A unit that still has something to write after this many jobs in a row is not converging.
const LONGEST_STREAK: u32 = 25;

#[derive(Default)]
pub struct Daemon {
    world: World,
    ledger: Ledger,
    pub units: Vec<Unit>,
    /// The kinds whose watches deliver nothing for now.
    pub lagging: Vec<&'static str>,
}

#[derive(Default)]
pub struct Unit {
    pub status: ClusterSyncStatus,
    pub is_awake: bool,
    pub wake_at: Option<Timestamp>,
    rendered: Option<Arc<Rendered>>,
    topics: Vec<Topic>,
    rehearsed: String,
    streak: u32,
}

impl Daemon {
    fn set_place(&mut self, cluster: Cluster, place: Place) {
        if self.ledger.place(&cluster.unit()) != place {
            self.ledger.set(&cluster.unit(), place);
            let is_for_others =
                |hold: &Hold| matches!(hold.reason, HoldReason::RollingCapReached | HoldReason::WaveWaiting);
            self.units.iter_mut().for_each(|unit| unit.is_awake |= unit.status.holds.iter().any(is_for_others));
        }
    }
}

impl Model {
    /// Starts from the stored records and a fresh list.
    pub fn restart(&mut self) {
        let units = self.records.iter().map(|record| Unit { status: record.status.clone(), ..Unit::default() });
        self.daemon = Daemon { world: World::offline(), units: units.collect(), ..Daemon::default() };
        self.server.unseen = self.server.objects.keys().cloned().collect();
        for cluster in self.clusters() {
            let ClusterSyncStatus { rollout, rolled_at, .. } = &self.records[cluster.0].status;
            let place = Place { rolling: rollout.is_some(), rolled_at: *rolled_at, ..Place::default() };
            self.daemon.set_place(cluster, place);
            self.take_commit(cluster);
        }
    }

    pub fn take_commit(&mut self, cluster: Cluster) {
        let (spec, unit) = (&self.git[cluster.0], &mut self.daemon.units[cluster.0]);
        unit.rendered = spec.in_git.then(|| Arc::new(spec.render(cluster, self.renderer)));
        (unit.is_awake, unit.streak) = (true, 0);
        let place = Place { wave: spec.wave, blocks: true, ..self.daemon.ledger.place(&cluster.unit()) };
        self.daemon.set_place(cluster, place);
    }

    /// Lets the watches that do not lag catch up.
    pub fn deliver(&mut self) {
        let is_due = |key: &&ObjectKey| !self.daemon.lagging.contains(&key.kind.as_str());
        for key in self.server.unseen.iter().filter(is_due).cloned().collect::<Vec<_>>() {
            self.see(&key);
        }
    }

    /// Puts the object into the cache as it is now. Returns whether that is news.
    fn see(&mut self, key: &ObjectKey) -> bool {
        let world = &mut self.daemon.world;
        let topics = match self.server.get(key) {
            Some(object) => world.put(Arc::new(LiveObject::new(object, INSTANCE).unwrap())),
            None => world.remove(key, &api_version(key), true),
        };
        for unit in &mut self.daemon.units {
            unit.is_awake |= topics.iter().any(|topic| unit.topics.binary_search(topic).is_ok());
        }
        self.server.unseen.remove(key)
    }

    pub fn store_record(&mut self, cluster: Cluster) {
        let (unit, stored) = (&mut self.daemon.units[cluster.0], &mut self.records[cluster.0].status);
        if *stored != unit.status {
            unit.is_awake |= stored.rollout != unit.status.rollout;
            stored.clone_from(&unit.status);
        }
        self.observe_record(cluster);
    }

    pub fn pass(&mut self, cluster: Cluster) {
        self.tally.passes += 1;
        self.daemon.units[cluster.0].is_awake = false;
        let has_unreadable = self.git.iter().any(|spec| spec.broken);
        let (spec, status) = (&self.git[cluster.0], self.daemon.units[cluster.0].status.clone());
        let is_unaccounted =
            !spec.in_git && has_unreadable && !matches!(status.phase, Phase::Orphaned | Phase::Deleted);
        if spec.broken || is_unaccounted {
            let holds_slot = status.rollout.is_some();
            let place = Place { blocks: holds_slot, rolling: holds_slot, ..self.daemon.ledger.place(&cluster.unit()) };
            self.daemon.set_place(cluster, place);
            let hold = Hold::new(HoldReason::InputUnreadable, "a file is broken");
            self.daemon.units[cluster.0].status = plan::assess_stalled(&status, Ok(hold));
            return;
        }

        let (id, policy) = (cluster.unit(), spec.policy());
        let rendered = self.daemon.units[cluster.0].rendered.clone();
        let view = View::new(&self.daemon.world);
        let context = Context {
            view: &view,
            instance: INSTANCE,
            policy: &policy,
            record: &status,
            // A generated object is declared by no file.
            declares: &|key| !spec.generated && rendered.as_ref().is_some_and(|own| own.object(key).is_some()),
            is_home: &|_| false,
            applied_types: &[],
            may_prune: !has_unreadable,
            has_orphans: false,
            tries_creates: true,
            is_released: false,
        };
        let proposal = match &rendered {
            Some(rendered) => plan::propose(&context, rendered),
            None => plan::propose_for_orphan(&context, &id, "it has left git"),
        };
        let proposal = proposal.unwrap();
        let record = &self.records[cluster.0];
        let given = Circumstances {
            unit: &id,
            policy: &policy,
            spec: &record.spec,
            status: &status,
            fleet_suspension: None,
            ledger: &self.daemon.ledger,
            max_rolling: self.cap,
            now: self.now,
            first_run: false,
            has_commit: &|_| true,
            policy_of: &|_| (policy.clone(), false),
            stop: None,
            fight: None,
        };
        let situation = &proposal.situation;
        let admission = plan::admit(situation, &given);
        let steps = |admission: &Admission| match &rendered {
            Some(rendered) => plan::steps(rendered, &proposal, admission),
            None => plan::outline(&id, situation, admission),
        };
        let writes = |plan: &UnitPlan| plan.steps.iter().filter(|step| step.write.is_some()).cloned().collect();
        let plan = steps(&admission);

        // A disruption is tried as a dry run, then recorded with its slot, and only then written.
        let is_cleared = !admission.starts_disruption(situation) || record.status.rollout == admission.rollout;
        let sent = if is_cleared { admission.clone() } else { admission.postponed(situation) };
        let job: Vec<Step> = if is_cleared { writes(&plan) } else { writes(&steps(&sent)) };
        let needs_dry_run = !is_cleared && job.is_empty() && self.daemon.units[cluster.0].rehearsed != admission.id;
        let dry_run = if needs_dry_run { writes(&steps(&admission.rehearsal(situation))) } else { Vec::new() };
        let commit = Commit::default();
        let assessed = job.is_empty().then(|| plan::assess(situation, &admission, &plan, &given, &commit, None));
        let situation = proposal.situation;

        self.daemon.units[cluster.0].topics = view.finish().0;
        self.daemon.set_place(cluster, admission.place);
        self.observe_plan(cluster, &plan);
        if let Some(step) = dry_run.iter().find(|step| !self.server.admits(&step.key, step.write.as_ref().unwrap())) {
            assert!(self.see(&step.key), "a dry run of {} is refused, and the cache is current", step.key);
            self.daemon.units[cluster.0].is_awake = true;
        } else if let Some(assessed) = assessed {
            if (assessed.phase, &assessed.message, &assessed.plan_id)
                != (status.phase, &status.message, &status.plan_id)
            {
                let ClusterSyncStatus { phase, message, plan_id, pending, rollout, .. } = &assessed;
                let slot = if rollout.is_some() { ", with a slot" } else { "" };
                say!(self, "    {} is {phase}{slot}: {message} {plan_id} {pending:?}", cluster.name());
            }
            let unit = &mut self.daemon.units[cluster.0];
            (unit.status, unit.wake_at, unit.streak) = (assessed, admission.wake_at, 0);
            if needs_dry_run {
                unit.rehearsed = admission.id;
            }
            self.observe_status(cluster, &status);
        } else if let Some(done) = self.execute(cluster, job, &plan) {
            let unit = &mut self.daemon.units[cluster.0];
            plan::note_writes(&mut unit.status, &done, &plan, &situation, &sent, &commit, self.now);
            (unit.is_awake, unit.streak) = (true, unit.streak + 1);
            assert!(unit.streak <= LONGEST_STREAK, "convergence: the writes never end");
        }
    }

    /// The steps that succeeded, or `None` after a crash.
    fn execute(&mut self, cluster: Cluster, mut job: Vec<Step>, plan: &UnitPlan) -> Option<Vec<Step>> {
        let undoes_deletion = |step: &Step| {
            step.action == Action::Create && step.changes.iter().any(|change| change.cause == Cause::Drift)
        };
        if job.iter().any(undoes_deletion) && self.see(&cluster.key()) {
            return Some(Vec::new());
        }
        for (index, step) in job.iter().enumerate() {
            let write = step.write.as_ref().unwrap();
            if !self.server.admits(&step.key, write) {
                say!(self, "    conflict on {}", step.key);
                assert!(self.see(&step.key), "a write of {} is refused, and the cache is current", step.key);
                self.tally.conflicts += 1;
                job.truncate(index);
                break;
            }
            let changes = step.changes.iter().map(|change| {
                let to = change.to.as_ref().map_or("nothing".to_owned(), ToString::to_string);
                format!("{} to {to} ({:?})", change.path.last_field(), change.cause)
            });
            say!(self, "    {:?} {} {}", step.action, step.key, changes.collect::<Vec<_>>().join(", "));
            self.write_observed(&step.key, write, plan);
            self.see(&step.key);
            if self.is_stormy && self.rng.u8(..24) == 0 {
                self.crash();
                return None;
            } else if self.is_stormy && self.rng.u8(..8) == 0 {
                self.move_machines(cluster, 2);
            }
        }
        Some(job)
    }

    pub fn crash(&mut self) {
        say!(self, "crash");
        self.tally.crashes += 1;
        self.restart();
    }
}
