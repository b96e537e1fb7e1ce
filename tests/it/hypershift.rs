//! HyperShift clusters, on a real management API server and, for the `Infrastructure`, a real guest one.

use std::fs;
use std::ops::{Deref, DerefMut};

use plumbline_lab::hypershift::{self, Operator};
use plumbline_lab::yaml;

use crate::support::*;

const SHOP: &str = "clusters/shop";
const WORKERS: &str = "clusters/shop-workers";
const FILE: &str = "clusters/shop.yaml";
const OPERATOR: &str = "hosted-cluster-config-operator-manager";

fn release(version: &str) -> Value {
    json!({"release": {"image": format!("quay.io/openshift-release-dev/ocp-release:{version}-multi")}})
}

/// The starter's cluster.
struct Hosted {
    scenario: Scenario,
    operator: Operator,
    /// The Namespace, the HostedCluster, the NodePool, and what a test adds.
    documents: Vec<Value>,
}

impl Hosted {
    /// Its machines are up, and it has no endpoint yet.
    fn up(options: Options) -> Self {
        let scenario = Scenario::on(with_records(options.crds(hypershift::crds())).lease().unwrap(), []);
        let documents = yaml::parse(include_str!("../../config/hypershift/clusters/shop.yaml")).unwrap();
        let mut hosted = Self { operator: Operator::new(&scenario.api), scenario, documents };
        hosted.edit("HostedCluster", json!({}));
        assert_eq!(hosted.plan()["clusters"][0]["machines"]["add"], 3);
        hosted.converge_with(&["--bootstrap"]);
        assert_eq!(hosted.phase(SHOP), "Progressing");
        hosted.operator.adopt(SHOP).unwrap();
        hosted.finish();
        hosted
    }

    fn new() -> Self {
        Self::up(Options::default())
    }

    fn finish(&self) {
        self.operator.finish_control_plane(SHOP).unwrap();
        self.operator.finish_pool(WORKERS).unwrap();
        self.mark();
        self.sync();
        assert_eq!((self.phase(SHOP), self.writes()), ("Synced".into(), vec![]), "{:#}", self.status(SHOP));
    }

    fn edit(&mut self, kind: &str, patch: Value) {
        json_patch::merge(self.documents.iter_mut().find(|document| document["kind"] == kind).unwrap(), &patch);
        self.scenario.push_file(FILE, &yaml::stream(&self.documents));
    }

    fn publish(&self, host: &str, guest: &Lab) {
        let kubeconfig = fs::read_to_string(guest.kubeconfig(User::Plumbline).unwrap()).unwrap();
        self.operator.publish(SHOP, host, &kubeconfig).unwrap();
    }
}

impl Deref for Hosted {
    type Target = Scenario;

    fn deref(&self) -> &Scenario {
        &self.scenario
    }
}

impl DerefMut for Hosted {
    fn deref_mut(&mut self) -> &mut Scenario {
        &mut self.scenario
    }
}

fn guest_options() -> Options {
    Options::bare().crds([hypershift::infrastructure_crd()])
}

fn infrastructure(guest: &Lab) -> Value {
    guest.api.find("Infrastructure", "cluster").unwrap().unwrap_or_default()
}

fn wait_url(guest: &Lab, url: &str) {
    wait_until(url, || infrastructure(guest)["status"]["apiServerURL"] == url).unwrap();
}

