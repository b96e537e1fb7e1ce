//! The third stage: the requests that an admission allows, and the masked account of all that was proposed.

use serde_json::Value;

use super::edit::{Edit, Item, set};
use super::{Admission, GateKind, Proposal, Situation, Standing, Verdict, impact, label};
use crate::diff::{apply_changes, guarded_patch};
use crate::kinds::{self, ETCD_UPGRADING_ANNOTATION, Effect, OWN_PAUSE_ANNOTATION, PAUSED_ANNOTATION, Role, Stage};
use crate::model::{
    Action, BASE_ANNOTATION, Cause, Change, DriftedField, FieldPath, Hold, ObjectKey, Rendered, Step, UnitId, UnitPlan,
    Write, mask_whole,
};

/// A plan without its steps.
pub fn outline(unit: &UnitId, situation: &Situation, admission: &Admission) -> UnitPlan {
    let planned = || situation.gates.iter().zip(&admission.gates).filter(|(_, verdict)| **verdict != Verdict::Skip);
    let ungated = if admission.accepts { &situation.impacts } else { &situation.scaling };
    let pools = impact::merged(planned().flat_map(|(gate, _)| &gate.impacts).chain(ungated).cloned());
    let mut plan = UnitPlan {
        id: admission.id.clone(),
        machines: pools.iter().map(|pool| pool.machines).sum(),
        pools,
        deletes_cluster: planned().any(|(gate, _)| gate.kind == GateKind::Decommission),
        warnings: situation.warnings.clone(),
        errors: situation.refusals.clone(),
        ..UnitPlan::new(unit)
    };
    for (_, verdict) in planned() {
        note_hold(&mut plan, admission.whole.as_ref().or(hold_of(verdict)));
    }
    note_hold(&mut plan, situation.unpruned.as_ref());
    if let Standing::Orphaned(why) = &situation.standing {
        plan.warnings.push(format!("it is left as it is: {why}"));
    }
    plan
}

pub(super) fn hold_of(verdict: &Verdict) -> Option<&Hold> {
    match verdict {
        Verdict::Wait(hold) => Some(hold),
        Verdict::Go | Verdict::Skip => None,
    }
}

pub(super) fn note_hold(plan: &mut UnitPlan, hold: Option<&Hold>) {
    if let Some(hold) = hold.filter(|hold| plan.holds.iter().all(|known| known.reason != hold.reason)) {
        plan.holds.push(hold.clone());
    }
}

pub fn steps(rendered: &Rendered, proposal: &Proposal<'_>, admission: &Admission) -> UnitPlan {
    let Proposal { situation, edits, removals } = proposal;
    let writer = Writer { rendered, situation, edits, admission };
    let mut ordered: Vec<_> = edits.iter().collect();
    // The control plane is paused before etcd changes.
    ordered.sort_by_key(|edit| match edit.role() {
        Role::Etcd if edit.live.is_some() => kinds::creation_rank(&edit.key) + 2,
        _ => kinds::creation_rank(&edit.key),
    });
    let mut plan = outline(&rendered.id, situation, admission);
    for edit in ordered {
        match &edit.live {
            None => plan.steps.extend(writer.create(edit)),
            Some(live) if kinds::is_terminating(live) => {}
            Some(live) => plan.steps.extend(writer.patches(edit, live)),
        }
    }
    let mut removals: Vec<_> = removals.iter().collect();
    removals.sort_by_key(|removal| std::cmp::Reverse(kinds::creation_rank(&removal.key)));
    for removal in removals {
        let text = |field: &str| removal.live["metadata"][field].as_str().unwrap_or_default().to_owned();
        let write = || Write::Delete { uid: text("uid"), resource_version: text("resourceVersion") };
        let verdict = writer.verdict(removal.gate, Cause::Git, false);
        plan.steps.extend(step(Action::Delete, &removal.key, &removal.live, &verdict, write));
    }
    for hold in plan.steps.iter().filter_map(|step| step.hold.clone()).collect::<Vec<_>>() {
        note_hold(&mut plan, Some(&hold));
    }
    // What is odd in a spec is `validate`'s to say, until machines are made from it.
    if plan.steps.iter().any(|step| step.action == Action::Create) {
        plan.warnings.extend(rendered.warnings.iter().map(ToString::to_string));
    }
    if admission.repairs == Verdict::Skip {
        let reported =
            situation.drift.iter().map(|DriftedField { kind, name, path, .. }| format!("{kind} {name} {path}"));
        plan.warnings
            .extend(reported.map(|field| format!("drift in {} is only reported: the mode is apply", field.trim_end())));
    }
    plan
}

