//! Cost follows the change: what is rendered and sent for a commit, a restart, and a fleet at rest.

use super::*;

fn renders(fleet: &Scenario) -> f64 {
    fleet.metrics().sum("plumbline_renders_total", &[])
}

/// Thirty quick commits to the first cluster.
fn assert_only_one_cluster_pays(fleet: &Scenario, specs: &[Spec]) {
    const COMMITS: u32 = 30;
    let (one, before) = (&specs[0], renders(fleet));
    fleet.mark();
    for round in 1..=COMMITS {
        fleet.push(&one.label("round", &round.to_string()));
    }
    wait_field(fleet, "Cluster", &one.name, "/metadata/labels/round", json!(COMMITS.to_string()));
    fleet.settle();
    let requests = fleet.requests();
    assert!(requests.iter().all(|request| request.contains(&one.name) || request.contains("events")), "{requests:#?}");
    assert!(requests.len() <= 5 * COMMITS as usize, "{requests:#?}");
    let rendered = renders(fleet) - before;
    assert!((1.0..=f64::from(3 * COMMITS)).contains(&rendered), "{rendered} renderings");

    // The bound above is too loose to notice one pass over a small fleet.
    let before = renders(fleet);
    fleet.push(one);
    fleet.settle();
    assert!((1.0..=3.0).contains(&(renders(fleet) - before)), "{} renderings", renders(fleet) - before);
}

#[test]
fn g6_a_fleet_at_rest_costs_nothing_and_a_commit_costs_one_cluster() {
    let specs = fleet::generate(8, 7, fleet::Mix::Everything);
    let mut fleet = Scenario::running(&specs);
    let (before, fetches) = (renders(&fleet), fleet.repo.fetches());
    fleet.push_file("README.md", "An unrelated commit.");
    wait_until("three more polls", || fleet.repo.fetches() >= fetches + 4).unwrap();
    fleet.settle();
    assert_eq!((fleet.requests(), renders(&fleet)), (vec![], before));

    fleet.push(&specs[1].count("md-0", 13));
    wait_synced(&fleet, &[&specs[1].name]);
    assert_eq!(fleet.writes(), [format!("patch machinedeployments {}-md-0", specs[1].name)]);
    assert!(fleet.requests().len() <= 5, "{:#?}", fleet.requests());

    assert_only_one_cluster_pays(&fleet, &specs);
    assert_restart_is_quiet(&mut fleet);
    fleet.stop();
    assert_sync_is_quiet(&fleet);
}

#[test]
fn machines_that_fail_and_recover_cost_nothing_until_a_change_waits_for_them() {
    let edge = Spec::plain("edge");
    let mut fleet = Scenario::running([&edge]);
    fleet.sim = plumbline_lab::Simulator::idle(&fleet.api);
    let report = |status: Value| drop(fleet.api.set_status("MachineDeployment", "edge-md-0", status).unwrap());
    let before = renders(&fleet);
    [2, 3, 0, 3, 1].into_iter().for_each(|ready| report(json!({"readyReplicas": ready})));
    fleet.wait_quiet();
    assert_eq!((fleet.requests(), renders(&fleet)), (vec![], before));

    fleet.push(&edge.count("md-0", 2));
    fleet.wait_phase("edge", "Progressing");
    let generation = fleet.get("MachineDeployment", "edge-md-0")["metadata"]["generation"].take();
    report(json!({"observedGeneration": generation, "replicas": 2, "upToDateReplicas": 2}));
    fleet.wait_quiet();
    assert_eq!(fleet.phase("edge"), "Progressing");
    report(json!({"readyReplicas": 2}));
    fleet.wait_phase("edge", "Synced");

    fleet.push_policy(json!({"policies": [{"selector": {}, "approval": "required"}]}));
    fleet.push(&edge.count("md-0", 2).image("md-0", "new"));
    fleet.wait_hold("edge", "ApprovalRequired");
    fleet.wait_quiet();
    let before = renders(&fleet);
    report(json!({"readyReplicas": 1}));
    fleet.wait_quiet();
    assert_eq!(renders(&fleet), before);
    fleet.approve("edge");
    fleet.wait_phase("edge", "Progressing");
}

