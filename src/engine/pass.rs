//! One pass over one unit: render, propose, admit, and then either start a job or record where it stands.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::inputs::{Home, Inputs, home_topic};
use super::queue::Priority;
use super::{Engine, Event, Purpose};
use crate::apply::{self, Job, Report, Request, Target};
use crate::model::{
    Action, Cause, ClusterSyncStatus, Commit, Digest, Hold, HoldReason, ObjectKey, ObjectType, Phase, Problem,
    Rendered, Step, UnitId, UnitPlan,
};
use crate::plan::{
    self, Admission, Circumstances, Context, Place, Proposal, Situation, Stall, Standing, Verdict, View, Want,
};
use crate::render::render;

/// A unit that still has something to write after this many jobs in a row is not converging.
const LONGEST_STREAK: u32 = 25;

/// A plan, with what it was made from.
#[derive(Clone)]
pub(super) struct Decided {
    pub situation: Situation,
    pub admission: Admission,
    pub plan: UnitPlan,
    pub commit: Commit,
}

pub(super) struct Finished {
    pub unit: Arc<UnitId>,
    /// `None` for a job that only read.
    pub decided: Option<Decided>,
    /// The steps behind the job's requests.
    pub steps: Vec<Step>,
    pub dry_run: bool,
    pub report: Report,
}

pub(super) enum Next {
    /// One of its topics will change.
    Wait,
    /// A shared manifest goes first.
    After(UnitId),
    Stalled(Result<Hold, String>, Vec<Problem>),
    Planned(Box<Decided>, Work),
    /// OpenTofu plans it.
    Vms(Box<Rendered>),
}

pub(super) enum Work {
    Send(Job, Vec<Step>),
    /// Nothing is to be sent now.
    Record(Box<ClusterSyncStatus>),
    /// The cache, or discovery, must answer first.
    AwaitCache,
}

/// What a pass asks of the engine besides its result.
#[derive(Default)]
struct Asks {
    inputs: Vec<(ObjectType, ObjectKey)>,
    types: Vec<ObjectType>,
    home: bool,
}

