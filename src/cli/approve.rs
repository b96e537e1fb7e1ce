use std::{
    io::{self, Write as _},
    process::ExitCode,
};

use anyhow::{Context as _, bail, ensure};
use jiff::Timestamp;
use serde_json::json;

use super::{
    Output, OutputArgs,
    records::{self, ClusterRecord, Records, explain, has_code},
};
use crate::{
    live::KubeArgs,
    model::{Approval, CLUSTER_SYNC, HoldReason, Phase, Selector},
    report::{
        status,
        style::{self, STRONG, count, paint},
    },
};

/// The daemon may write a record's status while the user reads the plan.
const ATTEMPTS: usize = 5;

/// Release held plans, after showing them
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true).args(["cluster", "selector", "all"])))]
pub struct Args {
    /// NAME, or NAMESPACE/NAME where that is ambiguous
    #[arg(requires = "plan_id")]
    cluster: Option<String>,
    /// The id that `status` or `plan` shows
    plan_id: Option<String>,
    /// Every plan that awaits approval, of the clusters with these labels
    #[arg(short = 'l', long, hide_env = true)]
    selector: Option<Selector>,
    /// Every plan that awaits approval
    #[arg(long, hide_env = true)]
    all: bool,
    /// Also skip windows and waves (never the cap on rolling clusters)
    #[arg(long, hide_env = true)]
    now: bool,
    /// Do not ask
    #[arg(short, long, hide_env = true)]
    yes: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    kube: KubeArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    super::block_on(approve_chosen(&args))?;
    Ok(ExitCode::SUCCESS)
}

async fn approve_chosen(args: &Args) -> anyhow::Result<()> {
    let mut records = Records::connect(&args.kube).await?;
    let mut chosen = choose(&mut records, args).await?;
    chosen.retain(|record| record.status.standing_approval(&record.spec).is_none_or(|given| args.now && !given.now));
    let (mut out, is_text) = (super::stdout(), args.output.output == Output::Text);
    let plans = describe(&chosen);
    if is_text {
        write!(out, "{plans}")?;
        out.flush()?;
    }
    let mut results = Vec::new();
    if !chosen.is_empty() {
        let by = records.user().await?;
        if !args.yes {
            confirm(if is_text { "" } else { &plans }, &chosen, &by)?;
        }
        results = records::for_each(&chosen, |record| approve(&records, record, &by, args.now)).await;
    }

    let approved: Vec<_> = results.iter().filter(|(_, result)| result.is_ok()).map(|(record, _)| record).collect();
    if is_text {
        let waits = |record: &&&&ClusterRecord| record.status.holds.iter().any(|hold| !lifts(hold.reason, args.now));
        match (chosen.len(), approved.iter().filter(waits).count()) {
            (0, _) if args.cluster.is_some() => writeln!(out, "That plan is approved already.")?,
            (0, _) => writeln!(out, "Nothing awaits approval.")?,
            (_, 0) => writeln!(out, "Approved {}.", count(approved.len(), "plan"))?,
            (_, held) => writeln!(out, "Approved {}; other holds remain on {held}.", count(approved.len(), "plan"))?,
        }
        out.flush()?;
    } else {
        let entry = |record: &&ClusterRecord| {
            let (unit, status) = (record.unit(), &record.status);
            json!({"namespace": unit.namespace(), "name": unit.name(), "planId": status.plan_id, "machines": status.machines})
        };
        super::print_json(&json!({"approved": approved.into_iter().map(entry).collect::<Vec<_>>()}))?;
    }
    records::all_succeeded(&results)
}

async fn choose(records: &mut Records, args: &Args) -> anyhow::Result<Vec<ClusterRecord>> {
    if let (Some(name), Some(wanted)) = (&args.cluster, &args.plan_id) {
        let record = records.find(name).await?;
        let (unit, current) = (record.unit(), &record.status.plan_id);
        ensure!(!current.is_empty(), "{unit} has no plan that waits");
        ensure!(current == wanted, "the plan of {unit} is {current}, not {wanted}: `plumbline status` shows it");
        return Ok(vec![record]);
    }
    // An unset variable in `--selector "$WAVE"` must not release the whole fleet.
    ensure!(args.selector != Some(Selector::default()), "the selector is empty: --all approves every cluster");
    let mut all = records.list().await?.items;
    all.retain(|ClusterRecord { status, .. }| {
        let is_lifted = !status.plan_id.is_empty() && status.holds.iter().any(|hold| lifts(hold.reason, args.now));
        // Making a cluster again that was moved elsewhere puts two managers on its machines: that takes its name.
        is_lifted
            && !matches!(status.phase, Phase::Missing | Phase::Deleted)
            && args.selector.as_ref().is_none_or(|only| only.matches(&status.labels))
    });
    Ok(all)
}

fn lifts(reason: HoldReason, now: bool) -> bool {
    reason.awaits_approval() || now && matches!(reason, HoldReason::WindowClosed | HoldReason::WaveWaiting)
}

fn describe(chosen: &[ClusterRecord]) -> String {
    let describe = |record: &ClusterRecord| {
        let status = &record.status;
        let title = paint(STRONG, format!("{}  {}  plan {}", record.unit(), status.phase, status.plan_id));
        let why = if status.holds.is_empty() { format!("  {}\n", style::line(&status.message)) } else { String::new() };
        format!("{title}\n{}{why}\n", status::waiting(status))
    };
    chosen.iter().map(describe).collect()
}

fn confirm(preamble: &str, chosen: &[ClusterRecord], by: &str) -> anyhow::Result<()> {
    let machines = style::machines(chosen.iter().map(|record| record.status.machines).sum());
    let machines = machines.map(|machines| format!(" ({machines})")).unwrap_or_default();
    write!(io::stderr(), "{preamble}Approve {}{machines} as {}? [y/N] ", count(chosen.len(), "plan"), style::line(by))?;
    let mut answer = String::new();
    ensure!(io::stdin().read_line(&mut answer)? > 0, "got no answer, so nothing is approved: scripts pass --yes");
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing is approved");
    Ok(())
}

/// Approves what was shown, and nothing else: the write names the version of the record that was checked.
async fn approve(records: &Records, shown: &ClusterRecord, by: &str, now: bool) -> anyhow::Result<()> {
    let (name, plan) = (&shown.metadata.name, &shown.status);
    let approval = Approval { plan_id: plan.plan_id.clone(), by: by.into(), at: Timestamp::now(), now };
    let mut version = shown.metadata.resource_version.clone();
    for _ in 0..ATTEMPTS {
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"approval": approval}});
        match records.merge(CLUSTER_SYNC, name, patch).await {
            Err(error) if has_code(&error, 409) => {}
            result => return result.map_err(explain),
        }
        let ClusterRecord { metadata, status, .. } = records.cluster(name).await?.context("its record is gone")?;
        let grew = status.machines.replace > plan.machines.replace || status.machines.remove > plan.machines.remove;
        ensure!(
            status.plan_id == plan.plan_id && !grew,
            "its plan has changed since it was shown, and is not approved"
        );
        version = metadata.resource_version;
    }
    bail!("its record keeps changing: try again")
}
