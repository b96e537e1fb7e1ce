//! EKS Anywhere installs Cilium itself, and plumbline does not: a new cluster's nodes stay `NotReady` without an add-on.

use std::collections::HashMap;

use super::yaml::KeyCase;
use super::{Catalog, Unit, UnitKind};
use crate::model::{CLUSTER_NAME_LABEL, Problem, Selector};

/// One warning for all the EKS Anywhere clusters that no ClusterResourceSet or HelmChartProxy in git selects.
pub fn missing(catalog: &Catalog) -> Option<Problem> {
    let units: Vec<_> = catalog.ids().filter_map(|id| catalog.unit(id)).collect();
    let mut selectors = HashMap::<&str, Vec<Selector>>::new();
    for manifest in units.iter().flat_map(|unit| &unit.manifests) {
        let is = |kind| manifest.key.is("addons.cluster.x-k8s.io", kind);
        if is("ClusterResourceSet") || is("HelmChartProxy") {
            let selector = manifest.document.read_at::<Selector>("/spec/clusterSelector", KeyCase::Exact).ok();
            // A ClusterResourceSet with an empty selector selects nothing.
            let selector = selector.filter(|selector| is("HelmChartProxy") || selector.specificity() > 0);
            selectors.entry(&manifest.key.namespace).or_default().extend(selector);
        }
    }
    let is_selected = |unit: &Unit| {
        let mut labels = unit.labels.clone();
        labels.insert(CLUSTER_NAME_LABEL.into(), unit.id.name());
        selectors.get(unit.id.namespace()).into_iter().flatten().any(|selector| selector.matches(&labels))
    };
    let mut without = units.iter().filter(|unit| unit.kind == UnitKind::EksAnywhere && !is_selected(unit));
    let first = without.next()?;
    let others = match without.count() {
        0 => String::new(),
        count => format!(" (or {count} more)"),
    };
    let message = format!(
        "no ClusterResourceSet or HelmChartProxy in the namespace {} selects {}{others}, so as a new cluster it would \
         get no CNI; an adopted one keeps its own",
        first.id.namespace(),
        first.id.name()
    );
    Some(first.root.problem_at("/spec/clusterNetwork/cniConfig", message).into_warning())
}
