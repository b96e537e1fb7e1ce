//! The `Fleet`'s policies, approvals and suspensions.

use jiff::{SignedDuration, Timestamp};

use super::*;

fn labelled(label: &str, value: &str, mut policy: Value) -> Value {
    policy["selector"] = json!({"matchLabels": {label: value}});
    policy
}

fn time(value: &Value) -> Timestamp {
    text(value).parse().unwrap()
}

#[test]
fn each_mode_writes_what_it_may() {
    let modes = ["enforce", "heal", "apply", "observe"];
    let specs = modes.map(|mode| Spec::plain(mode).pool("md-1", 3).pool("md-2", 3).label("mode", mode));
    let mut fleet = Scenario::running(&specs);
    fleet.set_policy(json!({"policies": modes.map(|mode| labelled("mode", mode, json!({"mode": mode})))}));
    for mode in modes {
        fleet.edit_as("kubectl-edit", "MachineDeployment", &format!("{mode}-md-0"), json!({"spec": {"replicas": 9}}));
        fleet.edit_as("kubectl-edit", "MachineDeployment", &format!("{mode}-md-1"), json!({"spec": {"replicas": 1}}));
    }
    fleet.roll_out_all(&each(&specs, |spec| spec.count("md-2", 4)));
    let sizes = |mode| ["md-0", "md-1", "md-2"].map(|pool| fleet.pool_size(&format!("{mode}-{pool}")));
    assert_eq!(modes.map(sizes), [[3, 3, 4], [9, 3, 4], [9, 1, 4], [9, 1, 3]]);
    assert_eq!(modes.map(|mode| fleet.standing(mode)), ["Synced", "Drifted RepairDisrupts", "Drifted", "Drifted"]);

    fleet.start(&["--observe"]);
    fleet.mark();
    fleet.roll_out_all(&[specs[0].image("md-0", "new"), specs[1].decommissioned(), Spec::plain("new")]);
    assert_eq!(fleet.writes(), NOTHING);
    assert_eq!(fleet.standing("enforce"), "Drifted");
}

#[test]
fn a_hot_fix_that_replaced_machines_is_undone_only_by_enforce_and_in_a_window() {
    let a = Spec::plain("aa");
    let fleet = Scenario::running([&a]);
    let commands = json!({"spec": {"kubeadmConfigSpec": {"preKubeadmCommands": ["hot fix"]}}});
    fleet.hand_edit("KubeadmControlPlane", "aa", commands);
    fleet.assert_stands("aa", "Drifted RepairDisrupts");
    fleet.set_policy(for_all(json!({"mode": "enforce", "windows": windows(false)})));
    fleet.assert_stands("aa", "Held WindowClosed");
    assert_eq!(fleet.writes(), NOTHING);
    fleet.set_policy(for_all(json!({"mode": "enforce"})));
    fleet.assert_stands("aa", "Synced");
    assert_eq!(fleet.replaced(), ["aa/cp: 6"]);
}

#[test]
fn an_ignored_path_is_set_at_creation_and_then_left_alone() {
    let a = Spec::nutanix("aa");
    let fleet = Scenario::running([&a]);
    fleet.set_policy(for_all(json!({"ignore": [{"kind": "MachineDeployment", "paths": ["/spec/replicas"]}]})));
    fleet.hand_edit("MachineDeployment", "aa-md-0", json!({"spec": {"replicas": 1}}));
    fleet.roll_out(&a.count("md-0", 5).pool("md-1", 2));
    assert_eq!([fleet.pool_size("aa-md-0"), fleet.pool_size("aa-md-1")], [1, 2]);
    fleet.assert_stands("aa", "Synced");
}

#[test]
fn r5_a_shut_window_lets_scaling_through_and_holds_an_image() {
    let (a, b) = (Spec::nutanix("aa"), Spec::plain("bb"));
    let fleet = Scenario::running([&a, &b]);
    fleet.set_policy(for_all(json!({"windows": windows(false)})));
    fleet.roll_out_all(&each(&[a, b], |spec| spec.count("md-0", 5).image("md-0", "new")));
    assert_eq!(fleet.sim.total(), Tally { added: 4, ..Tally::default() });
    fleet.assert_says("aa", "Held", "WindowClosed: opens ");

    fleet.approve_shown("bb");
    fleet.assert_stands("bb", "Held WindowClosed");
    fleet.command(&["approve", "bb", text(&fleet.status("bb")["planId"]), "--now", "--yes"]);
    assert_eq!(fleet.replaced(), ["bb/md-0: 5"]);

    fleet.set_policy(for_all(json!({"windows": windows(true)})));
    assert_eq!(fleet.replaced(), ["aa/md-0: 5", "bb/md-0: 5"]);
}

