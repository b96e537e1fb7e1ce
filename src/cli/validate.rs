use std::collections::BTreeSet;
use std::io::Write as _;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use rayon::prelude::*;
use serde_json::json;

use super::{Output, OutputArgs, print_json, stdout};
use crate::model::{Offline, Problem, UnitId};
use crate::render::{missing_cni, render};
use crate::report::{problems, style};
use crate::source::{FilterArgs, Keys, read_paths};
use crate::spec::{Catalog, CatalogOptions, Unit};

/// Report every problem in specs and manifests, without a cluster
#[derive(clap::Args)]
pub struct Args {
    /// Files and folders, read as one repository
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let files = read_paths(&args.paths, &args.filter, Keys::None)?;
    let catalog = Catalog::of(CatalogOptions::default(), files.clone());
    let found = find_problems(&catalog);
    let (errors, warnings): (Vec<_>, Vec<_>) = found.iter().partition(|problem| problem.is_error());
    let clusters = catalog.ids().filter(|id| id.is_cluster()).count();
    let shared = catalog.ids().count() - clusters;

    if args.output.output == Output::Json {
        print_json(&json!({"clusters": clusters, "shared": shared, "errors": errors, "warnings": warnings}))?;
    } else {
        let mut out = stdout();
        problems::write(&found, &files, &mut out)?;
        let summary = format!(
            "{} and {}: {}, {}",
            style::count(clusters, "cluster"),
            style::count(shared, "shared manifest"),
            style::count(errors.len(), "error"),
            style::count(warnings.len(), "warning")
        );
        writeln!(out, "{}", style::paint(if errors.is_empty() { style::GOOD } else { style::BAD }, summary))?;
        out.flush()?;
    }
    Ok(if errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Sorted, each once.
fn find_problems(catalog: &Catalog) -> Vec<Problem> {
    let ids: Vec<&UnitId> = catalog.ids().collect();
    let of_unit = |unit: Arc<Unit>| {
        // A broken neighbour is reported itself, and must not hide this unit's own problems.
        let unit = Unit { unreadable: None, ..Unit::clone(&unit) };
        render(&unit, &Offline).map_or_else(|problems| problems, |rendered| rendered.warnings)
    };
    let mut found: BTreeSet<_> = ids.par_iter().filter_map(|id| catalog.unit(id)).flat_map_iter(of_unit).collect();
    found.extend(catalog.problems().into_iter().chain(catalog.unused()).chain(missing_cni(catalog)));
    Vec::from_iter(found)
}
