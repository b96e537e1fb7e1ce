//! `plumbline render`, and its objects on a real API server.

use std::path::Path;

use crate::support::*;

fn objects(paths: &[&Path]) -> Vec<Value> {
    let paths = paths.iter().map(|path| path.to_str().unwrap());
    let arguments: Vec<_> = ["render", "-o", "json"].into_iter().chain(paths).collect();
    serde_json::from_str(&plumbline().run(&arguments).unwrap().success().unwrap().stdout).unwrap()
}

/// With strict validation. The values of a Secret are masked, so it is left out.
fn create_all(lab: &Lab, objects: &[Value]) {
    for object in objects.iter().filter(|object| object["kind"] != "Secret") {
        lab.api.apply(object).unwrap_or_else(|error| panic!("{}: {error:#}", object["metadata"]["name"]));
    }
}

#[test]
fn a_server_takes_what_the_starters_render() {
    for starter in ["config/nutanix", "config/vsphere"] {
        let lab = Options::default().lease().unwrap();
        create_all(&lab, &objects(&[starter.as_ref()]));
        assert_eq!(lab.api.names("MachineDeployment").unwrap(), ["edge-1-md-0"]);
    }
}

#[test]
fn text_and_json_hold_the_same_objects_and_no_secret_value() {
    let folder = tempfile::tempdir().unwrap();
    let secret = folder.path().join("secret.yaml");
    std::fs::write(&secret, "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: marker}}").unwrap();
    let yaml = plumbline().run(&["render", "config/nutanix", secret.to_str().unwrap()]).unwrap().success().unwrap();
    let objects = objects(&["config/nutanix".as_ref(), &secret]);
    assert_eq!(serde_saphyr::from_multiple::<Value>(&yaml.stdout).unwrap(), objects);
    let secret = objects.iter().find(|object| object["metadata"]["name"] == "s").unwrap();
    assert_eq!(secret["data"], json!({"a": "(masked)"}));
}

#[test]
fn an_error_anywhere_prints_no_object() {
    let folder = tempfile::tempdir().unwrap();
    let broken = folder.path().join("broken.yaml");
    std::fs::write(&broken, "kind: [").unwrap();
    let output = plumbline().run(&["render", "config/nutanix", broken.to_str().unwrap()]).unwrap();
    assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""));
    assert!(output.stderr.contains("broken.yaml:1:"), "{}", output.stderr);
}

/// Against what EKS Anywhere's own generator makes, and upstream's CRDs.
mod shared {
    use std::io::Seek as _;
    use std::path::PathBuf;
    use std::process::Command;

    use super::*;

    fn cases() -> Vec<(PathBuf, Vec<Value>)> {
        let folders = shared("cases/eks-anywhere").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let release = shared("cases/eks-anywhere/release.yaml");
        let rendered = |case: PathBuf| (case.clone(), objects(&[&release, &case.join("spec.yaml")]));
        let cases: Vec<_> = folders.filter(|case| case.join("spec.yaml").exists()).map(rendered).collect();
        assert!(cases.len() >= 18, "found only {} cases", cases.len());
        cases
    }

    fn lab(cluster_api: &str) -> Lab {
        let folders = [cluster_api, "nutanix", "vsphere"].map(|name| shared("crds").join(name));
        let lab = Options::bare().folders(folders).fresh().unwrap();
        lab.api.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "eksa-system"}})).unwrap();
        lab
    }

    #[test]
    #[ignore = "make test-shared"]
    fn every_case_equals_what_eks_anywhere_generates() {
        for (case, objects) in cases() {
            let mut input = tempfile::tempfile().unwrap();
            serde_json::to_writer(&input, &objects).unwrap();
            input.rewind().unwrap();
            let mut compare = Command::new("python3");
            compare.arg(shared("cases/eks-anywhere/compare.py")).arg(&case).stdin(input);
            assert!(compare.status().unwrap().success(), "{}", case.display());
        }
    }

    #[test]
    #[ignore = "make test-shared"]
    fn eks_anywheres_crds_take_every_case() {
        let lab = lab("cluster-api-eks-anywhere");
        cases().iter().for_each(|(_, objects)| create_all(&lab, objects));
    }

    #[test]
    #[ignore = "make test-shared"]
    fn plain_cluster_api_takes_every_case_without_external_etcd_or_bottlerocket() {
        let needs_fork = |object: &Value| {
            object["kind"] == "EtcdadmCluster" || object["spec"]["kubeadmConfigSpec"]["format"] == "bottlerocket"
        };
        let (lab, mut cases) = (lab("cluster-api-v1.13"), cases());
        cases.retain(|(_, objects)| !objects.iter().any(needs_fork));
        assert!(cases.len() >= 10);
        cases.iter().for_each(|(_, objects)| create_all(&lab, objects));
    }

    #[test]
    #[ignore = "make test-shared"]
    fn eks_anywheres_crds_take_the_golden_files() {
        let lab = lab("cluster-api-eks-anywhere");
        for name in ["nutanix_full", "vsphere_full", "bottlerocket_full"] {
            let path = format!("src/render/eksa/tests/snapshots/plumbline__render__eksa__tests__golden__{name}.snap");
            // Each has a cluster called `edge`, and starts with the snapshot's own header.
            let text = std::fs::read_to_string(path).unwrap().replace("edge", &name.replace('_', "-"));
            let mut objects: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
            objects.retain(|object| object["kind"].is_string());
            assert!(objects.len() > 10);
            create_all(&lab, &objects);
        }
    }
}