impl Engine<'_> {
    pub(super) fn pass(&mut self, unit: &Arc<UnitId>, priority: Priority) {
        let back_offs = self.units.get(unit).map_or([None; 2], |state| {
            let fight = state.fights.current(Instant::now());
            [state.pause().and_then(|setback| setback.retry_at), fight.map(|fight| fight.1)]
        });
        self.decide_and_act(unit, priority);
        // One that ended meanwhile has held the plan back, and has left no timer.
        if back_offs.into_iter().flatten().any(|end| end <= Instant::now()) && self.units.contains_key(unit) {
            self.wake(unit, Priority::Normal);
        }
    }

    fn decide_and_act(&mut self, unit: &Arc<UnitId>, priority: Priority) {
        self.waits.slot.remove(&(self.ledger.place(unit).wave, unit.clone()));
        for waiting in [&mut self.waits.offered, &mut self.waits.wave, &mut self.waits.cache, &mut self.waits.pruning] {
            waiting.remove(unit);
        }
        self.waits.history.remove(unit);
        let (view, mut asks) = (View::new(&self.cache.world), Asks::default());
        let next = self.decide(unit, &view, &mut asks);
        let (mut topics, wants) = view.finish();
        let next = self.with_guest(unit, next, &mut topics);

        let lacking = match &next {
            Next::Stalled(..) => wants.iter().filter_map(Want::object_type).cloned().collect(),
            Next::Planned(decided, _) if decided.situation.outgrows_schema => asks.types.clone(),
            _ => Vec::new(),
        };
        if !lacking.is_empty() && self.awaits_definition(unit, &lacking) {
            return;
        }
        let mut reads = Vec::new();
        for want in wants {
            match want {
                Want::Type(object_type) => self.cache.want(&object_type),
                Want::Read(object_type, key) => reads.extend(self.target(&object_type, &key)),
            }
        }
        asks.inputs.iter().for_each(|(object_type, key)| self.cache.want_input(object_type, key));
        if asks.home {
            self.home = Some(Ok(Home::Asked));
            let api = self.api.clone();
            self.spawn(async move { Event::Home(Home::find(&api).await) });
        }
        let pause = self.units.get(unit).and_then(|state| state.pause()).map(|setback| setback.message.clone());
        let next = match (next, pause) {
            (Next::Wait, Some(failure)) if !reads.is_empty() => Next::Stalled(Err(failure), Vec::new()),
            (next, _) => next,
        };
        self.subscribe(unit, topics, None);
        match next {
            Next::Wait if reads.is_empty() => {}
            Next::Wait => self.start(unit, priority, Job { reads, ..Job::default() }, None, Vec::new()),
            Next::After(shared) => {
                if priority == Priority::Urgent {
                    self.wake(&shared, priority);
                }
                self.waits.needs.entry(shared).or_default().push(unit.clone());
            }
            Next::Stalled(why, problems) => self.stalled(unit, why, problems),
            Next::Vms(rendered) => self.pass_vms(unit, priority, *rendered),
            Next::Planned(decided, work) => {
                if decided.situation.outgrows_schema {
                    asks.types.iter().for_each(|object_type| self.cache.want(object_type));
                }
                self.planned(unit, priority, *decided, work, asks.types);
            }
        }
    }

    fn decide(&self, id: &UnitId, view: &View<'_>, asks: &mut Asks) -> Next {
        let catalog = &self.repository.catalog;
        let unreadable =
            |message: String| Next::Stalled(Ok(Hold::new(HoldReason::InputUnreadable, message)), Vec::new());
        let status = self.records.status(id);
        let rendered = match (catalog.unit(id), id) {
            (Some(unit), _) => {
                if let Some(problem) = &unit.unreadable {
                    return unreadable(problem.to_string());
                }
                if let Some(shared) =
                    unit.needs.iter().find(|shared| self.units.get(*shared).is_some_and(|state| !state.is_settled))
                {
                    return Next::After(shared.clone());
                }
                let inputs = Inputs::new(catalog, &self.cache, view);
                self.metrics.rendered();
                let result = render(&unit, &inputs);
                asks.inputs = inputs.wanted.take();
                match (result, inputs.failure.take()) {
                    _ if !asks.inputs.is_empty() => return Next::Wait,
                    (_, Some(failure)) => return Next::Stalled(Err(failure), Vec::new()),
                    (Ok(rendered), None) if rendered.vms.is_some() => return Next::Vms(Box::new(rendered)),
                    (Ok(rendered), None) => Some(rendered),
                    (Err(problems), None) => {
                        let errors: Vec<_> = problems
                            .iter()
                            .filter(|problem| problem.is_error())
                            .take(5)
                            .map(ToString::to_string)
                            .collect();
                        return Next::Stalled(Err(errors.join("; ")), problems);
                    }
                }
            }
            (None, _)
                if catalog.has_unreadable()
                    && !catalog.is_unselected(id)
                    && !matches!(status.phase, Phase::Orphaned | Phase::Deleted) =>
            {
                return unreadable("it is in no readable file, and some file cannot be read".to_owned());
            }
            (None, UnitId::Shared(key)) => Some(Rendered::new(id.clone(), key.clone())),
            (None, UnitId::Cluster { .. }) => None,
        };
        if rendered.as_ref().is_some_and(|rendered| rendered.decommission) {
            view.depend_on(home_topic());
            let is_paused = self.units.get(id).is_some_and(|state| state.pause().is_some());
            let was_told = self.units.get(id).is_some_and(|state| state.setback.is_some()) && !is_paused;
            asks.home = self.home.is_none() || was_told && matches!(self.home, Some(Err(_)));
            match &self.home {
                Some(Err(error)) if !asks.home => return Next::Stalled(Err(error.clone()), Vec::new()),
                Some(Ok(Home::Known(_))) => {}
                _ => return Next::Wait,
            }
        }
        asks.types.extend(rendered.iter().flat_map(|rendered| &rendered.objects).map(|object| object.object_type()));

        let policy = self.policy(id);
        let context = Context {
            view,
            instance: &self.instance,
            policy: &policy,
            record: &status,
            declares: &|key| catalog.declares(key),
            is_home: &|rendered| !matches!(&self.home, Some(Ok(home)) if !home.is(rendered, &self.api.host)),
            applied_types: &self.records.fleet.status.types,
            may_prune: !catalog.has_unreadable() && !self.cache.is_stale(),
            has_orphans: !self.orphans.is_empty() || self.unsettled.as_ref().is_some_and(|tally| tally.has_departures),
            tries_creates: self.purpose != Purpose::Plan,
            is_released: self.records.is_released(id),
        };
        let why = if catalog.is_unselected(id) { "this instance no longer selects it" } else { "it has left git" };
        let proposal = match &rendered {
            Some(rendered) => plan::propose(&context, rendered),
            None => plan::propose_for_orphan(&context, id, why),
        };
        match proposal {
            Ok(proposal) => self.admit(id, rendered.as_ref(), proposal, &context),
            Err(Stall::Waiting) => Next::Wait,
            Err(Stall::Failed(failure)) => Next::Stalled(Err(failure), Vec::new()),
        }
    }

    /// Calls `decide` with all that `plan::admit` and `plan::assess` need to know of the unit and the fleet.
    pub(super) fn with_circumstances<T>(
        &self,
        id: &UnitId,
        policy: &crate::model::Policy,
        decide: impl FnOnce(&Circumstances<'_>) -> T,
    ) -> T {
        let (status, now) = (self.records.status(id), Timestamp::now());
        let fleet_fault = self.fleet_fault().map(|fault| Hold::new(HoldReason::InputUnreadable, fault));
        let policy_of = |other: &UnitId| {
            let is_suspended =
                self.records.spec(other).suspension.as_ref().is_some_and(|suspension| suspension.is_active(now));
            (self.policy(other), is_suspended)
        };
        decide(&Circumstances {
            unit: id,
            policy,
            spec: self.records.spec(id),
            status: &status,
            fleet_suspension: self.records.fleet.spec.suspension.as_ref(),
            ledger: &self.ledger,
            max_rolling: self.max_rolling(),
            now,
            first_run: status.first_run && !self.args.bootstrap,
            has_commit: &|revision| self.repository.has_commit(revision),
            policy_of: &policy_of,
            stop: fleet_fault.or_else(|| self.records.other_claim(id)),
            fight: self
                .units
                .get(id)
                .and_then(|state| state.fights.current(Instant::now()))
                .map(|(hold, _)| hold.clone()),
        })
    }

    fn admit(
        &self,
        id: &UnitId,
        rendered: Option<&Rendered>,
        mut proposal: Proposal<'_>,
        context: &Context<'_>,
    ) -> Next {
        let state = self.units.get(id);
        let pause = state.and_then(|state| state.setback.as_ref()).filter(|setback| !setback.is_over());
        proposal
            .situation
            .refusals
            .extend(pause.filter(|setback| setback.is_rehearsal).map(|setback| setback.message.clone()));
        let failure = pause.filter(|setback| !setback.is_rehearsal).map(|setback| setback.message.as_str());
        self.with_circumstances(id, context.policy, |given| {
            let situation = &proposal.situation;
            let mut admission = plan::admit(situation, given);
            // A recorded rollout counts as rehearsed, so none may begin while nothing is being sent.
            if failure.is_some() && admission.starts_disruption(situation) {
                admission.rollout.clone_from(&given.status.rollout);
                admission.place.rolling = admission.rollout.is_some() || situation.is_rolling();
            }
            let steps = |admission: &Admission| match rendered {
                Some(rendered) => plan::steps(rendered, &proposal, admission),
                None => plan::outline(id, situation, admission),
            };
            let mut plan = steps(&admission);
            let mut sent = admission.clone();
            let mut work = None;
            if let Some(rendered) = rendered.filter(|_| self.purpose != Purpose::Plan && failure.is_none()) {
                // A disruption is tried as a dry run, then recorded with its slot, and only then written.
                let is_cleared = !admission.starts_disruption(situation)
                    || self.records.stored_rollout(id) == admission.rollout.as_ref() && !self.cache.is_stale();
                if is_cleared {
                    work = self.job(rendered, &mut plan, false);
                } else {
                    sent = admission.postponed(situation);
                    let is_rehearsed = state.is_some_and(|state| state.rehearsed.as_ref() == Some(&admission.id));
                    work = (self.job(rendered, &mut steps(&sent), false))
                        .or_else(|| self.cache.is_stale().then_some(Work::AwaitCache))
                        .or_else(|| {
                            if is_rehearsed {
                                None
                            } else {
                                self.job(rendered, &mut steps(&admission.rehearsal(situation)), true)
                            }
                        });
                }
            }
            let commit = self.repository.commit.clone();
            let work = work.unwrap_or_else(|| {
                let mut status = plan::assess(situation, &admission, &plan, given, &commit, failure);
                if let Some(rendered) = rendered {
                    (status.provider, status.labels) = (rendered.provider.clone(), rendered.labels.clone());
                }
                Work::Record(Box::new(status))
            });
            let admission = if matches!(work, Work::Send(..)) { sent } else { admission };
            Next::Planned(Box::new(Decided { situation: situation.clone(), admission, plan, commit }), work)
        })
    }

    fn target(&self, object_type: &ObjectType, key: &ObjectKey) -> Option<Target> {
        let basis = self.cache.world.get(key, &object_type.api_version).map(|object| object.resource_version);
        Some(Target {
            resource: self.cache.resource(object_type)?.clone(),
            object_type: object_type.clone(),
            key: key.clone(),
            basis,
        })
    }

    /// Takes the writes out of the plan. `None` if it has none.
    fn job(&self, rendered: &Rendered, plan: &mut UnitPlan, dry_run: bool) -> Option<Work> {
        let mut job = Job { dry_run, secrets: rendered.secrets.clone(), ..Job::default() };
        let mut steps = Vec::new();
        for step in &mut plan.steps {
            let Some(write) = step.write.take() else { continue };
            let target = self.target(&ObjectType::new(&step.api_version, &step.key.kind), &step.key)?;
            let is_secret = step.key.is("", "Secret")
                || rendered.objects.iter().any(|o| o.sensitive && o.key.kind == step.key.kind);
            job.requests.push(Request { target, write, is_independent: step.is_independent(), is_secret });
            steps.push(step.clone());
        }
        // `clusterctl move` pauses the Cluster and then deletes its objects, and those two watches may be out of step.
        let undoes_deletion = |step: &Step| {
            step.action == Action::Create && step.changes.iter().any(|change| change.cause == Cause::Drift)
        };
        if let Some(root) =
            rendered.object(&rendered.root).filter(|_| rendered.id.is_cluster() && steps.iter().any(undoes_deletion))
        {
            job.reads.extend(self.target(&root.object_type(), &root.key));
        }
        (!steps.is_empty()).then_some(Work::Send(job, steps))
    }

    fn start(&mut self, unit: &Arc<UnitId>, priority: Priority, job: Job, decided: Option<Decided>, steps: Vec<Step>) {
        let state = self.units.entry(unit.clone()).or_default();
        state.job = Some(priority.min(Priority::Normal));
        self.running += 1;
        let (api, instance, unit) = (self.api.clone(), self.instance.clone(), unit.clone());
        self.spawn(async move {
            let dry_run = job.dry_run;
            Event::Finished(Box::new(Finished {
                unit,
                decided,
                steps,
                dry_run,
                report: apply::execute(&api, &instance, job).await,
            }))
        });
    }

    pub(super) fn finished(&mut self, Finished { unit, decided, steps, dry_run, report }: Finished) {
        for sighting in report.sightings {
            let stir = self.cache.accept(sighting);
            self.stir(stir);
        }
        let retries = self.is_daemon();
        let state = self.units.entry(unit.clone()).or_default();
        let priority = state.job.take().unwrap_or(Priority::Normal);
        self.running -= 1;
        state.streak += 1;
        match report.failure {
            Some(failure) => {
                tracing::warn!(cluster = %unit, "{failure}");
                let is_rehearsal = dry_run && apply::is_refusal(&failure);
                state.set_back(failure.message, is_rehearsal, retries);
            }
            None if state.streak > LONGEST_STREAK => {
                state.set_back("its objects change again after every write".to_owned(), false, retries);
            }
            None if dry_run && !report.is_stale => {
                state.rehearsed = decided.as_ref().map(|decided| decided.admission.id.clone())
            }
            None => {}
        }
        let done: Vec<_> = steps
            .into_iter()
            .enumerate()
            .filter(|(index, _)| report.done.contains(index))
            .map(|(_, step)| step)
            .collect();
        if let Some(decided) = decided.filter(|_| !dry_run && !done.is_empty()) {
            self.wrote(&unit, &decided, &done);
        }
        self.wake(&unit, priority);
    }

    pub(super) fn wrote(
        &mut self,
        unit: &Arc<UnitId>,
        Decided { situation, admission, plan, commit }: &Decided,
        done: &[Step],
    ) {
        self.note_definition(unit);
        let state = self.units.entry(unit.clone()).or_default();
        state.writes += done.len();
        if let Some(at) = state.commit_at.take() {
            self.metrics.commit_synced(at.elapsed());
        }
        for step in done {
            tracing::debug!(cluster = %unit, action = ?step.action, object = %step.key, "written");
            state.fights.note_repairs(step, Instant::now());
            if step.replaces.is_some() {
                self.metrics.template_rotated(&step.key.kind);
            } else if step.changes.iter().any(|change| change.cause == Cause::Drift) {
                self.metrics.drift_healed(unit);
                state.drifted.retain(|object| *object != Digest::of(&(&step.key.kind, &step.key.name)));
            }
        }
        let mut status = ClusterSyncStatus::clone(&self.records.status(unit));
        plan::note_writes(&mut status, done, plan, situation, admission, commit, Timestamp::now());
        self.records.note(unit, status);
    }

    pub(super) fn stalled(&mut self, unit: &Arc<UnitId>, why: Result<Hold, String>, problems: Vec<Problem>) {
        let retries = self.is_daemon();
        let state = self.units.entry(unit.clone()).or_default();
        let mut plan = UnitPlan::new(unit);
        match &why {
            Ok(hold) => plan.holds.push(hold.clone()),
            // A fault in git or in an input is mended by a commit or an event; any other is worth another try.
            Err(failure) if problems.is_empty() => {
                plan.errors.push(failure.clone());
                if state.pause().is_none() {
                    state.set_back(failure.clone(), false, retries);
                    state.recheck_at = state.setback.as_ref().and_then(|setback| setback.retry_at);
                }
                state.setback.iter_mut().for_each(|setback| setback.is_stall = true);
            }
            Err(_) => {}
        }
        state.problems = problems;
        let status = plan::assess_stalled(&self.records.status(unit), why);
        self.waits.pruning.insert(unit.clone());
        let rolling = status.rollout.is_some() || self.records.holds_slot(unit);
        self.set_place(unit, Place { blocks: status.rollout.is_some(), rolling, ..self.ledger.place(unit) });
        self.conclude(unit, status, plan, None, (0, 0));
    }

    pub(super) fn planned(
        &mut self,
        unit: &Arc<UnitId>,
        priority: Priority,
        decided: Decided,
        work: Work,
        types: Vec<ObjectType>,
    ) {
        let Decided { situation, admission, plan, .. } = &decided;
        let rolling = admission.place.rolling || self.records.holds_slot(unit);
        self.set_place(unit, Place { rolling, ..admission.place });
        self.count_drift(unit, situation);
        let state = self.units.entry(unit.clone()).or_default();
        state.problems.clear();
        let status = match work {
            Work::Send(..) if situation.adopts && self.cache.recheck_custodians() => {
                return self.waits.cache.extend([unit.clone()]);
            }
            Work::AwaitCache => return self.waits.cache.extend([unit.clone()]),
            Work::Send(job, steps) => {
                self.records.note_types(types);
                return self.start(unit, priority, job, Some(decided), steps);
            }
            Work::Record(status) => *status,
        };
        state.setback.take_if(|setback| setback.is_over());
        if situation.outgrows_schema && state.setback.is_none() {
            state.recheck_at = Some(Instant::now() + Duration::from_secs(20));
        }
        let holds = |reason| {
            admission.gates.iter().any(|verdict| matches!(verdict, Verdict::Wait(hold) if hold.reason == reason))
        };
        if holds(HoldReason::RollingCapReached) && admission.whole.is_none() {
            self.waits.slot.insert((admission.place.wave, unit.clone()));
        }
        if holds(HoldReason::HistoryRewritten) {
            self.waits.history.insert(unit.clone());
        }
        if holds(HoldReason::WaveWaiting) {
            self.waits.wave.insert(unit.clone());
        }
        if situation.has_leftovers || matches!(situation.standing, Standing::Deleting(_)) {
            self.waits.pruning.insert(unit.clone());
            self.waits.cache.extend(self.cache.is_stale().then(|| unit.clone()));
        }
        let groups = situation.groups.iter().filter(|group| !group.leaving);
        let machines = groups.fold((0, 0), |(done, total), group| {
            let finished =
                if group.progress.done { group.size } else { group.progress.up_to_date.min(group.progress.ready) };
            (done + finished.min(group.size), total + group.size)
        });
        let is_gone =
            self.repository.catalog.unit(unit).is_none() && !situation.has_leftovers && status.phase != Phase::Orphaned;
        self.conclude(unit, status, plan.clone(), admission.wake_at, machines);
        if is_gone {
            self.records.retire(unit);
            self.forget(unit);
        }
    }

    /// Drift that is repaired within the same moment is counted all the same.
    pub(super) fn count_drift(&mut self, unit: &Arc<UnitId>, situation: &Situation) {
        let (state, recorded) = (self.units.entry(unit.clone()).or_default(), self.records.status(unit));
        let mut drifted = Vec::new();
        for field in &situation.drift {
            let object = Digest::of(&(&field.kind, &field.name));
            let is_recorded = !state.is_settled
                && recorded.drift.iter().any(|old| (&old.kind, &old.name) == (&field.kind, &field.name));
            if !drifted.contains(&object)
                && !state.drifted.contains(&object)
                && !is_recorded
                && self.purpose != Purpose::Plan
            {
                tracing::info!(cluster = %unit, "drift: {field}");
                self.metrics.drift_detected(unit, &field.kind, &field.manager);
            }
            drifted.push(object);
        }
        state.drifted = drifted;
    }

    /// The unit has nothing to send now: this is where it stands.
    fn conclude(
        &mut self,
        unit: &Arc<UnitId>,
        status: ClusterSyncStatus,
        plan: UnitPlan,
        wake_at: Option<Timestamp>,
        machines: (u32, u32),
    ) {
        let (now, keeps_plan) = (Instant::now(), !self.is_daemon());
        let state = self.units.entry(unit.clone()).or_default();
        (state.is_settled, state.streak) = (true, 0);
        state.commit_at.take_if(|_| status.rollout.is_none() && state.setback.is_none());
        state.plan = keeps_plan.then(|| Box::new(plan));
        let by_clock =
            wake_at.and_then(|at| now.checked_add(Timestamp::now().duration_until(at).try_into().unwrap_or_default()));
        let retry = state.pause().and_then(|setback| setback.retry_at);
        let wake_at = [by_clock, retry, state.recheck_at.take(), state.fights.current(now).map(|fight| fight.1)]
            .into_iter()
            .flatten()
            .min();
        let topics = state.topics.to_vec();
        self.subscribe(unit, topics, wake_at);

        if status.phase == Phase::Orphaned && !self.repository.catalog.is_unselected(unit) {
            self.orphans.insert(unit.clone());
        } else if self.orphans.remove(unit) && self.orphans.is_empty() {
            self.wake_all(self.waits.pruning.clone(), Priority::Background);
        }
        let dependents = self.waits.needs.remove(unit.as_ref()).unwrap_or_default();
        let priority = if dependents.len() > 1 { Priority::Background } else { Priority::Normal };
        self.wake_all(dependents, priority);
        self.observer.status(unit, &status, machines);
        let phase = status.phase;
        self.publish(unit, status);
        self.settle(unit, phase);
    }
}
