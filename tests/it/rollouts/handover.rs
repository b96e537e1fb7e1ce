//! The steps of docs/handover.md, in its order.

use plumbline_lab::crds::schema;
use plumbline_lab::process::run;

use super::*;

const FLUX: &str = "kustomize.toolkit.fluxcd.io/v1";
const ARGO: &str = "argoproj.io/v1alpha1";

/// Runs the commands in the page's code block under this heading, for the cluster `edge-1`.
fn follow(fleet: &Scenario, heading: &str) {
    let section = include_str!("../../../docs/handover.md").split_once(&format!("# {heading}\n")).unwrap().1;
    let script = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let binary = std::path::Path::new(env!("CARGO_BIN_EXE_plumbline"));
    let path = format!("{}:{}", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let (home, mut shell) = (Scratch::new().unwrap(), plumbline_lab::process::command("bash").unwrap());
    shell.args(["-euo", "pipefail", "-c", script]).current_dir(fleet.repo.path());
    shell.env("PATH", path).env("HOME", home.path()).env("KUBECONFIG", fleet.lab.kubeconfig(User::Admin).unwrap());
    run(&mut shell).unwrap();
}

/// The other tool's kind, with any spec, and one object of it.
fn install(fleet: &Scenario, tool: &Value) {
    let crd = schema::crd(text(&tool["apiVersion"]), text(&tool["kind"]), schema::opaque());
    fleet.lab.install(&[crd]).unwrap();
    fleet.api.create_namespace(text(&tool["metadata"]["namespace"])).unwrap();
    fleet.api.apply(tool).unwrap();
}

fn marked(mut documents: Vec<Value>, metadata: Value) -> Vec<Value> {
    documents.iter_mut().for_each(|document| fleet::merge(&mut document["metadata"], &metadata));
    documents
}

fn flux_labels() -> Value {
    let (name, namespace) = ("kustomize.toolkit.fluxcd.io/name", "kustomize.toolkit.fluxcd.io/namespace");
    json!({"labels": {name: "clusters", namespace: "flux-system"}})
}

/// From a live cluster that `tool` manages to one that plumbline rolls.
fn take_over(mut fleet: Scenario, spec: &Spec, tool: &str) {
    fleet.mark();
    follow(&fleet, "Look first");
    fleet.start(&["--observe"]);
    fleet.settle();
    fleet.start(&[]);
    fleet.settle();
    fleet.assert_says("edge-1", "Held", &format!("ManagedElsewhere: {tool} manages it"));
    assert_eq!(fleet.writes(), NOTHING);

    follow(&fleet, &format!("From {tool}"));
    fleet.wait_phase("edge-1", "Synced");
    follow(&fleet, "Check");
    assert_eq!(fleet.spec_writes(), NOTHING);
    assert_eq!(fleet.writes().iter().find(|write| write.starts_with("create") && write.contains("template")), None);
    assert_eq!(fleet.sim.total(), Tally::default());

    fleet.roll_out(&spec.image("md-0", "new"));
    assert_eq!(fleet.replaced(), ["edge-1/md-0: 3"]);
    fleet.assert_stands("edge-1", "Synced");
}

#[test]
fn from_flux() {
    let spec = Spec::plain("edge-1");
    let fleet = Scenario::new([&spec]);
    install(&fleet, &object(FLUX, "Kustomization", "flux-system/clusters", json!({"prune": true})));
    fleet.apply_as("kustomize-controller", &marked(spec.documents(), flux_labels()));
    take_over(fleet, &spec, "Flux");
}

#[test]
fn a_helm_release_holds_its_cluster_until_it_is_suspended() {
    let spec = Spec::plain("edge-1");
    let mut fleet = Scenario::new([&spec]);
    let release =
        |suspend| object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "charts/edge", json!({"suspend": suspend}));
    install(&fleet, &release(false));
    let labels = json!({"helm.toolkit.fluxcd.io/name": "edge", "helm.toolkit.fluxcd.io/namespace": "charts"});
    fleet.apply_as("helm-controller", &marked(spec.documents(), json!({"labels": labels})));
    fleet.mark();
    fleet.start(&[]);
    fleet.wait_hold("edge-1", "ManagedElsewhere");
    assert_eq!(fleet.writes(), NOTHING);

    fleet.api.apply(&release(true)).unwrap();
    fleet.wait_phase("edge-1", "Synced");
    assert_eq!(fleet.spec_writes(), NOTHING);
}

#[test]
fn from_argo_cd() {
    let spec = Spec::plain("edge-1");
    let fleet = Scenario::new([&spec]);
    let mut application = object(ARGO, "Application", "argocd/clusters", json!({"syncPolicy": {"automated": {}}}));
    application["metadata"]["finalizers"] = json!(["resources-finalizer.argocd.argoproj.io"]);
    install(&fleet, &application);
    let tracking = json!({"argocd.argoproj.io/tracking-id": "clusters:cluster.x-k8s.io/Cluster:eksa-system/edge-1"});
    fleet.apply_as("argocd-controller", &marked(spec.documents(), json!({"annotations": tracking})));
    take_over(fleet, &spec, "Argo CD");
}

