//! Judges every write by what people did and what happens to machines. It never looks at the planner's gates, causes
//! or marks: of a plan it reads only what an operator reads.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Model;
use super::git::{Cluster, Field, Group, Part, Shape};
use super::machines::{Mould, number};
use crate::model::{BASE_ANNOTATION, ClusterSyncStatus, HoldReason, Machines, Mode, ObjectKey, Phase, UnitPlan, Write};

#[derive(Default)]
pub struct Oracle {
    pub groups: BTreeMap<Group, GroupFacts>,
    pub clusters: BTreeMap<Cluster, ClusterFacts>,
    /// Every template that there has been, as it was made.
    pub templates: BTreeMap<ObjectKey, Value>,
    /// Templates that are edited or deleted by hand, and not repaired yet.
    pub tampered: BTreeSet<ObjectKey>,
}

#[derive(Clone, Default)]
pub struct GroupFacts {
    /// What git said when plumbline met the group, or last brought a field in line. A commit asks for what differs.
    accepted: Option<Shape>,
    /// For each field that is edited by hand, what it was before.
    pub by_hand: Shape<Option<u32>>,
    /// A write of plumbline's has condemned machines, and some are still there.
    pub is_rolling: bool,
}

#[derive(Default)]
pub struct ClusterFacts {
    /// Something other than commits has had a say: an adoption, a hand or a new renderer.
    pub is_disturbed: bool,
    /// A stored record has vouched that it exists.
    is_known: bool,
    /// What git wanted when the present status was made.
    assessed_for: BTreeMap<Part, Shape>,
    pub approval: Option<Consent>,
    pub forecast: Option<Forecast>,
}

/// What an operator read, and said yes to.
pub struct Consent {
    lines: Vec<String>,
    wanted: BTreeMap<Part, Shape>,
    skips_windows: bool,
}

/// What a plan for a cluster at rest said of each group, the machines that it had, and its births so far.
pub struct Forecast(Vec<(Group, Machines, Vec<u32>, u32)>);

fn said(plan: &UnitPlan, group: Group) -> Machines {
    plan.pools.iter().find(|pool| pool.name == group.1.name()).map(|pool| pool.machines).unwrap_or_default()
}

fn is_template(key: &ObjectKey) -> bool {
    key.kind.ends_with("Template")
}

pub fn is_ours(object: &Value) -> bool {
    object["metadata"]["annotations"][BASE_ANNOTATION].is_string()
}

impl Model {
    pub fn facts(&mut self, cluster: Cluster) -> &mut ClusterFacts {
        self.oracle.clusters.entry(cluster).or_default()
    }

    fn consent(&self, cluster: Cluster, to: &str) -> Option<&Consent> {
        let consent = self.oracle.clusters.get(&cluster)?.approval.as_ref();
        consent.filter(|consent| consent.lines.iter().any(|line| line.contains(to)))
    }

    fn may_prune(&self) -> bool {
        self.git.iter().all(|spec| !spec.broken)
    }

    fn is_seen(&self, cluster: Cluster) -> bool {
        self.server.unseen.iter().all(|key| Cluster::of(key) != cluster)
    }

    /// Nothing is under way, and the daemon knows it.
    fn is_calm(&self, cluster: Cluster) -> bool {
        self.at_rest[cluster.0]
            && self.is_seen(cluster)
            && cluster.groups().all(|group| self.machines.is_complete(&self.server, group))
    }

    /// What the group's object asks for.
    pub fn target(&self, group: Group) -> Option<(Mould, Shape)> {
        let object = self.server.get(&group.key())?;
        let mould = Mould::of(group.1, object);
        let shape = mould.cast(&self.oracle.templates);
        let mut shape = shape.unwrap_or_else(|| panic!("templates: {group} names one that was never made"));
        shape[Field::Count] = number(&object["spec"]["replicas"]);
        Some((mould, shape))
    }

    pub fn observe_approval(&mut self, cluster: Cluster, skips_windows: bool) {
        let lines = self.records[cluster.0].status.pending.clone();
        let facts = self.facts(cluster);
        facts.approval = Some(Consent { lines, wanted: facts.assessed_for.clone(), skips_windows });
    }