fn the_control_plane_goes_first(mut hosted: Hosted) {
    hosted.edit("HostedCluster", json!({"spec": release("4.20.5")}));
    hosted.edit("NodePool", json!({"spec": release("4.20.5")}));
    assert_eq!(hosted.plan()["clusters"][0]["machines"]["replace"], 3);
    hosted.edit("NodePool", json!({"spec": {"replicas": 4}}));
    hosted.converge();
    let pool = || hosted.get("NodePool", WORKERS)["spec"].clone();
    assert_eq!(hosted.get("HostedCluster", SHOP)["spec"]["release"], release("4.20.5")["release"]);
    assert_eq!((&pool()["replicas"], &pool()["release"]), (&json!(4), &release("4.20.3")["release"]));
    assert_eq!(hosted.holds(SHOP), ["ControlPlaneRolling"]);

    hosted.operator.finish_control_plane(SHOP).unwrap();
    hosted.converge();
    assert_eq!((&pool()["release"], hosted.phase(SHOP).as_str()), (&release("4.20.5")["release"], "Progressing"));
    hosted.finish();
}

#[test]
fn r1_an_upgrade_goes_control_plane_first() {
    the_control_plane_goes_first(Hosted::new());
}

#[test]
fn what_rolls_every_pool_is_counted_and_held() {
    let mut hosted = Hosted::new();
    let metadata = json!({"name": "kubelet", "namespace": "clusters"});
    hosted
        .documents
        .push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"config": "a"}}));
    hosted.edit("NodePool", json!({"spec": {"config": [{"name": "kubelet"}]}}));
    hosted.converge();
    hosted.finish();

    hosted.push_policy(json!({"policies": [{"approval": "required"}]}));
    for (kind, change, undo) in [
        ("ConfigMap", json!({"data": {"config": "b"}}), json!({"data": {"config": "a"}})),
        (
            "HostedCluster",
            json!({"spec": {"pullSecret": {"name": "b"}}}),
            json!({"spec": {"pullSecret": {"name": "pull-secret"}}}),
        ),
    ] {
        hosted.edit(kind, change);
        hosted.sync();
        assert_eq!((hosted.holds(SHOP), hosted.writes()), (vec!["ApprovalRequired".into()], vec![]), "{kind}");
        assert_eq!(hosted.status(SHOP)["machines"]["replace"], 3, "{kind}");
        hosted.edit(kind, undo);
    }
    hosted.edit("HostedCluster", json!({"spec": {"configuration": {"ingress": {"domain": "apps.example.com"}}}}));
    hosted.edit("NodePool", json!({"spec": {"nodeLabels": {"team": "shop"}}}));
    hosted.sync();
    assert_eq!(hosted.writes(), ["patch hostedclusters shop", "patch nodepools shop-workers"]);

    hosted.edit("NodePool", json!({"spec": {"platform": {"aws": {"instanceType": "m7i.large"}}}}));
    hosted.sync();
    hosted.approve("shop");
    hosted.operator.finish_control_plane(SHOP).unwrap();
    hosted.sync();
    assert_eq!(hosted.get("NodePool", WORKERS)["spec"]["platform"]["aws"]["instanceType"], "m7i.large");
}

#[test]
fn drift_is_repaired_unless_that_replaces_nodes() {
    let hosted = Hosted::new();
    let edit = json!({"spec": {"replicas": 1, "platform": {"aws": {"instanceType": "m7i.large"}}}});
    hosted.edit_as("kubectl-edit", "NodePool", WORKERS, edit);
    hosted.converge();
    let spec = &hosted.get("NodePool", WORKERS)["spec"];
    assert_eq!((&spec["replicas"], &spec["platform"]["aws"]["instanceType"]), (&json!(3), &json!("m7i.large")));
    assert_eq!(hosted.holds(SHOP), ["RepairDisrupts"]);
}

#[test]
fn d4_decommissioning_deletes_the_hosted_cluster_first() {
    let mut hosted = Hosted::new();
    hosted.edit("HostedCluster", json!({"metadata": {"annotations": {"plumbline.dev/decommission": "shop"}}}));
    hosted.converge();
    assert_eq!((hosted.phase(SHOP), hosted.writes()), ("Deleting".into(), vec!["delete hostedclusters shop".into()]));
    hosted.api.destroy("HostedCluster", SHOP).unwrap();
    hosted.converge();
    assert_eq!((hosted.phase(SHOP), hosted.names("NodePool")), ("Deleted".into(), vec![]));
}

