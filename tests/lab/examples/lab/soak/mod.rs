//! One daemon and one fleet under commits, hand edits and faults. See docs/soak.md.

mod commits;
mod disk;
mod endurance;
mod faults;
mod judge;
mod live;
mod token;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use fastrand::Rng;
use plumbline_lab::fleet::{self, Mix};
use plumbline_lab::{Daemon, Lab, Mark, Options, Plumbline, Proxy, Repo, Simulator, Stall, items, wait_within};
use serde_json::json;

use self::commits::{Commit, Commits};
use self::disk::Disk;
use self::faults::Outage;
use self::judge::Judge;
use self::token::Token;

const COMMITS_A_ROUND: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Chooses the fleet, the commits, the hand edits and the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u16).range(8..))]
    clusters: u16,
    /// The Fleet's maxRolling
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    cap: u16,
    /// How often the daemon is killed
    #[arg(long, default_value_t = 100)]
    kills: usize,
    /// How often each other fault happens
    #[arg(long, default_value_t = 2)]
    outages: usize,
    /// How many commits one daemon takes afterwards, while its resources are measured
    #[arg(long, default_value_t = 10_000)]
    commits: usize,
    /// The daemon's --lease-duration while it is being killed. No write may take longer than two thirds of it
    #[arg(long, default_value = "3s", value_name = "DURATION")]
    lease: String,
    /// Seconds until a wait fails
    #[arg(long, default_value_t = 600)]
    patience: u64,
    /// Where the daemon's log and its requests are left
    #[arg(long, default_value = "target/soak", value_name = "FOLDER")]
    out: PathBuf,
}

/// The fields are in the order of dropping: the daemon goes before its disk, and the servers go last.
struct Soak<'a> {
    args: &'a Args,
    daemon: Daemon,
    plumbline: Plumbline,
    random: Rng,
    commits: Commits,
    judge: Judge,
    /// How far the audit log has been judged.
    judged: Mark,
    /// How often each thing has happened.
    counts: BTreeMap<String, usize>,
    hand_edits: usize,
    sim: Simulator,
    disk: Disk,
    token: Token,
    proxy: Proxy,
    repo: Repo,
    lab: Lab,
}

pub fn run(plumbline: &Plumbline, args: &Args) -> Result<()> {
    disk::enter_own_mount_namespace()?;
    std::fs::create_dir_all(&args.out)?;
    let mut soak = Soak::start(plumbline, args)?;
    let result = soak.survive().and_then(|()| soak.endure());
    soak.keep_log()?;
    result.with_context(|| format!("seed {} failed; the logs are in {}", args.seed, args.out.display()))
}

impl<'a> Soak<'a> {
    fn start(plumbline: &Plumbline, args: &'a Args) -> Result<Self> {
        let specs = fleet::generate(args.clusters.into(), args.seed, Mix::Everything);
        let (lab, repo, disk) =
            (crate::management_cluster(plumbline, Options::default())?, Repo::new()?, Disk::mount()?);
        repo.write_all(&fleet::repository(&specs))?;
        repo.write(fleet::POLICY_FILE, fleet::policy(json!({"maxRolling": args.cap})))?;
        repo.push("Add the fleet")?;
        let mut judge = Judge::new(&args.out.join("writes.jsonl"))?;
        specs.iter().for_each(|spec| judge.ask(spec));

        let (proxy, token, judged) = (Proxy::start(&lab)?, Token::issue(&lab)?, lab.audit.mark()?);
        let plumbline = plumbline.clone().kubeconfig(token.kubeconfig(&proxy.url())?);
        let cache = format!("--cache-dir={}", disk.path().display());
        let flags = ["--bootstrap", "--lease-duration", &args.lease, "--poll-interval=1s", &cache];
        let (mut random, sim) = (Rng::with_seed(args.seed), Simulator::start(&lab.api));
        let (daemon, commits) = (plumbline.daemon(&repo.url(), &flags)?, Commits::new(specs, random.fork()));
        let (counts, hand_edits) = Default::default();
        Ok(Self {
            args,
            daemon,
            plumbline,
            random,
            commits,
            judge,
            judged,
            counts,
            hand_edits,
            sim,
            disk,
            token,
            proxy,
            repo,
            lab,
        })
    }