    pub fn observe_record(&mut self, cluster: Cluster) {
        let status = &self.records[cluster.0].status;
        let (is_synced, has_plan) = (status.phase == Phase::Synced, !status.plan_id.is_empty());
        let facts = self.facts(cluster);
        facts.is_known |= is_synced;
        facts.approval.take_if(|_| !has_plan);
    }

    pub fn observe_plan(&mut self, cluster: Cluster, plan: &UnitPlan) {
        let spec = &self.git[cluster.0];
        if !spec.in_git {
            // Its machines are no longer plumbline's concern.
            cluster.groups().for_each(|group| self.oracle.groups.entry(group).or_default().is_rolling = false);
        } else if self.facts(cluster).forecast.is_none()
            && plan.errors.is_empty()
            && self.may_prune()
            && self.is_calm(cluster)
        {
            let ids = |group| self.machines.of(group).iter().map(|machine| machine.id).collect();
            let forecast = Forecast(
                cluster
                    .groups()
                    .map(|group| (group, said(plan, group), ids(group), self.machines.births(group)))
                    .collect(),
            );
            self.facts(cluster).forecast = Some(forecast);
        }
    }

    pub fn observe_status(&mut self, cluster: Cluster, old: &ClusterSyncStatus) {
        let spec = &self.git[cluster.0];
        let wanted = Part::ALL.into_iter().filter_map(|part| Some((part, spec.wanted(part, self.renderer)?))).collect();
        let is_shut = spec.has_window && self.now.as_second() % 86_400 >= 43_200;
        let status = &self.daemon.units[cluster.0].status;
        let facts = self.oracle.clusters.entry(cluster).or_default();
        facts.assessed_for = wanted;
        if status.rollout.is_some() && old.rollout.is_none() && is_shut {
            assert!(facts.approval.as_ref().is_some_and(|it| it.skips_windows), "window: a rollout starts outside it");
        }
        let blames = |reason| matches!(reason, HoldReason::Inherited | HoldReason::RepairDisrupts);
        assert!(
            facts.is_disturbed || !status.holds.iter().any(|hold| blames(hold.reason)),
            "holds: what a commit asked for is held as if none had"
        );
        let is_over = status.phase == Phase::Synced || status.phase == Phase::Deleted && status.pending.is_empty();
        if is_over && self.may_prune() && self.is_calm(cluster) {
            self.check_forecast(cluster);
        }
    }

    /// Promise 1, from a plan's first showing to its end.
    fn check_forecast(&mut self, cluster: Cluster) {
        let is_disturbed = self.facts(cluster).is_disturbed;
        for (group, said, had, births) in
            self.facts(cluster).forecast.take().map(|forecast| forecast.0).unwrap_or_default()
        {
            let has = self.machines.of(group);
            let gone = had.iter().filter(|id| has.iter().all(|machine| machine.id != **id)).count();
            let [replace, add, remove] = [said.replace, said.add, said.remove].map(|count| count as usize);
            // A machine may be both replaced by a commit and removed by a repair that is approved later.
            let expected = if is_disturbed { (replace + remove).min(had.len()) } else { replace + remove };
            assert!(
                gone == expected && has.len() + remove == had.len() + add,
                "promise 1: the outcome is not the plan's\n{group}: {said:?}, but {gone} of {} went and it has {}",
                had.len(),
                has.len()
            );
            // An added machine may be of the old kind, and be replaced in its turn.
            let is_once = self.machines.births(group) - births <= said.replace + 2 * said.add;
            assert!(is_once || is_disturbed, "promise 1: one plan rolls a group twice\n{group}");
            self.tally.forecasts += usize::from(replace > 0);
        }
    }

