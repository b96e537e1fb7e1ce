//! External etcd, the control plane, the workers, and removals last.

use super::*;

fn is_paused(fleet: &Scenario) -> bool {
    !fleet.get("KubeadmControlPlane", "aa")["metadata"]["annotations"][PAUSED].is_null()
}

fn outcomes(fleet: &Scenario) -> Vec<String> {
    items(&fleet.status("aa")["history"]).iter().map(|entry| text(&entry["outcome"]).to_owned()).collect()
}

#[test]
fn r1_a_count_applies_at_once_and_the_pools_version_follows_the_control_plane() {
    let a = Spec::nutanix("aa");
    let fleet = Scenario::running([&a]);
    let templates = fleet.names("KubeadmConfigTemplate");
    fleet.sim.stall(Stall::cluster("aa").group("cp"));
    fleet.roll_out(&a.version("1.34").count("md-0", 5));

    fleet.assert_stands("aa", "Progressing ControlPlaneRolling");
    let pool = fleet.get("MachineDeployment", "aa-md-0");
    assert_eq!(
        (&pool["spec"]["replicas"], &pool["spec"]["template"]["spec"]["version"]),
        (&json!(5), &json!("v1.33.1"))
    );
    assert_eq!(fleet.template_of("aa-md-0"), "aa-md-0-1");
    assert!(!fleet.names("NutanixMachineTemplate").contains(&"aa-md-0-2".to_owned()));
    assert_eq!(fleet.names("KubeadmConfigTemplate"), templates);

    fleet.release_machines();
    fleet.assert_stands("aa", "Synced");
    assert_eq!(fleet.replaced(), ["aa/cp: 3", "aa/md-0: 5"]);
    assert_eq!(outcomes(&fleet), ["Completed", "Applied", "Created"]);
}

#[test]
fn a_pool_that_cannot_scale_holds_up_no_version_step() {
    let a = Spec::plain("aa");
    let fleet = Scenario::running([&a]);
    fleet.sim.stall(Stall::cluster("aa").group("md-0"));
    fleet.roll_out(&a.count("md-0", 5));
    fleet.roll_out(&a.count("md-0", 5).version("1.34"));
    assert_eq!(fleet.replaced(), ["aa/cp: 3"]);
    assert_eq!(fleet.get("MachineDeployment", "aa-md-0")["spec"]["template"]["spec"]["version"], "v1.34.1");
}

/// EKS Anywhere compares only versions, and lets workers roll beside the control plane.
#[test]
fn workers_wait_for_a_control_plane_rollout_of_the_same_version() {
    let a = Spec::vsphere("aa");
    let fleet = Scenario::running([&a]);
    fleet.sim.stall(Stall::cluster("aa").group("cp"));
    fleet.roll_out(&a.image("cp", "new").image("md-0", "new"));
    fleet.assert_stands("aa", "Progressing ControlPlaneRolling");
    assert_eq!(fleet.template_of("aa-md-0"), "aa-md-0-1");
    fleet.release_machines();
    assert_eq!(fleet.replaced(), ["aa/cp: 3", "aa/md-0: 3"]);
}

#[test]
fn external_etcd_goes_first_and_a_restart_at_any_stage_carries_on() {
    let a = Spec::nutanix("aa").external_etcd();
    let mut fleet = Scenario::running([&a]);
    let stalls = ["etcd", "cp"].map(|group| Stall::cluster("aa").group(group));
    stalls.iter().for_each(|stall| fleet.sim.stall(stall.clone()));
    fleet.set_policy(for_all(json!({"approval": "required"})));
    fleet.roll_out(&a.version("1.34"));
    let planned = to_replace(&fleet.plan());
    fleet.approve_shown("aa");

    fleet.restart_and_settle();
    fleet.assert_stands("aa", "Progressing EtcdRolling");
    assert!(is_paused(&fleet));
    assert_eq!(fleet.get("KubeadmControlPlane", "aa")["spec"]["version"], "v1.33.1");

    fleet.kill();
    fleet.sim.release(&stalls[0]);
    fleet.sim.settle().unwrap();
    fleet.restart_and_settle();
    fleet.assert_stands("aa", "Progressing ControlPlaneRolling");
    assert!(!is_paused(&fleet));
    assert_eq!(fleet.replaced(), ["aa/etcd: 3"]);

    fleet.release_machines();
    fleet.assert_stands("aa", "Synced");
    assert_eq!(fleet.replaced(), ["aa/cp: 3", "aa/etcd: 3", "aa/md-0: 3"]);
    assert_eq!(fleet.replaced(), planned);
}

