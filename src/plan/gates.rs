//! Puts every change that may cost machines behind a gate, and settles who asked for it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::edit::{Edit, Item};
use super::groups::Members;
use super::live_object::cluster_name;
use super::{Context, Gate, GateKind, Situation, Stall, Topic, any_version, impact, label};
use crate::kinds::{self, CAPI, Effect, HYPERSHIFT, Reach, Role, Stage};
use crate::model::{Cause, Digest, GroupImpact, Mode, ObjectKey, UnitId};

/// More would bury the count.
const MOST_CAUSES: usize = 4;

/// A live object that rolls when a ClusterClass or a ConfigMap changes.
pub(super) struct Dependent {
    cluster: UnitId,
    key: ObjectKey,
    value: Value,
}

/// Settles each item's effect and cause, and opens a gate for each kind of disruption of each object.
/// Returns the dependents of the objects that have any.
pub(super) fn open(
    context: &Context<'_>,
    unit: &UnitId,
    edits: &mut [Edit<'_>],
    situation: &mut Situation,
) -> Result<BTreeMap<ObjectKey, Vec<Dependent>>, Stall> {
    let mut all_dependents = BTreeMap::new();
    for edit in edits.iter_mut().filter(|edit| !edit.items.is_empty() && edit.role() != Role::Template) {
        let dependents = dependents(context, edit)?;
        let mut gates: Vec<(GateKind, bool, usize)> = Vec::new();
        for index in 0..edit.items.len() {
            let Some(kind) = classify(edit, index, unit, !dependents.is_empty(), situation) else { continue };
            let paused = edit.live.as_ref().is_some_and(kinds::is_paused);
            let item = &mut edit.items[index];
            // A commit takes inherited differences along, but never undoes a hot fix.
            let is_repair = item.change.cause == Cause::Drift;
            let known = gates.iter().find(|gate| (gate.0, gate.1) == (kind, is_repair)).map(|gate| gate.2);
            let at = known.unwrap_or_else(|| {
                let at = situation.add(Gate { paused, ..Gate::new(kind, item.change.cause, Digest::of(&edit.key)) });
                gates.push((kind, is_repair, at));
                at
            });
            let gate = &mut situation.gates[at];
            gate.cause = gate.cause.min(item.change.cause);
            gate.target = match kind {
                GateKind::ScaleDown => Digest::of(&(gate.target, &item.change.path)),
                _ => Digest::of(&(gate.target, &item.digests)),
            };
            item.gate = Some(at);
        }
        let main = gates.iter().find(|gate| matches!(gate.0, GateKind::Roll(_)) && !gate.1).map(|gate| gate.2);
        for item in
            edit.items.iter_mut().filter(|item| item.effect == Effect::Accompanies && item.change.cause != Cause::Drift)
        {
            item.gate = main;
        }
        all_dependents.insert(edit.key.clone(), dependents);
    }
    follow_control_plane(edits);
    Ok(all_dependents)
}

/// The kind of gate that an item needs, if any.
fn classify(
    edit: &mut Edit<'_>,
    index: usize,
    unit: &UnitId,
    has_dependents: bool,
    situation: &mut Situation,
) -> Option<GateKind> {
    let role = edit.role();
    let item = edit.items.get_mut(index)?;
    if has_dependents && item.change.path.is_under(&["data"]) {
        item.effect = Effect::Replaces(Reach::AllPools);
    } else if role == Role::Class && !has_dependents
        || item.effect == Effect::Replaces(Reach::Own)
            && item.change.path.is_under(&["spec", "platform"])
            && kinds::updates_in_place(&edit.body)
    {
        item.effect = Effect::None;
    }
    let item = edit.items.get(index)?;
    let count = |value: &Option<Value>| value.as_ref().and_then(Value::as_u64);
    let cause = match item.change.cause {
        Cause::Git if edit.is_inherited(item) => Cause::Inherited,
        cause => cause,
    };
    let roll = |stage| if unit.is_cluster() { GateKind::Roll(stage) } else { GateKind::RollOthers };
    let kind = match &item.effect {
        Effect::None | Effect::Accompanies => return None,
        Effect::Scales if cause == Cause::Git || count(&item.change.to) >= count(&item.change.from) => return None,
        Effect::Scales => GateKind::ScaleDown,
        Effect::RemovesPool(_) => GateKind::RemovePool,
        Effect::Immutable if cause != Cause::Drift => {
            situation.refusals.push(format!("{}: {} cannot be changed", edit.key, item.change.path));
            roll(Stage::ControlPlane)
        }
        Effect::Immutable => roll(Stage::ControlPlane),
        Effect::Replaces(_) if role == Role::Cluster => roll(Stage::ControlPlane),
        Effect::Replaces(_) => roll(role.stage().unwrap_or(Stage::Workers)),
    };
    edit.items.get_mut(index)?.change.cause = cause;
    Some(kind)
}

fn dependents(context: &Context<'_>, edit: &Edit<'_>) -> Result<Vec<Dependent>, Stall> {
    let users = match edit.role() {
        Role::Class => any_version(CAPI, "Cluster"),
        _ if edit.key.is("", "ConfigMap") && !edit.desired.follows_control_plane => any_version(HYPERSHIFT, "NodePool"),
        _ => return Ok(Vec::new()),
    };
    context.view.require(&[], std::slice::from_ref(&users))?;
    let referrers = context.view.all(Topic::referrers(&edit.key));
    let dependents =
        referrers.into_iter().filter(|object| object.key.is(users.group(), &users.kind)).filter_map(|object| {
            let (key, value) = (object.key.clone(), object.value());
            let is_class = edit.role() == Role::Class;
            let name = if is_class { &key.name } else { cluster_name(&value)? };
            let cluster = UnitId::cluster(&key.namespace, name);
            let rolls = is_class || kinds::node_config_maps(&value).any(|name| name == edit.key.name);
            rolls.then_some(Dependent { cluster, key, value })
        });
    Ok(dependents.collect())
}

/// What is made for the control plane's new version goes when that goes.
fn follow_control_plane(edits: &mut [Edit<'_>]) {
    let items = edits.iter().filter(|edit| edit.role() == Role::ControlPlane).flat_map(|edit| &edit.items);
    let is_upgrade = |item: &&Item| item.change.path.is(&["spec", "version"]) && item.change.cause != Cause::Drift;
    let Some(gate) = items.filter(is_upgrade).find_map(|item| item.gate) else { return };
    let followers = edits.iter_mut().filter(|edit| edit.desired.follows_control_plane).flat_map(|edit| &mut edit.items);
    for item in followers.filter(|item| item.change.cause == Cause::Git && item.change.path.is_under(&["data"])) {
        item.gate = Some(gate);
    }
}

/// Fills in what each gate, and the changes behind none, do to machines.
pub(super) fn count(
    unit: &UnitId,
    mode: Mode,
    edits: &[Edit<'_>],
    dependents: &BTreeMap<ObjectKey, Vec<Dependent>>,
    members: &Members<'_>,
    situation: &mut Situation,
) {
    let cluster = unit.name();
    let is_made = |cause| cause != Cause::Drift || mode != Mode::Apply;
    for edit in edits {
        if edit.live.is_none() {
            let added = impact::of_creation(&cluster, edit, members);
            situation.impacts.extend(added.into_iter().filter(|_| is_made(edit.creation.cause)));
            continue;
        }
        let is_free = |item: &Item| item.gate.is_none() && is_made(item.change.cause);
        situation.impacts.extend(impact::of_resizing(&cluster, edit, is_free, members));
        let goes_on = |item: &Item| is_free(item) && edit.outlasts_refusal(item);
        situation.scaling.extend(impact::of_resizing(&cluster, edit, goes_on, members));
        for item in edit.items.iter().filter(|item| item.effect != Effect::None) {
            let Some(gate) = item.gate.and_then(|at| situation.gates.get_mut(at)) else { continue };
            let mut impacts = impact::of_resizing(&cluster, edit, |other| other.gate == item.gate, members);
            if let Effect::Replaces(reach) = &item.effect {
                let dependents = dependents.get(&edit.key).map_or(&[][..], Vec::as_slice);
                let replaced = match dependents {
                    [] => impact::of_replacing(&cluster, edit, reach, item.change.cause, members),
                    _ => of_dependents(unit, dependents),
                };
                impacts.extend(replaced.into_iter().map(|impact| with_causes(impact, &item.reasons)));
                gate.groups.extend(dependents.iter().map(|dependent| label(&dependent.key)));
                gate.affected.extend(dependents.iter().map(|dependent| dependent.cluster.clone()));
            }
            let rolled =
                members.groups.iter().filter(|member| impacts.iter().any(|impact| impact.name == member.group.name));
            gate.groups.extend(rolled.map(|member| member.group.label.clone()).chain([label(&edit.key)]));
            gate.impacts = impact::merged(std::mem::take(&mut gate.impacts).into_iter().chain(impacts));
        }
    }
    for gate in &mut situation.gates {
        // Machines that a scale-down takes first are not there to follow etcd.
        let cascade = members.control_plane().filter(|_| gate.kind == GateKind::Roll(Stage::Etcd));
        let is_cascade = |impact: &GroupImpact| cascade.is_some_and(|member| member.group.name == impact.name);
        let removed = situation.impacts.iter().find(|impact| is_cascade(impact)).map_or(0, |it| it.machines.remove);
        for impact in gate.impacts.iter_mut().filter(|impact| is_cascade(impact)) {
            impact.machines.replace = impact.machines.replace.saturating_sub(removed);
        }
        gate.groups.sort_unstable();
        gate.groups.dedup();
        gate.affected.sort_unstable();
        gate.affected.dedup();
        for causes in
            gate.impacts.iter_mut().map(|impact| &mut impact.causes).filter(|causes| causes.len() > MOST_CAUSES)
        {
            let more = causes.len() - MOST_CAUSES;
            causes.splice(MOST_CAUSES.., [format!("and {more} more")]);
        }
    }
}

fn with_causes(mut impact: GroupImpact, reasons: &[String]) -> GroupImpact {
    if impact.causes.is_empty() {
        for reason in reasons {
            if !impact.causes.contains(reason) {
                impact.causes.push(reason.clone());
            }
        }
    }
    impact
}

/// Within their own cluster, pools go by their names; from a shared manifest, whole clusters do.
fn of_dependents(unit: &UnitId, dependents: &[Dependent]) -> Vec<GroupImpact> {
    let mut by_cluster: BTreeMap<&UnitId, Vec<GroupImpact>> = BTreeMap::new();
    for Dependent { cluster, key, value } in dependents {
        by_cluster.entry(cluster).or_default().extend(impact::of_whole(
            &cluster.name(),
            key,
            value,
            &Members::default(),
        ));
    }
    let total = |(cluster, impacts): (&UnitId, Vec<GroupImpact>)| match cluster == unit {
        true => impacts,
        false => {
            let machines = impacts.iter().map(|impact| impact.machines).sum();
            vec![GroupImpact { name: cluster.to_string(), machines, ..GroupImpact::default() }]
        }
    };
    by_cluster.into_iter().flat_map(total).collect()
}