    /// Carries out one of plumbline's writes, and judges it.
    pub fn write_observed(&mut self, key: &ObjectKey, write: &Write, plan: &UnitPlan) {
        let cluster = Cluster::of(key);
        self.tally.writes += 1;
        self.check_may_write(cluster);
        match write {
            Write::Delete { .. } => self.check_deletion(key, plan),
            Write::Create(body) if is_template(key) => self.check_new_template(key, body),
            Write::Create(_)
                if key.kind != "MachineDeployment" && std::mem::take(&mut self.facts(cluster).is_known) =>
            {
                let is_approved = self.consent(cluster, "creates the cluster").is_some();
                assert!(is_approved, "promise 3: what has vanished is made again unasked\n{key}");
                self.tally.recreations += 1;
            }
            _ => {}
        }
        let group = Group::of(key);
        let before = group.and_then(|group| self.target(group));
        let was_seen = self.is_seen(cluster);
        self.note_finished_rollouts();
        let old_content = self.server.get(key).filter(|_| is_template(key)).map(|old| old["spec"].clone());
        self.server.write(key, write);
        self.at_rest[cluster.0] &= is_template(key) && !matches!(write, Write::Create(_));

        if let (Some(old), Some(new)) = (old_content, self.server.get(key)) {
            let is_intact = new["spec"] == self.oracle.templates[key]["spec"];
            assert!(new["spec"] == old || is_intact, "templates: one is changed in place\n{key}");
            self.oracle.tampered.retain(|other| other != key || !is_intact);
        }
        let Some((group, after)) = group.and_then(|group| Some((group, self.target(group)?))) else { return };
        let wanted = self.git[cluster.0].wanted(group.1, self.renderer).expect("a group that git lacks is written");
        for key in after.0.templates.iter().filter(|key| before.as_ref().is_none_or(|it| !it.0.templates.contains(key)))
        {
            let is_there = self.server.get(key).is_some() || self.server.unseen.contains(key);
            assert!(is_there, "templates: a group is pointed at a missing one\n{key}");
        }
        match &before {
            None => _ = self.oracle.groups.remove(&group),
            Some(before) => {
                self.check_shrinking(group, before.1, after.1, plan);
                if before.0 != after.0 && self.machines.of(group).iter().any(|machine| machine.mould != after.0) {
                    self.check_consent(group, before, &after, wanted);
                    self.check_order(group, &after.0, was_seen);
                    self.check_count(group, before.1, &after, plan, was_seen);
                    self.check_cap(group);
                }
            }
        }
        let facts = self.oracle.groups.entry(group).or_default();
        let accepted = facts.accepted.get_or_insert(wanted);
        for field in Field::ALL.into_iter().filter(|field| after.1[*field] == wanted[*field]) {
            // One digest stands for all inputs. So a commit that only follows the live value cannot be told from one
            // that asks for a new renderer's difference, unless that difference was recorded before.
            if field == Field::Count || after.1[Field::BuiltIn] == wanted[Field::BuiltIn] {
                accepted[field] = wanted[field];
            }
            facts.by_hand[field] = None;
        }
    }

    fn check_may_write(&self, cluster: Cluster) {
        let (spec, root) = (&self.git[cluster.0], cluster.key());
        assert!(spec.in_git && !spec.broken, "promise 3: a cluster that git does not show is written to");
        let is_suspended = self.records[cluster.0].spec.suspension.as_ref().is_some_and(|it| it.is_active(self.now));
        assert!(!is_suspended && spec.mode != Mode::Observe, "holds: a suspended or observed cluster is written to");
        let is_paused = self.server.get(&root).is_some_and(|root| root["spec"]["paused"] == true);
        assert!(!is_paused || self.server.unseen.contains(&root), "holds: a paused cluster is written to");
    }

    fn is_asked(&self, group: Group, field: Field) -> bool {
        let accepted = self.oracle.groups.get(&group).and_then(|facts| facts.accepted);
        accepted.zip(self.git[group.0.0].groups.get(&group.1)).is_some_and(|(old, new)| old[field] != new[field])
    }

