//! Cluster API's real controllers and webhooks, where MachineSets are the truth. No machine gets a node here, so the
//! tests report for the control plane, and a pool's rollout never ends.

use plumbline_lab::Controllers;

use super::*;

/// Pushes a change and syncs it. Checks that the pool moves to another MachineSet if and only if the plan gave a cause
/// for replacing its machines, and tells whether it did.
#[track_caller]
fn moves(fleet: &Scenario, controllers: &Controllers, pool: &str, push: impl FnOnce() -> String) -> bool {
    let before = controllers.current_set(pool).unwrap();
    push();
    let plan = fleet.plan();
    let mut groups = items(&plan["clusters"]).iter().flat_map(|cluster| items(&cluster["pools"]));
    let is_planned = groups.any(|group| pool.ends_with(text(&group["name"])) && !items(&group["causes"]).is_empty());
    fleet.sync();
    let has_moved = controllers.current_set(pool).unwrap() != before;
    assert_eq!(has_moved, is_planned, "{plan:#}");
    has_moved
}

/// A new process has nothing to write, and sees no drift.
#[track_caller]
fn assert_at_rest(fleet: &Scenario, cluster: &str) {
    fleet.mark();
    fleet.sync();
    assert_eq!((fleet.writes(), &fleet.status(cluster)["drift"]), (vec![], &json!([])));
}

#[test]
#[ignore = "make test-controllers"]
fn a_pool_moves_to_another_machine_set_exactly_when_the_plan_says_so() {
    let mut spec = Spec::plain("aa").on_loopback();
    let (fleet, controllers) = Scenario::with_controllers([&spec]);
    fleet.try_sync(&["--bootstrap"]).success().unwrap();
    controllers.provision("NutanixCluster", "aa").unwrap();
    controllers.finish_control_plane("aa").unwrap();

    let machine = |fields: Value| json!({"template": {"spec": fields}});
    let commands = json!({"spec": machine(json!({"postKubeadmCommands": ["true"]}))});
    let taint = json!([{"key": "aa", "effect": "NoSchedule", "propagation": "Always"}]);
    let surge = json!({"rollout": {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}}}});
    let in_pool = |patch: Value| move |spec: &Spec| spec.group("md-0", patch.clone());
    type Change<'a> = &'a dyn Fn(&Spec) -> Spec;
    let changes: [(&str, Change, bool); 14] = [
        ("count", &|spec| spec.count("md-0", 4), false),
        ("machine labels", &in_pool(json!({"template": {"metadata": {"labels": {"aa": "bb"}}}})), false),
        ("drain timeout", &in_pool(machine(json!({"deletion": {"nodeDrainTimeoutSeconds": 60}}))), false),
        ("readiness", &in_pool(machine(json!({"minReadySeconds": 5}))), false),
        ("machine taints", &in_pool(machine(json!({"taints": taint}))), false),
        ("strategy", &in_pool(surge), false),
        ("bare version", &in_pool(machine(json!({"version": "1.33.1"}))), false),
        (
            "template labels",
            &|spec| spec.patch("KubeadmConfigTemplate", json!({"metadata": {"labels": {"aa": "bb"}}})),
            false,
        ),
        ("image", &|spec| spec.image("md-0", "new"), true),
        ("image reverted", &|spec| spec.image("md-0", "ubuntu"), true),
        ("commands", &|spec| spec.patch("KubeadmConfigTemplate", commands.clone()), true),
        ("failure domain", &in_pool(machine(json!({"failureDomain": "rack-2"}))), true),
        ("patch version", &in_pool(machine(json!({"version": "v1.33.0"}))), true),
        ("autoscaling", &|spec| spec.autoscaled("md-0", 1, 9), false),
    ];
    for (name, change, replaces) in changes {
        spec = change(&spec);
        assert_eq!(moves(&fleet, &controllers, "aa-md-0", || fleet.push(&spec)), replaces, "{name}");
    }
    assert_eq!(fleet.pool_size("aa-md-0"), 4);
    assert_at_rest(&fleet, "aa");
}

