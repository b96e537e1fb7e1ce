//! A KubeKit cluster's part in the three stages: its saved plan as a [`Situation`], and an admission as the VMs that
//! may be touched.
//!
//! OpenTofu knows only what differs. Who asked for it is told by the base: what git said of each VM when that was
//! last in sync.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde_json::json;

use super::steps::{hold_of, note_hold};
use super::{Admission, Gate, GateKind, Group, Situation, Standing, Verdict, outline};
use crate::kinds::{Progress, Stage};
use crate::model::{
    Action, Cause, Change, ClusterSyncStatus, Digest, DriftedField, FieldPath, GroupImpact, Machines, Mode, ObjectKey,
    Phase, Rendered, Step, UnitPlan, Vm, VmBase, VmChange, VmCluster, VmEffect, VmPlan, state_secret_name,
};

const VM_KIND: &str = "VirtualMachine";

/// What OpenTofu found.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub plan: VmPlan,
    pub base: VmBase,
    /// Of the state's Secret; empty when there is none.
    pub state_uid: String,
}

impl Findings {
    /// What OpenTofu would find for `new` if `old` were in sync.
    pub fn predicted(old: Option<&VmCluster>, new: &VmCluster, destroys: bool) -> Self {
        let none = BTreeMap::new();
        let (old, new) = (old.map_or(&none, |old| &old.vms), if destroys { &none } else { &new.vms });
        let addresses: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let changes = addresses.into_iter().filter_map(|address| predict(address, old.get(address), new.get(address)));
        Self {
            plan: VmPlan {
                changes: changes.collect(),
                existing: old.keys().cloned().collect(),
                changes_outputs: false,
            },
            base: old.iter().map(|(address, vm)| (address.clone(), vm.marks())).collect(),
            state_uid: String::new(),
        }
    }

    /// The base moves on for each VM that is in sync or has just been `applied`, so no commit disrupts a VM twice. One
    /// that it does not know yet is adopted as it is, so that its differences stay inherited.
    pub fn next_base(&self, cluster: &VmCluster, applied: &HashSet<&str>) -> VmBase {
        let pending =
            self.plan.changes.iter().map(|change| &change.address).filter(|at| !applied.contains(at.as_str()));
        let kept = pending.filter_map(|address| Some((address.clone(), *self.base.get(address)?)));
        let current = |address: &String| Some((address.clone(), cluster.vms.get(address)?.marks()));
        self.plan.existing.iter().filter_map(current).chain(kept).collect()
    }
}

fn predict(address: &str, old: Option<&Vm>, new: Option<&Vm>) -> Option<VmChange> {
    let vm = new.or(old)?;
    let differences = old.zip(new).into_iter().flat_map(|(old, new)| {
        let pairs = new.settings.iter().filter_map(|(name, to)| Some((*name, old.settings.get(name)?, to)));
        pairs.filter(|(_, from, to)| from != to)
    });
    let differences: Vec<_> = differences.collect();
    let effect = match (old, new) {
        (None, _) => VmEffect::Add,
        (_, None) => VmEffect::Remove,
        _ => differences.iter().map(|(_, _, to)| to.0).max()?,
    };
    let field = |&(name, from, to): &(&str, &(_, serde_json::Value), &(_, serde_json::Value))| Change {
        from: Some(from.1.clone()),
        to: Some(to.1.clone()),
        ..whole_change(FieldPath::fields(&[name]), Cause::Git)
    };
    let causes = differences.iter().filter(|(_, _, to)| to.0 == effect).map(|(name, ..)| format!("{name} changed"));
    Some(VmChange {
        address: address.into(),
        pool: vm.pool.clone(),
        name: vm.text("hostname").into(),
        ip: vm.text("ip").into(),
        effect,
        fields: differences.iter().map(field).collect(),
        causes: causes.collect(),
        detaches_disk: false,
    })
}

