//! One pass over one unit: render, propose, admit, and then either start a job or record where it stands.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::inputs::{Home, Inputs, home_topic};
use super::queue::Priority;
use super::{Engine, Event, Purpose};
use crate::apply::Job;
use crate::model::{
    ClusterSyncStatus, Commit, Hold, HoldReason, ObjectKey, ObjectType, Phase, Problem, Rendered, Step, UnitId,
    UnitPlan,
};
use crate::plan::{self, Admission, Circumstances, Context, Proposal, Situation, Stall, View, Want};
use crate::render::render;

/// A plan, with what it was made from.
#[derive(Clone)]
pub(super) struct Decided {
    pub situation: Situation,
    pub admission: Admission,
    pub plan: UnitPlan,
    pub commit: Commit,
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
        let pending = self.cache.pending_inputs();
        asks.inputs.iter().for_each(|(object_type, key)| self.cache.want_input(object_type, key));
        // Each cluster may have credentials of its own, so the next pass may find more to read.
        let scouts_on = (pending + 1..=self.args.concurrency.into()).contains(&self.cache.pending_inputs());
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
            Next::Wait if reads.is_empty() => self.has_scouted |= !scouts_on,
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
}
