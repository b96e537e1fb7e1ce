//! What is deleted, and all that is not.

use super::*;

#[test]
fn d1_clusters_that_leave_git_are_orphaned_and_untouched() {
    let specs = numbered(10, |name| Spec::plain(name).count("cp", 1).count("md-0", 1));
    let mut fleet = Scenario::running(&specs);
    let shared = "{apiVersion: v1, kind: Namespace, metadata: {name: team}}\n---\n\
                  {apiVersion: v1, kind: ConfigMap, metadata: {name: cni}}";
    fleet.push_file("shared.yaml", shared);
    fleet.settle();
    fleet.mark();
    specs[1..].iter().for_each(|spec| fleet.repo.remove(&spec.folder()).unwrap());
    fleet.push_work_tree();
    fleet.settle();
    assert_eq!([fleet.standing("c00"), fleet.standing("c09")], ["Synced", "Orphaned"]);

    fleet.repo.git(&["rm", "-r", "."]).unwrap();
    fleet.push_work_tree();
    fleet.settle();
    fleet.restart_and_settle();
    fleet.hand_edit("MachineDeployment", "c00-md-0", json!({"spec": {"replicas": 0}}));
    specs.iter().for_each(|spec| fleet.assert_stands(&spec.name, "Orphaned"));
    assert_eq!(fleet.writes(), NOTHING);

    fleet.repo.write("shared.yaml", shared).unwrap();
    fleet.roll_out_all(&specs);
    specs.iter().for_each(|spec| fleet.assert_stands(&spec.name, "Synced"));
    assert_eq!(fleet.writes(), ["patch machinedeployments c00-md-0"]);
}

#[test]
fn d1_workers_that_a_kustomization_drops_are_deleted_only_with_approval() {
    let a = Spec::plain("aa");
    let fleet = Scenario::running([&a]);
    let (workers, rest): (Vec<_>, Vec<_>) = a.documents().into_iter().partition(|d| d["metadata"]["name"] == "aa-md-0");
    fleet.repo.write(&a.file(), yaml::stream(&rest)).unwrap();
    fleet.repo.write("clusters/aa/workers.yaml", yaml::stream(&workers)).unwrap();
    for resources in ["resources: [cluster.yaml, workers.yaml]", "resources: [cluster.yaml]"] {
        fleet.push_file("clusters/aa/kustomization.yaml", resources);
        fleet.settle();
        assert_eq!(fleet.writes(), NOTHING);
    }
    fleet.assert_stands("aa", "Held ApprovalRequired");
    assert_eq!(fleet.status("aa")["machines"]["remove"], 3);
    fleet.approve_shown("aa");
    assert_eq!(fleet.sim.total(), Tally { removed: 3, ..Tally::default() });
    assert_eq!(fleet.names("NutanixMachineTemplate"), ["aa-cp"]);
}

#[test]
fn d3_nothing_is_deleted_after_a_failed_fetch_parse_or_list() {
    let (a, b) = (Spec::nutanix("aa").pool("md-1", 1), Spec::plain("bb"));
    let mut fleet = Scenario::running([&a, &b]);
    fleet.push_file("extra.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}");
    fleet.settle();

    let fetches = fleet.repo.fetches();
    fleet.repo.set_fault(Some(GitFault::Status(500)));
    wait_until("a fetch has failed, and another begun", || fleet.repo.fetches() > fetches + 1).unwrap();
    fleet.repo.set_fault(None);

    fleet.repo.remove("extra.yaml").unwrap();
    fleet.repo.write(&b.file(), "kind: [").unwrap();
    fleet.roll_out(&a.without_pool("md-1"));
    fleet.assert_stands("bb", "Held InputUnreadable");
    fleet.restart_and_settle();
    fleet.assert_stands("bb", "Held InputUnreadable");
    assert_eq!(fleet.deletions(), NOTHING);

    fleet.stop();
    fleet.push(&b);
    let lists = fleet.proxy.inject(Fault::Status(403), |request| request.is("list", "machinesets"));
    assert_eq!(fleet.try_sync(&[]).code, Some(1));
    assert_eq!(fleet.deletions(), NOTHING);

    drop(lists);
    fleet.sync();
    for wanted in ["delete configmaps extra", "delete machinedeployments aa-md-1"] {
        assert!(fleet.deletions().contains(&wanted.to_owned()), "{:?}", fleet.deletions());
    }
}