    /// Promise 2, for a write that replaces machines.
    fn check_consent(&mut self, group: Group, before: &(Mould, Shape), after: &(Mould, Shape), wanted: Shape) {
        let spec = &self.git[group.0.0];
        let by_hand = self.oracle.groups.get(&group).map(|facts| facts.by_hand).unwrap_or_default();
        let changed: Vec<_> = Field::OF_A_MACHINE.into_iter().filter(|it| before.1[*it] != after.1[*it]).collect();
        let story = format!("{group}: {:?} to {:?}", before.1, after.1);
        assert!(changed.iter().all(|it| after.1[*it] == wanted[*it]), "promise 2: a roll leads away from git\n{story}");
        let shown = self.consent(group.0, &format!(" in {}", group.1.name())).and_then(|it| it.wanted.get(&group.1));
        if shown.is_some_and(|shown| changed.iter().all(|field| after.1[*field] == shown[*field])) {
            self.tally.approved_rolls += 1;
            return;
        }
        assert!(
            !spec.needs_approval,
            "promise 2: machines are replaced without the approval that policy asks\n{story}"
        );
        let is_asked = Field::INPUTS.into_iter().any(|field| self.is_asked(group, field));
        let is_repair = by_hand != Shape::default() && changed.iter().all(|field| by_hand[*field].is_some());
        let is_enforced = spec.mode == Mode::Enforce;
        assert!(is_asked || is_repair && is_enforced, "promise 2: machines are replaced, and nobody asked\n{story}");
        // A field that differed before the edit is an inherited difference still, which a commit takes along.
        let undoes_fix =
            changed.iter().any(|field| by_hand[*field] == Some(wanted[*field]) && !self.is_asked(group, *field));
        assert!(!undoes_fix || is_enforced, "promise 2: a commit undoes a hot fix of another field\n{story}");
        self.tally.asked_rolls += 1;
    }

    /// Promises 1 and 2, for a write that lowers a count.
    fn check_shrinking(&mut self, group: Group, before: Shape, after: Shape, plan: &UnitPlan) {
        let Some(fewer) = before[Field::Count].checked_sub(after[Field::Count]).filter(|it| *it > 0) else { return };
        let by_hand = self.oracle.groups.get(&group).is_some_and(|facts| facts.by_hand[Field::Count].is_some());
        let is_allowed = self.is_asked(group, Field::Count)
            || by_hand && self.git[group.0.0].mode == Mode::Enforce
            || self.consent(group.0, &format!(" in {}", group.1.name())).is_some();
        assert!(is_allowed, "promise 2: machines are removed, and nobody asked\n{group}: {before:?} to {after:?}");
        assert!(
            said(plan, group).remove == fewer,
            "promise 1: the plan miscounts a scale-down\n{group}: {:?}",
            plan.pools
        );
    }

    /// Promise 1, also in the middle of a rollout: no more are replaced than the plan says.
    fn check_count(&self, group: Group, before: Shape, after: &(Mould, Shape), plan: &UnitPlan, was_seen: bool) {
        let machines = self.machines.of(group);
        let kept = machines.iter().filter(|machine| machine.mould == after.0).count();
        let places = before[Field::Count].min(after.1[Field::Count]) as usize;
        let (replaced, said) = (places.saturating_sub(kept).min(machines.len() - kept), said(plan, group));
        // A scale-down in the same plan may take some of them first.
        let is_covered = (said.replace + said.remove) as usize >= replaced;
        assert!(is_covered || !was_seen, "promise 1: more are replaced than said\n{group}: {replaced}, and {said:?}");
    }

