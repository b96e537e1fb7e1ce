//! The first stage: one unit's rendering against the live objects, with no regard to the fleet or the time.

use serde_json::Value;

use super::edit::Edit;
use super::groups::Members;
use super::live_object::{cluster_name, endpoint};
use super::prune::{self, Removal};
use super::templates::Namer;
use super::{
    Gate, GateKind, Observed, Situation, Stall, Standing, Topic, View, any_version, custody, gates, label, steps,
    versions,
};
use crate::kinds::{self, CAPI, CAPI_CONTROL_PLANE, Role};
use crate::model::{
    Cause, ClusterSyncStatus, Desired, Digest, Hold, HoldReason, Mode, ObjectKey, ObjectType, Phase, Policy, Rendered,
    UnitId,
};

pub struct Context<'a> {
    pub view: &'a View<'a>,
    pub instance: &'a str,
    pub policy: &'a Policy,
    pub record: &'a ClusterSyncStatus,
    /// Whether anything in git has this key.
    pub declares: &'a dyn Fn(&ObjectKey) -> bool,
    /// Whether this is the cluster that plumbline runs in.
    pub is_home: &'a dyn Fn(&Rendered) -> bool,
    /// Every type that this instance has applied.
    pub applied_types: &'a [ObjectType],
    /// Every file could be read.
    pub may_prune: bool,
    pub has_orphans: bool,
    /// The plan will be carried out, so a new cluster's Secrets need not be looked for: creating one finds it too.
    pub tries_creates: bool,
    /// The instance that had the unit has given it up.
    pub is_released: bool,
}

#[derive(Default)]
pub struct Proposal<'a> {
    pub situation: Situation,
    pub(super) edits: Vec<Edit<'a>>,
    pub(super) removals: Vec<Removal>,
}

pub fn propose<'a>(context: &Context<'a>, rendered: &'a Rendered) -> Result<Proposal<'a>, Stall> {
    require_types(context.view, rendered)?;
    let mut edits = compare(context, rendered)?;
    let mut situation = Situation::default();
    let root = edits.iter().find(|edit| edit.key == rendered.root).and_then(|edit| edit.live.clone());
    let other_instance = root.as_ref().and_then(|root| custody::other_instance(root, context.instance));
    if other_instance.is_some() && !rendered.id.is_cluster() {
        // Every instance reads the shared manifests. The first to apply one keeps it.
        return Ok(Proposal::default());
    }
    situation.uid = root.as_ref().and_then(|root| root["metadata"]["uid"].as_str()).unwrap_or_default().to_owned();
    take_inventory(context.record, &mut edits, &mut situation);
    let other_tool = custody::other_tool(context.view, &rendered.id, &edits)?;

    let removals = if rendered.decommission {
        let members = Members::gather(context.view, &rendered.id, &edits);
        // A rollout keeps its slot while the deletion waits.
        situation.groups = members.groups.iter().map(|member| member.group.clone()).collect();
        let removals = prune::decommission(context, rendered, root.as_ref(), &members, &mut situation)?;
        edits.clear();
        removals
    } else {
        let removals = change(context, rendered, &mut edits, &mut situation)?;
        situation.standing = standing(context.record, rendered, &edits, &mut situation);
        removals
    };
    if let Some(root) =
        root.as_ref().filter(|root| rendered.id.is_cluster() && !kinds::is_terminating(root) && kinds::is_paused(root))
    {
        let by = if root["spec"]["paused"] == true { "spec.paused" } else { "a pause setting" };
        situation.standing = Standing::Paused(format!("{} has {by}", rendered.root));
    }
    if let Some(message) = other_tool {
        situation.standing = Standing::Elsewhere(Hold::new(HoldReason::ManagedElsewhere, message));
    } else if let Some(other) = other_instance.filter(|_| !context.is_released) {
        let mut gate = Gate::new(GateKind::TakeOver, Cause::Git, Digest::of(&("take over", other)));
        gate.needs_approval =
            Some(format!("the instance {other} manages it: deselect it there, or approve taking it over"));
        situation.add(gate);
    }
    situation.drift = steps::drift(rendered, &edits, context.policy.mode == Mode::Observe);
    Ok(Proposal { situation, edits, removals })
}

