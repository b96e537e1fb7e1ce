//! Reading a repository as users do: `validate`, `render`, and agreement with kubectl.

use plumbline::spec::yaml::{Secrecy, parse};
use plumbline_lab::{Output, Scratch, fleet, process};
use serde_json::Value;

use crate::support::plumbline;

const CLUSTER: &str = "apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: Cluster
metadata:
  name: edge
  labels: {rack: '0644'}
spec:
  kubernetesVersion: '1.30'
  datacenterRef: {kind: VSphereDatacenterConfig, name: site}
  clusterNetwork:
    cniConfig: {cilium: {}}
    pods: {cidrBlocks: [192.168.0.0/16]}
    services: {cidrBlocks: [10.96.0.0/12]}
  controlPlaneConfiguration:
    count: 3
    endpoint: {host: 192.0.2.10}
    machineGroupRef: {kind: VSphereMachineConfig, name: nodes}
  workerNodeGroupConfigurations:
  - {name: md-0, count: 8, labels: {gpu: 'yes', tier: '1e3'}, machineGroupRef: {kind: VSphereMachineConfig, name: nodes}}
  - {name: md-1, count: 8, labels: {gpu: 'yes', tier: '1e3'}, machineGroupRef: {kind: VSphereMachineConfig, name: nodes}}
---
apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: VSphereDatacenterConfig
metadata: {name: site}
spec: {server: vcenter.example.com, datacenter: dc, network: /dc/network/vm, insecure: true}
---
apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: VSphereMachineConfig
metadata: {name: nodes}
spec:
  osFamily: ubuntu
  diskGiB: 484
  datastore: /dc/datastore/a
  resourcePool: /dc/host/a/Resources
  template: /dc/vm/ubuntu-1-30
  users: [{name: capv, sshAuthorizedKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA]}]
---
apiVersion: plumbline.dev/v1alpha1
kind: Release
metadata: {name: '1.30'}
spec:
  kubernetes: v1.30.4
  kubeVip: example.com/kube-vip:v1
  cloudControllers: {vsphere: example.com/vsphere:v1}
";

fn run(arguments: &[&str], files: &[(&str, &str)]) -> Output {
    let folder = Scratch::new().unwrap();
    for (name, content) in files {
        folder.write(name, content).unwrap();
    }
    plumbline().in_folder(folder.path()).run(&[arguments, &["."]].concat()).unwrap()
}

fn rendered(text: &str) -> String {
    run(&["render"], &[("edge.yaml", text)]).success().unwrap().stdout
}

fn changed(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "{from}");
    text.replacen(from, to, 1)
}

#[test]
fn y1_a_spec_as_users_save_it_renders_like_the_clean_one() {
    let second = CLUSTER.lines().find(|line| line.contains("md-1")).unwrap();
    let anchored =
        changed(&changed(CLUSTER, "- {name: md-0", "- &pool {name: md-0"), second, "  - {<<: *pool, name: md-1}");
    let saved = format!("\u{feff}{}", anchored.replace("'1.30'", "1.30").replace('\n', "\r\n"));
    let clean = rendered(CLUSTER);
    assert!(clean.contains("v1.30.4") && clean.contains("edge-md-1"));
    assert_eq!(rendered(&saved), clean);
}

#[test]
fn y2_bare_scalars_render_as_their_fields_want_them() {
    let bare = changed(CLUSTER, "diskGiB: 484", "diskGiB: 0744").replace('\'', "");
    let clean = rendered(CLUSTER);
    assert!(clean.contains("diskGiB: 484") && clean.contains("gpu=yes,tier=1e3"), "{clean}");
    assert_eq!(rendered(&bare), clean);
}