fn whole_change(path: FieldPath, cause: Cause) -> Change {
    Change { path, from: None, to: None, cause, manager: None, time: None }
}

struct Item<'a> {
    change: &'a VmChange,
    cause: Cause,
    gate: Option<usize>,
    /// It needs the name or address of a VM that has to go first.
    succeeds_removal: bool,
}

pub struct VmProposal<'a> {
    pub situation: Situation,
    rendered: &'a Rendered,
    items: Vec<Item<'a>>,
    changes_outputs: bool,
}

/// The part of a saved plan that may be applied now.
#[derive(Clone, Debug, PartialEq)]
pub struct Clearance {
    pub changes: Vec<VmChange>,
    /// Nothing in the plan is held.
    pub is_whole: bool,
}

impl Clearance {
    /// The steps of `plan` that this carries out.
    pub fn steps_of(&self, plan: &UnitPlan) -> Vec<Step> {
        let cleared: HashSet<_> =
            self.changes.iter().map(|change| (&change.name, change.effect == VmEffect::Add)).collect();
        let is_cleared =
            |step: &&Step| self.is_whole || cleared.contains(&(&step.key.name, step.action == Action::Create));
        plan.steps.iter().filter(is_cleared).cloned().collect()
    }

    /// Whether a plan that was made afterwards does only what was admitted.
    pub fn covers(&self, plan: &VmPlan) -> bool {
        let cleared: HashMap<_, _> = self.changes.iter().map(|change| (&change.address, change)).collect();
        plan.changes.iter().all(|change| cleared.get(&change.address) == Some(&change))
    }
}

fn cause_of(change: &VmChange, cluster: &VmCluster, base: &VmBase) -> Cause {
    let known = base.get(&change.address);
    let asked = cluster.vms.get(&change.address).zip(known).and_then(|(vm, known)| vm.marks().since(*known));
    let was_edited = change.detaches_disk || change.fields.iter().any(|field| field.cause == Cause::Drift);
    match change.effect {
        VmEffect::Add if known.is_some() && asked.is_none() => Cause::Drift,
        VmEffect::Add => Cause::Git,
        VmEffect::Remove if known.is_some() => Cause::Git,
        // A commit takes inherited differences along, but reboots no VM to undo a hot fix.
        VmEffect::Reboot if was_edited => Cause::Drift,
        effect if asked >= Some(effect) => Cause::Git,
        VmEffect::Update if was_edited => Cause::Drift,
        _ => Cause::Inherited,
    }
}

fn group_label(pool: &str) -> String {
    format!("Pool/{pool}")
}

fn impacts<'a>(changes: impl IntoIterator<Item = &'a VmChange>) -> Vec<GroupImpact> {
    let mut pools: BTreeMap<&str, GroupImpact> = BTreeMap::new();
    for change in changes.into_iter().filter(|change| change.effect != VmEffect::Update) {
        let new = || GroupImpact { name: change.pool.clone(), ..GroupImpact::default() };
        let GroupImpact { machines: Machines { replace, add, remove }, reboot, causes, .. } =
            pools.entry(&change.pool).or_insert_with(new);
        *match change.effect {
            VmEffect::Add => add,
            VmEffect::Replace => replace,
            VmEffect::Remove => remove,
            VmEffect::Reboot | VmEffect::Update => reboot,
        } += 1;
        causes.extend(change.causes.iter().cloned());
        causes.sort_unstable();
        causes.dedup();
    }
    pools.into_values().collect()
}

