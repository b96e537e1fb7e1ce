//! The command line. Each command is a file with `Args` and `fn run(Args) -> anyhow::Result<ExitCode>`.
//!
//! Every long flag is also a `PLUMBLINE_*` variable and a key of the `--config` file: see `settings`.

mod approve;
mod completions;
mod crds;
mod import;
mod init;
mod logging;
mod output;
mod plan;
mod records;
mod render;
mod run;
mod schema;
mod settings;
mod status;
mod suspend;
mod sync;
mod validate;

use std::{io::Write as _, path::PathBuf, process::ExitCode};

use anyhow::Context as _;
use clap::{CommandFactory as _, FromArgMatches as _, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use output::{Output, OutputArgs, Stdout, print_json, stdout};

use crate::report::style;

/// The exit code of `plan --exit-code` when there are changes. Nothing else uses it, not even a usage error.
pub const EXIT_CHANGES: u8 = 2;

/// Keeps a fleet of Kubernetes clusters equal to a git repository
#[derive(Parser)]
#[command(name = "plumbline", version, after_help = settings::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// A YAML file of settings, keyed by flag name
    #[arg(long, global = true, value_name = "FILE", help_heading = "Global options")]
    config: Option<PathBuf>,
    #[command(flatten)]
    logging: logging::LogArgs,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one value in a process")]
enum Command {
    Run(run::Args),
    Sync(sync::Args),
    Plan(plan::Args),
    Render(render::Args),
    Validate(validate::Args),
    Init(init::Args),
    Status(status::Args),
    Approve(approve::Args),
    Suspend(suspend::Args),
    Resume(suspend::ResumeArgs),
    Import(import::Args),
    Crds(crds::Args),
    Schema(schema::Args),
    Completions(completions::Args),
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => run::run(args),
            Self::Sync(args) => sync::run(args),
            Self::Plan(args) => plan::run(args),
            Self::Render(args) => render::run(args),
            Self::Validate(args) => validate::run(args),
            Self::Init(args) => init::run(args),
            Self::Status(args) => status::run(args),
            Self::Approve(args) => approve::run(args),
            Self::Suspend(args) => suspend::run(args),
            Self::Resume(args) => suspend::resume(args),
            Self::Import(args) => import::run(args),
            Self::Crds(args) => crds::run(args),
            Self::Schema(args) => schema::run(args),
            Self::Completions(args) => completions::run(args),
        }
    }
}

pub fn main() -> ExitCode {
    let error = match start() {
        Ok(code) => return code,
        Err(error) => error,
    };
    // With stderr closed there is nobody left to tell.
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        let _ = usage.print();
        return if usage.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
    }
    if logging::is_json() {
        tracing::error!("{error:#}");
    } else {
        let (bad, message) = (style::BAD, format!("{error:#}"));
        let _ = writeln!(anstream::stderr(), "{bad}error:{bad:#} {}", style::lines(&message));
    }
    ExitCode::FAILURE
}

fn start() -> anyhow::Result<ExitCode> {
    let variables = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value))).collect();
    let matches = settings::resolve(Cli::command(), std::env::args_os().collect(), &variables)?;
    let cli = Cli::from_arg_matches(&matches)?;
    cli.logging.install();
    style::set_colored(anstream::AutoStream::choice(&std::io::stdout()) != anstream::ColorChoice::Never);
    cli.command.run()
}

/// Runs the part of a command that talks to a server. Offline commands start no runtime.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    // Each credentials Secret has a connection of its own, and a container's soft limit may be 1,024 descriptors.
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let result = runtime.block_on(work);
    // A blocking task that hangs, such as a fetch, must not keep the process alive.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_tree_is_consistent() {
        Cli::command().debug_assert();
    }
}
