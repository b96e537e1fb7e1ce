use std::process::ExitCode;

use crate::daemon::{self, DaemonArgs};
use crate::engine::EngineArgs;
use crate::live::KubeArgs;
use crate::source::SourceArgs;

/// Keep the fleet equal to git: the daemon
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    kube: KubeArgs,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    daemon: DaemonArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    super::block_on(daemon::run(&args.daemon, &args.source, &args.kube, &args.engine))?;
    Ok(ExitCode::SUCCESS)
}
