//! Commits while every type is listed again. The daemon runs behind the proxy, which can expire its watches.

use std::time::{Duration, Instant};

use anyhow::Result;
use plumbline_lab::fleet::{self, Mix};
use plumbline_lab::{Options, Proxy, User, wait_within};

use super::daemon::{MEMORY, PUSH};
use super::run::{FLAGS, LONGEST_REACTION, Run};
use super::{Bench, await_idle_machine, shapes};

pub fn measure(bench: &mut Bench) -> Result<()> {
    let specs = fleet::generate(bench.clusters, bench.args.seed, Mix::Everything);
    let (repo, lab) = (shapes::pushed(&fleet::repository(&specs))?, bench.management_cluster(Options::default())?);
    let (plumbline, url) = (bench.plumbline.clone().kubeconfig(lab.kubeconfig(User::Plumbline)?), repo.url());
    super::once(plumbline.command()?.args(["sync", "--repo", &url, "--bootstrap"]))?;
    let proxy = Proxy::start(&lab)?;
    let daemon = plumbline.clone().kubeconfig(&proxy.kubeconfig).daemon(&url, &FLAGS)?;
    let mut run = Run { daemon, plumbline, specs, fresh_count: 100, repo, lab };
    run.until_rest(|| run.wait_assessed().map(|()| Instant::now()))?;
    bench.column.record(&format!("{MEMORY} without machines, before a relist"), "MiB", run.peak_memory());

    let (slowest, took) = pushes_during_relist(&mut run, &proxy)?;
    bench.column.milliseconds("a relist", Ok(took));
    bench.column.milliseconds(&format!("{PUSH}, the slowest during it"), Ok(slowest));
    run.until_rest(|| Ok(Instant::now()))?;
    bench.column.record(&format!("{MEMORY} without machines, after it"), "MiB", run.peak_memory());
    Ok(())
}

/// Commits follow each other from the first new list until every watch is back. Gives the slowest, and the whole time.
fn pushes_during_relist(run: &mut Run, proxy: &Proxy) -> Result<(Duration, Duration)> {
    let last = run.specs.len() - 1;
    let mut commit = run.push_scaling(last)?;
    await_idle_machine();
    let (watches, start) = (proxy.open_watches(), Instant::now());
    proxy.expire_watches();
    wait_within(LONGEST_REACTION, "the relist begins", || {
        proxy.requests_at_rest().is_none() || proxy.open_watches() > 0
    })?;
    let mut slowest = run.poll_last_pool(&commit)?;
    while proxy.open_watches() < watches && start.elapsed() < LONGEST_REACTION * 5 {
        commit = run.push_scaling(last)?;
        slowest = slowest.max(run.poll_last_pool(&commit)?);
    }
    Ok((slowest, start.elapsed()))
}