#[test]
fn a_rollout_outlasts_its_window_and_the_next_one_waits() {
    let a = Spec::plain("aa");
    let fleet = Scenario::running([&a]);
    fleet.sim.stall(Stall::everything());
    fleet.roll_out(&a.version("1.34"));
    fleet.set_policy(for_all(json!({"windows": windows(false)})));
    fleet.release_machines();
    fleet.roll_out(&a.version("1.35"));
    assert_eq!(fleet.replaced(), ["aa/cp: 3", "aa/md-0: 3"]);
    fleet.assert_stands("aa", "Held WindowClosed");
}

#[test]
fn r6_an_approval_releases_one_plan_once() {
    let a = Spec::nutanix("aa");
    let fleet = Scenario::running([&a]);
    fleet.set_policy(for_all(json!({"approval": "required", "windows": windows(false)})));
    fleet.roll_out(&a.image("md-0", "bb"));
    let b = fleet.approve_shown("aa");
    let a = a.count("md-0", 4);
    fleet.roll_out(&a.image("md-0", "bb"));
    assert_eq!(fleet.status("aa")["planId"], b, "counts are no part of the id");
    fleet.assert_stands("aa", "Held WindowClosed");

    fleet.push(&a.image("md-0", "cc"));
    fleet.set_policy(for_all(json!({"approval": "required"})));
    fleet.assert_stands("aa", "Held ApprovalRequired");
    assert_eq!(fleet.run(&["approve", "aa", &b, "--yes"]).code, Some(1));
    assert_eq!(fleet.replaced(), NOTHING);

    let commit = fleet.repo.head().unwrap();
    let c = fleet.approve("aa");
    fleet.wait_quiet();
    assert_eq!(fleet.replaced(), ["aa/md-0: 4"]);
    let status = fleet.status("aa");
    let last = &status["history"][0];
    assert_eq!([&last["commit"], &last["planId"], &last["approver"]], [&commit, &c, "plumbline"]);
    assert_eq!((text(&last["outcome"]), &last["machines"]["replace"]), ("Completed", &json!(4)));
    assert!(text(&last["author"]).contains("ops@example.com") && text(&last["summary"]).contains("image changed"));
    assert_eq!(status["revision"], commit);
    assert!(fleet.daemon().log().lines().any(|line| line.contains(&c) && line.contains("Completed")));

    // A commit that brings an earlier plan back does not bring its approval back.
    fleet.roll_out(&a.image("md-0", "bb"));
    assert_eq!(fleet.status("aa")["planId"], b);
    fleet.assert_stands("aa", "Held ApprovalRequired");
}

#[test]
fn approving_all_at_once_skips_waves_but_never_the_cap() {
    let specs = [Spec::plain("aa"), Spec::plain("bb").label("wave", "1"), Spec::plain("cc").label("wave", "1")];
    let fleet = Scenario::running(&specs);
    let policies = [json!({"approval": "required"}), labelled("wave", "1", json!({"wave": 1}))];
    fleet.set_policy(json!({"maxRolling": 2, "policies": policies}));
    fleet.sim.stall(Stall::everything());
    fleet.roll_out_all(&each(&specs, |spec| spec.image("md-0", "new")));
    fleet.command(&["approve", "--all", "--yes"]);
    assert_eq!(fleet.sim.rolling(), ["aa"]);
    fleet.assert_stands("bb", "Held WaveWaiting");

    fleet.command(&["approve", "--all", "--now", "--yes"]);
    assert_eq!(fleet.sim.rolling().len(), 2);
    assert!(["bb", "cc"].map(|name| fleet.standing(name)).contains(&"Held RollingCapReached".to_owned()));
    fleet.release_machines();
    assert_eq!(fleet.replaced(), ["aa/md-0: 3", "bb/md-0: 3", "cc/md-0: 3"]);
}

