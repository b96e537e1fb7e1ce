//! Finds generated clusters that nothing in git would give a CNI. EKS Anywhere installs one; plumbline does not.

use std::collections::HashMap;

use crate::model::{CLUSTER_NAME_LABEL, Problem, Selector};
use crate::spec::eksa::CAPI_ADDONS;
use crate::spec::yaml::KeyCase;
use crate::spec::{Catalog, UnitKind};

/// A warning for each cluster that no ClusterResourceSet or HelmChartProxy selects. What one installs is not judged.
pub fn missing_cni(catalog: &Catalog) -> Vec<Problem> {
    let units: Vec<_> = catalog.ids().filter_map(|id| catalog.unit(id)).collect();
    // By namespace and the one cluster that they name, if any, so that a set for each cluster costs linear time.
    let mut selectors = HashMap::<_, Vec<Selector>>::new();
    for manifest in units.iter().flat_map(|unit| &unit.manifests) {
        let is_set = manifest.key.is(CAPI_ADDONS, "ClusterResourceSet");
        if !is_set && !manifest.key.is(CAPI_ADDONS, "HelmChartProxy") {
            continue;
        }
        let selector = manifest.document.read_at::<Selector>("/spec/clusterSelector", KeyCase::Exact).ok();
        // An empty selector means no cluster to a set, and every cluster to a proxy.
        if let Some(selector) = selector.filter(|selector| !is_set || *selector != Selector::default()) {
            let only = selector.match_labels.get(CLUSTER_NAME_LABEL).cloned();
            selectors.entry((manifest.key.namespace.as_str(), only)).or_default().push(selector);
        }
    }
    let clusters = units.iter().filter(|unit| unit.kind == UnitKind::EksAnywhere);
    let unselected = clusters.filter(|unit| {
        let mut labels = unit.labels.clone();
        labels.insert(CLUSTER_NAME_LABEL.into(), unit.id.name());
        let candidates = [None, Some(unit.id.name())].map(|only| selectors.get(&(unit.id.namespace(), only)));
        !candidates.into_iter().flatten().flatten().any(|selector| selector.matches(&labels))
    });
    let warnings = unselected.map(|unit| {
        let message = format!(
            "no ClusterResourceSet or HelmChartProxy in {} selects this cluster: if it is new, it gets no CNI, and \
             its nodes never become ready",
            unit.id.namespace()
        );
        unit.root.problem_at("/spec/clusterNetwork", message).into_warning()
    });
    warnings.collect()
}
