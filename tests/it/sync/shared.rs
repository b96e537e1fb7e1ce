//! Real specs and providers' own templates, on upstream's CRDs.

use super::*;

fn read(path: &str) -> String {
    std::fs::read_to_string(shared(path)).unwrap()
}

/// An empty repository, and a server with this Cluster API and both providers.
fn on(cluster_api: &str) -> Scenario {
    let folders = [cluster_api, "nutanix", "vsphere"].map(|name| shared("crds").join(name));
    let fleet = Scenario::on(with_records(Options::bare().folders(folders).crds(release_crds())).lease().unwrap(), []);
    fleet.push_removal(fleet::RELEASES_FILE);
    fleet.api.apply_yaml(&read("cases/eks-anywhere/secrets.yaml")).unwrap();
    fleet
}

fn release_crds() -> Vec<Value> {
    let files = ["anywhere.eks.amazonaws.com_bundles", "anywhere.eks.amazonaws.com_eksareleases", "eks-d-crds"];
    files.iter().flat_map(|name| yaml::parse(&read(&format!("crds/eks-anywhere-specs/{name}.yaml"))).unwrap()).collect()
}

/// Each EKS Anywhere case's name and documents.
fn specs() -> Vec<(String, Vec<Value>)> {
    let folders = shared("cases/eks-anywhere").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let names =
        folders.filter(|folder| folder.is_dir()).map(|folder| folder.file_name().unwrap().display().to_string());
    let spec = |name: &str| yaml::parse(&read(&format!("cases/eks-anywhere/{name}/spec.yaml"))).unwrap();
    names.map(|name| (name.clone(), spec(&name))).collect()
}

/// Creates the clusters without `etcdEncryption`, and adds that in a second commit.
fn sync_specs(fleet: &Scenario, specs: &[(String, Vec<Value>)]) {
    for patch in [json!({"spec": {"etcdEncryption": null}}), json!({})] {
        for (name, documents) in specs {
            let mut documents = documents.clone();
            fleet::merge(&mut documents[0], &patch);
            fleet.repo.write(&format!("{name}/spec.yaml"), yaml::stream(&documents)).unwrap();
        }
        fleet.push_work_tree();
        fleet.mark();
        fleet.converge_with(&["--bootstrap"]);
        specs.iter().for_each(|(name, _)| assert_eq!(fleet.phase(name), "Synced", "{:#}", fleet.status(name)));
    }
    let encrypted = specs.iter().filter(|(_, documents)| documents[0]["spec"]["etcdEncryption"].is_array());
    let patched = encrypted.map(|(name, _)| format!("patch kubeadmcontrolplanes {name}"));
    assert_eq!(sorted(fleet.writes()), sorted(patched.collect()));
    assert_sync_is_quiet(fleet);
}

/// A Secret's values by their meaning: YAML and JSON inside them are read, and so are the Secrets inside those.
fn meaning(secret: &Value) -> Value {
    let entries = |field: &str| secret[field].as_object().cloned().unwrap_or_default();
    let decoded = |value: &Value| String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap()).unwrap();
    let encoded = entries("data").into_iter().map(|(key, value)| (key, decoded(&value)));
    let plain = entries("stringData").into_iter().map(|(key, value)| (key, text(&value).to_owned()));
    let inner = |document: Value| match document["kind"].as_str() {
        Some("Secret") => json!([document["metadata"]["namespace"], document["metadata"]["name"], meaning(&document)]),
        _ => document,
    };
    encoded
        .chain(plain)
        .map(|(key, value)| (key, Value::from_iter(yaml::parse(&value).unwrap().into_iter().map(inner))))
        .collect()
}

#[test]
#[ignore = "make test-shared"]
fn every_eks_anywhere_case_syncs_with_the_right_secret_values() {
    let (fleet, specs) = (on("cluster-api-eks-anywhere"), specs());
    assert_eq!(specs.len(), 18);
    fleet.repo.write("release.yaml", read("cases/eks-anywhere/release.yaml")).unwrap();
    sync_specs(&fleet, &specs);

    let login = BASE64_STANDARD.encode("mirror-user:mirror-example-password");
    for (name, _) in &specs {
        let expected = read(&format!("cases/eks-anywhere/{name}/expected.yaml"));
        let is_own =
            |object: &Value| object["kind"] == "Secret" && object["metadata"]["name"] != "registry-credentials";
        let secrets: Vec<_> = yaml::parse(&expected).unwrap().into_iter().filter(is_own).collect();
        assert!(!secrets.is_empty());
        for secret in secrets {
            assert_eq!(meaning(&fleet.get("Secret", text(&secret["metadata"]["name"]))), meaning(&secret), "{name}");
        }
        if name.starts_with("nutanix") {
            let [copy, source] = [&format!("capx-{name}"), "nutanix-credentials"].map(|name| fleet.get("Secret", name));
            assert_eq!(meaning(&copy), meaning(&source));
        }
        assert_eq!(
            fleet.get("KubeadmControlPlane", name).to_string().contains(&login),
            expected.contains(&login),
            "{name}"
        );
    }
}