#[test]
fn a_wave_waits_for_earlier_ones_and_their_soak_but_not_for_suspended_or_observed_clusters() {
    let (prod, observed) = (Spec::plain("prod").label("env", "prod"), Spec::plain("observed").label("env", "watch"));
    let specs = [Spec::plain("canary"), Spec::plain("suspended"), observed, prod];
    let fleet = Scenario::running(&specs);
    let late = labelled("env", "prod", json!({"wave": 1, "soak": "3s"}));
    fleet.set_policy(json!({"policies": [late, labelled("env", "watch", json!({"mode": "observe"}))]}));
    fleet.command(&["suspend", "suspended"]);
    fleet.sim.stall(Stall::cluster("canary"));
    fleet.roll_out_all(&each(&specs, |spec| spec.image("md-0", "new")));
    fleet.assert_says("prod", "Held", "WaveWaiting: wave 0 has not finished");

    fleet.sim.release_all();
    fleet.wait_phase("prod", "Synced");
    assert_eq!(fleet.replaced(), ["canary/md-0: 3", "prod/md-0: 3"]);
    let soaked =
        time(&fleet.status("canary")["rolledAt"]).duration_until(time(&fleet.status("prod")["history"][0]["time"]));
    assert!(soaked >= SignedDuration::from_secs(3), "{soaked}");
}

#[test]
fn a_restart_keeps_a_soak_and_starts_none() {
    let [b, c] = ["bb", "cc"].map(|name| Spec::plain(name).label("env", "prod"));
    let a = Spec::plain("aa");
    let mut fleet = Scenario::running([&a, &b, &c]);
    fleet.set_policy(json!({"policies": [labelled("env", "prod", json!({"wave": 1, "soak": "1h"}))]}));
    fleet.roll_out(&b.image("md-0", "new"));
    fleet.restart_and_settle();
    fleet.roll_out(&c.image("md-0", "new"));
    assert_eq!(fleet.replaced(), ["bb/md-0: 3", "cc/md-0: 3"], "a wave does not soak after itself");

    fleet.roll_out_all(&[a.image("md-0", "newer"), b.image("md-0", "newer")]);
    fleet.restart_and_settle();
    fleet.assert_says("bb", "Held", "WaveWaiting: earlier waves soak until");
}

#[test]
fn r4_a_bad_image_stops_at_the_cap_also_across_a_restart_and_its_fix_is_not_held() {
    let specs = numbered(30, |name| Spec::plain(name).count("cp", 1).count("md-0", 1));
    let mut fleet = Scenario::running(&specs);
    fleet.sim.stall(Stall::image("bad"));
    fleet.roll_out_all(&each(&specs, |spec| spec.image("md-0", "bad")));
    let first = fleet.sim.rolling();
    assert_eq!(first.len(), 5);
    fleet.restart_and_settle();
    assert_eq!(fleet.sim.rolling(), first);
    let waiting = specs.iter().filter(|spec| fleet.standing(&spec.name) == "Held RollingCapReached");
    assert_eq!(waiting.count(), 25);

    // With no slot to be had, the fix reaches exactly the clusters that have the bad image.
    fleet.set_policy(json!({"maxRolling": 0}));
    fleet.roll_out_all(&each(&specs, |spec| spec.image("md-0", "fixed")));
    assert_eq!(fleet.replaced(), first.iter().map(|name| format!("{name}/md-0: 1")).collect::<Vec<_>>());

    fleet.sim.stall(Stall::everything());
    fleet.set_policy(json!({"maxRolling": "25%"}));
    assert_eq!(fleet.sim.rolling().len(), 7);
    fleet.release_machines();
    assert_eq!(fleet.replaced().len(), 30);
}

