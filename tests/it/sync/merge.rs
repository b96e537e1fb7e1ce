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
    let fleet = Scenario::running([&Spec::plain("aa")]);
    let declared = fleet.get(CONTROL_PLANE, "aa").pointer(FLAGS).unwrap().clone();
    let edit = json!([{"op": "replace", "path": format!("{FLAGS}/0/value"), "value": "1"}]);
    fleet.api.as_manager("kubectl-edit").patch(CONTROL_PLANE, "aa", edit).unwrap();
    let addition =
        json!([{"op": "add", "path": format!("{FLAGS}/-"), "value": {"name": "anonymous-auth", "value": "true"}}]);
    fleet.api.as_manager("hotfix-script").patch(CONTROL_PLANE, "aa", addition).unwrap();
    wait_until("both are reported", || items(&fleet.status("aa")["drift"]).len() == 2).unwrap();

    let status = fleet.status("aa");
    let shown = |field: &Value| ["path", "wanted", "found", "manager"].map(|name| text(&field[name])).join(" | ");
    let expected = [
        format!("{FLAGS}/name=audit-log-maxage/value | 30 | 1 | kubectl-edit"),
        format!(r#"{FLAGS}/name=anonymous-auth |  | {{"name":"anonymous-auth","value":"true"}} | hotfix-script"#),
    ];
    assert_eq!(items(&status["drift"]).iter().map(shown).collect::<Vec<_>>(), expected);
    assert!(items(&status["drift"]).iter().all(|field| text(&field["time"]).parse::<jiff::Timestamp>().is_ok()));
    assert_eq!((fleet.phase("aa"), fleet.holds("aa")), ("Drifted".to_owned(), vec!["RepairDisrupts".to_owned()]));
    assert_eq!(fleet.metrics().sum("plumbline_drifted_objects", &[("cluster_name", "aa")]), 1.0);
    assert_eq!(fleet.writes(), NOTHING);

    fleet.approve("aa");
    wait_field(&fleet, CONTROL_PLANE, "aa", FLAGS, declared);
    wait_synced(&fleet, &["aa"]);
    assert_eq!(fleet.writes(), ["patch kubeadmcontrolplanes aa"]);
}

#[test]
fn m2_defaults_and_what_controllers_add_are_no_drift() {
    let mut fleet = Scenario::running([&Spec::nutanix("aa"), &Spec::vsphere("bb"), &Spec::plain("cc")]);
    assert_eq!(fleet.get("NutanixCluster", "cc")["spec"]["prismCentral"]["insecure"], false, "the server's default");
    let metadata = json!({"annotations": {"example.com/seen": "1"}, "finalizers": ["example.com/hold"]});
    fleet.edit_as("manager", POOL, "aa-md-0", json!({"metadata": metadata}));
    fleet.edit_as("manager", CONTROL_PLANE, "cc", json!({"spec": {"kubeadmConfigSpec": {"format": "cloud-config"}}}));
    let respelt = json!({"spec": {"template": {"spec": {"memorySize": "8192Mi"}}}});
    fleet.edit_as("manager", "NutanixMachineTemplate", "cc-md-0", respelt);
    wait_synced(&fleet, &["aa", "bb", "cc"]);
    assert_eq!(fleet.writes(), NOTHING);
    assert_eq!(fleet.metrics().sum("plumbline_drift_detected_total", &[]), 0.0);
    assert_restart_is_quiet(&mut fleet);
    fleet.stop();
    assert_sync_is_quiet(&fleet);
}