#[test]
#[ignore = "make test-shared"]
fn plain_cluster_api_takes_the_cases_that_need_no_fork_with_bundles_read_live() {
    let needs_fork = |document: &Value| {
        document["spec"]["externalEtcdConfiguration"].is_object() || document["spec"]["osFamily"] == "bottlerocket"
    };
    let (mut fleet, mut specs) = (on("cluster-api-v1.13"), specs());
    specs.retain(|(_, documents)| !documents.iter().any(needs_fork));
    assert!(specs.len() >= 10);
    let release = read("cases/eks-anywhere/release.yaml");
    fleet.api.apply_yaml(&release).unwrap();
    sync_specs(&fleet, &specs);

    // No commit asks for what moved Bundles bring.
    fleet.start(&[]);
    fleet.settle();
    fleet.mark();
    fleet.api.apply_yaml(&release.replace("/kube-vip:", "/kube-vip:moved-")).unwrap();
    specs.iter().for_each(|(name, _)| fleet.wait_hold(name, "Inherited"));
    assert_eq!(fleet.replaced(), NOTHING);
}

/// Syncs a provider's template, gives every machine template a new image, and expects these renames and patches.
fn sync_and_change_image(cluster_api: &str, case: &str, renamed: &[&str], holders: &[&str]) {
    let (fleet, cluster) = (on(cluster_api), format!("default/{case}"));
    let manifests = read(&format!("cases/cluster-api/{case}.yaml"));
    fleet.push_file("cluster.yaml", &manifests);
    fleet.converge_with(&["--bootstrap"]);
    let created = fleet.writes().into_iter().filter(|write| write.starts_with("create")).count();
    assert_eq!(created, yaml::parse(&manifests).unwrap().len());
    assert_eq!(fleet.phase(&cluster), "Synced", "{:#}", fleet.status(&cluster));
    assert_sync_is_quiet(&fleet);

    fleet.push_file("cluster.yaml", &manifests.replace("ubuntu-kube-1-33", "flatcar-kube-1-33"));
    fleet.converge();
    let names = |verb: &str| {
        let writes = fleet.write_requests().into_iter().filter(|write| write.verb == verb);
        sorted(writes.map(|write| write.name).collect())
    };
    assert_eq!(names("create"), renamed.iter().map(|name| format!("{name}-2")).collect::<Vec<_>>());
    let mut patched = names("patch");
    patched.dedup();
    assert_eq!(patched, holders);
    assert!(!fleet.write_requests().iter().any(|write| write.verb == "patch" && write.resource.ends_with("templates")));
    // A v1beta1 pool keeps its last MachineSet, which still names the old template.
    assert_eq!(names("delete"), if case.ends_with("v1beta1") { &[] } else { renamed });
    assert_sync_is_quiet(&fleet);
}

#[test]
#[ignore = "make test-shared"]
fn a_new_image_renames_each_machine_template() {
    sync_and_change_image("cluster-api-v1.13", "vsphere", &["vsphere", "vsphere-worker"], &["vsphere", "vsphere-md-0"]);
}

#[test]
#[ignore = "make test-shared"]
fn a_new_image_renames_a_template_of_two_holders_once() {
    let holders = ["vsphere-ignition", "vsphere-ignition-md-0"];
    sync_and_change_image("cluster-api-v1.13", "vsphere-ignition", &["vsphere-ignition"], &holders);
}

#[test]
#[ignore = "make test-shared"]
fn a_new_image_renames_the_machine_templates_of_a_cluster_class() {
    let renamed = ["quick-start-template", "quick-start-worker-machinetemplate"];
    sync_and_change_image("cluster-api-v1.13", "vsphere-clusterclass", &renamed, &["quick-start"]);
}

#[test]
#[ignore = "make test-shared"]
fn a_new_image_renames_a_v1beta1_template() {
    let holders = ["nutanix-v1beta1-kcp", "nutanix-v1beta1-wmd"];
    sync_and_change_image("cluster-api-v1.10", "nutanix-v1beta1", &["nutanix-v1beta1-mt-0"], &holders);
}

#[test]
#[ignore = "make test-shared"]
fn an_imported_cluster_syncs_with_no_change_to_any_spec() {
    let cases = ["vsphere", "vsphere-ignition", "vsphere-clusterclass"].map(|case| ("cluster-api-v1.13", case));
    for (cluster_api, case) in cases.into_iter().chain([("cluster-api-v1.10", "nutanix-v1beta1")]) {
        let fleet = on(cluster_api);
        let mut kubectl = fleet.lab.kubectl().unwrap();
        let file = shared(&format!("cases/cluster-api/{case}.yaml"));
        plumbline_lab::process::run(kubectl.args(["apply", "-f"]).arg(file)).unwrap();
        fleet.sim.settle().unwrap();
        fleet.push_file("cluster.yaml", &fleet.run(&["import", case]).success().unwrap().stdout);
        fleet.converge();
        assert!(!fleet.writes().is_empty());
        for write in fleet.write_requests() {
            let is_metadata = |operation: &Value| text(&operation["path"]).starts_with("/metadata/");
            assert!(write.verb == "patch" && items(&write.body).iter().all(is_metadata), "{write}: {}", write.body);
        }
        assert_eq!(fleet.phase(&format!("default/{case}")), "Synced");
        assert_sync_is_quiet(&fleet);
    }
}
