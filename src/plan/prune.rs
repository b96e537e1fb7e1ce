//! What is deleted, and behind which gate. Absence from git never destroys machines or data by itself.

use std::sync::Arc;

use serde_json::Value;

use super::edit::Edit;
use super::groups::Members;
use super::live_object::cluster_name;
use super::{Context, Gate, GateKind, LiveObject, Situation, Stall, Standing, Topic, any_version, impact, label};
use crate::kinds::{self, CAPI, CAPI_CONTROL_PLANE, CAPI_ETCD, Role};
use crate::model::{Cause, Digest, Hold, HoldReason, ObjectKey, Phase, Rendered};

pub(super) struct Removal {
    pub key: ObjectKey,
    pub live: Value,
    pub gate: Option<usize>,
}

/// Everything that this instance applied for the unit. Only a complete list may lead to a deletion.
fn owned<'w>(context: &Context<'w>, rendered: &Rendered) -> Vec<&'w Arc<LiveObject>> {
    context.view.all(Topic::owned(&rendered.id))
}

/// Holders that git does not declare may name a template too.
fn require_holders(context: &Context<'_>) -> Result<(), Stall> {
    let kinds = [
        (CAPI, "Cluster"),
        (CAPI, "ClusterClass"),
        (CAPI, "MachineDeployment"),
        (CAPI, "MachineSet"),
        (CAPI, "MachineHealthCheck"),
        (CAPI_CONTROL_PLANE, "KubeadmControlPlane"),
        (CAPI_ETCD, "EtcdadmCluster"),
        (kinds::HYPERSHIFT, "HostedCluster"),
        (kinds::HYPERSHIFT, "NodePool"),
    ];
    context.view.require(&[], &[&kinds.map(|(group, kind)| any_version(group, kind)), context.applied_types].concat())
}

