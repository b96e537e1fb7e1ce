//! Whose field it is: git's, a controller's or an intruder's.

use plumbline_lab::fleet::Format;

use super::*;

const CONTROL_PLANE: &str = "KubeadmControlPlane";
const POOL: &str = "MachineDeployment";
const FLAGS: &str = "/spec/kubeadmConfigSpec/clusterConfiguration/apiServer/extraArgs";

fn with_flags(flags: &[(&str, &str)]) -> Value {
    let flags: Vec<_> = flags.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    json!({"spec": {"kubeadmConfigSpec": {"clusterConfiguration": {"apiServer": {"extraArgs": flags}}}}})
}

fn replicas(fleet: &Scenario, pool: &str) -> Value {
    fleet.get(POOL, pool)["spec"]["replicas"].clone()
}

#[test]
fn m1_an_edited_flag_and_an_added_one_are_drift_with_field_and_manager() {
    let fleet = Scenario::running([&Spec::plain("a")]);
    let declared = fleet.get(CONTROL_PLANE, "a").pointer(FLAGS).unwrap().clone();
    let edit = json!([{"op": "replace", "path": format!("{FLAGS}/0/value"), "value": "1"}]);
    fleet.api.as_manager("kubectl-edit").patch(CONTROL_PLANE, "a", edit).unwrap();
    let addition =
        json!([{"op": "add", "path": format!("{FLAGS}/-"), "value": {"name": "anonymous-auth", "value": "true"}}]);
    fleet.api.as_manager("hotfix-script").patch(CONTROL_PLANE, "a", addition).unwrap();
    wait_until("both are reported", || items(&fleet.status("a")["drift"]).len() == 2).unwrap();

    let status = fleet.status("a");
    let shown = |field: &Value| ["path", "wanted", "found", "manager"].map(|name| text(&field[name])).join(" | ");
    let expected = [
        format!("{FLAGS}/name=audit-log-maxage/value | 30 | 1 | kubectl-edit"),
        format!(r#"{FLAGS}/name=anonymous-auth |  | {{"name":"anonymous-auth","value":"true"}} | hotfix-script"#),
    ];
    assert_eq!(items(&status["drift"]).iter().map(shown).collect::<Vec<_>>(), expected);
    assert!(items(&status["drift"]).iter().all(|field| text(&field["time"]).parse::<jiff::Timestamp>().is_ok()));
    assert_eq!((fleet.phase("a"), fleet.holds("a")), ("Drifted".to_owned(), vec!["RepairDisrupts".to_owned()]));
    assert_eq!(fleet.metrics().sum("plumbline_drifted_objects", &[("cluster_name", "a")]), 1.0);
    assert_eq!(fleet.writes(), NOTHING);

    fleet.approve("a");
    wait_field(&fleet, CONTROL_PLANE, "a", FLAGS, declared);
    wait_synced(&fleet, &["a"]);
    assert_eq!(fleet.writes(), ["patch kubeadmcontrolplanes a"]);
}

#[test]
fn m2_defaults_and_what_controllers_add_are_no_drift() {
    let mut fleet = Scenario::running([&Spec::nutanix("a"), &Spec::vsphere("b"), &Spec::plain("c")]);
    assert_eq!(fleet.get("NutanixCluster", "c")["spec"]["prismCentral"]["insecure"], false, "the server's default");
    let metadata = json!({"annotations": {"example.com/seen": "1"}, "finalizers": ["example.com/hold"]});
    fleet.edit_as("manager", POOL, "a-md-0", json!({"metadata": metadata}));
    fleet.edit_as("manager", CONTROL_PLANE, "c", json!({"spec": {"kubeadmConfigSpec": {"format": "cloud-config"}}}));
    let respelt = json!({"spec": {"template": {"spec": {"memorySize": "8192Mi"}}}});
    fleet.edit_as("manager", "NutanixMachineTemplate", "c-md-0", respelt);
    wait_synced(&fleet, &["a", "b", "c"]);
    assert_eq!(fleet.writes(), NOTHING);
    assert_eq!(fleet.metrics().sum("plumbline_drift_detected_total", &[]), 0.0);
    assert_restart_is_quiet(&mut fleet);
    fleet.stop();
    assert_sync_is_quiet(&fleet);
}

#[test]
fn m2_a_duration_or_version_in_the_servers_spelling_is_no_drift() {
    let a = Spec::new("a", Format::PlainV1Beta1)
        .group("md-0", json!({"template": {"spec": {"nodeDrainTimeout": "10m", "version": "1.33.1"}}}));
    let mut fleet = Scenario::on(with_records(Options::v1beta1()).lease().unwrap(), [&a]);
    fleet.start(&["--bootstrap"]);
    wait_synced(&fleet, &["a"]);
    fleet.mark();
    let respelt = json!({"spec": {"template": {"spec": {"nodeDrainTimeout": "10m0s", "version": "v1.33.1"}}}});
    fleet.edit_as("manager", POOL, "a-md-0", respelt);
    wait_synced(&fleet, &["a"]);
    assert_eq!(fleet.writes(), NOTHING);
    assert_restart_is_quiet(&mut fleet);
}

#[test]
fn m3_m4_a_count_that_git_does_not_declare_stays_as_it_is() {
    let specs = [Spec::nutanix("a"), Spec::plain("b")].map(|spec| spec.pool("auto", 1).autoscaled("auto", 1, 9));
    let [a, b] = specs.map(|spec| spec.pool("md-1", 4));
    let mut fleet = Scenario::running([&a, &b]);
    for pool in ["a-auto", "b-auto"] {
        fleet.edit_as("cluster-autoscaler", POOL, pool, json!({"spec": {"replicas": 7}}));
    }
    let [a, b] = [a, b].map(|spec| spec.label("team", "web"));
    fleet.push_all([&a, &b]);
    wait_synced(&fleet, &["a", "b"]);
    assert_eq!(sorted(fleet.writes()), ["patch clusters a", "patch clusters b"]);

    fleet.push_all([&a.autoscaled("md-0", 1, 9), &b.autoscaled("md-0", 1, 9).without_count("md-1")]);
    wait_synced(&fleet, &["a", "b"]);
    let counts = ["a-auto", "b-auto", "a-md-0", "b-md-0", "b-md-1"].map(|pool| replicas(&fleet, pool));
    assert_eq!(counts, [7, 7, 3, 3, 4]);
    fleet.edit_as("kubectl-scale", POOL, "b-md-1", json!({"spec": {"replicas": 2}}));
    wait_synced(&fleet, &["b"]);
    assert_eq!(replicas(&fleet, "b-md-1"), 2);
    assert_eq!(fleet.metrics().sum("plumbline_drift_detected_total", &[]), 0.0);
    assert_restart_is_quiet(&mut fleet);
}

#[test]
fn m5_a_flag_that_git_drops_goes_from_an_object_that_kubectl_made() {
    let a = Spec::plain("a");
    let fleet = Scenario::new([&a]);
    let mut kubectl = fleet.lab.kubectl().unwrap();
    plumbline_lab::process::run(kubectl.args(["apply", "-f"]).arg(fleet.repo.path().join(a.file()))).unwrap();
    fleet.converge();
    assert_eq!(fleet.phase("a"), "Synced");
    assert_eq!(fleet.get(CONTROL_PLANE, "a")["metadata"]["generation"], 1);

    let one_flag = with_flags(&[("audit-log-maxage", "30")]);
    fleet.push(&a.patch(CONTROL_PLANE, one_flag.clone()));
    fleet.converge();
    assert_eq!(fleet.get(CONTROL_PLANE, "a").pointer(FLAGS), one_flag.pointer(FLAGS));

    // The server refuses an empty list, and an empty map around it.
    fleet.push(&a.patch(CONTROL_PLANE, json!({"spec": {"kubeadmConfigSpec": {"clusterConfiguration": null}}})));
    fleet.converge();
    assert_eq!(fleet.get(CONTROL_PLANE, "a").pointer(FLAGS), None);
    assert_sync_is_quiet(&fleet);
}

#[test]
fn m6_fields_that_a_controller_fills_into_list_entries_stay() {
    let gates = |names: &[&str]| {
        let gates: Vec<_> = names.iter().map(|name| json!({"conditionType": name})).collect();
        json!({"template": {"spec": {"readinessGates": gates}}})
    };
    let a = Spec::plain("a").group("md-0", gates(&["Network"]));
    let mut fleet = Scenario::running([&a]);
    let filled = [
        (POOL, "a-md-0", "/spec/template/spec/readinessGates/0/polarity", "Positive"),
        (CONTROL_PLANE, "a", "/spec/kubeadmConfigSpec/users/0/shell", "/bin/sh"),
        (
            "NutanixMachineTemplate",
            "a-md-0",
            "/spec/template/spec/subnet/0/uuid",
            "0a1b2c3d-0000-4000-8000-000000000000",
        ),
    ];
    for (kind, name, path, value) in filled {
        fleet
            .api
            .as_manager("manager")
            .patch(kind, name, json!([{"op": "add", "path": path, "value": value}]))
            .unwrap();
    }
    wait_synced(&fleet, &["a"]);
    assert_eq!(fleet.writes(), NOTHING);
    fleet.push(&a.group("md-0", gates(&["Network", "Storage"])));
    wait_synced(&fleet, &["a"]);
    assert_eq!(fleet.writes(), ["patch machinedeployments a-md-0"]);
    for (kind, name, path, value) in filled {
        assert_eq!(fleet.get(kind, name).pointer(path), Some(&json!(value)));
    }
    assert_restart_is_quiet(&mut fleet);
}

#[test]
fn m6_a_writer_that_keeps_undoing_a_repair_gets_few_writes_and_is_named() {
    let a = Spec::plain("a").label("env", "prod");
    let fleet = Scenario::running([&a]);
    wait_until("the fight is reported", || {
        fleet.edit_as("rival", "Cluster", "a", json!({"metadata": {"labels": {"env": "dev"}}}));
        fleet.holds("a") == ["Fight"]
    })
    .unwrap();
    fleet.wait_quiet();
    assert!((2..=10).contains(&fleet.writes().len()), "{:#?}", fleet.writes());
    let status = fleet.status("a");
    assert!(status["phase"] == "Drifted" && text(&status["message"]).contains("rival"), "{status:#}");

    fleet.mark();
    fleet.push(&a.count("md-0", 4));
    fleet.settle();
    assert_eq!(fleet.writes(), ["patch machinedeployments a-md-0"], "commits go on");
}

#[test]
fn m7_a_refused_write_fails_its_cluster_alone_and_shows_everywhere() {
    let (a, b) = (Spec::nutanix("a"), Spec::nutanix("b"));
    let mut fleet = Scenario::synced([&a, &b]);
    let refusal = fleet.proxy.inject(Fault::Status(403), |request| request.is_write() && request.name == "a-md-0");
    fleet.push_all([&a.count("md-0", 4), &b.count("md-0", 4)]);
    let output = fleet.try_sync(&[]);
    assert_eq!(output.code, Some(1));
    assert!(output.stderr.contains("cannot patch MachineDeployment eksa-system/a-md-0"), "{}", output.text());
    assert_eq!((fleet.phase("a").as_str(), refusal.hits()), ("Failed", 1));
    assert_eq!(fleet.writes(), ["patch machinedeployments b-md-0"]);

    fleet.start(&[]);
    let failed = [("cluster_name", "a"), ("phase", "Failed")];
    wait_until("the metric shows it", || fleet.metrics().sum("plumbline_cluster_phase", &failed) == 1.0).unwrap();
    assert!(fleet.metrics().sum("plumbline_api_requests_total", &[("verb", "patch"), ("code", "403")]) >= 1.0);
    fleet.wait_phase("b", "Synced");
    drop(refusal);
    fleet.wait_phase("a", "Synced");
    assert_eq!(replicas(&fleet, "a-md-0"), 4);
}