#[test]
fn a_rollout_past_its_deadline_fails_and_keeps_its_slot_until_a_revert() {
    let (a, b) = (Spec::plain("aa"), Spec::plain("bb"));
    let mut fleet = Scenario::running([&a, &b]);
    fleet.set_policy(json!({"maxRolling": 1, "policies": [{"progressDeadline": "2s"}]}));
    fleet.sim.stall(Stall::image("bad"));
    fleet.push(&a.image("md-0", "bad"));
    fleet.wait_phase("aa", "Failed");
    fleet.assert_says("aa", "Failed", "past the progress deadline of 2s: waiting for md-0");
    assert_eq!(fleet.status("aa")["history"][0]["outcome"], "Failed");

    fleet.stop();
    fleet.push(&b.image("md-0", "new"));
    assert_eq!(fleet.try_sync(&["--wait"]).code, Some(1));
    fleet.assert_stands("bb", "Held RollingCapReached");

    fleet.push(&a);
    fleet.push_policy(json!({"maxRolling": 1}));
    fleet.try_sync(&["--wait"]).success().unwrap();
    assert_eq!(fleet.replaced(), ["bb/md-0: 3"]);
    fleet.assert_stands("aa", "Synced");
}

#[test]
fn a_suspension_stops_writes_and_not_reports_until_it_is_lifted_or_ends() {
    let (a, b) = (Spec::plain("aa"), Spec::plain("bb"));
    let mut fleet = Scenario::running([&a, &b]);
    fleet.command(&["suspend", "aa", "--reason", "storage migration"]);
    fleet.hand_edit("MachineDeployment", "aa-md-0", json!({"spec": {"replicas": 1}}));
    fleet.roll_out_all(&[a.image("cp", "new"), b.count("md-0", 4)]);
    fleet.assert_says("aa", "Paused", "Suspended: by plumbline: storage migration");
    assert_eq!(fleet.status("aa")["drift"][0]["path"], "/spec/replicas");
    assert_eq!(fleet.writes(), ["patch machinedeployments bb-md-0"]);
    fleet.command(&["resume", "aa"]);
    fleet.assert_stands("aa", "Synced");
    assert_eq!(fleet.replaced(), ["aa/cp: 3"]);

    fleet.command(&["suspend", "--all"]);
    fleet.mark();
    fleet.push_file("extra.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}");
    fleet.roll_out_all(&[b.count("md-0", 5), Spec::plain("cc")]);
    fleet.restart_and_settle();
    assert_eq!(fleet.writes(), NOTHING);
    fleet.command(&["resume", "--all"]);
    assert_eq!([fleet.standing("bb"), fleet.standing("cc")], ["Synced"; 2]);
    assert!(fleet.writes().contains(&"create configmaps extra".to_owned()));

    fleet.command(&["suspend", "bb", "--for", "3s"]);
    let until = time(&fleet.get("ClusterSync", "plumbline-system/bb.eksa-system")["spec"]["suspension"]["until"]);
    fleet.roll_out(&b.count("md-0", 6));
    fleet.wait_phase("bb", "Synced");
    assert_eq!(fleet.pool_size("bb-md-0"), 6);
    assert!(time(&fleet.status("bb")["history"][0]["time"]) >= until);
}

#[test]
fn a_fleet_document_that_breaks_or_vanishes_stops_all_changes() {
    let a = Spec::nutanix("aa");
    let mut fleet = Scenario::running([&a]);
    fleet.set_policy(for_all(json!({"approval": "required"})));
    fleet.repo.write_all(&a.image("md-0", "new").count("md-0", 4).files()).unwrap();
    for broken in ["kind: Fleet\nspec: [", &fleet::policy(for_all(json!({"aproval": "required"})))] {
        fleet.push_file(fleet::POLICY_FILE, broken);
        fleet.settle();
        fleet.assert_stands("aa", "Held InputUnreadable");
    }
    fleet.push_removal(fleet::POLICY_FILE);
    fleet.settle();
    fleet.restart_and_settle();
    fleet.assert_says("aa", "Held", "the Fleet has left git");
    // After a restart, nothing but the record tells that this file was the Fleet.
    fleet.push_file(fleet::POLICY_FILE, "[");
    fleet.restart_and_settle();
    fleet.assert_stands("aa", "Held InputUnreadable");
    assert_eq!(fleet.writes(), NOTHING);

    fleet.set_policy(json!({}));
    fleet.assert_stands("aa", "Synced");
    assert_eq!(fleet.pool_size("aa-md-0"), 4);
}
