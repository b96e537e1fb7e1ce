//! The management cluster loses events, objects or its whole state, or lacks what a spec needs.

use plumbline_lab::crds;

use super::*;

const POOL: &str = "MachineDeployment";

fn scale_down_by_hand(fleet: &Scenario) {
    fleet.edit_as("kubectl-scale", POOL, "aa-md-0", json!({"spec": {"replicas": 1}}));
}

/// Changes the Cluster's label `env` by hand, in such a way that no watch tells of it.
fn relabel_unseen(fleet: &Scenario) {
    let loss = fleet.proxy.drop_events(|event| event["object"]["kind"] == "Cluster");
    fleet.edit_as("kubectl-label", "Cluster", "aa", json!({"metadata": {"labels": {"env": "dev"}}}));
    let is_repaired = || fleet.get("Cluster", "aa")["metadata"]["labels"]["env"] == "prod";
    wait_until("the event is lost, or a list came first", || loss.hits() > 0 || is_repaired()).unwrap();
}

fn wait_label_repaired(fleet: &Scenario) {
    wait_field(fleet, "Cluster", "aa", "/metadata/labels/env", json!("prod"));
    fleet.wait_phase("aa", "Synced");
}

#[test]
fn m8_a_lost_event_heals_at_the_next_conflict_expiry_broken_connection_or_resync() {
    let a = Spec::plain("aa").label("env", "prod");
    let mut fleet = Scenario::running([&a]);
    relabel_unseen(&fleet);
    fleet.wait_quiet();
    assert_eq!(fleet.requests(), NOTHING);
    fleet.push(&a.label("team", "web"));
    wait_label_repaired(&fleet);
    assert_eq!(fleet.metrics().sum("plumbline_api_requests_total", &[("verb", "patch"), ("code", "409")]), 1.0);

    relabel_unseen(&fleet);
    fleet.proxy.expire_watches();
    wait_label_repaired(&fleet);
    fleet.wait_quiet();
    relabel_unseen(&fleet);
    fleet.proxy.cut_connections();
    wait_label_repaired(&fleet);

    fleet.start(&["--resync-interval", "3s"]);
    fleet.settle();
    relabel_unseen(&fleet);
    wait_label_repaired(&fleet);
    assert_eq!(fleet.writes(), ["patch clusters aa"; 4]);
}

#[test]
fn m8_an_etcd_restore_converges_unaided() {
    let a = Spec::nutanix("aa");
    let mut fleet = Scenario::on(with_records(Options::default()).fresh().unwrap(), [&a]);
    fleet.start(&["--bootstrap"]);
    wait_synced(&fleet, &["aa"]);
    let snapshot = fleet.lab.snapshot_etcd().unwrap();
    let commit = fleet.push(&a.count("md-0", 5).pool("md-1", 1));
    wait_field(&fleet, POOL, "aa-md-1", "/spec/replicas", json!(1));
    wait_synced(&fleet, &["aa"]);

    fleet.lab.restore_etcd(&snapshot).unwrap();
    wait_field(&fleet, POOL, "aa-md-0", "/spec/replicas", json!(5));
    wait_field(&fleet, POOL, "aa-md-1", "/spec/replicas", json!(1));
    wait_until("the record is current", || fleet.status("aa")["revision"] == commit).unwrap();
    scale_down_by_hand(&fleet);
    wait_field(&fleet, POOL, "aa-md-0", "/spec/replicas", json!(5));
    wait_synced(&fleet, &["aa"]);
}

#[test]
fn an_answer_that_is_lost_repeats_no_write() {
    let a = Spec::nutanix("aa");
    let fleet = Scenario::running([&a]);
    let losses = ["create", "patch", "delete"].map(|verb| {
        let matches = move |request: &Request| request.verb == verb && request.is_write() && !request.is_bookkeeping();
        fleet.proxy.inject_times(1, Fault::LoseAnswer, matches)
    });
    fleet.push(&a.image("md-0", "new"));
    losses.iter().for_each(|loss| loss.wait_hit().unwrap());
    wait_synced(&fleet, &["aa"]);
    let expected = [
        "create nutanixmachinetemplates aa-md-0-2",
        "patch machinedeployments aa-md-0",
        "delete nutanixmachinetemplates aa-md-0-1",
    ];
    assert_eq!(fleet.writes(), expected);
}

