//! Leader election on a real API server.

use std::{path::Path, time::Duration};

use anyhow::Result;
use futures::FutureExt as _;
use plumbline::live::{
    KubeArgs,
    lease::{Elector, Leadership},
};
use plumbline_lab::{Daemon, Proxy, RECORDS_NAMESPACE};
use tokio::{runtime::Runtime, task::JoinHandle};

use crate::support::*;

const LEASE: &str = "plumbline-system/plumbline-default";
/// So long that a test which waited for it to run out would fail.
const LONG: u64 = 3600;

fn elector(runtime: &Runtime, kubeconfig: &Path, seconds: u64) -> Result<Elector> {
    let (namespace, instance) = (RECORDS_NAMESPACE.to_owned(), "default".to_owned());
    let args = KubeArgs { kubeconfig: Some(kubeconfig.into()), context: None, namespace, instance };
    let client = runtime.block_on(async { anyhow::Ok(kube::Client::try_from(args.config().await?)?) })?;
    Ok(Elector::new(client, &args.namespace, &args.instance, "replica").with_duration(Duration::from_secs(seconds)))
}

fn campaign(runtime: &Runtime, elector: &Elector) -> JoinHandle<Leadership> {
    let elector = elector.clone();
    runtime.spawn(async move { elector.acquire().await })
}

fn winner(campaigns: &mut Vec<JoinHandle<Leadership>>) -> Result<Leadership> {
    let index = wait_until("a leader", || campaigns.iter().position(JoinHandle::is_finished))?;
    Ok(futures::executor::block_on(campaigns.remove(index))?)
}

#[test]
fn of_many_candidates_one_leads_and_each_release_hands_over_to_one() -> Result<()> {
    let (lab, runtime) = (Lab::lease()?, Runtime::new()?);
    let kubeconfig = lab.kubeconfig(User::Plumbline)?;
    let electors: Vec<_> = (0..5).map(|_| elector(&runtime, &kubeconfig, LONG)).collect::<Result<_>>()?;
    let mut campaigns: Vec<_> = electors.iter().map(|elector| campaign(&runtime, elector)).collect();
    for transitions in 0..5 {
        let leader = winner(&mut campaigns)?;
        assert_eq!(lab.api.get("Lease", LEASE)?["spec"]["leaseTransitions"], transitions);
        assert!(leader.guard().remaining().is_some() && !campaigns.iter().any(JoinHandle::is_finished));
        runtime.block_on(leader.release());
        assert_eq!(leader.guard().remaining(), None);
    }
    Ok(())
}

#[test]
fn a_leader_that_is_cut_off_stops_before_the_standby_starts() -> Result<()> {
    let (lab, runtime) = (Lab::lease()?, Runtime::new()?);
    let proxy = Proxy::start(&lab)?;
    let leader = runtime.block_on(elector(&runtime, &proxy.kubeconfig, 6)?.acquire());
    let mut standby = vec![campaign(&runtime, &elector(&runtime, &lab.kubeconfig(User::Plumbline)?, 6)?)];
    let renewals = lab.api.watch("Lease")?.take(7).count();
    assert!(renewals == 7 && leader.guard().remaining().is_some() && !standby[0].is_finished());

    let cut = proxy.inject(Fault::Status(500), |_| true);
    let successor = winner(&mut standby)?;
    assert!(leader.lost().now_or_never().is_some() && leader.guard().remaining().is_none());
    drop(cut);
    runtime.block_on(leader.release());
    assert!(
        lab.api.get("Lease", LEASE)?["spec"]["holderIdentity"].is_string() && successor.guard().remaining().is_some()
    );
    Ok(())
}

#[test]
fn the_guard_runs_out_while_nothing_in_the_process_runs() -> Result<()> {
    let (lab, frozen) = (Lab::lease()?, Runtime::new()?);
    let elector = elector(&frozen, &lab.kubeconfig(User::Plumbline)?, 3)?;
    let idle = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let leader = idle.block_on(elector.acquire());
    wait_until("the guard's end", || leader.guard().remaining().is_none())?;
    idle.block_on(leader.lost());
    assert_eq!(leader.guard().remaining(), None);
    Ok(())
}

#[test]
fn a_leader_steps_down_when_its_lease_is_taken_or_deleted() -> Result<()> {
    let (lab, runtime) = (Lab::lease()?, Runtime::new()?);
    let elector = elector(&runtime, &lab.kubeconfig(User::Plumbline)?, LONG)?;
    let leader = runtime.block_on(elector.acquire());
    lab.api.delete("Lease", LEASE)?;
    wait_until("the loss", || leader.guard().remaining().is_none())?;
    let leader = runtime.block_on(elector.acquire());
    lab.api.merge("Lease", LEASE, json!({"spec": {"holderIdentity": "other"}}))?;
    wait_until("the loss", || leader.guard().remaining().is_none())
}