#[test]
fn a_list_of_several_pages_is_current_whether_or_not_the_servers_cache_is() {
    let fleet = Scenario::new([]);
    let map =
        |index| format!("---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: m{index}}}, data: {{a: x}}}}\n");
    fleet.push_file("maps.yaml", &String::from_iter((100..620).map(map)));
    fleet.sync();
    let edit = || {
        let value = format!("v{}", fastrand::u64(..));
        fleet.edit_as("kubectl-edit", "ConfigMap", "default/m619", json!({"data": {"a": value}}));
        value
    };
    let lists_for_plan = |value: String| {
        fleet.mark();
        let plan = fleet.plan();
        assert!(items(&plan["shared"]).len() == 1 && plan.to_string().contains(&value), "{plan:#}");
        fleet.requests().iter().filter(|request| request.starts_with("list configmaps")).count()
    };
    // A page, two versions, and the whole. An old etcd's cache is current only until another type is written.
    wait_until("the cache answers", || lists_for_plan(edit()) == 4).unwrap();
    let value = edit();
    fleet.api.create_namespace("another-type").unwrap();
    lists_for_plan(value);
}

#[test]
fn d2_moving_a_folder_or_the_whole_path_writes_nothing() {
    let specs = [Spec::nutanix("aa"), Spec::plain("bb")];
    let mut fleet = Scenario::running(&specs);
    fleet.repo.git(&["mv", "clusters/aa", "clusters/renamed"]).unwrap();
    fleet.repo.git(&["mv", "clusters/bb/cluster.yaml", "bb.yml"]).unwrap();
    fleet.push_work_tree();
    fleet.settle();
    assert_eq!(fleet.requests(), NOTHING);

    fleet.stop();
    for (path, content) in fleet::repository(&specs) {
        fleet.repo.write(&format!("elsewhere/{path}"), content).unwrap();
    }
    fleet.push_work_tree();
    fleet.start(&["--path", "elsewhere"]);
    wait_synced(&fleet, &["aa", "bb"]);
    assert_eq!(attempts(&fleet), NOTHING);
}

#[test]
fn a_local_repository_is_followed_without_polling() {
    let a = Spec::plain("aa");
    let mut fleet = Scenario::new([&a]);
    let path = fleet.repo.path();
    fleet.daemon =
        Some(fleet.plumbline().daemon(path.to_str().unwrap(), &["--bootstrap", "--poll-interval", "1h"]).unwrap());
    wait_synced(&fleet, &["aa"]);
    for count in [4, 5] {
        fleet.repo.write_all(&a.count("md-0", count).files()).unwrap();
        fleet.repo.commit("Scale").unwrap();
        wait_field(&fleet, "MachineDeployment", "aa-md-0", "/spec/replicas", json!(count));
        fleet.repo.git(&["pack-refs", "--all"]).unwrap();
    }
}

mod scale {
    use std::time::Duration;

    use super::*;

    #[test]
    #[ignore = "make test-scale"]
    fn g6_thirty_commits_to_one_of_a_thousand_clusters() {
        const CLUSTERS: usize = 1000;
        let specs = fleet::generate(CLUSTERS, 7, fleet::Mix::Plain);
        let mut fleet = Scenario::on(with_records(Options::default().brief_audit()).fresh().unwrap(), &specs);
        // Machines would take most of the time, and are not what is tested.
        fleet.sim = plumbline_lab::Simulator::idle(&fleet.api);
        fleet.start(&["--bootstrap"]);
        let has_records = || fleet.lab.stored("plumbline.dev/clustersyncs").map(|stored| stored == CLUSTERS);
        plumbline_lab::wait_within(Duration::from_secs(900), "every cluster has its record", has_records).unwrap();
        fleet.settle();
        assert_eq!(fleet.lab.stored("cluster.x-k8s.io/clusters").unwrap(), CLUSTERS);
        assert_only_one_cluster_pays(&fleet, &specs);
    }
}
