//! Clusters that vanish from the management cluster, and management clusters that are lost.

use super::*;

/// In the order in which `clusterctl move` deletes them.
const MOVED: [&str; 9] = [
    "MachineSet",
    "MachineHealthCheck",
    "MachineDeployment",
    "KubeadmConfigTemplate",
    "NutanixMachineTemplate",
    "ClusterResourceSet",
    "KubeadmControlPlane",
    "NutanixCluster",
    "Cluster",
];

#[test]
fn d6_what_clusterctl_move_takes_is_not_made_again() {
    let a = Spec::nutanix("aa");
    let mut fleet = Scenario::running([&a]);
    fleet.set_policy(for_all(json!({"mode": "enforce"})));
    fleet.edit_as("clusterctl", "Cluster", "aa", json!({"spec": {"paused": true}}));
    fleet.sim.settle().unwrap();
    for kind in MOVED {
        fleet.names(kind).iter().for_each(|name| fleet.api.destroy(kind, name).unwrap());
    }
    fleet.roll_out(&a.count("md-0", 5));
    fleet.assert_says("aa", "Missing", "has vanished");
    fleet.start(&["--bootstrap"]);
    fleet.settle();
    fleet.assert_stands("aa", "Missing ApprovalRequired");
    assert_eq!(fleet.writes(), NOTHING);

    fleet.approve_shown("aa");
    fleet.assert_stands("aa", "Synced");
    assert_eq!(fleet.sim.total(), Tally { added: 8, ..Tally::default() });
}

#[test]
fn a_vanished_pool_comes_back_and_a_vanished_control_plane_waits_each_time() {
    let fleet = Scenario::running([&Spec::plain("aa")]);
    fleet.api.delete("MachineDeployment", "aa-md-0").unwrap();
    fleet.wait_quiet();
    assert_eq!(fleet.writes(), ["create machinedeployments aa-md-0"]);
    for _ in 0..2 {
        fleet.mark();
        fleet.api.delete("KubeadmControlPlane", "aa").unwrap();
        fleet.wait_quiet();
        fleet.assert_stands("aa", "Missing ApprovalRequired");
        assert_eq!(fleet.writes(), NOTHING);
        fleet.approve_shown("aa");
        assert_eq!(fleet.writes(), ["create kubeadmcontrolplanes aa"]);
    }
}

#[test]
fn a_cluster_that_someone_else_deletes_gets_no_write_and_is_then_missing() {
    let a = Spec::nutanix("aa");
    let fleet = Scenario::running([&a]);
    fleet.sim.stall(Stall::cluster("aa"));
    fleet.api.delete("Cluster", "aa").unwrap();
    fleet.api.delete("MachineDeployment", "aa-md-0").unwrap();
    fleet.roll_out(&a.image("cp", "new"));
    fleet.assert_says("aa", "Deleting", "not by plumbline");
    assert_eq!(fleet.status("aa")["rollout"], Value::Null);
    fleet.release_machines();
    fleet.assert_stands("aa", "Missing ApprovalRequired");
    assert_eq!(fleet.writes(), NOTHING);
}

#[test]
fn an_instance_without_records_holds_creation_also_across_a_restart() {
    let (a, b) = (Spec::nutanix("aa"), Spec::plain("bb"));
    let mut fleet = Scenario::new([&a, &b]);
    fleet.start(&[]);
    fleet.settle();
    fleet.restart_and_settle();
    fleet.roll_out(&a.count("md-0", 4));
    assert_eq!([fleet.standing("aa"), fleet.standing("bb")], ["Held FirstRun"; 2]);
    assert_eq!(fleet.writes(), NOTHING);

    fleet.approve_shown("aa");
    fleet.roll_out(&Spec::plain("cc"));
    assert_eq!(["aa", "bb", "cc"].map(|name| fleet.standing(name)), ["Synced", "Held FirstRun", "Synced"]);

    // A backup arrives, and is adopted with no approval.
    fleet.stop();
    fleet.apply_as("velero-server", &b.documents());
    fleet.mark();
    fleet.sync();
    fleet.assert_stands("bb", "Synced");
    assert_eq!(fleet.spec_writes(), NOTHING);
}

#[test]
fn a_new_cluster_may_not_take_the_endpoint_of_a_running_one() {
    let a = Spec::nutanix("aa").endpoint("10.9.9.9");
    let fleet = Scenario::running([&a]);
    // To plumbline, a renamed cluster is a new one beside an orphan.
    fleet.repo.remove(&a.folder()).unwrap();
    fleet.roll_out(&Spec::nutanix("renamed").endpoint("10.9.9.9"));
    fleet.assert_says("renamed", "Failed", "10.9.9.9:6443 is in use");
    fleet.assert_stands("aa", "Orphaned");
    assert_eq!(fleet.writes(), NOTHING);
}