/// For a cluster that is not in git, or not this instance's any more. It is never written to.
pub fn propose_for_orphan<'a>(context: &Context<'a>, unit: &UnitId, why: &str) -> Result<Proposal<'a>, Stall> {
    context.view.require(&[], context.applied_types)?;
    let is_root = |key: &ObjectKey| key.name == unit.name() && Role::of(key).is_vital();
    let roots = [(CAPI, "Cluster"), (kinds::HYPERSHIFT, "HostedCluster")];
    let is_live = |(group, kind): &(&str, &str)| {
        context.view.find(&ObjectKey::new(group, kind, unit.namespace(), &unit.name())).is_some()
    };
    let exists = context.view.all(Topic::owned(unit)).iter().any(|object| is_root(&object.key))
        // One that has neither marks nor a record has been handed over.
        || !context.record.objects.is_empty() && roots.iter().any(is_live)
        // Its VMs are not objects of the management cluster.
        || context.record.provider == "kubekit" && context.record.phase != Phase::Deleted;
    let standing = if exists { Standing::Orphaned(why.to_owned()) } else { Standing::Deleted };
    Ok(Proposal {
        situation: Situation { standing, inventory: context.record.objects.clone(), ..Situation::default() },
        ..Proposal::default()
    })
}

fn require_types(view: &View<'_>, rendered: &Rendered) -> Result<(), Stall> {
    let mut needed: Vec<_> = rendered.objects.iter().map(Desired::object_type).collect();
    needed.sort_unstable();
    needed.dedup();
    let mut optional = Vec::new();
    if let Some(root) = rendered.object(&rendered.root).filter(|root| Role::of(&root.key) == Role::Cluster) {
        optional.extend([any_version(CAPI, "MachineSet"), any_version(kinds::EKS_ANYWHERE, "Cluster")]);
        if root.body["spec"]["topology"].is_object() {
            optional.extend([
                any_version(CAPI, "MachineDeployment"),
                any_version(CAPI_CONTROL_PLANE, "KubeadmControlPlane"),
            ]);
        }
    }
    view.require(&needed, &optional)
}

/// An edit for each object, with templates under the names that they are to have.
fn compare<'a>(context: &Context<'a>, rendered: &'a Rendered) -> Result<Vec<Edit<'a>>, Stall> {
    let view = context.view;
    let held: Vec<_> =
        rendered.objects.iter().flat_map(|holder| kinds::template_refs(&holder.key, &holder.body)).collect();
    let root = rendered.object(&rendered.root).map(|root| view.get(&root.object_type(), &root.key));
    let skips_reads = context.tries_creates && rendered.id.is_cluster() && matches!(root, Some(Observed::Absent));
    let objects =
        rendered.objects.iter().filter(|desired| held.iter().all(|reference| reference.target != desired.key));
    // All reads are asked for at once.
    let found: Vec<_> = objects
        .map(|desired| match view.get(&desired.object_type(), &desired.key) {
            Observed::Unknown if skips_reads => (desired, Ok(None)),
            _ => (desired, view.read(&desired.object_type(), &desired.key)),
        })
        .collect();
    let mut namer = Namer::new(context, rendered);
    let mut edits = Vec::with_capacity(rendered.objects.len());
    for (desired, live) in found {
        let live = live?.map(|object| object.value());
        let links = namer.links(desired, live.as_ref())?;
        edits.push(Edit::new(context, desired, desired.key.clone(), live, links)?);
    }
    edits.extend(namer.edits);
    Ok(edits)
}

