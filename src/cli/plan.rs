use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::{EXIT_CHANGES, stdout};
use crate::engine::{Engine, EngineArgs, Purpose, Repository, plan_between};
use crate::live::{Api, KubeArgs};
use crate::model::FleetPlan;
use crate::report::plan::Format;
use crate::report::{self, Metrics};
use crate::source::{Keys, SourceArgs, read_paths, read_revision};

/// Show what a sync would do, and write nothing
#[derive(clap::Args)]
pub struct Args {
    /// A folder to read as it is on disk [default: the current one, unless --repo is given]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Compare with this revision of the folder instead of with the management cluster
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Exit with 2 when there are changes
    #[arg(long)]
    exit_code: bool,
    /// The form of the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT", hide_env = true)]
    output: Format,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    kube: KubeArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (options, filter) = (args.engine.catalog_options(&args.kube), &args.source.filter);
    let folder = args.folder.clone().unwrap_or_else(|| Path::new(&args.source.path).to_owned());
    let on_disk = |keys| read_paths(std::slice::from_ref(&folder), filter, keys);
    let plan = match &args.base {
        Some(base) => {
            let (base, head) = rayon::join(|| read_revision(&folder, base, filter, Keys::None), || on_disk(Keys::None));
            plan_between(options, base?, head?)
        }
        None if args.folder.is_none() && args.source.repo.is_some() => {
            live_plan(&args, Repository::follow(options, &args.source, None)?)?
        }
        None => live_plan(&args, Repository::of_files(options, on_disk(Keys::Decrypt)?))?,
    };
    report::plan::write(&plan, args.output, &mut stdout())?;
    let has_changes =
        !plan.policy.is_empty() || plan.clusters.iter().chain(&plan.shared).any(|unit| !unit.steps.is_empty());
    Ok(match () {
        () if !plan.errors.is_empty() => ExitCode::FAILURE,
        () if has_changes && args.exit_code => EXIT_CHANGES.into(),
        () => ExitCode::SUCCESS,
    })
}

fn live_plan(args: &Args, mut repository: Repository) -> anyhow::Result<FleetPlan> {
    super::block_on(async {
        let metrics = Metrics::new();
        let api = Api::connect(&args.kube, metrics.clone()).await?;
        Ok(Engine::new(Purpose::Plan, &args.engine, &args.kube, api, metrics, &mut repository, &mut ())
            .run()
            .await?
            .plan)
    })
}
