//! What people do: commits, hand edits, approvals and suspensions.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::git::{self, BAD_IMAGE, Cluster, Field, Group, Part, Shape, Spec};
use super::machines::CONTROL_PLANE_FLAGS;
use super::oracle::is_ours;
use super::{Model, say};
use crate::model::{Approval, Mode, ObjectKey, Suspension};

/// Only ever put into a template in place, by hand.
pub const STRAY_IMAGE: u32 = 8;
const KINDS: [&str; 7] = [
    "Cluster",
    "EtcdadmCluster",
    "KubeadmControlPlane",
    "MachineDeployment",
    "MachineSet",
    "VmTemplate",
    "KubeadmConfigTemplate",
];

impl Model {
    fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        self.rng.choice(choices.into_iter().collect::<Vec<_>>())
    }

    fn one_in(&mut self, chances: u8) -> bool {
        self.rng.u8(..chances) == 0
    }

    pub fn add_cluster(&mut self) {
        let cluster = Cluster(self.git.len());
        let mut groups =
            BTreeMap::from([(Part::ControlPlane, Shape([30, 1, 1, 0, if self.one_in(4) { 3 } else { 1 }]))]);
        groups.insert(Part::Pool(0), Shape([30, 1, 1, 0, self.rng.u32(1..3)]));
        groups.extend(self.one_in(4).then_some((Part::Etcd, Shape([0, 1, 1, 0, 1]))));
        let spec = Spec {
            groups,
            generated: !self.one_in(3),
            in_git: true,
            broken: false,
            decommission: false,
            mode: if self.one_in(6) { Mode::Enforce } else { Mode::Heal },
            needs_approval: self.one_in(5),
            wave: self.one_in(4).into(),
            has_window: self.one_in(6),
        };
        say!(self, "git has {}: {spec:?}", cluster.name());
        let is_adopted = self.one_in(3);
        if is_adopted {
            self.make_elsewhere(cluster, spec.clone());
        }
        self.is_adopted.push(is_adopted);
        self.git.push(spec);
        self.earlier.push(Vec::new());
        self.records.push(Default::default());
        self.at_rest.push(is_adopted);
    }

    /// The cluster runs already, and may differ from git.
    fn make_elsewhere(&mut self, cluster: Cluster, mut spec: Spec) {
        for (part, shape) in &mut spec.groups {
            match self.rng.u8(..7) {
                0 => shape[Field::Image] = 2,
                1 => shape[Field::Flag] = 2,
                2 if part.is_pool() => shape[Field::Count] += 1,
                3 if part.is_pool() => shape[Field::Version] -= 1,
                _ => {}
            }
        }
        say!(self, "{} runs already: {:?}", cluster.name(), spec.groups);
        self.facts(cluster).is_disturbed = true;
        for object in spec.render(cluster, self.renderer).objects {
            self.oracle.templates.insert(object.key, object.body.clone());
            self.server.create(object.body);
        }
        self.machines.run(&mut self.server, cluster);
    }

    pub fn random_event(&mut self) {
        // Most of a history is about one cluster, so that its events meet.
        let cluster = Cluster(if self.rng.bool() { 0 } else { self.rng.usize(..self.git.len()) });
        match self.rng.u8(..40) {
            0..14 => self.commit_change(cluster),
            14..16 => self.commit_to_all(),
            16..20 => self.revert(cluster),
            20..22 => self.commit_absence(cluster),
            22..24 => self.commit_policy(cluster),
            24..29 => self.edit_by_hand(cluster),
            29..31 => self.upgrade_plumbline(),
            31..34 => {
                let skips_windows = self.one_in(3);
                self.approve(cluster, skips_windows);
            }
            34 => self.toggle_suspension(cluster),
            35..37 => {
                let hours = self.rng.i64(1..14);
                self.wait(hours);
            }
            37..39 => {
                self.daemon.lagging = KINDS.into_iter().filter(|_| self.rng.bool()).collect();
                say!(self, "these watches lag: {:?}", self.daemon.lagging);
            }
            _ => self.crash(),
        }
    }

    pub fn commit(&mut self, cluster: Cluster, change: impl FnOnce(&mut Spec)) {
        let old = self.git[cluster.0].clone();
        change(&mut self.git[cluster.0]);
        let new = &self.git[cluster.0];
        if *new == old {
            return;
        }
        if new.groups == old.groups {
            say!(self, "commit to {}: {new:?}", cluster.name());
        } else {
            say!(self, "commit to {}: {:?}", cluster.name(), new.groups);
        }
        if new.broken != old.broken {
            self.daemon.units.iter_mut().for_each(|unit| unit.is_awake = true);
        }
        self.earlier[cluster.0].push(old);
        self.facts(cluster).forecast = None;
        self.take_commit(cluster);
    }

    fn commit_change(&mut self, cluster: Cluster) {
        let mut groups = self.git[cluster.0].groups.clone();
        for _ in 0..self.rng.u8(1..3) {
            let part = self.pick(groups.keys().copied()).unwrap();
            let (choice, control_plane) = (self.rng.u8(..14), groups[&Part::ControlPlane]);
            let shape = groups.get_mut(&part).unwrap();
            match choice {
                0..3 => shape[Field::Image] = self.rng.u32(1..4),
                3 => shape[Field::Image] = BAD_IMAGE,
                // An adopted cluster keeps a flag that git has never declared.
                4..6 => shape[Field::Flag] = self.rng.u32(u32::from(self.is_adopted[cluster.0])..3),
                6..9 if part.is_pool() => shape[Field::Count] = self.rng.u32(..4),
                6..9 if part == Part::ControlPlane => shape[Field::Count] = 4 - shape[Field::Count],
                9 if part != Part::Etcd => shape[Field::Version] += 1,
                10..12 => {
                    let nodes = groups.iter_mut().filter(|(part, _)| **part != Part::Etcd);
                    let step = if control_plane[Field::Version] > 30 && self.rng.bool() { -1 } else { 1 };
                    nodes.for_each(|(_, shape)| {
                        shape[Field::Version] = shape[Field::Version].saturating_add_signed(step)
                    });
                }
                _ => {
                    let pool = Part::Pool(self.rng.usize(..2));
                    if groups.remove(&pool).is_none() {
                        groups.insert(pool, Shape([control_plane[Field::Version], self.rng.u32(1..3), 1, 0, 1]));
                    }
                }
            }
        }
        self.commit(cluster, |spec| spec.groups = groups);
    }

    /// A new image for the whole fleet.
    fn commit_to_all(&mut self) {
        let image = if self.one_in(3) { BAD_IMAGE } else { self.rng.u32(1..4) };
        for cluster in self.clusters() {
            self.commit(cluster, |spec| spec.groups.values_mut().for_each(|shape| shape[Field::Image] = image));
        }
    }

    fn revert(&mut self, cluster: Cluster) {
        let commits = self.rng.usize(..2);
        if let Some(earlier) = self.earlier[cluster.0].iter().rev().take(commits + 1).next_back().cloned() {
            self.commit(cluster, |spec| *spec = earlier);
        }
    }

    fn commit_absence(&mut self, cluster: Cluster) {
        let choice = self.rng.u8(..3);
        self.commit(cluster, |spec| match choice {
            _ if spec.broken => spec.broken = false,
            0 => spec.broken = true,
            1 => spec.in_git ^= true,
            _ => spec.decommission ^= true,
        });
    }

    fn commit_policy(&mut self, cluster: Cluster) {
        let mode = self.pick([Mode::Enforce, Mode::Heal, Mode::Apply, Mode::Observe]).unwrap();
        let choice = self.rng.u8(..5);
        self.commit(cluster, |spec| match choice {
            0 => spec.needs_approval ^= true,
            1 => spec.has_window ^= true,
            2 => spec.wave = 1 - spec.wave,
            _ => spec.mode = mode,
        });
    }

    fn upgrade_plumbline(&mut self) {
        self.renderer[self.rng.usize(..3)] ^= 1;
        say!(self, "another plumbline starts, with the built-in flags {:?}", self.renderer);
        for cluster in self.clusters() {
            let is_generated = self.git[cluster.0].generated;
            let facts = self.facts(cluster);
            facts.is_disturbed |= is_generated;
            facts.forecast = None;
        }
        self.restart();
    }

    fn edit_by_hand(&mut self, cluster: Cluster) {
        let live: Vec<_> = cluster.groups().filter_map(|group| Some((group, self.target(group)?))).collect();
        let Some((group, (mould, shape))) = self.pick(live) else { return };
        let template = self.pick(mould.templates.clone()).unwrap();
        let is_managed = |model: &Self, key| model.server.get(key).is_some_and(is_ours);
        match (self.rng.u8(..12), group.1) {
            (0..3, Part::Pool(_)) => {
                let count = self.rng.u32(..5);
                self.edit_group(group, Field::Count, "/spec/replicas", count.into());
            }
            (0..3, Part::ControlPlane) => {
                let flags = git::flags(self.rng.u32(..4), shape[Field::BuiltIn]);
                self.edit_group(group, Field::Flag, CONTROL_PLANE_FLAGS, flags);
            }
            (3..5, Part::Pool(_) | Part::ControlPlane) => {
                let key = git::machine_template(&format!("{}-fix{}", cluster.name(), self.oracle.templates.len()));
                let image = self.rng.u32(2..6);
                say!(self, "by hand: {key} is made with image {image}");
                let fix = git::object(key.clone(), json!({"template": {"spec": {"image": image}}})).body;
                self.oracle.templates.insert(key.clone(), fix.clone());
                self.server.create(fix);
                self.edit_group(group, Field::Image, group.1.template_pointer(), key.name.into());
            }
            (5..7, _) if is_managed(self, &mould.templates[0]) => {
                say!(self, "by hand: {} gets a stray image", mould.templates[0]);
                self.server.edit_by_hand(&mould.templates[0], "/spec/template/spec/image", STRAY_IMAGE.into());
                self.oracle.tampered.insert(mould.templates[0].clone());
            }
            (7..9, _) if is_managed(self, &template) => {
                self.delete_by_hand(&template);
                self.oracle.tampered.insert(template);
            }
            (9, Part::Pool(_)) => {
                self.delete_by_hand(&group.key());
                self.machines.step(&mut self.server, group, false);
            }
            (10, _) if self.server.get(&cluster.key()).is_some() => {
                say!(self, "clusterctl move takes {}", cluster.name());
                let taken: Vec<_> =
                    self.server.objects.keys().filter(|key| Cluster::of(key) == cluster).cloned().collect();
                taken.iter().for_each(|key| self.server.remove(key));
                self.machines.run(&mut self.server, cluster);
            }
            (11, Part::ControlPlane) if self.server.get(&cluster.key()).is_some() => {
                self.delete_by_hand(&cluster.key());
                cluster.groups().for_each(|group| _ = self.oracle.groups.remove(&group));
                self.machines.run(&mut self.server, cluster);
            }
            _ => return,
        }
        self.at_rest[cluster.0] = false;
        let facts = self.facts(cluster);
        (facts.is_disturbed, facts.forecast) = (true, None);
    }

    fn edit_group(&mut self, group: Group, field: Field, pointer: &str, value: Value) {
        say!(self, "by hand: {group} gets {field:?} {value}");
        let key = group.key();
        let is_managed = is_ours(self.server.get(&key).unwrap());
        let before = self.target(group).unwrap().1[field];
        self.server.edit_by_hand(&key, pointer, value);
        let facts = self.oracle.groups.entry(group).or_default();
        facts.by_hand[field] = facts.by_hand[field].or(is_managed.then_some(before));
        facts.is_rolling &= field == Field::Count;
    }

    fn delete_by_hand(&mut self, key: &ObjectKey) {
        say!(self, "by hand: {key} is deleted");
        self.server.delete(key);
    }

    /// Approves what the record shows, which may be out of date. Returns whether there was something to approve.
    pub fn approve(&mut self, cluster: Cluster, skips_windows: bool) -> bool {
        self.store_record(cluster);
        let record = &mut self.records[cluster.0];
        if !record.status.awaits_approval()
            || record.status.pending.is_empty()
            || record.status.standing_approval(&record.spec).is_some()
        {
            return false;
        }
        self.now += SignedDuration::from_secs(1);
        let plan_id = record.status.plan_id.clone();
        record.spec.approval = Some(Approval { plan_id, by: "operator".into(), at: self.now, now: skips_windows });
        say!(self, "approve {} {}", cluster.name(), self.records[cluster.0].status.plan_id);
        self.daemon.units[cluster.0].is_awake = true;
        self.observe_approval(cluster, skips_windows);
        true
    }

    pub fn toggle_suspension(&mut self, cluster: Cluster) {
        let until = self.rng.bool().then(|| self.now + SignedDuration::from_hours(3));
        let suspension = &mut self.records[cluster.0].spec.suspension;
        let fresh = Suspension { by: "operator".into(), at: self.now, reason: String::new(), until };
        *suspension = suspension.is_none().then_some(fresh);
        let verb = if suspension.is_some() { "suspend" } else { "resume" };
        say!(self, "{verb} {}", cluster.name());
        self.daemon.units[cluster.0].is_awake = true;
    }

    pub fn wait(&mut self, hours: i64) {
        self.now += SignedDuration::from_hours(hours);
        say!(self, "it is {}", self.now);
        for unit in &mut self.daemon.units {
            unit.is_awake |= unit.wake_at.take_if(|at| *at <= self.now).is_some();
        }
    }

    /// Mends whatever no approval can release.
    pub fn mend(&mut self, cluster: Cluster) {
        if self.records[cluster.0].spec.suspension.is_some() {
            self.toggle_suspension(cluster);
        }
        self.commit(cluster, |spec| {
            spec.broken = false;
            if matches!(spec.mode, Mode::Apply | Mode::Observe) {
                spec.mode = Mode::Heal;
            }
            let bad = spec.groups.values_mut().filter(|shape| shape[Field::Image] == BAD_IMAGE);
            bad.for_each(|shape| shape[Field::Image] = 1);
        });
    }

    /// After a refusal: asks for the versions that the cluster has. Returns whether git had others.
    pub fn mend_versions(&mut self, cluster: Cluster) -> bool {
        let mut groups = self.git[cluster.0].groups.clone();
        let mut ceiling = u32::MAX;
        for (part, shape) in groups.iter_mut().filter(|(part, _)| **part != Part::Etcd) {
            let live = self.target(Group(cluster, *part)).map(|target| target.0.version);
            shape[Field::Version] =
                live.unwrap_or(if part.is_pool() { ceiling } else { shape[Field::Version] }).min(ceiling);
            if *part == Part::ControlPlane {
                ceiling = shape[Field::Version];
            }
        }
        let differs = groups != self.git[cluster.0].groups;
        self.commit(cluster, |spec| spec.groups = groups);
        differs
    }
}