#[test]
fn discovery_that_fails_at_the_start_is_tried_again() {
    let mut fleet = Scenario::new([&Spec::nutanix("aa")]);
    let outage = fleet.proxy.inject(Fault::Status(503), |request| request.resource.is_empty());
    fleet.start(&["--bootstrap"]);
    fleet.wait_phase("aa", "Failed");
    assert_eq!(fleet.writes(), NOTHING);
    drop(outage);
    fleet.wait_phase("aa", "Synced");
}

const OWN_KINDS: [&str; 10] = [
    "Secret",
    "ConfigMap",
    "NutanixMachineTemplate",
    "KubeadmConfigTemplate",
    "NutanixCluster",
    "Cluster",
    "KubeadmControlPlane",
    POOL,
    "MachineHealthCheck",
    "ClusterResourceSet",
];

fn own_objects(fleet: &Scenario) -> Vec<Value> {
    let all = OWN_KINDS.iter().flat_map(|kind| {
        // The items of a built-in type's list lack these.
        let typed = json!({"apiVersion": "v1", "kind": kind});
        fleet.api.list(kind).unwrap().into_iter().map(move |object| {
            let mut typed = typed.clone();
            fleet::merge(&mut typed, &object);
            typed
        })
    });
    all.filter(|object| object["metadata"]["labels"][INSTANCE] == "default").collect()
}

fn kind_and_name(object: &Value) -> (&str, &str) {
    (text(&object["kind"]), text(&object["metadata"]["name"]))
}

fn contents(objects: &[Value]) -> Vec<Value> {
    let content = |object: &Value| json!([object["kind"], object["metadata"]["name"], object["spec"], object["data"]]);
    objects.iter().map(content).collect()
}

#[test]
fn a_removed_label_base_or_object_comes_back_and_replaces_no_machine() {
    let a = Spec::nutanix("aa");
    let mut fleet = Scenario::running([&a]);
    let objects = own_objects(&fleet);
    let is_marked = |object: &Value| object["metadata"]["annotations"][BASE].is_string();
    let wait_whole = |fleet: &Scenario| {
        let is_whole = |now: Vec<Value>| now.iter().all(is_marked) && contents(&now) == contents(&objects);
        wait_until("every object is as it was", || is_whole(own_objects(fleet))).unwrap();
        wait_synced(fleet, &["aa"]);
    };
    for removal in [json!({"labels": {INSTANCE: null}}), json!({"annotations": {BASE: null}})] {
        for (kind, name) in objects.iter().map(kind_and_name) {
            fleet.edit_as("kubectl-edit", kind, name, json!({"metadata": removal}));
        }
        wait_whole(&fleet);
        assert!(fleet.writes().iter().all(|write| write.starts_with("patch")), "{:#?}", fleet.writes());
    }
    let is_vital = |kind: &str| kind.ends_with("Cluster") || kind == "KubeadmControlPlane" || kind == POOL;
    for (kind, name) in objects.iter().map(kind_and_name).filter(|(kind, _)| !is_vital(kind)) {
        fleet.api.delete(kind, name).unwrap();
    }
    wait_whole(&fleet);
    assert_eq!(fleet.replaced(), NOTHING);
    assert_restart_is_quiet(&mut fleet);

    fleet.push(&a.image("md-0", "new"));
    wait_synced(&fleet, &["aa"]);
    assert_eq!(fleet.replaced(), ["aa/md-0: 3"], "the bases work again");
}

#[test]
fn a_restored_copy_is_no_drift_and_later_edits_of_it_are() {
    let mut fleet = Scenario::synced([&Spec::nutanix("aa")]);
    fleet.edit_as("manager", "KubeadmControlPlane", "aa", json!({"spec": {"kubeadmConfigSpec": {"verbosity": 2}}}));
    fleet.sim = plumbline_lab::Simulator::idle(&fleet.api);
    let objects = own_objects(&fleet);
    for object in &objects {
        let (kind, name) = kind_and_name(object);
        fleet.api.destroy(kind, name).unwrap();
        fleet.api.as_manager("velero").create(&without_server_fields(object.clone())).unwrap();
    }
    fleet.start(&[]);
    wait_synced(&fleet, &["aa"]);
    assert_eq!(contents(&own_objects(&fleet)), contents(&objects));
    assert_eq!(fleet.metrics().sum("plumbline_drift_detected_total", &[]), 0.0);
    assert_restart_is_quiet(&mut fleet);

    fleet.edit_as(
        "hotfix-script",
        "KubeadmControlPlane",
        "aa",
        json!({"spec": {"kubeadmConfigSpec": {"bootCommands": ["true"]}}}),
    );
    fleet.wait_phase("aa", "Drifted");
    assert_eq!(items(&fleet.status("aa")["drift"]).len(), 1);
}

