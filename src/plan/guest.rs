//! A HyperShift guest's `Infrastructure` against the derived one. Only the derived fields are compared and written.

use serde_json::Value;

use super::{Admission, Situation, Verdict};
use crate::diff::{Owners, is_empty};
use crate::model::{Action, Cause, Change, DriftedField, FieldPath, ObjectKey, Step, UnitPlan};

/// Left out of the derived object when they are empty, and still not someone else's.
const OPTIONAL: [&[&str]; 2] =
    [&["status", "platformStatus", "aws", "resourceTags"], &["status", "platformStatus", "gcp", "resourceLabels"]];
/// The programs of HyperShift that create and rewrite the object.
const OPERATOR_MANAGERS: [&str; 3] = ["hosted-cluster-config-operator", "control-plane-operator", "kas-bootstrap"];

#[derive(Clone, Debug, PartialEq)]
pub struct GuestState {
    pub live: Option<Value>,
    /// The guest has the admission policy with which HyperShift's operator protects the object.
    pub is_guarded: bool,
}

impl GuestState {
    pub fn is_operators(&self) -> bool {
        let entries = self.live.iter().filter_map(|live| live["metadata"]["managedFields"].as_array()).flatten();
        let mut managers = entries.filter_map(|entry| entry["manager"].as_str());
        self.is_guarded || managers.any(|manager| OPERATOR_MANAGERS.iter().any(|name| manager.starts_with(name)))
    }

    /// `was_in_sync` with this same derived object, so that any difference is someone's edit.
    pub fn changes(&self, derived: &Value, was_in_sync: bool) -> Vec<Change> {
        let is_drift = was_in_sync || self.is_operators();
        let change = |path: FieldPath, from: Option<&Value>, to: Option<&Value>| {
            let writer = self.live.as_ref().and_then(|live| Owners::of(live).other(&path));
            Change {
                from: from.cloned(),
                to: to.cloned(),
                cause: if is_drift || writer.is_some() { Cause::Drift } else { Cause::Git },
                manager: writer.map(|writer| writer.manager.to_owned()),
                time: writer.and_then(|writer| writer.time).map(str::to_owned),
                path,
            }
        };
        let Some(live) = &self.live else { return vec![change(FieldPath::default(), None, None)] };
        let mut paths: Vec<_> =
            OPTIONAL.map(FieldPath::fields).into_iter().filter(|path| path.get(derived).is_none()).collect();
        for part in ["spec", "status"] {
            leaves(&derived[part], FieldPath::fields(&[part]), &mut paths);
        }
        let differs = |path: &FieldPath| match (path.get(live), path.get(derived)) {
            (from, Some(Value::Object(_))) => from.is_none(),
            (from, to) => from != to && !(from.is_none_or(is_empty) && to.is_none_or(is_empty)),
        };
        paths.into_iter().filter(differs).map(|path| change(path.clone(), path.get(live), path.get(derived))).collect()
    }

    /// Adds the differences to a cluster's plan. Returns the step, if it is to be written now.
    pub fn propose(
        &self,
        derived: &Value,
        changes: Vec<Change>,
        admission: &Admission,
        situation: &mut Situation,
        plan: &mut UnitPlan,
    ) -> Option<Step> {
        let key = ObjectKey::of(derived).filter(|_| !changes.is_empty())?;
        let drifted = changes.iter().filter(|change| change.cause == Cause::Drift);
        situation.drift.extend(drifted.map(|change| {
            let (wanted, found) = DriftedField::excerpts(change.to.as_ref(), change.from.as_ref());
            let (manager, time) = (change.manager.clone().unwrap_or_default(), change.time.clone().unwrap_or_default());
            let (kind, name, path) = (key.kind.clone(), key.name.clone(), change.path.to_string());
            DriftedField { kind, name, path, wanted, found, manager, time }
        }));
        let is_repair = changes.iter().all(|change| change.cause == Cause::Drift);
        let verdict = if is_repair { &admission.repairs } else { &Verdict::Go };
        if self.is_operators() || *verdict == Verdict::Skip {
            let why = if self.is_operators() { "HyperShift's operator owns it" } else { "the mode is apply" };
            let reported =
                |change: &Change| format!("drift in the guest's {key} {} is only reported: {why}", change.path);
            plan.warnings.extend(changes.iter().map(reported));
            return None;
        }
        let hold = admission.whole.as_ref().or(super::steps::hold_of(verdict));
        super::steps::note_hold(plan, hold);
        let step = Step {
            action: if self.live.is_some() { Action::Patch } else { Action::Create },
            api_version: derived["apiVersion"].as_str().unwrap_or_default().to_owned(),
            key,
            changes: changes.into_iter().filter(|change| self.live.is_some() || change.cause == Cause::Drift).collect(),
            replaces: None,
            patch: Vec::new(),
            hold: hold.cloned(),
            write: None,
        };
        plan.steps.push(step.clone());
        hold.is_none().then_some(step)
    }
}

/// `live` with its `spec` or its `status` as derived.
pub fn with_derived(live: &Value, derived: &Value, part: &str) -> Value {
    let mut planned = live.clone();
    for path in OPTIONAL.iter().filter(|path| path.first() == Some(&part)) {
        if let Some((field, parent)) = path.split_last() {
            FieldPath::fields(parent)
                .get_mut(&mut planned)
                .and_then(Value::as_object_mut)
                .map(|map| map.remove(*field));
        }
    }
    json_patch::merge(&mut planned, &serde_json::json!({part: derived[part]}));
    planned
}

fn leaves(value: &Value, path: FieldPath, found: &mut Vec<FieldPath>) {
    match value.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) => fields.iter().for_each(|(name, field)| leaves(field, path.clone().field(name), found)),
        None => found.push(path),
    }
}