fn step(
    action: Action,
    key: &ObjectKey,
    object: &Value,
    verdict: &Verdict,
    write: impl FnOnce() -> Write,
) -> Option<Step> {
    (*verdict != Verdict::Skip).then(|| Step {
        action,
        api_version: object["apiVersion"].as_str().unwrap_or_default().to_owned(),
        key: key.clone(),
        changes: Vec::new(),
        replaces: None,
        patch: Vec::new(),
        hold: hold_of(verdict).cloned(),
        write: (*verdict == Verdict::Go).then(write),
    })
}

struct Writer<'a> {
    rendered: &'a Rendered,
    situation: &'a Situation,
    edits: &'a [Edit<'a>],
    admission: &'a Admission,
}

impl Writer<'_> {
    /// `outlasts_refusal` is for changes that go on while the rest of a commit is refused.
    fn verdict(&self, gate: Option<usize>, cause: Cause, outlasts_refusal: bool) -> Verdict {
        let admission = self.admission;
        let is_recreated = self.situation.gates.iter().any(|gate| gate.kind == GateKind::Create);
        let verdict = match gate.and_then(|at| admission.gates.get(at)) {
            Some(verdict) => verdict.clone(),
            None if cause == Cause::Drift && !is_recreated => admission.repairs.clone(),
            None if admission.accepts || outlasts_refusal && !is_recreated => Verdict::Go,
            None => Verdict::Skip,
        };
        match (&admission.whole, verdict) {
            (_, Verdict::Skip) => Verdict::Skip,
            (Some(hold), _) => Verdict::Wait(hold.clone()),
            (None, _) if matches!(self.situation.standing, Standing::Deleting(_)) && !self.rendered.decommission => {
                Verdict::Skip
            }
            (None, verdict) => verdict,
        }
    }

    /// A machine group that has vanished would come back as the commit has it, so not while that is refused.
    fn creation_verdict(&self, edit: &Edit<'_>) -> Verdict {
        if !self.admission.accepts && edit.role().stage().is_some() {
            return Verdict::Skip;
        }
        self.verdict(edit.creation.gate, edit.creation.cause, false)
    }

    fn item_verdict(&self, edit: &Edit<'_>, item: &Item) -> Verdict {
        let Change { path, cause, .. } = &item.change;
        // Git can lift the pause that git has set.
        let is_pause =
            path.is(&["spec", "paused"]) || path.is(&["spec", "pausedUntil"]) || path.last_field() == PAUSED_ANNOTATION;
        if let (Standing::Paused(why), Some(hold)) = (&self.situation.standing, &self.admission.whole)
            && &hold.message == why
            && is_pause
            && *cause == Cause::Git
            && edit.base.is_some()
            && edit.key == self.rendered.root
        {
            return Verdict::Go;
        }
        // A template's spec is written only to repair it. What is left of a change from git means nothing.
        if edit.role() == Role::Template
            && *cause == Cause::Git
            && path.is_under(&["spec"])
            && self.holders(edit).next().is_some()
        {
            return Verdict::Skip;
        }
        // Machines that were added just ahead of their group's replacement would only be replaced again.
        let follows = |other: &Item| {
            other.change.cause != Cause::Drift
                && other.gate.and_then(|at| self.admission.gates.get(at)) == Some(&Verdict::Skip)
        };
        if self.admission.is_postponed && item.effect == Effect::Scales && edit.items.iter().any(follows) {
            return Verdict::Skip;
        }
        self.verdict(item.gate, *cause, edit.outlasts_refusal(item))
    }

    /// For each holder of this template, whether its reference is, or becomes, live.
    fn holders<'s>(&'s self, template: &'s Edit<'_>) -> impl Iterator<Item = Verdict> + 's {
        let links = self.edits.iter().flat_map(|holder| holder.links.iter().map(move |link| (holder, link)));
        links.filter(|(_, link)| link.target == template.key).map(|(holder, link)| {
            match (&holder.live, holder.items.iter().find(|item| item.change.path == link.path)) {
                (None, _) => self.creation_verdict(holder),
                (Some(_), Some(item)) => self.item_verdict(holder, item),
                (Some(_), None) => self.verdict(None, template.creation.cause, false),
            }
        })
    }

    fn create(&self, edit: &Edit<'_>) -> Option<Step> {
        let rank = |verdict: &Verdict| usize::from(*verdict != Verdict::Go) + usize::from(*verdict == Verdict::Skip);
        let verdict = self.holders(edit).min_by_key(rank).unwrap_or_else(|| self.creation_verdict(edit));
        let write = || {
            let mut body = edit.body.clone();
            let base = edit.next_base(&self.rendered.id, &|_| true).encode(&edit.body);
            set(&mut body, &["metadata", "annotations", BASE_ANNOTATION], base.into());
            Write::Create(body)
        };
        let mut step = step(Action::Create, &edit.key, &edit.body, &verdict, write)?;
        if let Some((name, differences)) = &edit.replaces {
            step.replaces = Some(name.clone());
            step.changes = differences.iter().map(|change| masked(self.rendered, edit, change)).collect();
        } else if edit.creation.cause == Cause::Drift {
            let (path, cause) = (FieldPath::default(), Cause::Drift);
            step.changes =
                vec![Change { path, from: None, to: Some(label(&edit.key).into()), cause, manager: None, time: None }];
        }
        Some(step)
    }

    /// One step for what is written now, and one for each reason that holds something.
    fn patches(&self, edit: &Edit<'_>, live: &Value) -> Vec<Step> {
        let verdicts: Vec<_> = edit.items.iter().map(|item| self.item_verdict(edit, item)).collect();
        let mut distinct = vec![Verdict::Go];
        for verdict in &verdicts {
            if !distinct.contains(verdict) && *verdict != Verdict::Skip {
                distinct.push(verdict.clone());
            }
        }
        distinct.iter().filter_map(|verdict| self.patch(edit, live, &verdicts, verdict)).collect()
    }

    fn patch(&self, edit: &Edit<'_>, live: &Value, verdicts: &[Verdict], verdict: &Verdict) -> Option<Step> {
        let picked = edit.items.iter().zip(verdicts).filter(|(_, other)| *other == verdict);
        let mut changes: Vec<_> = picked.map(|(item, _)| item.change.clone()).collect();
        let mut base = None;
        if *verdict == Verdict::Go {
            if self.verdict(None, Cause::Git, true) == Verdict::Go {
                changes.extend(self.etcd_handshake(edit, live));
            } else if changes.is_empty() {
                return None;
            }
            let mut next = edit.next_base(&self.rendered.id, &|index| verdicts.get(index) == Some(&Verdict::Go));
            if edit.role() == Role::ControlPlane && !changes.is_empty() {
                next.mark.joined.clone_from(&self.situation.joined);
            }
            if edit.base.as_ref() != Some(&next) {
                base = Some(next.encode(&edit.body))
                    .filter(|text| live["metadata"]["annotations"][BASE_ANNOTATION] != *text);
            }
        }
        if changes.is_empty() && (base.is_none() || !self.admission.accepts) {
            return None;
        }
        let mut planned = live.clone();
        apply_changes(&mut planned, &edit.body, changes.iter());
        if let Some(base) = base {
            set(&mut planned, &["metadata", "annotations", BASE_ANNOTATION], base.into());
        }
        let patch = guarded_patch(live, &planned);
        if patch.is_empty() {
            return None;
        }
        let shown = patch.iter().map(|operation| masked_operation(self.rendered, edit, operation)).collect();
        let step = step(Action::Patch, &edit.key, live, verdict, || Write::Patch(patch.into()))?;
        Some(Step {
            changes: changes.iter().map(|change| masked(self.rendered, edit, change)).collect(),
            patch: shown,
            ..step
        })
    }

    /// While external etcd is replaced, the control plane is paused, so that it rolls once, to the final endpoints.
    fn etcd_handshake(&self, edit: &Edit<'_>, live: &Value) -> Vec<Change> {
        let mut gates = self.situation.gates.iter().zip(&self.admission.gates);
        let starts = gates.any(|(gate, verdict)| gate.kind == GateKind::Roll(Stage::Etcd) && *verdict == Verdict::Go);
        let is_busy = self
            .situation
            .groups
            .iter()
            .any(|group| group.stage == Stage::Etcd && self.admission.busy.contains(&group.label));
        let annotations = &live["metadata"]["annotations"];
        let wanted: &[(&str, Option<&str>)] = match edit.role() {
            Role::Etcd if starts => &[(ETCD_UPGRADING_ANNOTATION, Some("true"))],
            Role::ControlPlane if starts && annotations[PAUSED_ANNOTATION].is_null() => {
                &[(PAUSED_ANNOTATION, Some("true")), (OWN_PAUSE_ANNOTATION, Some("etcd"))]
            }
            Role::ControlPlane
                if !starts && !is_busy && !annotations[OWN_PAUSE_ANNOTATION].is_null() && !self.awaits_record(edit) =>
            {
                &[(PAUSED_ANNOTATION, None), (OWN_PAUSE_ANNOTATION, None)]
            }
            _ => &[],
        };
        let change = |&(name, to): &(&str, Option<&str>)| {
            let (path, from) = (FieldPath::fields(&["metadata", "annotations", name]), annotations.get(name).cloned());
            Change { path, from, to: to.map(Value::from), cause: Cause::Git, manager: None, time: None }
        };
        wanted.iter().map(change).filter(|change| change.from != change.to).collect()
    }

    /// The control plane's own change is about to follow. Lifting the pause without it would roll twice.
    fn awaits_record(&self, edit: &Edit<'_>) -> bool {
        self.admission.accepts
            && edit
                .items
                .iter()
                .any(|item| item.change.cause != Cause::Drift && self.item_verdict(edit, item) == Verdict::Skip)
    }
}

