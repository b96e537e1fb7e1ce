use std::process::ExitCode;

use super::OutputArgs;
use crate::report::records;

/// Print plumbline's CustomResourceDefinitions
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    super::output::print_manifests(&records::crds(), args.output.output)?;
    Ok(ExitCode::SUCCESS)
}