/// What EKS Anywhere's own generator makes is adopted in the `shared` suite.
#[test]
fn from_eks_anywhere() {
    let spec = Spec::vsphere("edge-1").external_etcd();
    let fleet = Scenario::new([&spec]);
    let mut generated = items(&fleet.run(&["render", ".", "-o", "json"]).json().unwrap()).to_vec();
    generated.retain(|object| object["kind"] != "Secret");
    fleet.apply_as("eks-a-controller", &generated);
    fleet.api.apply(&spec.documents()[0]).unwrap();
    take_over(fleet, &spec, "EKS Anywhere");
}

#[test]
fn a_tool_that_takes_a_cluster_back_is_not_fought() {
    let spec = Spec::nutanix("edge-1");
    let fleet = Scenario::running([&spec]);
    fleet.api.apply(&spec.documents()[0]).unwrap();
    fleet.wait_hold("edge-1", "ManagedElsewhere");
    fleet.edit_as("eks-a-controller", "MachineDeployment", "edge-1-md-0", json!({"spec": {"replicas": 1}}));
    fleet.roll_out(&spec.decommissioned());
    assert_eq!(fleet.writes(), NOTHING);
}

#[test]
fn from_a_cluster_that_is_in_no_repository() {
    let mut fleet = Scenario::new([]);
    fleet.apply_as("clusterctl", &Spec::plain("edge-1").documents());
    fleet.mark();
    follow(&fleet, "From no repository");
    fleet.push_work_tree();
    fleet.start(&[]);
    fleet.wait_phase("edge-1", "Synced");
    assert_eq!(fleet.status("edge-1")["history"][0]["outcome"], "Adopted");
    assert_eq!(fleet.spec_writes(), NOTHING);
}

#[test]
fn between_instances_that_share_a_namespace() {
    let spec = Spec::nutanix("edge-1").label("shard", "old");
    let fleet = Scenario::new([&spec]);
    let sync =
        |shard: &str| fleet.converge_with(&["--bootstrap", "--instance", shard, "-l", &format!("shard={shard}")]);
    sync("old");
    fleet.mark();
    let moved = spec.label("shard", "new");
    fleet.push(&moved);
    let early = fleet.try_sync(&["--instance", "new", "-l", "shard=new"]);
    assert!(early.stdout.contains("ManagedElsewhere: the instance old manages it"), "{}", early.text());
    assert_eq!(fleet.writes(), NOTHING);

    ["old", "new", "old"].into_iter().for_each(sync);
    fleet.assert_stands("edge-1", "Synced");
    assert_eq!(fleet.get("Cluster", "edge-1")["metadata"]["labels"]["plumbline.dev/instance"], "new");
    assert_eq!(fleet.writes().iter().find(|write| !write.starts_with("patch")), None);
    assert_eq!(fleet.sim.total(), Tally::default());

    fleet.push(&moved.image("md-0", "new"));
    sync("new");
    assert_eq!(fleet.replaced(), ["edge-1/md-0: 3"]);
}

#[test]
fn between_instances_with_namespaces_of_their_own() {
    let spec = Spec::nutanix("edge-1");
    let fleet = Scenario::synced([&spec]);
    fleet.api.create_namespace("team-b").unwrap();
    let new = ["--instance", "team-b", "--namespace", "team-b"];
    assert!(fleet.try_sync(&new).stdout.contains("ManagedElsewhere"));
    assert_eq!(fleet.writes().iter().find(|write| !write.contains("syncs")), None);

    follow(&fleet, "Between instances");
    fleet.try_sync(&new).success().unwrap();
    assert_eq!(fleet.get("Cluster", "edge-1")["metadata"]["labels"]["plumbline.dev/instance"], "team-b");
    assert_eq!(fleet.sim.total(), Tally::default());

    // The old instance still selects it, and does not take it back.
    fleet.mark();
    fleet.sync();
    fleet.assert_stands("edge-1", "Held ManagedElsewhere");
    assert_eq!(fleet.writes(), NOTHING);
}

#[test]
fn leaving() {
    let spec = Spec::nutanix("edge-1");
    let mut fleet = Scenario::running([&spec]);
    fleet.roll_out(&spec.image("md-0", "new"));
    fleet.mark();
    fleet.push_removal(&spec.folder());
    fleet.wait_phase("edge-1", "Orphaned");
    follow(&fleet, "Leaving");
    fleet.wait_quiet();
    assert_eq!(fleet.names("ClusterSync"), NOTHING);

    let manifests = yaml::parse(&std::fs::read_to_string(fleet.repo.path().join("edge-1.yaml")).unwrap()).unwrap();
    fleet.apply_as("kustomize-controller", &marked(manifests, flux_labels()));
    fleet.restart_and_settle();
    assert_eq!(fleet.names("ClusterSync"), NOTHING);
    assert_eq!((fleet.template_of("edge-1-md-0").as_str(), fleet.sim.total()), ("edge-1-md-0-2", Tally::default()));
    assert_eq!(fleet.writes(), NOTHING);
}
