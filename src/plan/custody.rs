//! Whether another tool still manages a cluster. Labels and field managers outlive their tools, so this goes by the
//! tool's own live object.

use serde_json::Value;

use super::edit::Edit;
use super::{Stall, Topic, View, any_version};
use crate::kinds::EKS_ANYWHERE;
use crate::model::{INSTANCE_LABEL, ObjectKey, UnitId};

const FLUX: (&str, &str) = ("kustomize.toolkit.fluxcd.io", "Kustomization");
const FLUX_HELM: (&str, &str) = ("helm.toolkit.fluxcd.io", "HelmRelease");
const ARGO: (&str, &str) = ("argoproj.io", "Application");
const EKSA: (&str, &str) = (EKS_ANYWHERE, "Cluster");

/// Whether objects of this kind are another tool's way of managing things.
pub fn is_custodian(key: &ObjectKey) -> bool {
    [FLUX, FLUX_HELM, ARGO, EKSA].iter().any(|(group, kind)| key.is(group, kind))
}

/// A tool's object that labels point to. Without a namespace it may be in any.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Lead<'a> {
    kind: (&'static str, &'static str),
    namespace: Option<&'a str>,
    name: &'a str,
}

/// What the other tool's object is, and how to make it let go.
pub(super) fn other_tool(view: &View<'_>, unit: &UnitId, edits: &[Edit<'_>]) -> Result<Option<String>, Stall> {
    let mut leads: Vec<_> = edits.iter().filter_map(|edit| edit.live.as_ref()).flat_map(leads).collect();
    if let UnitId::Cluster { name, .. } = unit {
        leads.push(Lead { kind: EKSA, namespace: None, name });
    }
    leads.sort_unstable();
    leads.dedup();
    view.require(&[], &leads.iter().map(|lead| any_version(lead.kind.0, lead.kind.1)).collect::<Vec<_>>())?;
    for Lead { kind, namespace, name } in leads {
        let named = view.all(Topic::named(kind.0, kind.1, name));
        for object in named.into_iter().filter(|object| namespace.is_none_or(|wanted| wanted == object.key.namespace)) {
            if let Some((tool, remedy)) = activity(kind, &object.value()) {
                return Ok(Some(format!("{tool} manages it through {}: {remedy}", object.key)));
            }
        }
    }
    Ok(None)
}

fn leads(object: &Value) -> Vec<Lead<'_>> {
    let (labels, annotations) = (&object["metadata"]["labels"], &object["metadata"]["annotations"]);
    let flux = [FLUX, FLUX_HELM].into_iter().filter_map(|kind| {
        let label = |part: &str| labels[format!("{}/{part}", kind.0)].as_str();
        Some(Lead { kind, namespace: label("namespace"), name: label("name")? })
    });
    let tracked = annotations["argocd.argoproj.io/tracking-id"].as_str().and_then(|id| id.split(':').next());
    let labelled = ["app.kubernetes.io/instance", "argocd.argoproj.io/instance"].map(|name| labels[name].as_str());
    // An Application outside Argo CD's own namespace is named `namespace_name`.
    let argo = labelled.into_iter().chain([tracked]).flatten().map(|text| match text.split_once('_') {
        Some((namespace, name)) => Lead { kind: ARGO, namespace: Some(namespace), name },
        None => Lead { kind: ARGO, namespace: None, name: text },
    });
    flux.chain(argo).collect()
}

fn activity(kind: (&str, &str), object: &Value) -> Option<(&'static str, &'static str)> {
    let automated = &object["spec"]["syncPolicy"]["automated"];
    match kind {
        EKSA => (object["metadata"]["annotations"]["anywhere.eks.amazonaws.com/paused"] != "true")
            .then_some(("EKS Anywhere", "pause that, and do not delete it")),
        ARGO => (automated.is_object() && automated["enabled"] != false)
            .then_some(("Argo CD", "turn its automated sync off")),
        _ => (object["spec"]["suspend"] != true).then_some(("Flux", "suspend that")),
    }
}

/// The other plumbline instance whose label the object has.
pub(super) fn other_instance<'v>(live: &'v Value, instance: &str) -> Option<&'v str> {
    live["metadata"]["labels"][INSTANCE_LABEL].as_str().filter(|label| *label != instance)
}