#[test]
fn bare_scalars_have_the_types_that_kubectl_gives_them() {
    let scalars = "y Y yes Yes YES yEs n no NO on Off true True tRue false ~ null Null nULL \
        0 -0 +1 007 0644 0744 089 0o17 0x1F -0x1f 0X1f 0b101 -0b11 0x 0x+1 1_000 1__0 _1 1_ 0x_1 \
        1.0 1.30 1. .5 -.5 +.5 ._5 1_0.5 1e3 1E+3 1.5e-3 1e 123e456 1.2.3 10.0.0.1 . + -a +inf -nan inf \
        9223372036854775807 -9223372036854775808 12:30 190:20:30 2026-01-02 2026-01-02T03:04:05Z 50% 1Gi =";
    let entries: String = scalars.split_whitespace().map(|scalar| format!("  - {scalar}\n")).collect();
    let text = format!("apiVersion: example.com/v1\nkind: Table\nmetadata: {{name: a}}\nspec:\n{entries}");
    let folder = Scratch::new().unwrap();
    let mut kubectl = process::command("kubectl").unwrap();
    kubectl.args(["label", "--local", "a=b", "-o", "json", "-f"]).arg(folder.write("table.yaml", &text).unwrap());
    let theirs: Value = serde_json::from_str(&process::run(&mut kubectl).unwrap()).unwrap();
    let ours = parse("table.yaml", text.as_bytes(), Secrecy::Open).unwrap()[0].value();
    for (index, scalar) in scalars.split_whitespace().enumerate() {
        assert_eq!(ours["spec"][index], theirs["spec"][index], "{scalar}");
    }
}

#[test]
fn validate_reports_the_problems_of_every_file_in_one_pass() {
    let faulty = changed(&changed(CLUSTER, "count: 3", "cuont: 3"), "name: site}", "name: siet}");
    let faulty = changed(&faulty, "  osFamily: ubuntu\n", "  osFamily: ubuntu\n  osFamily: redhat\n");
    let files = [("edge.yaml", faulty.as_str()), ("half.yaml", "a: [1,\nb: 2\n")];
    let report = run(&["validate", "-o", "json"], &files).json().unwrap();
    let place = |error: &Value| format!("{}:{}:{}", error["file"].as_str().unwrap(), error["line"], error["column"]);
    let places: Vec<_> = report["errors"].as_array().unwrap().iter().map(place).collect();
    assert_eq!(places, ["edge.yaml:8:56", "edge.yaml:14:5", "edge.yaml:31:3", "half.yaml:1:4"], "{report:#}");

    let text = run(&["validate"], &files);
    assert_eq!(text.code, Some(1));
    for expected in
        ["edge.yaml:14:5", "14 |     cuont: 3", "did you mean \"count\"?", "did you mean \"site\"?", "4 errors"]
    {
        assert!(text.stdout.contains(expected), "{expected}:\n{}", text.stdout);
    }
}

#[test]
fn validate_passes_with_a_warning_when_nothing_gives_a_cluster_a_cni() {
    let output = run(&["validate"], &[("edge.yaml", CLUSTER)]).success().unwrap();
    assert!(output.stdout.contains("no CNI") && output.stdout.contains("1 cluster and 0 shared manifests: 0 errors"));
}

#[test]
fn validate_accepts_a_generated_fleet() {
    let files = fleet::repository(&fleet::generate(60, 1, fleet::Mix::Everything));
    let files: Vec<_> = files.iter().map(|(name, content)| (name.as_str(), content.as_str())).collect();
    assert_eq!(run(&["validate", "-o", "json"], &files).success().unwrap().json().unwrap()["clusters"], 60);
}

#[test]
fn s1_validate_shows_no_value_of_a_faulty_secret() {
    let secret = |rest: &str| format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: a}}\n{rest}\n");
    for fault in ["stringData: {a: [marker]}", "strngData: {a: marker}", "data: {a: \"marker}", "data: {a: *marker}"] {
        let output = run(&["validate"], &[("secret.yaml", &secret(fault))]);
        assert!(output.stdout.contains("secret.yaml:4:") && !output.text().contains("marker"), "{}", output.text());
    }
}