    fn check_order(&self, group: Group, mould: &Mould, was_seen: bool) {
        for earlier in group.0.groups().filter(|other| other.1.stage() < group.1.stage()) {
            let Some(facts) = self.oracle.groups.get(&earlier) else { continue };
            assert!(!facts.is_rolling, "order: a group starts while an earlier one rolls\n{group} and {earlier}");
            let is_disturbed = self.oracle.clusters.get(&group.0).is_some_and(|facts| facts.is_disturbed);
            let is_due = Field::INPUTS.into_iter().any(|field| self.is_asked(earlier, field));
            assert!(is_disturbed || !is_due, "order: a group goes before an earlier one\n{group} and {earlier}");
        }
        let joined = |group| self.machines.of(group).iter().filter(|it| it.ready).map(|it| it.mould.version);
        let is_step = joined(group).all(|runs| (runs..=runs + 1).contains(&mould.version));
        assert!(is_step || !was_seen, "versions: a minor is skipped or taken back\n{group} to 1.{}", mould.version);
        let is_new = self.machines.of(group).iter().all(|machine| machine.mould.version != mould.version);
        let is_ahead = group.1.is_pool() && joined(Group(group.0, Part::ControlPlane)).any(|runs| runs < mould.version);
        assert!(!is_ahead || !is_new || !was_seen, "versions: a pool gets ahead of its control plane\n{group}");
    }

    fn note_finished_rollouts(&mut self) {
        for (group, facts) in self.oracle.groups.iter_mut().filter(|(_, facts)| facts.is_rolling) {
            let mould = self.server.get(&group.key()).map(|object| Mould::of(group.1, object));
            let is_new = |machine: &&super::machines::Machine| Some(&machine.mould) == mould.as_ref();
            let mut machines = self.machines.of(*group).iter();
            facts.is_rolling = match group.1 {
                _ if mould.is_none() => false,
                // Its old members outlast the control plane's rollout.
                Part::Etcd => !machines.filter(is_new).any(|machine| machine.ready),
                _ => machines.any(|machine| !is_new(&machine)),
            };
        }
    }

    fn check_cap(&mut self, group: Group) {
        assert!(self.records[group.0.0].status.rollout.is_some(), "cap: machines are replaced with no slot on record");
        self.oracle.groups.entry(group).or_default().is_rolling = true;
        let rolling = self.oracle.groups.iter().filter(|(_, facts)| facts.is_rolling).map(|(group, _)| group.0.name());
        let rolling: BTreeSet<_> = rolling.collect();
        assert!(rolling.len() <= self.cap, "cap: too many clusters roll\n{rolling:?}, and the cap is {}", self.cap);
    }

    /// Promise 3, and that no template is lost.
    fn check_deletion(&mut self, key: &ObjectKey, plan: &UnitPlan) {
        let cluster = Cluster::of(key);
        let spec = &self.git[cluster.0];
        let is_approved = self.consent(cluster, "deletes the cluster").is_some();
        if *key == cluster.key() {
            assert!(spec.decommission && plan.deletes_cluster, "promise 3: a cluster is deleted unasked");
            assert!(!spec.needs_approval || is_approved, "promise 2: a cluster is deleted without approval");
            self.tally.decommissions += 1;
            return cluster.groups().for_each(|group| _ = self.oracle.groups.remove(&group));
        }
        assert!(self.may_prune(), "promise 3: something is pruned while a file is broken");
        assert!(is_ours(self.server.get(key).unwrap()), "promise 3: someone else's object is deleted\n{key}");
        if spec.decommission {
            let is_root_gone = self.server.get(&cluster.key()).is_none() || self.server.unseen.contains(&cluster.key());
            return assert!(is_root_gone, "order: a leftover is deleted before its Cluster\n{key}");
        }
        let Some(group) = Group::of(key) else {
            let names = |group: Group| self.target(group).is_some_and(|target| target.0.templates.contains(key));
            let has_set =
                self.machines.sets().any(|set| set.1.templates.contains(key) && !self.server.unseen.contains(&set.0));
            assert!(!has_set && !cluster.groups().any(names), "templates: one is deleted while it is named\n{key}");
            self.tally.pruned_templates += 1;
            return;
        };
        assert!(group.1.is_pool() && !spec.groups.contains_key(&group.1), "promise 3: {group} is deleted unasked");
        let count = number(&self.server.get(key).unwrap()["spec"]["replicas"]);
        assert!(
            said(plan, group).remove == count,
            "promise 1: the plan miscounts a deletion\n{group}: {:?}",
            plan.pools
        );
        if count > 0 {
            let is_approved = self.consent(cluster, &format!("deletes {key}")).is_some();
            assert!(
                spec.generated || is_approved,
                "promise 3: a pool is deleted because its manifest is missing\n{group}"
            );
            assert!(!spec.needs_approval || is_approved, "promise 2: a pool is deleted without approval\n{group}");
            let is_ready = |other: Group| {
                let ready = self.machines.of(other).iter().filter(|machine| machine.ready).count();
                self.target(other).is_some_and(|target| ready >= target.1[Field::Count] as usize)
                    || spec.groups[&other.1][Field::Count] == 0
            };
            let mut others = cluster.groups().filter(|other| other.1.is_pool() && spec.groups.contains_key(&other.1));
            assert!(
                others.all(is_ready) || !self.is_seen(cluster),
                "order: a pool goes before the others are ready\n{group}"
            );
            self.tally.deleted_pools += 1;
        }
    }