impl<'a> VmProposal<'a> {
    pub fn new(
        rendered: &'a Rendered,
        cluster: &VmCluster,
        findings: &'a Findings,
        record: &ClusterSyncStatus,
        mode: Mode,
    ) -> Self {
        let Findings { plan, base, state_uid } = findings;
        let item = |change| {
            let cause = if rendered.decommission { Cause::Git } else { cause_of(change, cluster, base) };
            Item { change, cause, gate: None, succeeds_removal: false }
        };
        let situation = Situation {
            uid: state_uid.clone(),
            warnings: rendered.warnings.iter().map(ToString::to_string).collect(),
            adopts: base.is_empty() && !plan.existing.is_empty(),
            ..Situation::default()
        };
        let items = plan.changes.iter().map(item).collect();
        let mut proposal = Self { situation, rendered, items, changes_outputs: plan.changes_outputs };
        proposal.settle_standing(findings, record);
        if !rendered.decommission && proposal.situation.standing == Standing::Existing {
            proposal.open_gates(cluster);
            proposal.find_groups(cluster, mode);
            proposal.report(mode);
        }
        proposal
    }

    /// Creating and destroying the whole cluster each go behind one gate.
    fn settle_standing(&mut self, findings: &Findings, record: &ClusterSyncStatus) {
        let (id, decommission) = (&self.rendered.id, self.rendered.decommission);
        let state = state_secret_name(&id.name());
        let (exists, has_existed) = (!findings.plan.existing.is_empty(), !record.objects.is_empty());
        let missing = |why: String| Standing::Missing(format!("{why}; approve to create the VMs again"));
        self.situation.standing = match () {
            () if exists => Standing::Existing,
            () if record.phase == Phase::Deleted => Standing::Deleted,
            () if has_existed && findings.state_uid.is_empty() && decommission => Standing::Missing(format!(
                "its state, the Secret {state}, has vanished, so its VMs cannot be destroyed"
            )),
            () if decommission => Standing::Deleted,
            () if !has_existed => Standing::New,
            () if findings.state_uid.is_empty() => {
                missing(format!("its state, the Secret {state}, has vanished, and the VMs may still run"))
            }
            // Between the two halves of a replacement.
            () if record.rollout.is_some() => Standing::Existing,
            () => missing("every VM has vanished, or the login leads to another vCenter".into()),
        };
        if !matches!(self.situation.standing, Standing::New | Standing::Deleted) {
            self.situation.inventory = vec![format!("Secret/{state}")];
        }
        let (kind, action, needs_approval) = match (&self.situation.standing, decommission) {
            (Standing::Existing, true) => {
                let remade = (record.phase == Phase::Deleted).then(|| "it was deleted, and has been made again".into());
                (GateKind::Decommission, "deletes", remade)
            }
            (Standing::Existing, false) | (_, true) => return,
            (Standing::Missing(why), _) => (GateKind::Create, "creates", Some(why.clone())),
            (Standing::Deleted, _) => {
                (GateKind::Create, "creates", Some("it was deleted; approve to create it again".into()))
            }
            _ => (GateKind::Create, "creates", None),
        };
        if kind == GateKind::Create {
            // The id must last when the state's Secret appears.
            self.situation.uid.clear();
        }
        let gate = self.situation.add(Gate {
            action: Some(format!("{action} the cluster {id}")),
            impacts: impacts(&findings.plan.changes),
            needs_approval,
            ..Gate::new(kind, Cause::Git, Digest::of(action))
        });
        self.items.iter_mut().for_each(|item| item.gate = Some(gate));
    }