#[test]
#[ignore = "make test-controllers"]
fn generated_clusters_pass_the_webhooks_without_drift_and_upgrade_in_order() {
    let specs = [Spec::nutanix("aa"), Spec::vsphere("bb"), Spec::new("cc", fleet::Format::PlainV1Beta1)];
    let specs = each(&specs, Spec::on_loopback);
    let (mut fleet, controllers) = Scenario::with_controllers(&specs);
    fleet.start(&["--bootstrap"]);
    fleet.settle();
    let mut first_sets = Vec::new();
    for (name, kind) in [("aa", "NutanixCluster"), ("bb", "VSphereCluster"), ("cc", "NutanixCluster")] {
        controllers.provision(kind, name).unwrap();
        controllers.finish_control_plane(name).unwrap();
        first_sets.push(controllers.current_set(&format!("{name}-md-0")).unwrap());
    }
    fleet.restart_and_settle();
    assert_eq!(fleet.writes().iter().find(|write| !write.starts_with("create")), None);
    specs.iter().for_each(|spec| assert_eq!(fleet.status(&spec.name)["drift"], json!([])));

    fleet.roll_out_all(&each(&specs, |spec| spec.version("1.34").count("md-0", 4)));
    for (Spec { name, .. }, first_set) in specs.iter().zip(first_sets) {
        let pool = format!("{name}-md-0");
        fleet.assert_stands(name, "Progressing ControlPlaneRolling");
        assert_eq!(fleet.pool_size(&pool), 4);
        assert_eq!(controllers.current_set(&pool).unwrap(), first_set);
        controllers.finish_control_plane(name).unwrap();
        wait_until("the pool moves", || controllers.current_set(&pool).map(|set| set != first_set)).unwrap();
    }
    fleet.stop();
    specs.iter().for_each(|spec| assert_at_rest(&fleet, &spec.name));

    // Only the webhook knows that this format is switched off, and it says so in the dry run.
    fleet.push(
        &specs[2]
            .version("1.34")
            .count("md-0", 4)
            .image("cp", "new")
            .group("cp", json!({"kubeadmConfigSpec": {"format": "ignition"}})),
    );
    assert!(fleet.try_sync(&[]).text().contains("admission webhook"));
    assert_eq!(fleet.writes(), NOTHING);
}

#[test]
#[ignore = "make test-controllers"]
fn manifests_of_mixed_api_versions_sync_and_roll() {
    let name = |suffix: &str| format!("default/nutanix-mixed-versions{suffix}");
    let mut manifests = std::fs::read_to_string(shared("cases/cluster-api/nutanix-mixed-versions.yaml")).unwrap();
    // The controllers dial the endpoint.
    manifests = manifests.replace("10.30.1.10", "127.30.1.10");
    let (fleet, controllers) = Scenario::with_controllers([]);
    fleet.push_file("cluster.yaml", &manifests);
    fleet.try_sync(&["--bootstrap"]).success().unwrap();
    controllers.provision("NutanixCluster", &name("")).unwrap();
    controllers.finish_control_plane(&name("-kcp")).unwrap();
    let first_set = controllers.current_set(&name("-wmd")).unwrap();
    assert_at_rest(&fleet, &name(""));

    // The control plane and the pool share this template.
    fleet.push_file("cluster.yaml", &manifests.replace("ubuntu-kube-1-33", "patched-kube-1-33"));
    assert_eq!(to_replace(&fleet.plan()), ["nutanix-mixed-versions/cp: 3", "nutanix-mixed-versions/wmd: 3"]);
    fleet.sync();
    assert_eq!(controllers.current_set(&name("-wmd")).unwrap(), first_set);
    controllers.finish_control_plane(&name("-kcp")).unwrap();
    fleet.sync();
    assert_ne!(controllers.current_set(&name("-wmd")).unwrap(), first_set);
    assert_eq!(fleet.names("NutanixMachineTemplate").len(), 2);
    assert_at_rest(&fleet, &name(""));
}
