//! `plan --base`: the ordinary planner, against a management cluster in memory that holds what the base renders to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::Repository;
use super::outcome::fleet_plan;
use crate::kinds::Role;
use crate::model::{
    ClusterSyncSpec, ClusterSyncStatus, FileChange, FileContent, FleetPlan, HoldReason, MaxRolling, Mode, Offline,
    Policy, PolicyChange, Problem, Rendered, UnitId, UnitPlan, Write,
};
use crate::plan::{self, Circumstances, Context, Ledger, LiveObject, Stall, View, World};
use crate::render::render;
use crate::spec::{CatalogOptions, FleetState};

const INSTANCE: &str = "default";

/// What a sync of `head` would do to a fleet that is in sync with `base`.
pub fn plan_between(options: CatalogOptions, base: Vec<FileChange>, head: Vec<FileChange>) -> FleetPlan {
    let changes = differences(&base, head);
    let mut repository = Repository::of_files(options, base);
    let before: BTreeMap<_, _> =
        repository.catalog.ids().filter_map(|id| Some((id.clone(), repository.catalog.unit(id)?))).collect();
    let old_policies: BTreeMap<_, _> = before.iter().map(|(id, unit)| (id, repository.policy(&unit.labels))).collect();
    let (old_cap, had_fleet) = (repository.max_rolling(), repository.catalog.fleet() != FleetState::Absent);
    let changed = repository.catalog.apply(changes).units;

    // A shared manifest may roll any cluster; a cluster's plan needs only its own objects.
    let shapes_others =
        |id: &UnitId| matches!(id, UnitId::Shared(key) if Role::of(key) == Role::Class || key.kind == "ConfigMap");
    let needs_all = changed.iter().any(|id| shapes_others(id) || repository.catalog.unit(id).is_none());
    let existing = before.par_iter().filter(|(id, _)| needs_all || changed.binary_search(id).is_ok());
    let bases: BTreeMap<_, _> = existing
        .map(|(id, unit)| (id, render(unit, &Offline).ok().map(|rendered| synced(&repository, rendered))))
        .collect();
    let mut world = World::offline();
    bases.values().flatten().flat_map(|base| &base.objects).for_each(|object| drop(world.put(object.clone())));

    let has_orphans = changed.iter().any(|id| id.is_cluster() && repository.catalog.unit(id).is_none());
    let results: Vec<_> = (changed.par_iter())
        .map(|id| {
            let mut plan = preview(&repository, &world, id, bases.get(id).and_then(Option::as_ref), has_orphans)?;
            if matches!(bases.get(id), Some(None)) {
                plan = UnitPlan {
                    warnings: vec!["the base revision's spec has errors, so the change cannot be counted".into()],
                    ..UnitPlan::new(id)
                };
            }
            Ok(plan)
        })
        .collect::<Vec<Result<_, Vec<Problem>>>>();
    let mut errors = repository.catalog.problems();
    if had_fleet && repository.catalog.fleet() == FleetState::Absent {
        errors.push(Problem::unplaced("the Fleet is removed, which stops all changes: keep it, with an empty spec"));
    }
    let plans =
        results.into_iter().filter_map(|result| result.map_err(|problems| errors.extend(problems)).ok()).collect();
    FleetPlan { policy: policy_changes(&repository, &old_policies, old_cap), ..fleet_plan(plans, errors) }
}

fn differences(base: &[FileChange], head: Vec<FileChange>) -> Vec<FileChange> {
    let mut old: BTreeMap<_, _> = base.iter().map(|file| (file.path.as_str(), &file.content)).collect();
    let is_same = |old: Option<&FileContent>, new: &FileContent| matches!((old, new), (Some(FileContent::Text(old)), FileContent::Text(new)) if old == new);
    let mut changes: Vec<_> =
        head.into_iter().filter(|file| !is_same(old.remove(file.path.as_str()), &file.content)).collect();
    changes.extend(old.into_keys().map(|path| FileChange { path: path.to_owned(), content: FileContent::Removed }));
    changes
}

/// A unit as it is once it has been synced.
struct Synced {
    objects: Vec<Arc<LiveObject>>,
    vms: Option<crate::model::VmCluster>,
}

fn synced(repository: &Repository, mut rendered: Rendered) -> Synced {
    rendered.not_creatable = None;
    let plan = decide(repository, &World::offline(), &rendered.id, Some(&rendered), None, &Policy::default(), false);
    let created = plan.into_iter().flat_map(|plan| plan.steps).filter_map(|step| match step.write? {
        Write::Create(mut object) => {
            object["metadata"]["resourceVersion"] = "0".into();
            LiveObject::new(&object, INSTANCE).map(Arc::new)
        }
        _ => None,
    });
    Synced { objects: created.collect(), vms: rendered.vms.filter(|_| !rendered.decommission) }
}

