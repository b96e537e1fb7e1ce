//! Kubernetes' rules on versions, held against the versions that machines really run.

use serde_json::Value;

use super::edit::Edit;
use super::groups::{Member, Members};
use super::{Gate, GateKind, Situation};
use crate::kinds::{self, Role};
use crate::model::{Cause, Digest, ObjectKey};

/// Kubelets may be this many minor versions behind their API server.
const MOST_SKEW: u64 = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Version<'a> {
    /// Major and minor as one number, so that neighbours differ by 1.
    minor: u64,
    text: &'a str,
}

impl<'a> Version<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let mut numbers =
            text.trim_start_matches('v').split('.').map(|number| number.parse::<u16>().ok().map(u64::from));
        Some(Self { minor: numbers.next()?? * 100_000 + numbers.next()??, text })
    }

    fn of(object: &'a Value) -> Option<Self> {
        Self::parse(kinds::spec_version(object)?)
    }
}

/// The versions that a group's machines have joined at.
struct Running<'a> {
    lowest: Version<'a>,
    highest: Version<'a>,
}

/// A pool's gate, or its creation, waits for the control plane's version.
pub(super) struct Wait {
    pool: ObjectKey,
    version: String,
}

pub(super) fn check(edits: &[Edit<'_>], members: &Members<'_>, situation: &mut Situation) -> Vec<Wait> {
    let is_top = |edit: &&Edit<'_>| {
        matches!(edit.role(), Role::ControlPlane | Role::Cluster) && Version::of(&edit.body).is_some()
    };
    let top = edits.iter().find(is_top);
    let joined = top.and_then(|edit| Version::parse(edit.base.as_ref()?.mark.joined.as_deref()?));
    let running = members.control_plane().and_then(|member| running_control_plane(member, joined)).or_else(|| {
        let version = Version::of(top?.live.as_ref()?)?;
        Some(Running { lowest: version, highest: version })
    });
    let mixed = running.as_ref().filter(|running| running.highest.minor > running.lowest.minor);
    situation.joined = mixed.map(|running| running.highest.text.to_owned());
    let target = top.and_then(|edit| Version::of(&edit.body));
    if let (Some(target), Some(running)) = (target.filter(|_| top.is_some_and(moves)), &running) {
        situation.refusals.extend(step_fault("the control plane", running, target));
    }
    let mut waits = Vec::new();
    for edit in edits.iter().filter(|edit| edit.role() == Role::Pool) {
        let Some(wanted) = Version::of(&edit.body) else { continue };
        let name = format!("pool {}", edit.key.name);
        let pool = members.get(&edit.key).and_then(|member| running_pool(member, members));
        let is_moving = edit.live.is_none() || moves(edit);
        if let Some(pool) = pool.as_ref().filter(|_| is_moving) {
            situation.refusals.extend(step_fault(&name, pool, wanted));
        }
        let Some(target) = target.filter(|_| is_moving || top.is_some_and(moves)) else { continue };
        let oldest = pool.filter(|_| top.is_some_and(moves)).map_or(wanted, |pool| pool.lowest.min(wanted));
        if wanted.minor > target.minor {
            situation
                .refusals
                .push(format!("{name} wants {}, newer than the control plane's {}", wanted.text, target.text));
        } else if oldest.minor + MOST_SKEW < target.minor {
            situation.refusals.push(format!(
                "{name} at {} would be more than {MOST_SKEW} minor versions behind the control plane's {}",
                oldest.text, target.text
            ));
        } else if is_moving && running.as_ref().is_some_and(|running| wanted.minor > running.lowest.minor) {
            waits.push(Wait { pool: edit.key.clone(), version: target.text.to_owned() });
        }
    }
    waits
}

pub(super) fn hold_back(waits: Vec<Wait>, edits: &mut [Edit<'_>], situation: &mut Situation) {
    for Wait { pool, version } in waits {
        let Some(edit) = edits.iter_mut().find(|edit| edit.key == pool) else { continue };
        if edit.live.is_none() {
            edit.creation.gate = Some(situation.add(Gate::new(GateKind::Join, Cause::Git, Digest::of(&pool))));
        }
        let moved =
            edit.items.iter().filter(|item| item.change.path.last_field() == "version").filter_map(|item| item.gate);
        for at in moved.chain(edit.creation.gate) {
            if let Some(gate) = situation.gates.get_mut(at) {
                gate.awaits_version = Some(version.clone());
            }
        }
    }
}

fn moves(edit: &Edit<'_>) -> bool {
    edit.items.iter().any(|item| item.gate.is_some() && item.change.path.last_field() == "version")
}

fn step_fault(name: &str, running: &Running<'_>, target: Version<'_>) -> Option<String> {
    if target.minor < running.highest.minor {
        Some(format!("{name} runs {}, and {} is a minor downgrade", running.highest.text, target.text))
    } else if target.minor > running.lowest.minor + 1 {
        Some(format!("{name} runs {}, and {} skips a minor version", running.lowest.text, target.text))
    } else {
        None
    }
}

fn running_control_plane<'m>(member: &'m Member<'_>, joined: Option<Version<'m>>) -> Option<Running<'m>> {
    let (progress, size) = (&member.group.progress, member.group.size);
    let spec = Version::of(&member.value)?;
    let lowest = progress.version.as_deref().and_then(Version::parse).unwrap_or(spec);
    // A new machine has joined once it is ready, or an old one has made way for it.
    let old = if progress.current { progress.machines.saturating_sub(progress.up_to_date) } else { size };
    let has_joined = old < size || progress.ready > old;
    let newest = if has_joined { Some(spec) } else { joined.filter(|joined| joined.minor <= spec.minor) };
    Some(Running { lowest, highest: newest.map_or(lowest, |newest| newest.max(lowest)) })
}

/// `None` for a pool without machines.
fn running_pool<'m>(member: &'m Member<'_>, members: &'m Members<'_>) -> Option<Running<'m>> {
    let has = |set: &Value, counter: &str| kinds::count(&set["status"][counter]).is_some_and(|count| count > 0);
    let spec = Version::of(&member.value)?;
    let with = |counter| members.sets_of(&member.key).filter(move |set| has(set, counter)).filter_map(Version::of);
    let Some(lowest) = with("replicas").min() else {
        return (member.group.size > 0).then_some(Running { lowest: spec, highest: spec });
    };
    Some(Running { lowest, highest: with("readyReplicas").max().unwrap_or(lowest) })
}