#[track_caller]
fn assert_fails_with(fleet: &Scenario, cluster: &str, words: &[&str]) {
    for output in [fleet.run(&["plan"]), fleet.try_sync(&["--bootstrap"])] {
        assert_eq!(output.code, Some(1), "{}", output.text());
        assert!(words.iter().all(|word| output.text().contains(word)), "{words:?} in {}", output.text());
    }
    let status = fleet.status(cluster);
    assert!(
        status["phase"] == "Failed" && words.iter().all(|word| text(&status["message"]).contains(word)),
        "{status:#}"
    );
    let is_of_cluster = |write: &Request| write.name.split('-').any(|part| part == cluster);
    assert!(!fleet.write_requests().iter().any(is_of_cluster), "{:#?}", fleet.writes());
}

#[test]
fn a_server_with_only_v1beta1_is_an_error_that_says_so() {
    let old = Spec::new("old", fleet::Format::PlainV1Beta1);
    let fleet = Scenario::on(with_records(Options::v1beta1()).lease().unwrap(), [&Spec::nutanix("aa"), &old]);
    assert_fails_with(&fleet, "aa", &["only as", "v1beta1", "upgrade Cluster API"]);
    assert_eq!(fleet.names("Cluster"), ["old"]);
}

#[test]
fn a_missing_crd_or_field_fails_the_clusters_that_need_it_until_it_is_installed() {
    let is_etcd = |crd: &Value| crd["spec"]["names"]["kind"] == "EtcdadmCluster";
    let (etcd, mut others): (Vec<_>, Vec<_>) = crds::current().into_iter().partition(is_etcd);
    let machines = others.iter_mut().find(|crd| crd["spec"]["names"]["kind"] == "NutanixMachineTemplate").unwrap();
    let with_gpus = machines["spec"].clone();
    let fields =
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/template/properties/spec/properties";
    fleet::merge(machines.pointer_mut(fields).unwrap(), &json!({"gpus": null}));
    let name = text(&machines["metadata"]["name"]).to_owned();
    let gpu = Spec::nutanix("gpu").machine("md-0", json!({"gpus": [{"type": "name", "name": "Ampere 40"}]}));
    let specs = [Spec::nutanix("aa"), Spec::nutanix("ee").external_etcd(), gpu];
    let mut fleet = Scenario::on(with_records(Options::bare().crds(others)).fresh().unwrap(), &specs);
    assert_fails_with(&fleet, "ee", &["no CRD for EtcdadmCluster"]);
    assert_fails_with(&fleet, "gpu", &["has no field spec.template.spec.gpus"]);
    assert_eq!(fleet.names("Cluster"), ["aa"]);

    fleet.start(&[]);
    fleet.settle();
    fleet.lab.install(&etcd).unwrap();
    fleet.api.merge("CustomResourceDefinition", &name, json!({"spec": with_gpus})).unwrap();
    wait_until("both are created", || fleet.names("Cluster") == ["aa", "ee", "gpu"]).unwrap();
    fleet.wait_phase("gpu", "Synced");
}

#[test]
fn missing_credentials_fail_the_clusters_that_need_them_until_they_are_there() {
    let mut fleet = Scenario::new([&Spec::nutanix("aa"), &Spec::vsphere("bb")]);
    fleet.api.delete("Secret", "nutanix-credentials").unwrap();
    assert_fails_with(&fleet, "aa", &["Secret eksa-system/nutanix-credentials"]);
    assert_eq!(fleet.names("Cluster"), ["bb"]);

    fleet.start(&[]);
    fleet.settle();
    fleet.api.apply(&fleet::credentials(fleet::PASSWORD)[0]).unwrap();
    wait_synced(&fleet, &["aa", "bb"]);

    fleet.mark();
    fleet.api.delete("Secret", "nutanix-credentials").unwrap();
    fleet.wait_phase("aa", "Failed");
    fleet.wait_quiet();
    assert_eq!(fleet.writes(), NOTHING, "the copies stay");
}