    /// A gate for each pool, kind of disruption and cause.
    fn open_gates(&mut self, cluster: &VmCluster) {
        let mut batches: BTreeMap<_, Vec<&mut Item<'_>>> = BTreeMap::new();
        for item in self.items.iter_mut().filter(|item| item.change.effect.disrupts()) {
            let change = item.change;
            batches.entry((&change.pool, change.effect == VmEffect::Remove, item.cause)).or_default().push(item);
        }
        for ((pool, removes, cause), items) in batches {
            let wanted: Vec<_> = cluster.vms.values().filter(|vm| &vm.pool == pool).collect();
            let kind = match wanted.first() {
                _ if removes => GateKind::RemovePool,
                Some(vm) if vm.is_master => GateKind::Roll(Stage::ControlPlane),
                _ => GateKind::Roll(Stage::Workers),
            };
            let aims: BTreeSet<_> = items.iter().map(|item| aim(item, cluster)).collect();
            let target = Digest::of(&(pool, removes.then_some(wanted.len()), aims));
            let gate = self.situation.add(Gate {
                groups: vec![group_label(pool)],
                impacts: impacts(items.iter().map(|item| item.change)),
                ..Gate::new(kind, cause, target)
            });
            items.into_iter().for_each(|item| item.gate = Some(gate));
        }
        let removals = self.items.iter().filter(|item| item.change.effect == VmEffect::Remove);
        let claims =
            |item: &Item<'a>| [&item.change.name, &item.change.ip].into_iter().filter(|claim| !claim.is_empty());
        let taken: HashMap<_, _> = removals.flat_map(|item| claims(item).map(|claim| (claim, item.gate))).collect();
        for item in self.items.iter_mut().filter(|item| item.change.effect == VmEffect::Add) {
            item.gate = claims(item).find_map(|claim| *taken.get(claim)?);
            if let Some(gate) = item.gate.and_then(|at| self.situation.gates.get_mut(at)) {
                item.succeeds_removal = true;
                gate.groups.push(group_label(&item.change.pool));
            }
        }
    }

    /// A pool is unfinished while it lacks a VM: a replacement whose second half fails keeps its rolling slot.
    fn find_groups(&mut self, cluster: &VmCluster, mode: Mode) {
        let is_due = |item: &&Item<'_>| item.gate.is_none() && (item.cause != Cause::Drift || mode != Mode::Apply);
        self.situation.impacts = impacts(self.items.iter().filter(is_due).map(|item| item.change));
        let pools: BTreeMap<_, _> = cluster.vms.values().map(|vm| (&vm.pool, vm.is_master)).collect();
        let group = |(pool, is_master): (&String, bool)| Group {
            label: group_label(pool),
            name: pool.clone(),
            stage: if is_master { Stage::ControlPlane } else { Stage::Workers },
            size: 0,
            progress: Progress {
                done: self.situation.impacts.iter().all(|due| &due.name != pool),
                ..Progress::default()
            },
            leaving: false,
        };
        self.situation.groups = pools.into_iter().map(group).collect();
    }

    fn report(&mut self, mode: Mode) {
        let Situation { drift, warnings, .. } = &mut self.situation;
        for Item { change, cause, .. } in &self.items {
            let vm = DriftedField { kind: VM_KIND.into(), name: change.name.clone(), ..DriftedField::default() };
            let is_observed = mode == Mode::Observe;
            if change.fields.is_empty() && (*cause == Cause::Drift || is_observed) {
                drift.push(vm.clone());
            }
            let is_drift = |field: &&Change| field.cause == Cause::Drift || is_observed;
            drift.extend(change.fields.iter().filter(is_drift).map(|field| {
                let (wanted, found) = DriftedField::excerpts(field.to.as_ref(), field.from.as_ref());
                DriftedField { path: field.path.to_string(), wanted, found, ..vm.clone() }
            }));
            if change.detaches_disk {
                warnings.push(format!("updating {} detaches a disk that the spec does not have", change.name));
            }
            let is_address = |field: &Change| matches!(field.path.last_field(), "ip" | "ipv4_address");
            if change.effect < VmEffect::Replace && change.fields.iter().any(is_address) {
                warnings.push(format!("{} keeps its old address until it is replaced", change.name));
            }
        }
    }

    fn verdict(&self, gate: Option<usize>, cause: Cause, admission: &Admission) -> Verdict {
        let own = match gate.and_then(|at| admission.gates.get(at)) {
            Some(verdict) => verdict,
            None if cause == Cause::Drift => &admission.repairs,
            None => &Verdict::Go,
        };
        match &admission.whole {
            Some(hold) if *own != Verdict::Skip => Verdict::Wait(hold.clone()),
            _ => own.clone(),
        }
    }

