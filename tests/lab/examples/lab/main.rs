//! `make demo`, `make bench` and `make soak`.
//!
//! This is an example target, not a binary, so that `cargo install --git` finds one program in the repository.

mod bench;
mod demo;
mod soak;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};
use plumbline_lab::{Lab, Options, Plumbline, fleet};

/// Runs plumbline against a real API server on this machine.
#[derive(Parser)]
#[command(name = "lab")]
struct Args {
    /// The plumbline binary
    #[arg(long, value_name = "FILE")]
    plumbline: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Create three clusters from a commit, roll one, and repair a hand edit
    Demo(demo::Args),
    /// Time the daemon and every command on generated fleets
    Bench(bench::Args),
    /// Run a fleet through commits, hand edits, crashes and outages, and judge every write
    Soak(soak::Args),
}

fn main() -> Result<()> {
    let args = Args::parse();
    let binary = std::path::absolute(args.plumbline)?;
    match args.command {
        Command::Demo(args) => demo::run(&binary, &args),
        Command::Soak(args) => soak::run(&Plumbline::new(binary), &args),
        Command::Bench(args) => bench::run(&Plumbline::new(binary), &args),
    }
}

/// A new server with plumbline's CRDs and the sample credentials.
fn management_cluster(plumbline: &Plumbline, options: Options) -> Result<Lab> {
    let lab = options.crds(plumbline.crds()?).fresh()?;
    for secret in fleet::credentials(fleet::PASSWORD) {
        lab.api.apply(&secret)?;
    }
    Ok(lab)
}