#[test]
fn m2_a_duration_or_version_in_the_servers_spelling_is_no_drift() {
    let a = Spec::new("aa", Format::PlainV1Beta1)
        .group("md-0", json!({"template": {"spec": {"nodeDrainTimeout": "10m", "version": "1.33.1"}}}));
    let mut fleet = Scenario::on(with_records(Options::v1beta1()).lease().unwrap(), [&a]);
    fleet.start(&["--bootstrap"]);
    wait_synced(&fleet, &["aa"]);
    fleet.mark();
    let respelt = json!({"spec": {"template": {"spec": {"nodeDrainTimeout": "10m0s", "version": "v1.33.1"}}}});
    fleet.edit_as("manager", POOL, "aa-md-0", respelt);
    wait_synced(&fleet, &["aa"]);
    assert_eq!(fleet.writes(), NOTHING);
    assert_restart_is_quiet(&mut fleet);
}

#[test]
fn m3_m4_a_count_that_git_does_not_declare_stays_as_it_is() {
    let specs = [Spec::nutanix("aa"), Spec::plain("bb")].map(|spec| spec.pool("auto", 1).autoscaled("auto", 1, 9));
    let [a, b] = specs.map(|spec| spec.pool("md-1", 4));
    let mut fleet = Scenario::running([&a, &b]);
    for pool in ["aa-auto", "bb-auto"] {
        fleet.edit_as("cluster-autoscaler", POOL, pool, json!({"spec": {"replicas": 7}}));
    }
    let [a, b] = [a, b].map(|spec| spec.label("team", "web"));
    fleet.push_all([&a, &b]);
    wait_synced(&fleet, &["aa", "bb"]);
    assert_eq!(sorted(fleet.writes()), ["patch clusters aa", "patch clusters bb"]);

    fleet.push_all([&a.autoscaled("md-0", 1, 9), &b.autoscaled("md-0", 1, 9).without_count("md-1")]);
    wait_synced(&fleet, &["aa", "bb"]);
    let counts = ["aa-auto", "bb-auto", "aa-md-0", "bb-md-0", "bb-md-1"].map(|pool| replicas(&fleet, pool));
    assert_eq!(counts, [7, 7, 3, 3, 4]);
    fleet.edit_as("kubectl-scale", POOL, "bb-md-1", json!({"spec": {"replicas": 2}}));
    wait_synced(&fleet, &["bb"]);
    assert_eq!(replicas(&fleet, "bb-md-1"), 2);
    assert_eq!(fleet.metrics().sum("plumbline_drift_detected_total", &[]), 0.0);
    assert_restart_is_quiet(&mut fleet);
}

#[test]
fn m5_a_flag_that_git_drops_goes_from_an_object_that_kubectl_made() {
    let configured = |fields: Value| json!({"spec": {"kubeadmConfigSpec": {"clusterConfiguration": fields}}});
    let a = Spec::plain("aa").patch(CONTROL_PLANE, configured(json!({"imageRepository": "registry.example.com"})));
    let fleet = Scenario::new([&a]);
    let mut kubectl = fleet.lab.kubectl().unwrap();
    plumbline_lab::process::run(kubectl.args(["apply", "-f"]).arg(fleet.repo.path().join(a.file()))).unwrap();
    fleet.converge();
    assert_eq!(fleet.phase("aa"), "Synced");
    assert_eq!(fleet.get(CONTROL_PLANE, "aa")["metadata"]["generation"], 1);

    let one_flag = with_flags(&[("audit-log-maxage", "30")]);
    fleet.push(&a.patch(CONTROL_PLANE, one_flag.clone()));
    fleet.converge();
    assert_eq!(fleet.get(CONTROL_PLANE, "aa").pointer(FLAGS), one_flag.pointer(FLAGS));

    // The server refuses an empty list, and an empty map around it.
    fleet.push(&a.patch(CONTROL_PLANE, configured(json!({"apiServer": null}))));
    fleet.converge();
    assert_eq!(fleet.get(CONTROL_PLANE, "aa").pointer(FLAGS), None);
    assert_sync_is_quiet(&fleet);
}