/// Whether no value at this place of the object may be shown.
fn is_hidden(edit: &Edit<'_>, is_metadata: bool) -> bool {
    edit.desired.sensitive || edit.key.is("", "Secret") && !is_metadata
}

fn masked(rendered: &Rendered, edit: &Edit<'_>, change: &Change) -> Change {
    let mut change = change.clone();
    let is_hidden = is_hidden(edit, change.path.is_under(&["metadata"]));
    for value in [&mut change.from, &mut change.to].into_iter().flatten() {
        if is_hidden { mask_whole(value) } else { rendered.secrets.mask_value(value) }
    }
    change
}

fn masked_operation(rendered: &Rendered, edit: &Edit<'_>, operation: &Value) -> Value {
    let mut operation = operation.clone();
    let is_hidden = is_hidden(edit, operation["path"].as_str().is_some_and(|path| path.starts_with("/metadata/")));
    match operation.get_mut("value") {
        Some(value) if is_hidden => mask_whole(value),
        Some(value) => rendered.secrets.mask_value(value),
        None => {}
    }
    operation
}

/// The drifted fields, masked. For a cluster that is only observed, every difference from git is one.
pub(super) fn drift(rendered: &Rendered, edits: &[Edit<'_>], is_observed: bool) -> Vec<DriftedField> {
    let mut fields = Vec::new();
    for edit in edits {
        let object =
            || DriftedField { kind: edit.key.kind.clone(), name: edit.key.name.clone(), ..DriftedField::default() };
        if edit.live.is_none() && (edit.creation.cause == Cause::Drift || is_observed && edit.replaces.is_none()) {
            fields.push(object());
        }
        let is_own_label =
            |item: &Item| item.change.path.last_field() == crate::model::INSTANCE_LABEL && edit.base.is_none();
        for item in
            edit.items.iter().filter(|item| item.change.cause == Cause::Drift || is_observed && !is_own_label(item))
        {
            let Change { path, from, to, manager, time, .. } = masked(rendered, edit, &item.change);
            let (wanted, found) = DriftedField::excerpts(to.as_ref(), from.as_ref());
            let (manager, time) = (manager.unwrap_or_default(), time.unwrap_or_default());
            fields.push(DriftedField { path: path.to_string(), wanted, found, manager, time, ..object() });
        }
    }
    fields
}
