//! Faults that the soak meets only by chance, each at its worst moment.

use anyhow::Result;
use plumbline::live::{Api, KubeArgs};
use plumbline::report::Metrics;
use plumbline_lab::{Proxy, RECORDS_NAMESPACE};

use crate::support::*;

#[test]
fn a_replaced_token_file_counts_from_the_next_request() -> Result<()> {
    let (lab, folder, runtime) = (Lab::lease()?, Scratch::new()?, tokio::runtime::Runtime::new()?);
    let proxy = Proxy::start(&lab)?;
    let mut config: Value = serde_json::from_slice(&std::fs::read(&proxy.kubeconfig)?)?;
    config["users"][0]["user"] = json!({"tokenFile": folder.write("token", "expired")?});
    let kubeconfig = Some(folder.write("kubeconfig", config.to_string())?);
    let args = KubeArgs { kubeconfig, context: None, namespace: RECORDS_NAMESPACE.into(), instance: "default".into() };
    let api = runtime.block_on(Api::connect(&args, Metrics::new()))?;
    let refusal = || runtime.block_on(api.get::<Value>("/api/v1/namespaces")).err().map(|error| error.code);
    assert_eq!(refusal(), Some(401));
    folder.write("token", lab.token(User::Guest) + "\n")?;
    assert_eq!(refusal(), Some(403));
    folder.write("token", "")?;
    assert_eq!(refusal(), Some(403), "the last token serves while the file is rewritten");
    folder.write("token", lab.token(User::Plumbline))?;
    assert_eq!(refusal(), None);
    Ok(())
}

#[test]
fn a_crash_before_a_slot_is_recorded_as_free_does_not_exceed_the_cap() {
    let (a, b) = (Spec::plain("aa"), Spec::plain("bb"));
    let mut fleet = Scenario::running([&a, &b]);
    fleet.push_policy(json!({"maxRolling": 1}));
    fleet.sim.stall(Stall::image("slow"));
    let frees_slot = |request: &Request| {
        request.is("patch", "clustersyncs")
            && request.name.starts_with("aa.")
            && request.body[0]["value"]["rollout"].is_null()
    };
    fleet.settle();
    let lag = fleet.proxy.inject(Fault::Block, frees_slot);
    fleet.push(&a.image("md-0", "quick"));
    lag.wait_hit().unwrap();
    fleet.push(&b.image("md-0", "slow"));
    fleet.settle();

    fleet.kill();
    drop(lag);
    fleet.push(&a.image("md-0", "slow"));
    fleet.restart();
    fleet.settle();
    assert_eq!(fleet.sim.rolling().len(), 1, "{:?}", fleet.sim.rolling());
    fleet.sim.release_all();
    wait_until("both have rolled", || fleet.replaced() == ["aa/md-0: 6", "bb/md-0: 3"]).unwrap();
    assert_eq!(fleet.sim.most_rolling().len(), 1);
}

#[test]
fn a_rollout_that_finds_the_clone_lost_goes_on_once_it_is_back() {
    let (a, b) = (Spec::plain("aa"), Spec::plain("bb"));
    let fleet = Scenario::running([&a, &b]);
    fleet.sim.stall(Stall::everything());
    fleet.push_policy(json!({"maxRolling": 1}));
    fleet.push(&a.image("md-0", "new"));
    fleet.wait_phase("aa", "Progressing");
    fleet.push(&b.image("md-0", "new"));
    fleet.wait_hold("bb", "RollingCapReached");
    // Nothing has been asked yet about the history of this commit.
    fleet.push_file("notes.txt", "unrelated");
    fleet.settle();

    fleet.repo.set_fault(Some(GitFault::Status(503)));
    let fetches = fleet.repo.fetches();
    wait_until("a fetch fails", || fleet.repo.fetches() > fetches).unwrap();
    wait_until("the clone is gone", || std::fs::remove_dir_all(fleet.daemon().cache_dir()).is_ok()).unwrap();
    fleet.sim.release_all();
    fleet.wait_hold("bb", "HistoryRewritten");
    fleet.repo.set_fault(None);
    wait_until("both have rolled", || fleet.replaced() == ["aa/md-0: 3", "bb/md-0: 3"]).unwrap();
}

#[test]
fn the_history_of_a_rollout_leaves_out_what_was_held() {
    let a = Spec::plain("aa").pool("md-1", 2);
    let fleet = Scenario::synced([&a]);
    fleet.push(&a.without_pool("md-1").image("md-0", "new"));
    fleet.converge();
    assert_eq!(fleet.holds("aa"), ["ApprovalRequired"]);
    let entry = &fleet.status("aa")["history"][0];
    assert_eq!(entry["machines"], json!({"add": 0, "remove": 0, "replace": 3}), "{entry}");
    assert!(entry["outcome"] == "Completed" && !text(&entry["summary"]).contains("md-1"), "{entry}");
}
