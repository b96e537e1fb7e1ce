//! Adopts what EKS Anywhere's own generator makes, on upstream's CRDs.

use std::path::PathBuf;

use super::*;

fn read(path: PathBuf) -> Vec<Value> {
    yaml::parse(&std::fs::read_to_string(path).unwrap()).unwrap()
}

fn first_pool(spec: &mut [Value]) -> &mut Value {
    let cluster = spec.iter_mut().find(|document| document["kind"] == "Cluster").unwrap();
    &mut cluster["spec"]["workerNodeGroupConfigurations"][0]
}

/// Gives the first pool a machine config of its own, with another image.
fn change_image(spec: &mut Vec<Value>) {
    let reference = first_pool(spec)["machineGroupRef"].clone();
    let is_named =
        |document: &&Value| document["kind"] == reference["kind"] && document["metadata"]["name"] == reference["name"];
    let mut config = spec.iter().find(is_named).unwrap().clone();
    config["metadata"]["name"] = json!("patched");
    first_pool(spec)["machineGroupRef"]["name"] = json!("patched");
    match ["/spec/template", "/spec/image/name"].into_iter().find(|field| config.pointer(field).is_some()) {
        Some(field) => {
            *config.pointer_mut(field).unwrap() = json!(format!("{}-patched", text(config.pointer(field).unwrap())))
        }
        None => config["spec"]["image"]["uuid"] = json!("00000000-0000-4000-8000-000000000001"),
    }
    spec.push(config);
}

#[test]
#[ignore = "make test-shared"]
fn every_case_is_adopted_as_it_is_and_then_scales_and_rolls() {
    let crds = ["cluster-api-eks-anywhere", "nutanix", "vsphere"].map(|name| shared("crds").join(name));
    let mut fleet = Scenario::on(with_records(Options::bare().folders(crds)).fresh().unwrap(), []);
    let folder = shared("cases/eks-anywhere");
    fleet.apply_as("eksctl-anywhere", &read(folder.join("secrets.yaml")));
    fleet.repo.write(fleet::RELEASES_FILE, std::fs::read(folder.join("release.yaml")).unwrap()).unwrap();
    let mut cases = Vec::new();
    for case in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|case| case.is_dir()) {
        let Ok(source) = std::fs::read_to_string(case.join("spec.yaml")) else { continue };
        fleet.apply_as("eks-a-controller", &read(case.join("expected.yaml")));
        // The cases use the same names for different machine configs.
        let name = case.file_name().unwrap().to_str().unwrap().to_owned();
        let mut spec = yaml::parse(&source).unwrap();
        spec.iter_mut().for_each(|document| document["metadata"]["namespace"] = json!(name));
        cases.push((name, spec));
    }
    assert!(cases.len() >= 18, "found only {} cases", cases.len());
    fleet.start(&[]);
    let mut step = |change: &dyn Fn(&mut Vec<Value>)| {
        fleet.mark();
        for (name, spec) in &mut cases {
            change(spec);
            fleet.repo.write(&format!("{name}/spec.yaml"), yaml::stream(spec)).unwrap();
        }
        fleet.push_work_tree();
        fleet.settle();
        let unsettled = cases.iter().map(|(name, _)| name).filter(|name| fleet.standing(name) != "Synced");
        let unsettled: Vec<_> = unsettled.map(|name| format!("{name}: {}", fleet.status(name)["message"])).collect();
        assert!(unsettled.is_empty(), "{unsettled:#?}\n{}", fleet.run(&["plan"]).text());
        cases
            .iter_mut()
            .map(|(name, spec)| (name.clone(), first_pool(spec)["count"].as_u64().unwrap()))
            .collect::<Vec<_>>()
    };

    let counts = step(&|_| ());
    assert_eq!(fleet.sim.total(), Tally::default());
    for request in fleet.write_requests() {
        let shapes_machines = request.resource.ends_with("templates")
            || ["kubeadmcontrolplanes", "machinedeployments", "etcdadmclusters"].contains(&request.resource.as_str());
        let is_metadata = |operation: &Value| text(&operation["path"]).starts_with("/metadata/");
        let only_marks = request.verb == "patch" && items(&request.body).iter().all(is_metadata);
        assert!(request.verb != "delete" && (only_marks || !shapes_machines), "{request}: {}", request.body);
    }

    step(&|spec| first_pool(spec)["count"] = json!(first_pool(spec)["count"].as_u64().unwrap() + 1));
    assert_eq!(fleet.sim.total(), Tally { added: counts.len(), ..Tally::default() });

    step(&change_image);
    for (name, count) in counts {
        let rolled = fleet.sim.replaced().into_iter().filter(|(group, _)| group.starts_with(&format!("{name}/")));
        let (groups, machines): (Vec<_>, Vec<_>) = rolled.unzip();
        // A pool over failure domains has a MachineDeployment in each.
        assert!(groups.iter().all(|group| group.starts_with(&format!("{name}/md-0"))), "{groups:?}");
        assert_eq!(machines.iter().sum::<usize>() as u64, count + 1, "{name}");
    }
}