    /// The first part: crashes and outages, in an order that the seed gives.
    fn survive(&mut self) -> Result<()> {
        let start = Instant::now();
        self.converge()?;
        eprintln!("{:4.0?}  {} clusters are up", start.elapsed(), self.args.clusters);
        let outages = Outage::ALL.repeat(self.args.outages).into_iter().map(Some);
        let mut rounds: Vec<_> = outages.chain(vec![None; self.args.kills]).collect();
        self.random.shuffle(&mut rounds);
        let mut recoveries = BTreeMap::<_, Duration>::new();
        for (number, outage) in rounds.iter().enumerate() {
            // Rollouts that end at once would never fill the cap.
            self.sim.release_all();
            if self.random.bool() {
                self.sim.stall(Stall::everything());
            }
            match outage {
                Some(outage) => {
                    let took = self.suffer(*outage).with_context(|| outage.name())?;
                    recoveries.entry(outage.name()).and_modify(|most| *most = took.max(*most)).or_insert(took);
                }
                None => self.crash()?,
            }
            self.judge_writes()?;
            let name = outage.map_or("SIGKILL", Outage::name);
            self.count(format!("fault: {name}"));
            eprintln!("{:4.0?}  {}/{}: {name}", start.elapsed(), number + 1, rounds.len());
        }
        self.sim.release_all();
        while let Some(fix) = self.commits.fix() {
            self.push(&fix)?;
        }
        self.converge()?;
        self.verify_rest()?;

        println!("## Faults: {} clusters, seed {}, {:.0?}\n", self.args.clusters, self.args.seed, start.elapsed());
        self.print_counts();
        println!("| After | Longest time until a new commit was applied |\n|---|---|");
        recoveries.iter().for_each(|(name, took)| println!("| {name} | {:.1} s |", took.as_secs_f64()));
        Ok(())
    }

    /// What people do meanwhile.
    fn work(&mut self) -> Result<()> {
        for _ in 0..COMMITS_A_ROUND {
            let commit = self.commits.any();
            self.push(&commit)?;
        }
        Ok(())
    }

    fn push(&mut self, commit: &Commit) -> Result<()> {
        self.note(commit);
        self.repo.write(&commit.spec.file(), &commit.text)?;
        let id = self.repo.push(commit.kind)?;
        // A daemon that is down finds the commit when it is back.
        let _ = self.daemon.hook(&id);
        Ok(())
    }

    fn note(&mut self, commit: &Commit) {
        self.judge.ask(&commit.spec);
        self.count(format!("commit: {}", commit.kind));
    }

    fn count(&mut self, what: String) {
        *self.counts.entry(what).or_default() += 1;
    }

    fn print_counts(&mut self) {
        println!("| What | Count |\n|---|---|");
        for (what, count) in std::mem::take(&mut self.counts) {
            println!("| {what} | {count} |");
        }
        println!("| most clusters rolling at once, of {} | {} |\n", self.args.cap, self.sim.most_rolling().len());
    }

    fn patience(&self) -> Duration {
        Duration::from_secs(self.args.patience)
    }

    /// Judges what the audit log has gained, and gives the number of writes to clusters in it.
    fn judge_writes(&mut self) -> Result<usize> {
        let mut writes = 0;
        for request in self.lab.audit.drain(&mut self.judged)? {
            if let Some(kind) = self.judge.hear(&request).with_context(|| format!("{request}: {}", request.body))? {
                self.count(format!("write: {kind}"));
                writes += 1;
            }
        }
        let rolling = self.sim.most_rolling();
        ensure!(rolling.len() <= self.args.cap.into(), "more clusters than the cap rolled at once: {rolling:?}");
        ensure!(self.daemon.exit_status().is_none(), "the daemon ended by itself:\n{}", self.daemon.log_tail());
        Ok(writes)
    }

    /// Waits until the management cluster is what the last commit asks for.
    fn converge(&mut self) -> Result<()> {
        let deadline = Instant::now() + self.patience();
        loop {
            let differences = live::differences(&self.lab.api, self.commits.specs(), self.all_synced())?;
            self.judge_writes()?;
            if differences.is_empty() {
                return self.judge.confirm(&self.sim.replaced());
            }
            ensure!(Instant::now() < deadline, "the fleet does not converge:\n{}", differences.join("\n"));
            std::thread::sleep(Duration::from_secs(1));
        }
    }

    /// Whether the daemon itself thinks so.
    fn all_synced(&self) -> bool {
        let synced = self.daemon.metrics().map(|all| all.sum("plumbline_cluster_phase", &[("phase", "Synced")]));
        synced.is_ok_and(|synced| synced == f64::from(self.args.clusters))
    }

    /// A process that remembers nothing must find nothing to do.
    fn verify_rest(&mut self) -> Result<()> {
        let plan = self.plumbline.run(&["plan", "--repo", &self.repo.url(), "-o", "json"])?.success()?.json()?;
        ensure!(items(&plan["clusters"]).is_empty(), "a converged fleet has a plan: {plan:#}");
        self.daemon.restart()?;
        wait_within(self.patience(), "a new daemon finds every cluster Synced", || self.all_synced())?;
        ensure!(self.judge_writes()? == 0, "a restart wrote to a converged fleet");
        Ok(())
    }

    fn keep_log(&self) -> Result<()> {
        let name = format!("plumbline-{}.log", self.daemon.id());
        Ok(std::fs::copy(self.daemon.log_file(), self.args.out.join(name)).map(drop)?)
    }
}
