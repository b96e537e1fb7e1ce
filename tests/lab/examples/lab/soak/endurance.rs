//! The second part: one daemon takes thousands of commits, and must not grow.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use plumbline_lab::process::{command, run};
use plumbline_lab::wait_within;

use super::Soak;

const SAMPLES: usize = 20;
/// The daemon fetches each push before the next is made.
const COMMITS_A_PUSH: usize = 5;
/// One commit in so many changes a cluster. The others are fetched, parsed and planned, and then need no write.
const CHANGE_EVERY: usize = 20;
/// A clone may grow by 128 MiB before it is made anew, and the new one is then briefly beside it.
const LARGEST_CLONE: f64 = 160.0;
const STAGING: &str = "refs/soak/next";

/// A resource, and by how much it may exceed its early level.
struct Gauge {
    name: &'static str,
    slack: fn(f64) -> f64,
}

/// Threads and connections come in pools that grow and shrink with the load.
const GAUGES: [Gauge; 3] = [
    Gauge { name: "Memory, MiB", slack: |early| (early / 5.0).max(8.0) },
    Gauge { name: "Threads", slack: |_| 4.0 },
    Gauge { name: "Descriptors", slack: |_| 16.0 },
];

fn megabytes_on_disk(folder: &Path) -> Result<f64> {
    let usage = run(command("du")?.arg("-sk").arg(folder))?;
    Ok(usage.split_whitespace().next().unwrap_or_default().parse::<f64>()? / 1024.0)
}

impl Soak<'_> {
    pub fn endure(&mut self) -> Result<()> {
        let (start, batch) = (Instant::now(), self.args.commits.div_ceil(SAMPLES));
        if batch == 0 {
            return Ok(());
        }
        self.daemon.stop()?;
        self.keep_log()?;
        self.daemon = self.plumbline.daemon(&self.repo.url(), &[])?;
        self.converge()?;
        println!("\n## {} commits, {COMMITS_A_PUSH} to a push\n", batch * SAMPLES);
        println!("| Commits | {} | Clone, MiB |\n|---|---|---|---|---|", GAUGES.map(|gauge| gauge.name).join(" | "));
        let mut samples = Vec::new();
        for number in 1..=SAMPLES {
            for push in self.stage(batch)?.chunks(COMMITS_A_PUSH) {
                self.deliver(push.last().context("an empty push")?)?;
            }
            self.judge_writes()?;
            // A clone that is being replaced vanishes under `du`.
            let clone = wait_within(self.patience(), "the clone is measured", || {
                megabytes_on_disk(&self.daemon.cache_dir()).map(Some)
            })?;
            let memory = self.daemon.usage("VmRSS")? as f64 / 1024.0;
            let (threads, descriptors) = (self.daemon.usage("Threads")?, self.daemon.open_descriptors()?);
            println!("| {} | {memory:.0} | {threads} | {descriptors} | {clone:.0} |", number * batch);
            ensure!(clone <= LARGEST_CLONE, "the clone has grown to {clone:.0} MiB");
            samples.push([memory, threads as f64, descriptors as f64]);
        }
        self.converge()?;
        println!("\nThat took {:.0?}.\n", start.elapsed());
        self.print_counts();

        // The first quarter warms up. A leak raises the lowest value, and a busy moment does not.
        for (column, Gauge { name, slack }) in GAUGES.iter().enumerate() {
            let lowest = |quarter: usize| {
                let window = samples.iter().skip(quarter * SAMPLES / 4).take(SAMPLES / 4);
                window.map(|sample| sample[column]).fold(f64::INFINITY, f64::min)
            };
            let (early, late) = (lowest(1), lowest(3));
            ensure!(late <= early + slack(early), "{name}: grown from {early:.0} to {late:.0}");
        }
        Ok(())
    }

    fn origin(&self) -> Result<Command> {
        let mut git = command("git")?;
        git.current_dir(self.repo.origin());
        Ok(git)
    }

    /// Writes commits into the origin, ahead of `main`, and gives their ids. One git process makes them all.
    fn stage(&mut self, count: usize) -> Result<Vec<String>> {
        let mut git = self.origin()?.args(["fast-import", "--quiet"]).stdin(Stdio::piped()).spawn()?;
        let mut stream = BufWriter::new(git.stdin.take().context("git has no input")?);
        write!(stream, "reset {STAGING}\nfrom refs/heads/main^0\n\n")?;
        for number in 0..count {
            let commit = if number % CHANGE_EVERY == 0 { self.commits.change() } else { self.commits.comment() };
            self.note(&commit);
            writeln!(
                stream,
                "commit {STAGING}\ncommitter ops <ops@example.com> {} +0000",
                jiff::Timestamp::now().as_second()
            )?;
            writeln!(stream, "data {}\n{}", commit.kind.len(), commit.kind)?;
            writeln!(stream, "M 100644 inline {}\ndata {}\n{}", commit.spec.file(), commit.text.len(), commit.text)?;
        }
        drop(stream.into_inner()?);
        ensure!(git.wait()?.success(), "git fast-import failed");
        let ids = run(self.origin()?.args(["rev-list", "--reverse", &format!("main..{STAGING}")]))?;
        Ok(ids.lines().map(str::to_owned).collect())
    }

    fn deliver(&self, commit: &str) -> Result<()> {
        run(self.origin()?.args(["update-ref", "refs/heads/main", commit]))?;
        self.daemon.hook(commit)?;
        // Parsing a large fleet's metrics would take longer than the fetch.
        let label = format!("revision=\"{}", commit.get(..7).unwrap_or(commit));
        wait_within(self.patience(), "a push is fetched", || {
            self.daemon.get("/metrics").map(|(_, page)| page.contains(&label))
        })
    }
}
