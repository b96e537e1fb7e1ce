//! `suspend` and `resume`.

use std::{io::Write as _, process::ExitCode};

use anyhow::Context as _;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::records::{self, FleetRecord, Records, explain};
use crate::{
    live::KubeArgs,
    model::{CLUSTER_SYNC, FLEET_SYNC, Suspension},
    report::{status, style},
};

/// Stop plumbline's writes; drift is still reported
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Why, for whoever finds it suspended
    #[arg(long, default_value = "", hide_default_value = true, hide_env = true)]
    reason: String,
    /// Resume after this long, as in 90m or 48h
    #[arg(long = "for", value_name = "DURATION", value_parser = duration, hide_env = true)]
    duration: Option<SignedDuration>,
    #[command(flatten)]
    kube: KubeArgs,
}

/// Lift a suspension
#[derive(clap::Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    kube: KubeArgs,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// NAME, or NAMESPACE/NAME where that is ambiguous
    cluster: Option<String>,
    /// The whole fleet of this instance
    #[arg(long, hide_env = true)]
    all: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    say(super::block_on(async {
        let mut records = Records::connect(&args.kube).await?;
        let (kind, name, what) = match &args.which.cluster {
            Some(cluster) => {
                let record = records.find(cluster).await?;
                (CLUSTER_SYNC, record.metadata.name.clone(), record.unit().to_string())
            }
            None => (FLEET_SYNC, running_fleet(&records).await?.metadata.name, "The whole fleet".into()),
        };
        let at = Timestamp::now();
        let until = args.duration.map(|duration| at.checked_add(duration)).transpose().context("--for is too long")?;
        let suspension = Suspension { by: records.user().await?, at, reason: args.reason, until };
        let mut fields = json!(suspension);
        // Spelled out even when null, or the end of an earlier suspension would survive the merge.
        fields["until"] = json!(until);
        set_suspension(&records, kind, &name, fields).await?;
        Ok(format!("{what} is suspended {}", status::suspension(&suspension)))
    })?)
}

pub fn resume(args: ResumeArgs) -> anyhow::Result<ExitCode> {
    say(super::block_on(async {
        let mut records = Records::connect(&args.kube).await?;
        match &args.which.cluster {
            Some(cluster) => resume_one(&mut records, cluster).await,
            None => resume_all(&records).await,
        }
    })?)
}

async fn resume_one(records: &mut Records, cluster: &str) -> anyhow::Result<String> {
    let record = records.find(cluster).await?;
    let unit = record.unit();
    if record.spec.suspension.is_some() {
        set_suspension(records, CLUSTER_SYNC, &record.metadata.name, Value::Null).await?;
    }
    let fleet_wide = records.fleet().await?.and_then(|fleet| fleet.spec.suspension);
    if let Some(suspension) = fleet_wide.filter(|suspension| suspension.is_active(Timestamp::now())) {
        let how = status::suspension(&suspension);
        anyhow::bail!("{unit} stays suspended with the whole fleet ({how}): `plumbline resume --all` lifts that");
    }
    Ok(format!("{unit} {}.", if record.spec.suspension.is_some() { "is resumed" } else { "was not suspended" }))
}

async fn resume_all(records: &Records) -> anyhow::Result<String> {
    let fleet = running_fleet(records).await?;
    let mut clusters = records.list().await?.items;
    clusters.retain(|record| record.spec.suspension.is_some());
    let results = records::for_each(&clusters, |record| {
        set_suspension(records, CLUSTER_SYNC, &record.metadata.name, Value::Null)
    });
    records::all_succeeded(&results.await)?;
    if fleet.spec.suspension.is_some() {
        set_suspension(records, FLEET_SYNC, &fleet.metadata.name, Value::Null).await?;
    }
    Ok(match (fleet.spec.suspension, clusters.len()) {
        (None, 0) => "Nothing was suspended.".into(),
        (Some(_), 0) => "Resumed the fleet.".into(),
        (None, lifted) => format!("Resumed {}.", style::count(lifted, "cluster")),
        (Some(_), lifted) => format!("Resumed the fleet, and {} suspended by name.", style::count(lifted, "cluster")),
    })
}

/// A mistyped instance or namespace must fail: whoever suspends a fleet goes on to rely on it.
async fn running_fleet(records: &Records) -> anyhow::Result<FleetRecord> {
    let Records { instance, namespace, .. } = records;
    records.fleet().await?.with_context(|| format!("no instance {instance} has run in namespace {namespace}"))
}

async fn set_suspension(records: &Records, kind: &str, name: &str, suspension: Value) -> anyhow::Result<()> {
    records.merge(kind, name, json!({"spec": {"suspension": suspension}})).await.map_err(explain)
}

fn say(sentence: String) -> anyhow::Result<ExitCode> {
    let mut out = super::stdout();
    writeln!(out, "{}", style::line(&sentence))?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn duration(text: &str) -> Result<SignedDuration, String> {
    Some(crate::spec::parse_duration(text)?).filter(SignedDuration::is_positive).ok_or_else(|| "it is zero".into())
}
