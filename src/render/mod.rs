//! From a unit to the objects that git wants. No I/O.

mod cni;
mod data;
mod eksa;
pub mod infrastructure;
pub mod kubekit;
pub mod manifests;
mod patch;

pub use cni::missing_cni;
pub use data::yaml_document;

use crate::model::{LiveInputs, Problem, Rendered};
use crate::spec::{Unit, UnitKind};

/// Fails with every problem of the unit, warnings included, if one of them is an error.
pub fn render(unit: &Unit, inputs: &dyn LiveInputs) -> Result<Rendered, Vec<Problem>> {
    let mut result = match unit.kind {
        UnitKind::EksAnywhere => eksa::render(unit, inputs),
        UnitKind::Manifests => manifests::render(unit),
        UnitKind::KubeKit => kubekit::render(unit, inputs),
    };
    let problems = match &mut result {
        Ok(rendered) => &mut rendered.warnings,
        Err(problems) => problems,
    };
    problems.extend(unit.problems.iter().chain(&unit.unreadable).cloned());
    problems.sort();
    problems.dedup();
    match result {
        Ok(rendered) if rendered.warnings.iter().any(Problem::is_error) => Err(rendered.warnings),
        other => other,
    }
}