#[test]
fn d4_decommissioning_deletes_the_root_once_then_its_leftovers_and_it_stays_deleted() {
    let (a, b) = (Spec::nutanix("aa"), Spec::nutanix("bb"));
    let mut fleet = Scenario::running([&a, &b]);
    fleet.sim.stall(Stall::cluster("aa"));
    fleet.roll_out(&a.decommissioned());
    fleet.restart_and_settle();
    assert_eq!(fleet.writes(), ["delete clusters aa"]);
    fleet.assert_says("aa", "Deleting", "its finalizers are cluster.cluster.x-k8s.io");

    fleet.release_machines();
    fleet.assert_stands("aa", "Deleted");
    assert_eq!(fleet.status("aa")["history"][0]["outcome"], "Deleted");
    assert_eq!(fleet.status("aa")["history"][0]["machines"]["remove"], 6);
    for kind in ["Secret", "ConfigMap", "NutanixMachineTemplate", "MachineHealthCheck", "ClusterResourceSet"] {
        let left = fleet.names(kind);
        assert_eq!(left.iter().find(|name| name.split('-').any(|part| part == "aa")), None);
        assert!(left.iter().any(|name| name.starts_with("bb-")), "{left:?}");
    }

    // Tidying git up, and then reverting too much, makes nothing again.
    fleet.mark();
    fleet.push_removal(&a.folder());
    fleet.settle();
    fleet.restart_and_settle();
    fleet.roll_out(&a);
    fleet.assert_stands("aa", "Deleted ApprovalRequired");
    assert_eq!(fleet.writes(), NOTHING);
    fleet.approve_shown("aa");
    fleet.assert_stands("aa", "Synced");
    assert_eq!(fleet.sim.total(), Tally { added: 6, ..Tally::default() });
}

#[test]
fn decommissioning_obeys_approval_windows_and_pauses_and_needs_the_clusters_own_name() {
    let a = Spec::plain("aa");
    let fleet = Scenario::running([&a]);
    fleet.roll_out(&a.annotation("plumbline.dev/decommission", "true"));
    fleet.assert_says("aa", "Failed", "decommission");

    fleet.push_policy(for_all(json!({"approval": "required", "windows": windows(false)})));
    fleet.roll_out(&a.decommissioned());
    fleet.assert_stands("aa", "Held ApprovalRequired");
    assert_eq!(entry(&fleet.plan(), "aa")["deletesCluster"], true);
    fleet.approve_shown("aa");
    fleet.assert_stands("aa", "Held WindowClosed");
    fleet.hand_edit("Cluster", "aa", json!({"spec": {"paused": true}}));
    fleet.set_policy(for_all(json!({"approval": "required"})));
    fleet.assert_stands("aa", "Paused Suspended");
    assert_eq!(fleet.writes(), NOTHING);

    fleet.hand_edit("Cluster", "aa", json!({"spec": {"paused": false}}));
    fleet.assert_stands("aa", "Deleted");
}

#[test]
fn the_cluster_that_plumbline_runs_in_is_never_deleted() {
    let own_manager = json!({"spec": {"managementCluster": {"name": "by-spec"}}});
    let specs = [Spec::plain("by-nodes"), Spec::nutanix("by-spec").patch("Cluster", own_manager)];
    let fleet = Scenario::running(&specs);
    let notes =
        json!({"cluster.x-k8s.io/cluster-name": "by-nodes", "cluster.x-k8s.io/cluster-namespace": "eksa-system"});
    fleet
        .api
        .apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n", "annotations": notes}}))
        .unwrap();
    fleet.roll_out_all(&each(&specs, Spec::decommissioned));
    specs.iter().for_each(|spec| fleet.assert_says(&spec.name, "Failed", "never deletes the cluster that it runs in"));
    assert_eq!(fleet.writes(), NOTHING);
}

#[test]
fn d5_a_pool_that_has_gained_an_owner_is_deleted_when_the_spec_drops_it() {
    let a = Spec::vsphere("aa").pool("md-1", 2);
    let fleet = Scenario::running([&a]);
    assert_eq!(fleet.get("MachineDeployment", "aa-md-1")["metadata"]["ownerReferences"][0]["kind"], "Cluster");
    fleet.roll_out(&a.without_pool("md-1"));
    assert_eq!(fleet.names("MachineDeployment"), ["aa-md-0"]);
    assert_eq!(fleet.sim.total(), Tally { removed: 2, ..Tally::default() });
    assert_eq!(fleet.writes().iter().find(|write| !write.starts_with("delete") || !write.contains("md-1")), None);
    fleet.assert_stands("aa", "Synced");
}

#[test]
fn a_shared_manifest_that_leaves_git_is_pruned_unless_it_holds_data() {
    let fleet = Scenario::running([&Spec::plain("aa")]);
    let shared = "{apiVersion: v1, kind: Namespace, metadata: {name: team}}\n---\n\
                  {apiVersion: v1, kind: ConfigMap, metadata: {name: notes}}";
    fleet.push_file("shared.yaml", shared);
    fleet.settle();
    fleet.push_removal("shared.yaml");
    fleet.settle();
    assert_eq!(fleet.deletions(), ["delete configmaps notes"]);
    fleet.command(&["approve", "--all", "--yes"]);
    assert_eq!(fleet.deletions(), ["delete configmaps notes", "delete namespaces team"]);
}
