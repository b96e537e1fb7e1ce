//! The benchmark. It judges from outside: by the clock, watches, the audit log and `/proc`.

mod chart;
mod commands;
mod daemon;
mod relist;
mod report;
mod run;
mod shapes;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use plumbline_lab::{Lab, Options, Plumbline, process, wait_within};

use self::report::{Column, Report};

/// A latency is the median of this many tries; a command gets fewer once it has used up [`TIME_PER_COMMAND`].
const TRIES: usize = 7;
const TIME_PER_COMMAND: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// Fleet sizes, in clusters
    #[arg(long, value_delimiter = ',', default_value = "1,100,1000,10000", value_parser = clap::value_parser!(u32).range(1..))]
    sizes: Vec<u32>,
    /// Decides each cluster's provider, pools and features
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The parts to run
    #[arg(long, value_delimiter = ',', default_value = "offline,daemon,relist,plain,hypershift")]
    parts: Vec<Part>,
    /// The largest fleet to give kubectl and kustomize, which take long
    #[arg(long, default_value_t = 1000, value_name = "CLUSTERS")]
    peers_up_to: usize,
    /// The size of the one large file, in MB
    #[arg(long, default_value_t = 20, value_name = "MB")]
    large_file: usize,
    /// Commits to add for the large-repository measure, at the last size
    #[arg(long, default_value_t = 50_000, value_name = "COMMITS")]
    history: usize,
    /// Unrelated files to add for it, in MB
    #[arg(long, default_value_t = 200, value_name = "MB")]
    unrelated: usize,
    /// Where results.json, results.md and chart.svg go
    #[arg(long, default_value = "target/bench", value_name = "DIR")]
    out: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// validate, render and plan --base
    Offline,
    /// The daemon, and the commands that talk to the cluster
    Daemon,
    /// Commits while every type is listed again
    Relist,
    /// Plain manifests, beside kubectl and kustomize
    Plain,
    Hypershift,
}

/// What a part needs to measure one fleet size.
struct Bench<'a> {
    plumbline: &'a Plumbline,
    args: &'a Args,
    clusters: usize,
    column: Column<'a>,
}

pub fn run(plumbline: &Plumbline, args: &Args) -> Result<()> {
    let mut report = Report::new(plumbline, args.seed)?;
    fs::create_dir_all(&args.out)?;
    for clusters in args.sizes.iter().map(|size| *size as usize) {
        for part in &args.parts {
            let mut bench = Bench { plumbline, args, clusters, column: report.column(clusters) };
            let outcome = match part {
                Part::Offline => commands::offline(&mut bench),
                Part::Daemon => daemon::measure(&mut bench),
                Part::Relist => relist::measure(&mut bench),
                Part::Plain => commands::plain(&mut bench),
                Part::Hypershift => commands::hypershift(&mut bench),
            };
            if let Err(error) = outcome {
                bench.column.fail(&format!("{part:?}"), &error);
            }
            // After each part, so that an interrupted run leaves what it has.
            fs::write(args.out.join("results.json"), serde_json::to_string_pretty(&report)?)?;
            fs::write(args.out.join("results.md"), report.markdown())?;
            fs::write(args.out.join("chart.svg"), chart::draw(&report))?;
        }
    }
    println!("{}\nWritten to {}", report.markdown(), args.out.display());
    ensure!(report.failures.is_empty(), "{} measures failed", report.failures.len());
    Ok(())
}

impl Bench<'_> {
    fn is_last_size(&self) -> bool {
        self.args.sizes.last().is_some_and(|size| *size as usize == self.clusters)
    }

    fn management_cluster(&self, options: Options) -> Result<Lab> {
        let lab = crate::management_cluster(self.plumbline, options.brief_audit())?;
        // For 5 s after a CRD is established, the API server delays each create of its kind by 2 s.
        std::thread::sleep(Duration::from_secs(5));
        Ok(lab)
    }

    fn time(&mut self, measure: &str, plumbline: &Plumbline, arguments: &[&str]) {
        self.column
            .milliseconds(measure, plumbline.command().and_then(|mut command| repeated(command.args(arguments))));
    }

    /// For a command that changes things.
    fn time_once(&mut self, measure: &str, plumbline: &Plumbline, arguments: &[&str]) {
        self.column.milliseconds(measure, plumbline.command().and_then(|mut command| once(command.args(arguments))));
    }
}

/// After a large list the API server collects garbage for seconds, on the cores that the next measure needs.
fn await_idle_machine() {
    let busy_ticks = || -> Option<u64> {
        let stat = fs::read_to_string("/proc/stat").ok()?;
        stat.split_whitespace().skip(1).take(3).map(|ticks| ticks.parse::<u64>().ok()).sum()
    };
    // A machine that is never idle is measured as it is, and the figures of a debug build mean nothing.
    static FAILURES_IN_A_ROW: AtomicU32 = AtomicU32::new(0);
    if cfg!(debug_assertions) || FAILURES_IN_A_ROW.fetch_add(1, Ordering::Relaxed) >= 3 {
        return;
    }
    let is_idle = || {
        let before = busy_ticks();
        std::thread::sleep(Duration::from_millis(100));
        busy_ticks() <= before.map(|before| before + 3)
    };
    if wait_within(Duration::from_secs(20), "the machine is idle", is_idle).is_ok() {
        FAILURES_IN_A_ROW.store(0, Ordering::Relaxed);
    }
}

fn once(command: &mut Command) -> Result<Duration> {
    await_idle_machine();
    let start = Instant::now();
    process::run(command.stdout(Stdio::null()))?;
    Ok(start.elapsed())
}

fn repeated(command: &mut Command) -> Result<Duration> {
    let mut times = Vec::new();
    while times.len() < TRIES && times.iter().sum::<Duration>() < TIME_PER_COMMAND {
        times.push(once(command)?);
    }
    Ok(median(times))
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times.get(times.len() / 2).copied().unwrap_or_default()
}