fn the_infrastructure_is_written(mut hosted: Hosted, guest: &Lab) {
    hosted.publish("lb-1.example.com", guest);
    assert_eq!(hosted.plan()["clusters"][0]["steps"][0]["kind"], "Infrastructure");
    assert_eq!(infrastructure(guest), Value::Null);
    hosted.sync();
    let written = infrastructure(guest);
    assert_eq!(written["spec"]["platformSpec"], json!({"type": "AWS", "aws": {}}));
    assert_eq!(written["status"]["infrastructureName"], "shop-x7k2p");
    assert_eq!(written["status"]["platformStatus"]["aws"]["resourceTags"], json!([{"key": "team", "value": "shop"}]));
    assert!(!hosted.api.serves("Infrastructure"));
    let mark = guest.audit.mark().unwrap();
    hosted.sync();
    assert_eq!((hosted.phase(SHOP).as_str(), guest.audit.writes(mark).unwrap().len()), ("Synced", 0));

    hosted.start(&[]);
    hosted.settle();
    hosted.publish("2001:db8::1", guest);
    wait_url(guest, "https://[2001:db8::1]:6443");
    guest.api.as_manager("kubectl-edit").set_status("Infrastructure", "cluster", json!({"apiServerURL": "x"})).unwrap();
    wait_url(guest, "https://[2001:db8::1]:6443");
    wait_until("the repair is on record", || hosted.status(SHOP)["history"][0]["outcome"] == "Repaired").unwrap();
    hosted.edit("HostedCluster", json!({"spec": {"platform": {"aws": {"resourceTags": []}}}}));
    let tags = || infrastructure(guest)["status"]["platformStatus"]["aws"]["resourceTags"].clone();
    wait_until("the tag is gone", || tags().is_null()).unwrap();
    hosted.wait_phase(SHOP, "Synced");
    assert_eq!(items(&hosted.get("HostedCluster", SHOP)["spec"]["platform"]["aws"]["resourceTags"]).len(), 1);
}

#[test]
fn the_infrastructure_waits_for_the_endpoint_and_follows_it() {
    the_infrastructure_is_written(Hosted::new(), &guest_options().lease().unwrap());
}

#[test]
fn an_infrastructure_that_the_operator_owns_is_only_compared() {
    let (mut hosted, guest) = (Hosted::new(), guest_options().lease().unwrap());
    hosted.publish("lb-1.example.com", &guest);
    hosted.sync();
    let mark = guest.audit.mark().unwrap();
    hosted.start(&[]);
    let set_url = |url: &str| {
        guest.api.as_manager(OPERATOR).set_status("Infrastructure", "cluster", json!({"apiServerURL": url})).unwrap()
    };
    set_url("https://other.example.com:6443");
    hosted.wait_phase(SHOP, "Drifted");
    let drift = &hosted.status(SHOP)["drift"][0];
    assert_eq!(
        [&drift["kind"], &drift["path"], &drift["manager"]],
        ["Infrastructure", "/status/apiServerURL", OPERATOR]
    );
    set_url("https://lb-1.example.com:6443");
    hosted.wait_phase(SHOP, "Synced");
    assert_eq!(guest.audit.writes(mark).unwrap().len(), 0);
}

#[test]
fn a_suspended_clusters_guest_is_not_written() {
    let (hosted, guest) = (Hosted::new(), guest_options().lease().unwrap());
    hosted.run(&["suspend", "shop"]).success().unwrap();
    hosted.publish("lb-1.example.com", &guest);
    hosted.sync();
    assert_eq!((hosted.phase(SHOP), infrastructure(&guest)), ("Paused".into(), Value::Null));
}

