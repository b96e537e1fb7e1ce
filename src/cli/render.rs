use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use rayon::prelude::*;
use serde_json::Value;

use super::{Output, OutputArgs, stdout};
use crate::model::{Desired, Offline, Problem, Secrets, mask_whole};
use crate::render::{infrastructure, render, yaml_document};
use crate::report::problems;
use crate::source::{FilterArgs, Keys, read_paths};
use crate::spec::{Catalog, CatalogOptions, Unit};

/// Print the objects that the specs stand for, offline and with Secret values masked
#[derive(clap::Args)]
pub struct Args {
    /// Files or folders
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

/// Prints nothing if there is an error, so that a pipe never takes a part of the fleet for the whole.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let files = read_paths(&args.paths, &args.filter, Keys::None)?;
    let catalog = Catalog::of(CatalogOptions::default(), files.clone());
    let mut units: Vec<_> = catalog.ids().filter_map(|id| catalog.unit(id)).collect();
    // Namespaces and other shared manifests come before the clusters that need them.
    units.sort_by(|a, b| (a.id.is_cluster(), &a.id).cmp(&(b.id.is_cluster(), &b.id)));
    let output = args.output.output;
    let results: Vec<_> = units.par_iter().map(|unit| documents(unit, output)).collect();

    let mut errors = catalog.problems();
    errors.extend(results.iter().filter_map(|result| result.as_ref().err()).flatten().cloned());
    errors.retain(Problem::is_error);
    errors.sort();
    errors.dedup();
    if !errors.is_empty() {
        problems::write(&errors, &files, &mut anstream::stderr())?;
        return Ok(ExitCode::FAILURE);
    }

    let (open, separator, close) = if output == Output::Json { ("[\n", ",\n", "\n]\n") } else { ("", "", "") };
    let mut out = stdout();
    out.write_all(open.as_bytes())?;
    for (index, text) in results.iter().flatten().flatten().enumerate() {
        write!(out, "{}{text}", if index == 0 { "" } else { separator })?;
    }
    out.write_all(close.as_bytes())?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn documents(unit: &Unit, output: Output) -> Result<Vec<String>, Vec<Problem>> {
    let rendered = render(unit, &Offline)?;
    // The status is not applied, so it is only in the document.
    let hosts = unit.manifests.iter().filter(|manifest| infrastructure::has_guest(&manifest.key));
    let guests = hosts.filter_map(|manifest| {
        let guest = Desired::new(infrastructure::derive(&manifest.document.value())?)?;
        Some(Desired { sensitive: manifest.document.is_sensitive(), ..guest })
    });
    let objects = rendered.objects.into_iter().chain(guests).map(|object| masked(object, &rendered.secrets));
    let entries = objects.chain(rendered.vms.map(|vms| vms.configuration));
    let text = |entry: Value| match output {
        Output::Json => serde_json::to_string_pretty(&entry).unwrap_or_default(),
        Output::Text => yaml_document(&entry),
    };
    Ok(entries.map(text).collect())
}

fn masked(Desired { mut body, sensitive, .. }: Desired, secrets: &Secrets) -> Value {
    if sensitive {
        let fields = body.as_object_mut().into_iter().flatten();
        let is_identity = |name: &str| matches!(name, "apiVersion" | "kind" | "metadata");
        fields.filter(|(name, _)| !is_identity(name)).for_each(|(_, value)| mask_whole(value));
    }
    secrets.mask_object(&mut body);
    body
}
