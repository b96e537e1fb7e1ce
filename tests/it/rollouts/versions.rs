//! Changes that are refused, and their neighbours that are not.

use super::*;

#[track_caller]
fn assert_refused(fleet: &Scenario, spec: &Spec, words: &str) {
    fleet.mark();
    fleet.roll_out(spec);
    fleet.assert_says(&spec.name, "Failed", words);
    assert_eq!(fleet.writes(), NOTHING, "{words}");
}

#[test]
fn a_version_that_the_running_machines_cannot_step_to_is_refused() {
    let a = Spec::plain("aa");
    let fleet = Scenario::running([&a]);
    assert_refused(&fleet, &a.version("1.32"), "runs v1.33.1, and v1.32.1 is a minor downgrade");
    assert_refused(&fleet, &a.version("1.35"), "runs v1.33.1, and v1.35.1 skips a minor version");
    assert_refused(
        &fleet,
        &a.pool_version("md-0", "1.32"),
        "pool aa-md-0 runs v1.33.1, and v1.32.1 is a minor downgrade",
    );
    assert_refused(&fleet, &a.pool_version("md-0", "1.34"), "newer than the control plane");
    assert_refused(&fleet, &a.pool("old", 1).pool_version("old", "1.29"), "more than 3 minor versions behind");
    let plan = fleet.run(&["plan"]);
    assert!(plan.code == Some(1) && plan.text().contains("more than 3 minor versions behind"), "{}", plan.text());

    let lagging = a.pool("old", 1).pool_version("old", "1.30");
    fleet.roll_out(&lagging);
    fleet.assert_stands("aa", "Synced");
    assert_refused(&fleet, &lagging.version("1.34"), "aa-old at v1.30.1 would be more than 3 minor versions behind");

    // Scaling goes on beside a refused change.
    fleet.roll_out(&lagging.version("1.34").count("md-0", 4));
    assert_eq!(fleet.spec_writes(), ["aa-md-0 /spec/replicas"]);
}

#[test]
fn a_patch_downgrade_rolls() {
    let fleet = Scenario::running([&Spec::nutanix("aa")]);
    fleet.push_file(fleet::RELEASES_FILE, &fleet::releases(0));
    fleet.settle();
    assert_eq!(fleet.get("KubeadmControlPlane", "aa")["status"]["version"], "v1.33.0");
    assert_eq!(fleet.replaced(), ["aa/cp: 3", "aa/md-0: 3"]);
}

#[test]
fn a_minor_can_be_taken_back_until_a_machine_has_joined_at_it() {
    let a = Spec::nutanix("aa");
    let fleet = Scenario::running([&a]);
    let stall = Stall::image("1-34");
    fleet.sim.stall(stall.clone());
    fleet.roll_out(&a.version("1.34"));
    assert_refused(&fleet, &a.version("1.35"), "runs v1.33.1, and v1.35.1 skips a minor version");
    fleet.roll_out(&a);
    fleet.assert_stands("aa", "Synced");
    assert_eq!(fleet.replaced(), NOTHING);

    fleet.roll_out(&a.version("1.34"));
    fleet.sim.let_through(&stall, 1);
    fleet.wait_quiet();
    assert_eq!(fleet.replaced(), ["aa/cp: 1"]);
    assert_refused(&fleet, &a, "runs v1.34.1, and v1.33.1 is a minor downgrade");
}

#[test]
fn a_new_pool_of_the_next_version_is_created_once_the_control_plane_runs_it() {
    let a = Spec::nutanix("aa");
    let fleet = Scenario::running([&a]);
    fleet.sim.stall(Stall::cluster("aa").group("cp"));
    fleet.roll_out(&a.version("1.34").pool("md-1", 2));
    assert_eq!(fleet.names("MachineDeployment"), ["aa-md-0"]);
    fleet.release_machines();
    assert_eq!(fleet.sim.tally("aa", "md-1"), Tally { added: 2, ..Tally::default() });
    fleet.assert_stands("aa", "Synced");
}

#[test]
fn a_change_to_an_immutable_field_is_refused_with_all_that_it_comes_with() {
    let (a, b) = (Spec::nutanix("aa"), Spec::vsphere("bb").external_etcd());
    let fleet = Scenario::running([&a, &b]);
    let pods = json!({"spec": {"clusterNetwork": {"pods": {"cidrBlocks": ["172.30.0.0/16"]}}}});
    assert_refused(&fleet, &a.endpoint("10.9.9.9").image("md-0", "new"), "/spec/controlPlaneEndpoint/host cannot be");
    assert_refused(&fleet, &a.patch("Cluster", pods), "/spec/clusterNetwork/pods/cidrBlocks cannot be changed");
    assert_refused(&fleet, &a.external_etcd(), "cannot be changed");
    assert_refused(&fleet, &b.without_pool("etcd"), "cannot be changed");
    fleet.roll_out_all([&a, &b]);
    assert_eq!([fleet.standing("aa"), fleet.standing("bb")], ["Synced"; 2]);
    assert_eq!(fleet.writes(), NOTHING);
}
