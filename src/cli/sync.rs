use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, bail};
use serde_json::json;

use super::{Output, OutputArgs, print_json, stdout};
use crate::daemon::{DRAIN, elector, stop_signal};
use crate::engine::{Engine, EngineArgs, Observer, Purpose, Repository, Summary, UnitSummary};
use crate::live::lease::DEFAULT_DURATION;
use crate::live::{Api, KubeArgs};
use crate::model::{ClusterSyncStatus, Phase, UnitId};
use crate::report::progress::Progress;
use crate::report::{Metrics, style};
use crate::source::SourceArgs;

/// Write everything that is not waiting, once
#[derive(clap::Args)]
pub struct Args {
    /// Follow rollouts to their end
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    kube: KubeArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

impl Observer for Option<Progress> {
    fn status(&mut self, unit: &UnitId, status: &ClusterSyncStatus, (done, total): (u32, u32)) {
        self.iter_mut().for_each(|progress| progress.update(unit, status.phase, &status.message, done, total));
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut summary = super::block_on(sync(&args))?;
    summary.units.retain(|unit| unit.unit.is_cluster() || unit.writes > 0 || unit.phase != Phase::Synced);
    let has_failed = !summary.plan.errors.is_empty() || summary.units.iter().any(|unit| unit.phase == Phase::Failed);
    if args.output.output == Output::Json {
        let (clusters, shared): (Vec<_>, Vec<_>) = summary.units.iter().partition(|unit| unit.unit.is_cluster());
        print_json(
            &json!({"revision": summary.revision, "clusters": clusters, "shared": shared, "errors": summary.plan.errors}),
        )?;
    } else {
        print_text(&summary)?;
    }
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Takes the daemon's Lease, since two writers would each fill the cap.
async fn sync(args: &Args) -> anyhow::Result<Summary> {
    let mut stop = std::pin::pin!(stop_signal()?);
    let mut repository = Repository::follow(args.engine.catalog_options(&args.kube), &args.source, None)?;
    let metrics = Metrics::new();
    let api = Api::connect(&args.kube, metrics.clone()).await?;
    let elector = elector(&api, &args.kube);
    let leadership = tokio::select! {
        acquired = elector.try_acquire(DEFAULT_DURATION + Duration::from_secs(2)) => acquired?,
        () = &mut stop => bail!("interrupted"),
    };
    let mut progress = args.wait.then(Progress::new);
    let (purpose, api) = (Purpose::Sync { wait: args.wait }, api.leading(leadership.guard()));
    let mut engine = Engine::new(purpose, &args.engine, &args.kube, api, metrics, &mut repository, &mut progress);
    let result = tokio::select! {
        result = engine.run() => Some(result),
        () = leadership.lost() => Some(Err(anyhow::anyhow!("lost the Lease"))),
        () = &mut stop => None,
    };
    engine.finish(DRAIN).await;
    leadership.release().await;
    result.context("interrupted; the next sync carries on from here")?
}

fn print_text(summary: &Summary) -> std::io::Result<()> {
    let mut out = stdout();
    for UnitSummary { unit, phase, message, plan_id, holds, writes, .. } in &summary.units {
        if *writes == 0 && *phase == Phase::Synced {
            continue;
        }
        let written = if *writes == 0 { String::new() } else { format!(", {}", style::count(writes, "write")) };
        let why = if message.is_empty() { String::new() } else { format!(": {}", style::line(message)) };
        writeln!(
            out,
            "{} {}{written}{why}",
            style::line(&unit.to_string()),
            style::paint(style::of_phase(*phase), phase)
        )?;
        if holds.iter().any(|hold| hold.reason.awaits_approval()) && !plan_id.is_empty() {
            writeln!(out, "  to release it: {}", style::approve_command(unit, plan_id))?;
        }
    }
    let clusters = summary.units.iter().filter(|unit| unit.unit.is_cluster()).count();
    let writes: usize = summary.units.iter().map(|unit| unit.writes).sum();
    writeln!(out, "{}, {}.", style::count(clusters, "cluster"), style::count(writes, "write"))?;
    out.flush()?;
    let errors = summary.plan.errors.iter().map(ToString::to_string);
    let failed = summary
        .units
        .iter()
        .filter(|unit| unit.phase == Phase::Failed)
        .map(|unit| format!("{}: {}", unit.unit, unit.message));
    let lines: Vec<_> = if summary.plan.errors.is_empty() { failed.collect() } else { errors.collect() };
    let bad = style::BAD;
    lines.iter().try_for_each(|line| writeln!(anstream::stderr(), "{bad}error:{bad:#} {}", style::line(line)))
}