fn preview(
    repository: &Repository,
    world: &World,
    id: &UnitId,
    base: Option<&Synced>,
    has_orphans: bool,
) -> Result<UnitPlan, Vec<Problem>> {
    let unit = repository.catalog.unit(id);
    let rendered = match (&unit, id) {
        (Some(unit), _) => Some(render(unit, &Offline)?),
        (None, UnitId::Shared(key)) => Some(Rendered::new(id.clone(), key.clone())),
        (None, UnitId::Cluster { .. }) => None,
    };
    // Whether a window is open when the change is merged cannot be known.
    let policy =
        Policy { windows: Vec::new(), ..repository.policy(&unit.map(|unit| unit.labels.clone()).unwrap_or_default()) };
    let mut plan = decide(repository, world, id, rendered.as_ref(), base, &policy, has_orphans)
        .map_err(|stall| vec![Problem::unplaced(format!("{id}: {stall:?}"))])?;
    // The real id depends on the live cluster.
    plan.id.clear();
    plan.steps.retain(|step| step.action != crate::model::Action::Patch || !step.changes.is_empty());
    if policy.mode == Mode::Observe {
        plan.holds.retain(|hold| hold.reason == HoldReason::Suspended);
    }
    Ok(plan)
}

fn decide(
    repository: &Repository,
    world: &World,
    id: &UnitId,
    rendered: Option<&Rendered>,
    base: Option<&Synced>,
    policy: &Policy,
    has_orphans: bool,
) -> Result<UnitPlan, Stall> {
    let old_vms = base.and_then(|base| base.vms.as_ref());
    let provider = if old_vms.is_some() { "kubekit".into() } else { String::new() };
    let (view, status) = (View::new(world), ClusterSyncStatus { provider, ..ClusterSyncStatus::default() });
    let context = Context {
        view: &view,
        instance: INSTANCE,
        policy,
        record: &status,
        declares: &|key| repository.catalog.declares(key),
        is_home: &|_| false,
        applied_types: &[],
        may_prune: !repository.catalog.has_unreadable(),
        has_orphans,
        tries_creates: false,
        is_released: false,
    };
    let proposal = match rendered {
        Some(rendered) => plan::propose(&context, rendered)?,
        None => plan::propose_for_orphan(&context, id, "it has left git")?,
    };
    let policy_of = |other: &UnitId| {
        (repository.policy(&repository.catalog.unit(other).map(|unit| unit.labels.clone()).unwrap_or_default()), false)
    };
    let rolls_others = proposal.situation.gates.iter().any(|gate| !gate.affected.is_empty());
    let clusters = if rolls_others { repository.catalog.ids().filter(|id| id.is_cluster()).count() } else { 1 };
    let given = Circumstances {
        unit: id,
        policy,
        spec: &ClusterSyncSpec::default(),
        status: &status,
        fleet_suspension: None,
        ledger: &Ledger::default(),
        max_rolling: repository.max_rolling().of(clusters),
        now: Timestamp::now(),
        first_run: false,
        has_commit: &|_| true,
        policy_of: &policy_of,
        stop: None,
        fight: None,
    };
    if let Some((rendered, vms)) = rendered.and_then(|rendered| Some((rendered, rendered.vms.as_ref()?))) {
        let findings = plan::Findings::predicted(old_vms, vms, rendered.decommission);
        let proposal = plan::VmProposal::new(rendered, vms, &findings, &status, policy.mode);
        return Ok(proposal.steps(&plan::admit(&proposal.situation, &given)).0);
    }
    let admission = plan::admit(&proposal.situation, &given);
    Ok(match rendered {
        Some(rendered) => plan::steps(rendered, &proposal, &admission),
        None => plan::outline(id, &proposal.situation, &admission),
    })
}

/// A cluster's policy changes with the `Fleet`, and also with its own labels.
fn policy_changes(
    repository: &Repository,
    old_policies: &BTreeMap<&UnitId, Policy>,
    old_cap: MaxRolling,
) -> Vec<PolicyChange> {
    let mut grouped: BTreeMap<(String, String), PolicyChange> = BTreeMap::new();
    for (id, old) in old_policies.iter().filter(|(id, _)| id.is_cluster()) {
        let Some(new) =
            repository.catalog.unit(id).map(|unit| repository.policy(&unit.labels)).filter(|new| new != old)
        else {
            continue;
        };
        let (old, new) = (json!(old), json!(new));
        let fields: BTreeSet<_> =
            old.as_object().into_iter().flat_map(|fields| fields.keys()).filter(|f| old[f] != new[f]).collect();
        for field in fields {
            let (from, to) = (old[field].clone(), new[field].clone());
            let entry = grouped.entry((field.clone(), format!("{from}{to}")));
            entry
                .or_insert(PolicyChange { field: field.clone(), from, to, clusters: Vec::new() })
                .clusters
                .push(id.to_string());
        }
    }
    let cap = |cap| match cap {
        MaxRolling::Count(count) => Value::from(count),
        MaxRolling::Percent(percent) => format!("{percent}%").into(),
    };
    let (from, to) = (cap(old_cap), cap(repository.max_rolling()));
    let cap_change = (from != to).then(|| PolicyChange { field: "maxRolling".into(), from, to, clusters: Vec::new() });
    cap_change.into_iter().chain(grouped.into_values()).collect()
}