#[test]
fn new_etcd_machines_roll_the_control_plane_once_and_the_plan_counts_that() {
    let a = Spec::vsphere("aa").external_etcd();
    let mut fleet = Scenario::running([&a]);
    fleet.stop();
    fleet.push(&a.image("etcd", "new"));
    let planned = to_replace(&fleet.plan());
    fleet.try_sync(&["--wait"]).success().unwrap();
    assert_eq!(fleet.replaced(), ["aa/cp: 3", "aa/etcd: 3"]);
    assert_eq!(fleet.replaced(), planned);
    assert!(!is_paused(&fleet));
    fleet.assert_stands("aa", "Synced");
}

/// EKS Anywhere's etcd step lifts any pause of the control plane.
#[test]
fn an_operators_pause_outlasts_an_etcd_rollout() {
    let a = Spec::nutanix("aa").external_etcd();
    let fleet = Scenario::running([&a]);
    fleet.hand_edit("KubeadmControlPlane", "aa", json!({"metadata": {"annotations": {PAUSED: "true"}}}));
    fleet.roll_out(&a.image("etcd", "new").image("md-0", "new"));
    assert!(is_paused(&fleet));
    assert_eq!(fleet.replaced(), ["aa/etcd: 3"]);

    fleet.hand_edit("KubeadmControlPlane", "aa", json!({"metadata": {"annotations": {PAUSED: null}}}));
    assert_eq!(fleet.replaced(), ["aa/cp: 3", "aa/etcd: 3", "aa/md-0: 3"]);
    fleet.assert_stands("aa", "Synced");
}

#[test]
fn workers_do_not_overtake_a_paused_control_plane() {
    let a = Spec::plain("aa");
    let fleet = Scenario::running([&a]);
    fleet.hand_edit("KubeadmControlPlane", "aa", json!({"metadata": {"annotations": {PAUSED: "true"}}}));
    fleet.roll_out(&a.image("cp", "new").image("md-0", "new"));
    assert_eq!(fleet.replaced(), NOTHING);
    fleet.assert_stands("aa", "Paused ControlPlaneRolling Suspended");
    fleet.hand_edit("KubeadmControlPlane", "aa", json!({"metadata": {"annotations": {PAUSED: null}}}));
    assert_eq!(fleet.replaced(), ["aa/cp: 3", "aa/md-0: 3"]);
}

#[test]
fn r8_a_renamed_pool_keeps_the_old_one_until_the_new_one_is_ready() {
    let a = Spec::nutanix("aa");
    let fleet = Scenario::running([&a]);
    fleet.sim.stall(Stall::cluster("aa").group("md-1"));
    fleet.roll_out(&a.without_pool("md-0").pool("md-1", 3));
    fleet.assert_stands("aa", "Progressing PoolsNotReady");
    assert_eq!(fleet.writes().iter().find(|write| write.contains("md-0")), None);

    fleet.release_machines();
    fleet.assert_stands("aa", "Synced");
    assert_eq!(fleet.names("MachineDeployment"), ["aa-md-1"]);
    assert_eq!(fleet.sim.total(), Tally { added: 3, replaced: 0, removed: 3 });
    for kind in ["NutanixMachineTemplate", "KubeadmConfigTemplate", "MachineHealthCheck"] {
        assert_eq!(fleet.names(kind).iter().find(|name| name.contains("md-0")), None);
    }
}

