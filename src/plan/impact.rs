//! Counts the machines that a change replaces, adds and removes.

use serde_json::Value;

use super::edit::{Edit, Item, is_count};
use super::groups::{Member, Members, group_name, size};
use crate::diff::apply_changes;
use crate::kinds::{self, Reach, Role, Stage};
use crate::model::{Cause, GroupImpact, Machines, ObjectKey, Segment};

fn impact(name: &str, machines: Machines) -> GroupImpact {
    GroupImpact { name: name.to_owned(), machines, ..GroupImpact::default() }
}

fn replacing(name: &str, (least, most): (u32, u32), object: &Value) -> GroupImpact {
    let (replace, reboot) = if kinds::updates_in_place(object) { (0, most) } else { (most, 0) };
    GroupImpact {
        at_least: (least < most).then_some(least),
        reboot,
        ..impact(name, Machines { replace, ..Machines::default() })
    }
}

/// The groups that an object stands for, by name and size: itself, or the parts of its topology.
fn parts(cluster: &str, key: &ObjectKey, object: &Value, members: &Members<'_>) -> Vec<(String, (u32, u32))> {
    let topology = &object["spec"]["topology"];
    if Role::of(key).stage().is_some() || Role::of(key) == Role::MachineSet {
        return vec![(group_name(cluster, key, object), size(key, object))];
    } else if Role::of(key) != Role::Cluster || !topology.is_object() {
        return Vec::new();
    }
    let workers =
        ["machineDeployments", "machinePools"].into_iter().filter_map(|list| topology["workers"][list].as_array());
    let workers = workers.flatten().map(|entry| (entry["name"].as_str().unwrap_or_default(), entry));
    let part = |(name, entry): (&str, &Value)| {
        let live = members.groups.iter().find(|member| member.group.name == name).map(|member| member.group.size);
        (
            name.to_owned(),
            live.filter(|_| entry["replicas"].is_null()).map_or_else(|| size(key, entry), |live| (live, live)),
        )
    };
    [("control plane", &topology["controlPlane"])].into_iter().chain(workers).map(part).collect()
}

pub(super) fn of_creation(cluster: &str, edit: &Edit<'_>, members: &Members<'_>) -> Vec<GroupImpact> {
    let added = parts(cluster, &edit.key, &edit.body, members).into_iter().filter(|(_, (least, _))| *least > 0);
    added.map(|(name, (add, _))| impact(&name, Machines { add, ..Machines::default() })).collect()
}

pub(super) fn of_deletion(cluster: &str, key: &ObjectKey, live: &Value, members: &Members<'_>) -> Vec<GroupImpact> {
    let removal = |(name, (least, remove)): (String, (u32, u32))| GroupImpact {
        at_least: (least < remove).then_some(least),
        ..impact(&name, Machines { remove, ..Machines::default() })
    };
    parts(cluster, key, live, members).into_iter().map(removal).collect()
}

/// The live object after those of its changes that `pick` chooses.
fn after(edit: &Edit<'_>, pick: impl Fn(&Item) -> bool + Clone) -> Value {
    let mut planned = edit.live.clone().unwrap_or_default();
    apply_changes(&mut planned, &edit.body, edit.items.iter().filter(move |item| pick(item)).map(|item| &item.change));
    planned
}

/// What the changes that `pick` chooses add and remove.
pub(super) fn of_resizing(
    cluster: &str,
    edit: &Edit<'_>,
    pick: impl Fn(&Item) -> bool,
    members: &Members<'_>,
) -> Vec<GroupImpact> {
    let resizes = |item: &Item| {
        let is_entry = matches!(item.change.path.0.last(), Some(Segment::Entry(_))) && edit.role() == Role::Cluster;
        pick(item) && (is_count(&item.change) || is_entry || item.change.path.last_field() == "workers")
    };
    let Some(live) = edit.live.as_ref().filter(|_| edit.items.iter().any(resizes)) else { return Vec::new() };
    let [before, after] = [live, &after(edit, resizes)].map(|object| parts(cluster, &edit.key, object, members));
    let count = |parts: &[(String, (u32, u32))], name: &str| {
        parts.iter().find(|part| part.0 == name).map_or(0, |part| part.1.0)
    };
    let names = before.iter().chain(after.iter().filter(|new| before.iter().all(|old| old.0 != new.0)));
    let resizing = |(name, _): &(String, _)| {
        let (from, to) = (count(&before, name), count(&after, name));
        let machines = Machines { replace: 0, add: to.saturating_sub(from), remove: from.saturating_sub(to) };
        (from != to).then(|| impact(name, machines))
    };
    names.filter_map(resizing).collect()
}