pub(super) fn stale_objects(
    context: &Context<'_>,
    rendered: &Rendered,
    edits: &[Edit<'_>],
    members: &Members<'_>,
    situation: &mut Situation,
) -> Vec<Removal> {
    let is_wanted = |key: &ObjectKey| {
        let is_superseded_line = kinds::is_template(key) && rendered.object(key).is_some();
        edits.iter().any(|edit| &edit.key == key || edit.links.iter().any(|link| &link.target == key))
            || !is_superseded_line && (context.declares)(key)
    };
    let stale: Vec<_> = owned(context, rendered).into_iter().filter(|object| !is_wanted(&object.key)).collect();
    situation.has_leftovers = !stale.is_empty();
    if !context.may_prune && stale.iter().any(|object| !kinds::is_template(&object.key)) {
        let message = "nothing is deleted until every file and every object can be read";
        situation.unpruned = Some(Hold::new(HoldReason::InputUnreadable, message));
    }
    if stale.is_empty() || !context.may_prune || require_holders(context).is_err() {
        return Vec::new();
    }
    let is_settled = context.record.rollout.is_none() && !situation.is_rolling();
    let mut removals = Vec::new();
    for object in stale {
        let (key, live) = (object.key.clone(), object.value());
        let referrers = context.view.all(Topic::referrers(&key));
        let user = referrers.iter().find(|referrer| referrer.key != key && Role::of(&key) != Role::Pool);
        if let Some(user) = user.filter(|_| !kinds::is_template(&key)) {
            situation.warnings.push(format!("{key} has left git, and stays because {} names it", user.key));
        }
        if user.is_some() || kinds::is_terminating(&live) || kinds::is_template(&key) && !is_settled {
            continue;
        }
        let gate = gate_for(context, rendered, &key, &live, members).map(|gate| situation.add(gate));
        removals.push(Removal { key, live, gate });
    }
    // A pool that stays for now keeps its health check.
    let first_gate = removals.iter().find_map(|removal| removal.gate);
    for removal in removals.iter_mut().filter(|removal| !kinds::is_template(&removal.key)) {
        removal.gate = removal.gate.or(first_gate);
    }
    removals
}

fn gate_for(
    context: &Context<'_>,
    rendered: &Rendered,
    key: &ObjectKey,
    live: &Value,
    members: &Members<'_>,
) -> Option<Gate> {
    let is_pool = Role::of(key) == Role::Pool && rendered.id.is_cluster();
    let needs_approval = if kinds::deletion_destroys(key, live) && !(is_pool && rendered.generated) {
        Some(format!("{key} has left git, and deleting it destroys machines or data"))
    } else if !rendered.id.is_cluster() && context.has_orphans {
        Some(format!("{key} has left git, and an orphaned cluster may still need it"))
    } else {
        None
    };
    let kind = match (is_pool, &needs_approval) {
        (true, _) => GateKind::RemovePool,
        (false, Some(_)) => GateKind::Destroy,
        (false, None) => return None,
    };
    Some(Gate {
        groups: vec![label(key)],
        impacts: impact::of_deletion(&rendered.id.name(), key, live, members),
        action: Some(format!("deletes {key}")),
        needs_approval,
        paused: kinds::is_paused(live),
        ..Gate::new(kind, Cause::Git, Digest::of(&("delete", key, &live["metadata"]["uid"])))
    })
}

/// The root first, and its leftovers once it is gone.
pub(super) fn decommission(
    context: &Context<'_>,
    rendered: &Rendered,
    root: Option<&Value>,
    members: &Members<'_>,
    situation: &mut Situation,
) -> Result<Vec<Removal>, Stall> {
    require_holders(context)?;
    let has_begun =
        matches!(context.record.phase, Phase::Deleting | Phase::Deleted) || root.is_some_and(kinds::is_terminating);
    let mut removals = Vec::new();
    if let Some(root) = root {
        if kinds::is_terminating(root) {
            situation.standing = Standing::Deleting(waiting_for(&rendered.root, root));
            return Ok(removals);
        }
        if rendered.self_managed || (context.is_home)(rendered) {
            situation.refusals.push("plumbline never deletes the cluster that it runs in".to_owned());
            return Ok(removals);
        }
        removals.push(Removal { key: rendered.root.clone(), live: root.clone(), gate: None });
    } else {
        let leftovers = leftovers(context, rendered);
        situation.standing = match leftovers.first() {
            None => Standing::Deleted,
            Some((key, live)) => Standing::Deleting(waiting_for(key, live)),
        };
        let pending = leftovers.into_iter().filter(|(_, live)| !kinds::is_terminating(live) && context.may_prune);
        removals.extend(pending.map(|(key, live)| Removal { key, live, gate: None }));
        if has_begun || removals.is_empty() {
            return Ok(removals);
        }
        situation.standing = Standing::Existing;
    }
    let name = rendered.id.name();
    let mut impacts: Vec<_> =
        members.groups.iter().flat_map(|m| impact::of_deletion(&name, &m.key, &m.value, members)).collect();
    impacts.retain(|impact| !impact.machines.is_zero());
    let gate = situation.add(Gate {
        impacts: impact::merged(impacts),
        action: Some(format!("deletes the cluster {}", rendered.id)),
        needs_approval: (context.record.phase == Phase::Deleted)
            .then(|| "it was deleted, and has been made again".to_owned()),
        ..Gate::new(GateKind::Decommission, Cause::Git, Digest::of("decommission"))
    });
    removals.iter_mut().for_each(|removal| removal.gate = Some(gate));
    Ok(removals)
}

/// What is ours and is needed by nothing outside the cluster.
fn leftovers(context: &Context<'_>, rendered: &Rendered) -> Vec<(ObjectKey, Value)> {
    let name = rendered.id.name();
    let is_inside = |object: &LiveObject| {
        object.owner.as_ref() == Some(&rendered.id)
            || object.key.namespace == rendered.id.namespace() && cluster_name(&object.value()) == Some(&name)
    };
    let unused = owned(context, rendered).into_iter().filter(|object| {
        let has_moved = (context.declares)(&object.key) && rendered.object(&object.key).is_none();
        let holds_data = Role::of(&object.key) == Role::Other && kinds::deletion_destroys(&object.key, &Value::Null);
        !has_moved && !holds_data && context.view.all(Topic::referrers(&object.key)).iter().all(|user| is_inside(user))
    });
    unused.map(|object| (object.key.clone(), object.value())).collect()
}

pub(super) fn waiting_for(key: &ObjectKey, live: &Value) -> String {
    let finalizers: Vec<_> =
        live["metadata"]["finalizers"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    match finalizers.as_slice() {
        [] => format!("waiting for {key} to go"),
        _ => format!("waiting for {key} to go; its finalizers are {}", finalizers.join(", ")),
    }
}