#[test]
fn r9_a_refused_dry_run_writes_nothing_takes_no_slot_and_its_fix_applies() {
    let (a, b) = (Spec::nutanix("aa"), Spec::nutanix("bb"));
    let fleet = Scenario::running([&a, &b]);
    fleet.set_policy(json!({"maxRolling": 1}));
    // Only the last step of the rollout is refused.
    let _webhook = fleet.proxy.inject(Fault::Status(422), |request| request.body.to_string().contains("banned"));
    fleet.push(&a.image("cp", "new").image("md-0", "banned"));
    fleet.wait_phase("aa", "Failed");
    fleet.assert_says("aa", "Failed", "cannot create NutanixMachineTemplate");
    assert_eq!(fleet.writes(), NOTHING);
    assert_eq!(fleet.status("aa")["rollout"], Value::Null);

    fleet.roll_out(&b.image("md-0", "new"));
    wait_until("b has rolled", || fleet.replaced() == ["bb/md-0: 3"]).unwrap();
    fleet.roll_out(&a.image("cp", "new").image("md-0", "new"));
    fleet.assert_stands("aa", "Synced");
    assert_eq!(fleet.replaced(), ["aa/cp: 3", "aa/md-0: 3", "bb/md-0: 3"]);
}

#[test]
fn a_dry_run_that_gets_no_answer_takes_no_slot_and_is_not_skipped() {
    let a = Spec::plain("aa");
    let fleet = Scenario::synced([&a]);
    fleet.push(&a.image("cp", "new").image("md-0", "banned"));
    for status in [500, 422] {
        let _webhook = fleet.proxy.inject(Fault::Status(status), |request| request.body.to_string().contains("banned"));
        assert_eq!(fleet.try_sync(&[]).code, Some(1));
        assert_eq!((fleet.writes(), &fleet.status("aa")["rollout"]), (vec![], &Value::Null));
    }
}

#[test]
fn sync_stops_at_the_first_wait_and_with_wait_follows_every_rollout_to_its_end() {
    let specs = numbered(2, Spec::plain);
    let fleet = Scenario::synced(&specs);
    fleet.push_policy(json!({"maxRolling": 1}));
    fleet.push_all(&each(&specs, |spec| spec.version("1.34")));
    fleet.sim.stall(Stall::everything());
    let first = fleet.sync();
    assert!(first.stdout.contains("c00 Progressing") && first.stdout.contains("c01 Held"), "{}", first.stdout);

    fleet.sim.set_pace(std::time::Duration::from_millis(50));
    fleet.sim.release_all();
    let second = fleet.run(&["sync", "--repo", &fleet.repo.url(), "--wait"]).success().unwrap();
    assert_eq!(fleet.replaced(), ["c00/cp: 3", "c00/md-0: 3", "c01/cp: 3", "c01/md-0: 3"]);
    assert!(second.stderr.contains("c01 is Synced (6/6 machines)"), "{}", second.stderr);
}

#[test]
fn sync_with_wait_follows_a_rollout_beside_a_held_change() {
    let a = Spec::plain("aa").pool("md-1", 1);
    let fleet = Scenario::synced([&a]);
    fleet.push(&a.without_pool("md-1").image("md-0", "new"));
    fleet.sim.set_pace(std::time::Duration::from_millis(300));
    fleet.run(&["sync", "--repo", &fleet.repo.url(), "--wait"]).success().unwrap();
    assert_eq!(fleet.replaced(), ["aa/md-0: 3"]);
    fleet.assert_stands("aa", "Held ApprovalRequired");
}

#[test]
fn a_count_raised_with_an_image_adds_no_machine_of_the_old_one() {
    let a = Spec::nutanix("aa");
    let fleet = Scenario::synced([&a]);
    fleet.push(&a.image("md-0", "bb").count("md-0", 5));
    assert_eq!(fleet.plan()["clusters"][0]["machines"], json!({"replace": 3, "add": 2, "remove": 0}));
    fleet.converge();
    assert_eq!(fleet.writes().iter().filter(|write| write.starts_with("patch machinedeployments")).count(), 1);
    assert_eq!(fleet.replaced(), ["aa/md-0: 3"]);
}