#[test]
fn a_standby_passes_a_hook_on_and_the_leader_keeps_renewing() -> Result<()> {
    let (lab, runtime) = (Lab::lease()?, Runtime::new()?);
    let kubeconfig = lab.kubeconfig(User::Plumbline)?;
    let leader = runtime.block_on(elector(&runtime, &kubeconfig, 9)?.acquire());
    assert!(leader.forwarded_hook().now_or_never().is_none());
    runtime.block_on(elector(&runtime, &kubeconfig, 9)?.forward_hook())?;
    wait_until("the hook", || leader.forwarded_hook().now_or_never())?;
    let renewed = || anyhow::Ok(lab.api.get("Lease", LEASE)?["spec"]["renewTime"].clone());
    let before = renewed()?;
    wait_until("a renewal", || anyhow::Ok(renewed()? != before))?;
    assert!(leader.guard().remaining().is_some() && leader.forwarded_hook().now_or_never().is_none());
    Ok(())
}

fn replica(fleet: &Scenario, arguments: &[&str]) -> Result<Daemon> {
    let daemon =
        fleet.plumbline().daemon(&fleet.repo.url(), &[&["--bootstrap", "--poll-interval=1h"], arguments].concat())?;
    wait_until("the replica is ready", || daemon.is_ready())?;
    Ok(daemon)
}

fn leads(daemon: &Daemon) -> bool {
    daemon.metrics().is_ok_and(|metrics| metrics.sum("plumbline_leader", &[]) == 1.0)
}

fn wait_replicas(fleet: &Scenario, pool: &str, count: u32) -> Result<()> {
    wait_until("the pool's size", || anyhow::Ok(fleet.api.get("MachineDeployment", pool)?["spec"]["replicas"] == count))
}

#[test]
fn a_hook_to_the_standby_counts_and_a_clean_stop_hands_over() -> Result<()> {
    let a = Spec::nutanix("aa");
    let fleet = Scenario::new([&a]);
    let mut first = replica(&fleet, &[])?;
    fleet.wait_phase("aa", "Synced");
    let second = replica(&fleet, &[])?;
    second.hook(&fleet.push(&a.count("md-0", 5)))?;
    wait_replicas(&fleet, "aa-md-0", 5)?;
    assert!(leads(&first) && !leads(&second));

    let mut changes = fleet.api.watch("Lease")?;
    fleet.push(&a.count("md-0", 6));
    assert!(first.stop()?.success());
    wait_replicas(&fleet, "aa-md-0", 6)?;
    let mut before_the_handover = changes.by_ref().take_while(|event| event["object"]["spec"]["leaseTransitions"] == 0);
    assert!(before_the_handover.any(|event| event["object"]["spec"]["holderIdentity"].is_null()));
    Ok(())
}

#[test]
fn a_frozen_leader_is_replaced_and_writes_nothing_when_it_wakes_and_a_killed_one_is_replaced() -> Result<()> {
    let a = Spec::nutanix("aa");
    let fleet = Scenario::new([&a]);
    let first = replica(&fleet, &[])?;
    fleet.wait_phase("aa", "Synced");
    let mut second = replica(&fleet, &[])?;
    first.signal(Signal::STOP)?;
    // To the frozen leader, which has the older commit, this will look like drift.
    fleet.push(&a.count("md-0", 5).label("changed", "yes"));
    wait_replicas(&fleet, "aa-md-0", 5)?;
    let third = replica(&fleet, &[])?;
    wait_until("the new size is reached", || fleet.sim.settle().is_ok() && fleet.phase("aa") == "Synced")?;
    second.kill();

    let (mut first, mark) = (first, fleet.lab.audit.mark()?);
    first.signal(Signal::CONT)?;
    wait_until("it steps down", || first.exit_status().is_some() || (first.is_ready() && !leads(&first)))?;
    first.kill();
    let requests = fleet.lab.audit.requests(mark)?;
    assert_eq!(
        requests.iter().filter(|request| request.is_write()).map(Request::to_string).collect::<Vec<_>>(),
        [""; 0]
    );

    fleet.push(&a.count("md-0", 6));
    wait_replicas(&fleet, "aa-md-0", 6)?;
    assert!(leads(&third));
    Ok(())
}

#[test]
fn two_instances_split_one_repository() -> Result<()> {
    let specs = ["eu", "us"].map(|region| Spec::nutanix(region).label("region", region));
    let fleet = Scenario::new(&specs);
    let mut daemons = Vec::new();
    for region in ["eu", "us"] {
        assert_eq!(fleet.api.find("Cluster", region)?, None);
        daemons.push(replica(&fleet, &["--instance", region, "--selector", &format!("region={region}")])?);
        fleet.wait_phase(region, "Synced");
        assert_eq!(fleet.get("Cluster", region)["metadata"]["labels"]["plumbline.dev/instance"], region);
    }
    assert!(daemons.iter().all(leads));
    let revision = fleet.push_all(&specs.map(|spec| spec.count("md-0", 5)));
    for (daemon, pool) in daemons.iter().zip(["eu-md-0", "us-md-0"]) {
        assert_ne!(fleet.get("MachineDeployment", pool)["spec"]["replicas"], 5);
        daemon.hook(&revision)?;
        wait_replicas(&fleet, pool, 5)?;
    }
    Ok(())
}