#[test]
fn m6_fields_that_a_controller_fills_into_list_entries_stay() {
    let gates = |names: &[&str]| {
        let gates: Vec<_> = names.iter().map(|name| json!({"conditionType": name})).collect();
        json!({"template": {"spec": {"readinessGates": gates}}})
    };
    let category = json!({"additionalCategories": [{"key": "team"}]});
    let a = Spec::plain("aa").group("md-0", gates(&["Network"])).machine("md-0", category);
    let mut fleet = Scenario::running([&a]);
    let filled = [
        (POOL, "aa-md-0", "/spec/template/spec/readinessGates/0/polarity", "Positive"),
        (CONTROL_PLANE, "aa", "/spec/kubeadmConfigSpec/users/0/shell", "/bin/sh"),
        ("NutanixMachineTemplate", "aa-md-0", "/spec/template/spec/additionalCategories/0/value", "web"),
    ];
    for (kind, name, path, value) in filled {
        fleet
            .api
            .as_manager("manager")
            .patch(kind, name, json!([{"op": "add", "path": path, "value": value}]))
            .unwrap();
    }
    wait_synced(&fleet, &["aa"]);
    assert_eq!(fleet.writes(), NOTHING);
    fleet.push(&a.group("md-0", gates(&["Network", "Storage"])));
    wait_synced(&fleet, &["aa"]);
    assert_eq!(fleet.writes(), ["patch machinedeployments aa-md-0"]);
    for (kind, name, path, value) in filled {
        assert_eq!(fleet.get(kind, name).pointer(path), Some(&json!(value)));
    }
    assert_restart_is_quiet(&mut fleet);
}

#[test]
fn m6_a_writer_that_keeps_undoing_a_repair_gets_few_writes_and_is_named() {
    let a = Spec::plain("aa").label("env", "prod");
    let fleet = Scenario::running([&a]);
    wait_until("the fight is reported", || {
        fleet.edit_as("rival", "Cluster", "aa", json!({"metadata": {"labels": {"env": "dev"}}}));
        fleet.holds("aa") == ["Fight"]
    })
    .unwrap();
    fleet.wait_quiet();
    assert!((2..=10).contains(&fleet.writes().len()), "{:#?}", fleet.writes());
    let status = fleet.status("aa");
    assert!(status["phase"] == "Drifted" && text(&status["message"]).contains("rival"), "{status:#}");

    fleet.mark();
    fleet.push(&a.count("md-0", 4));
    fleet.settle();
    assert_eq!(fleet.writes(), ["patch machinedeployments aa-md-0"], "commits go on");
}

#[test]
fn m7_a_refused_write_fails_its_cluster_alone_and_shows_everywhere() {
    let (a, b) = (Spec::nutanix("aa"), Spec::nutanix("bb"));
    let mut fleet = Scenario::synced([&a, &b]);
    let refusal = fleet.proxy.inject(Fault::Status(403), |request| request.is_write() && request.name == "aa-md-0");
    fleet.push_all([&a.count("md-0", 4), &b.count("md-0", 4)]);
    let output = fleet.try_sync(&[]);
    assert_eq!(output.code, Some(1));
    assert!(output.stderr.contains("cannot patch MachineDeployment eksa-system/aa-md-0"), "{}", output.text());
    assert_eq!((fleet.phase("aa").as_str(), refusal.hits()), ("Failed", 1));
    assert_eq!(fleet.writes(), ["patch machinedeployments bb-md-0"]);

    fleet.start(&[]);
    let failed = [("cluster_name", "aa"), ("phase", "Failed")];
    wait_until("the metric shows it", || fleet.metrics().sum("plumbline_cluster_phase", &failed) == 1.0).unwrap();
    assert!(fleet.metrics().sum("plumbline_api_requests_total", &[("verb", "patch"), ("code", "403")]) >= 1.0);
    fleet.wait_phase("bb", "Synced");
    drop(refusal);
    fleet.wait_phase("aa", "Synced");
    assert_eq!(replicas(&fleet, "aa-md-0"), 4);
}