/// The machines that a change of this reach to `edit` replaces, each with the label of its group.
pub(super) fn of_replacing(
    cluster: &str,
    edit: &Edit<'_>,
    reach: &Reach,
    cause: Cause,
    members: &Members<'_>,
) -> Vec<GroupImpact> {
    let Some(live) = &edit.live else { return Vec::new() };
    if *reach == Reach::AllPools {
        return members.pools().map(of_pool).collect();
    }
    // A count that git lowers at the same time leaves fewer to replace; one that it raises adds machines of either kind.
    let planned = after(edit, |item| item.change.cause == cause || item.gate.is_none());
    let after = parts(cluster, &edit.key, &planned, members);
    let mut impacts = Vec::new();
    for (name, (least, most)) in parts(cluster, &edit.key, live, members) {
        let is_hit = match reach {
            Reach::ControlPlane => name == "control plane",
            Reach::Pool(pool) => &name == pool,
            _ => true,
        };
        let Some((_, (_, remaining))) = after.iter().find(|part| part.0 == name).filter(|_| is_hit) else { continue };
        // A MachineDeployment goes back to a MachineSet that matches, and keeps the machines in it.
        let matching = members.sets_of(&edit.key).filter(|set| kinds::makes_same_machines(&planned, set));
        let kept: u32 = matching.filter_map(|set| kinds::count(&set["status"]["replicas"])).max().unwrap_or(0);
        let limit = match reach {
            _ if kinds::waits_for_deletion(&planned) => 0,
            Reach::First => 1,
            _ if edit.role() == Role::Etcd => *remaining,
            _ => (*remaining).min(most).saturating_sub(kept),
        };
        impacts.push(replacing(&name, (least.min(limit), most.min(limit)), live));
    }
    if edit.role() == Role::Etcd {
        let cascade = members.groups.iter().filter(|member| member.group.stage == Stage::ControlPlane);
        impacts
            .extend(cascade.map(|member| GroupImpact { causes: vec!["new etcd endpoints".into()], ..of_pool(member) }));
    }
    impacts
}

pub(super) fn of_pool(member: &Member<'_>) -> GroupImpact {
    let count = if kinds::waits_for_deletion(&member.value) { (0, 0) } else { size(&member.key, &member.value) };
    replacing(&member.group.name, count, &member.value)
}

/// All the machines of a live cluster with a topology, or of a live pool.
pub(super) fn of_whole(cluster: &str, key: &ObjectKey, live: &Value, members: &Members<'_>) -> Vec<GroupImpact> {
    parts(cluster, key, live, members).into_iter().map(|(name, count)| replacing(&name, count, live)).collect()
}

/// One entry for each group. Several reasons to replace a machine replace it once.
pub(super) fn merged(impacts: impl IntoIterator<Item = GroupImpact>) -> Vec<GroupImpact> {
    let mut groups: Vec<GroupImpact> = Vec::new();
    for next in impacts {
        let Some(group) = groups.iter_mut().find(|group| group.name == next.name) else {
            groups.push(next);
            continue;
        };
        group.machines.replace = group.machines.replace.max(next.machines.replace);
        group.machines.add = group.machines.add.max(next.machines.add);
        group.machines.remove = group.machines.remove.max(next.machines.remove);
        group.reboot = group.reboot.max(next.reboot);
        group.at_least = group.at_least.or(next.at_least);
        for cause in next.causes {
            if !group.causes.contains(&cause) {
                group.causes.push(cause);
            }
        }
    }
    groups
}