    /// The plan with a step for each VM, and what of it may be applied now, if anything.
    pub fn steps(&self, admission: &Admission) -> (UnitPlan, Option<Clearance>) {
        let mut plan = outline(&self.rendered.id, &self.situation, admission);
        let judged = self.items.iter().map(|item| (item, self.verdict(item.gate, item.cause, admission)));
        let (planned, skipped): (Vec<_>, Vec<_>) = judged.partition(|(_, verdict)| *verdict != Verdict::Skip);
        // One pool's gates are about different VMs, so their counts add up.
        plan.pools = impacts(planned.iter().map(|(item, _)| item.change));
        plan.machines = plan.pools.iter().map(|pool| pool.machines).sum();
        let reported = skipped.iter().map(|(item, _)| &item.change.name);
        plan.warnings
            .extend(reported.map(|name| format!("drift in {VM_KIND} {name} is only reported: the mode is apply")));
        for (item, verdict) in &planned {
            note_hold(&mut plan, hold_of(verdict));
            plan.steps.push(Step { hold: hold_of(verdict).cloned(), ..self.step(item) });
        }
        let goes = planned.iter().filter(|(item, verdict)| *verdict == Verdict::Go && !item.succeeds_removal);
        let changes: Vec<_> = goes.map(|(item, _)| item.change.clone()).collect();
        let only_outputs = self.changes_outputs && self.items.is_empty() && !self.rendered.decommission;
        if only_outputs {
            let outputs = vec![whole_change(FieldPath::fields(&["outputs"]), Cause::Git)];
            let step = self.bare_step(Action::Patch, "Secret", &state_secret_name(&self.rendered.id.name()), outputs);
            note_hold(&mut plan, admission.whole.as_ref());
            plan.steps.push(Step { api_version: "v1".into(), hold: admission.whole.clone(), ..step });
        }
        let has_work = !changes.is_empty() || only_outputs && admission.whole.is_none();
        (plan, has_work.then_some(Clearance { is_whole: changes.len() == self.items.len(), changes }))
    }

    fn step(&self, &Item { change, cause, .. }: &Item<'_>) -> Step {
        let attributed = |field: &Change| match field.cause {
            Cause::Drift => field.clone(),
            _ => Change { cause: if cause == Cause::Git { cause } else { Cause::Inherited }, ..field.clone() },
        };
        let (action, changes) = match change.effect {
            VmEffect::Add if cause == Cause::Drift => (Action::Create, vec![whole_change(FieldPath::default(), cause)]),
            VmEffect::Add => (Action::Create, Vec::new()),
            VmEffect::Remove => (Action::Delete, Vec::new()),
            _ if change.fields.is_empty() => (Action::Patch, vec![whole_change(FieldPath::default(), cause)]),
            _ => (Action::Patch, change.fields.iter().map(attributed).collect()),
        };
        self.bare_step(action, VM_KIND, &change.name, changes)
    }

    fn bare_step(&self, action: Action, kind: &str, name: &str, changes: Vec<Change>) -> Step {
        let key = ObjectKey::new("", kind, self.rendered.id.namespace(), name);
        Step {
            action,
            api_version: String::new(),
            key,
            changes,
            replaces: None,
            patch: Vec::new(),
            hold: None,
            write: None,
        }
    }
}

/// What a disruption leads to. For a commit it is the same for all the VMs of a pool, so that the plan's id lasts
/// while they change one by one.
fn aim(item: &Item<'_>, cluster: &VmCluster) -> Digest {
    let change = item.change;
    let key = cluster.vms.get(&change.address).map(|vm| vm.text("public_key"));
    let value = |field: &Change| match field.path.is_under(&["extra_config"]) {
        // The user data also has the VM's own name.
        true => json!(key),
        false => json!(field.to),
    };
    let fields: Vec<_> = change.fields.iter().map(|field| (&field.path, value(field))).collect();
    Digest::of(&(change.effect, fields, (item.cause != Cause::Git).then_some(&change.address)))
}