    fn check_new_template(&mut self, key: &ObjectKey, body: &Value) {
        let line = |key: &ObjectKey| (key.kind.clone(), key.name.split('-').take(2).collect::<Vec<_>>().join("-"));
        let is_named = |group| self.target(group).is_some_and(|target| target.0.templates.contains(key));
        let is_restored = self.oracle.tampered.contains(key) && Cluster::of(key).groups().any(is_named);
        let twin = self.server.objects.iter().find(|(other, object)| {
            line(other) == line(key)
                && object["spec"] == body["spec"]
                && is_ours(object)
                && !self.server.unseen.contains(other)
        });
        assert!(is_restored || twin.is_none(), "templates: one is made twice\n{key}");
        self.oracle.tampered.remove(key);
        self.oracle.templates.insert(key.clone(), body.clone());
    }

    /// Once all is approved and at rest, live equals git.
    pub fn check_converged(&self, cluster: Cluster) {
        let (spec, status) = (&self.git[cluster.0], &self.records[cluster.0].status);
        let mut ours =
            self.server.objects.iter().filter(|(key, object)| Cluster::of(key) == cluster && is_ours(object));
        let story = format!("{} is {}: {}", cluster.name(), status.phase, status.message);
        assert!(status.rollout.is_none(), "convergence: a slot is never given back\n{story}");
        if !spec.in_git {
            return assert!(
                matches!(status.phase, Phase::Orphaned | Phase::Deleted),
                "convergence: no orphan\n{story}"
            );
        } else if spec.decommission {
            return assert!(status.phase == Phase::Deleted && ours.count() == 0, "convergence: not deleted\n{story}");
        }
        assert!(status.phase == Phase::Synced, "convergence: a cluster stays {}\n{story}", status.phase);
        let named: Vec<_> =
            cluster.groups().filter_map(|group| self.target(group)).flat_map(|it| it.0.templates).collect();
        // A pool that left git before it was adopted is not plumbline's to delete.
        for group in cluster
            .groups()
            .filter(|it| spec.groups.contains_key(&it.1) || self.server.get(&it.key()).is_none_or(is_ours))
        {
            let (target, wanted) = (self.target(group), spec.wanted(group.1, self.renderer));
            assert!(
                target.as_ref().map(|it| it.1) == wanted,
                "convergence: live is not git\n{group}: {target:?}, not {wanted:?}"
            );
            assert!(self.machines.is_complete(&self.server, group), "convergence: Synced, and not finished\n{group}");
            let Some((mould, mut shape)) = target else { continue };
            shape[Field::Count] = 1;
            assert!(
                mould.cast(&self.server.objects) == Some(shape),
                "convergence: a template is not repaired\n{group}"
            );
            for machine in
                self.machines.of(group).iter().filter(|it| it.shape[Field::Image] != super::events::STRAY_IMAGE)
            {
                assert!(machine.shape == shape, "convergence: a machine is not git's\n{group}: {:?}", machine.shape);
            }
        }
        let spare = ours.find(|(key, _)| is_template(key) && !named.contains(key));
        assert!(
            spare.is_none(),
            "convergence: an old template stays\n{}",
            spare.map(|it| it.0.to_string()).unwrap_or_default()
        );
    }
}