fn take_inventory(record: &ClusterSyncStatus, edits: &mut [Edit<'_>], situation: &mut Situation) {
    for edit in edits.iter_mut() {
        situation.adopts |= edit.live.is_some() && edit.base.is_none();
        let label = label(&edit.key);
        let has_vanished = edit.live.is_none() && record.objects.contains(&label);
        if has_vanished {
            edit.creation.cause = Cause::Drift;
        }
        if edit.role() != Role::Template && (edit.live.is_some() || has_vanished) {
            situation.inventory.push(label);
        }
    }
    situation.inventory.sort_unstable();
}

fn change(
    context: &Context<'_>,
    rendered: &Rendered,
    edits: &mut [Edit<'_>],
    situation: &mut Situation,
) -> Result<Vec<Removal>, Stall> {
    let dependents = gates::open(context, &rendered.id, edits, situation)?;
    let members = Members::gather(context.view, &rendered.id, edits);
    situation.groups = members.groups.iter().map(|member| member.group.clone()).collect();
    gates::count(&rendered.id, context.policy.mode, edits, &dependents, &members, situation);
    let waits = versions::check(edits, &members, situation);
    let removals = prune::stale_objects(context, rendered, edits, &members, situation);
    versions::hold_back(waits, edits, situation);
    for edit in edits.iter().filter(|edit| edit.live.is_none() || !edit.items.is_empty()) {
        if let Some(field) = edit.unknown_field() {
            let version = edit.desired.object_type().api_version;
            situation.refusals.push(format!("{}: the management cluster's {version} has no field {field}", edit.key));
            situation.outgrows_schema = true;
        }
        situation.refusals.extend(clash(context, rendered, edit));
    }
    Ok(removals)
}

/// A new object must not take a live cluster's endpoint, nor an edit another cluster's object.
fn clash(context: &Context<'_>, rendered: &Rendered, edit: &Edit<'_>) -> Option<String> {
    let Some(live) = &edit.live else {
        let endpoint = endpoint(&edit.key, &edit.body)?;
        let users = context.view.all(Topic::endpoint(&endpoint));
        let other = users.iter().find(|object| rendered.object(&object.key).is_none())?;
        return Some(format!("its control-plane endpoint {endpoint} is in use by {}", other.key));
    };
    let has = cluster_name(live).filter(|_| edit.role().stage().is_some() && rendered.id.is_cluster())?;
    (has != rendered.id.name()).then(|| format!("{} belongs to the cluster {has}", edit.key))
}

fn standing(
    record: &ClusterSyncStatus,
    rendered: &Rendered,
    edits: &[Edit<'_>],
    situation: &mut Situation,
) -> Standing {
    let root = edits.iter().find(|edit| edit.key == rendered.root).filter(|_| rendered.id.is_cluster());
    let Some(root) = root else { return Standing::Existing };
    if let Some(live) = root.live.as_ref().filter(|live: &&Value| kinds::is_terminating(live)) {
        return Standing::Deleting(format!(
            "it is being deleted, and not by plumbline: {}",
            prune::waiting_for(&root.key, live)
        ));
    }
    let vanished =
        |edit: &&Edit<'_>| edit.role().is_vital() && edit.live.is_none() && edit.creation.cause == Cause::Drift;
    let (standing, why) = match edits.iter().find(vanished) {
        _ if root.live.is_none() && record.phase == Phase::Deleted => {
            (Standing::Deleted, Some("it was deleted; approve to create it again".to_owned()))
        }
        Some(edit) => {
            let why = format!("{} has vanished; approve to create it again, unless it was moved", edit.key);
            (Standing::Missing(why.clone()), Some(why))
        }
        None if root.live.is_none() => (Standing::New, None),
        None => return Standing::Existing,
    };
    situation.refusals.extend(rendered.not_creatable.as_ref().filter(|_| root.live.is_none()).map(ToString::to_string));
    // The id must last while the objects come back one by one.
    situation.uid.clear();
    let gate = Gate::new(GateKind::Create, Cause::Git, Digest::of(&("create", &rendered.id)));
    situation.add(Gate { needs_approval: why, action: Some(format!("creates the cluster {}", rendered.id)), ..gate });
    standing
}