#[test]
fn an_unreachable_guest_fails_its_cluster_only_and_stops_no_change() {
    let (mut hosted, guest) = (Hosted::new(), guest_options().fresh().unwrap());
    hosted.publish("lb-1.example.com", &guest);
    guest.stop_api_server();
    hosted.push(&Spec::nutanix("edge"));
    hosted.edit("NodePool", json!({"spec": {"replicas": 4}}));
    assert_eq!(hosted.try_sync(&[]).code, Some(1));
    hosted.start(&[]);
    hosted.wait_phase("edge", "Synced");
    hosted.wait_phase(SHOP, "Failed");
    assert!(text(&hosted.status(SHOP)["message"]).contains("guest"), "{}", hosted.status(SHOP));
    assert_eq!(hosted.get("NodePool", WORKERS)["spec"]["replicas"], 4);

    hosted.operator.finish_pool(WORKERS).unwrap();
    guest.restart_api_server().unwrap();
    wait_url(&guest, "https://lb-1.example.com:6443");
    hosted.wait_phase(SHOP, "Synced");
}

#[test]
fn a_kubeconfig_may_name_no_command_and_no_file() {
    let hosted = Hosted::new();
    let folder = Scratch::new().unwrap();
    let exec =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [folder.join("ran")]});
    for (field, value) in [("exec", exec), ("tokenFile", json!(folder.write("token", "t").unwrap()))] {
        let kubeconfig = json!({"apiVersion": "v1", "kind": "Config", "current-context": "c",
            "clusters": [{"name": "c", "cluster": {"server": hosted.lab.url()}}],
            "users": [{"name": "c", "user": {field: value}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}]});
        hosted.operator.publish(SHOP, "lb-1.example.com", &kubeconfig.to_string()).unwrap();
        assert_eq!(hosted.try_sync(&[]).code, Some(1));
        assert!(text(&hosted.status(SHOP)["message"]).contains(field), "{}", hosted.status(SHOP));
    }
    assert!(!folder.join("ran").exists());
}

mod shared {
    use super::*;

    fn upstream(options: Options, files: &[&str]) -> Options {
        options.folders(files.iter().map(|name| shared(&format!("crds/hypershift/{name}-Default.crd.yaml"))))
    }

    fn upstream_guest() -> Lab {
        upstream(Options::bare(), &["0000_10_config-operator_01_infrastructures"]).lease().unwrap()
    }

    #[test]
    #[ignore = "make test-shared"]
    fn the_starter_lives_on_upstreams_crds() {
        let management = || Hosted::up(upstream(Options::default(), &["hostedclusters-Hypershift", "nodepools"]));
        the_control_plane_goes_first(management());
        the_infrastructure_is_written(management(), &upstream_guest());
    }

    #[test]
    #[ignore = "make test-shared"]
    fn the_infrastructure_of_each_upstream_case_is_stored_as_it_is_rendered() {
        let (guest, folder) = (upstream_guest(), Scratch::new().unwrap());
        for case in ["agent", "aws", "azure", "gcp", "openstack", "powervs"] {
            let render = |spec: &str| {
                let file = folder.write("case.yaml", spec).unwrap();
                let output = plumbline().run(&["render", file.to_str().unwrap(), "-o", "json"]).unwrap();
                let objects = output.success().unwrap().json().unwrap();
                items(&objects).iter().find(|object| object["kind"] == "Infrastructure").cloned()
            };
            let spec = fs::read_to_string(shared(&format!("cases/hypershift/{case}.yaml"))).unwrap();
            assert_eq!(render(&spec), None, "{case}");
            let rendered = render(&spec.replace("host: \"\"\n    port: 0", "host: lb.test\n    port: 6443")).unwrap();
            guest.api.create(&rendered).unwrap();
            let stored = guest.api.set_status("Infrastructure", "cluster", rendered["status"].clone()).unwrap();
            let mut merged = stored.clone();
            json_patch::merge(&mut merged, &rendered);
            assert_eq!(merged, stored, "{case}");
            guest.api.delete("Infrastructure", "cluster").unwrap();
        }
    }
}
