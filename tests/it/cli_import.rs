//! `import`, on a cluster that other tools made.

use anyhow::Result;
use plumbline_lab::{Simulator, process::run};

use crate::support::*;

/// Each is something else to a careless YAML writer or reader.
const AWKWARD: [&str; 14] = [
    "yes",
    "n",
    "0644",
    "0x1F",
    "1e3",
    "1_000",
    "1.30",
    "~",
    "2026-05-01",
    "a: b #c",
    " a\n\tb \r\n\n",
    "a\n",
    "<<",
    "\u{85}\u{7f}",
];

/// A running cluster that has rolled once, with an autoscaled pool and a neighbour.
fn used_cluster() -> Result<(Lab, Plumbline)> {
    let lab = with_records(Options::default()).lease()?;
    let commands = json!({"kubeadmConfigSpec": {"preKubeadmCommands": AWKWARD}});
    let spec = Spec::plain("edge-1").pool("auto", 2).autoscaled("auto", 1, 9).group("cp", commands);
    let folder = Scratch::new()?;
    let documents = [spec.documents(), Spec::plain("edge-2").documents()].concat();
    let file = folder.write("all.json", json!({"apiVersion": "v1", "kind": "List", "items": documents}).to_string())?;
    run(lab.kubectl()?.args(["apply", "-f"]).arg(file))?;
    let simulator = Simulator::start(&lab.api);
    simulator.settle()?;

    let mut template = lab.api.get("NutanixMachineTemplate", "edge-1-md-0")?;
    template["metadata"] = json!({"namespace": "eksa-system", "name": "edge-1-md-0-new"});
    lab.api.create(&template)?;
    let repointed = json!({"spec": {"template": {"spec": {"infrastructureRef": {"name": "edge-1-md-0-new"}}}}});
    lab.api.merge("MachineDeployment", "edge-1-md-0", repointed)?;
    lab.api.as_manager("cluster-autoscaler").merge(
        "MachineDeployment",
        "edge-1-auto",
        json!({"spec": {"replicas": 7}}),
    )?;
    simulator.settle()?;
    let cli = plumbline().kubeconfig(lab.kubeconfig(User::Plumbline)?);
    Ok((lab, cli))
}

#[test]
fn import_gives_what_a_person_would_have_written() -> Result<()> {
    let (lab, cli) = used_cluster()?;
    for pool in ["edge-1-auto", "edge-2-md-0"] {
        let unlabelled = json!({"metadata": {"labels": {"cluster.x-k8s.io/cluster-name": null}}});
        lab.api.merge("MachineDeployment", pool, unlabelled)?;
    }
    let imported = cli.run(&["import", "edge-1", "-o", "json"])?.success()?.json()?;
    let objects = items(&imported["items"]);
    let name = |object: &Value| format!("{} {}", text(&object["kind"]), text(&object["metadata"]["name"]));
    let mut names: Vec<_> = objects.iter().map(name).collect();
    names.sort();
    let wanted = [
        "Cluster edge-1",
        "KubeadmConfigTemplate edge-1-auto",
        "KubeadmConfigTemplate edge-1-md-0",
        "KubeadmControlPlane edge-1",
        "MachineDeployment edge-1-auto",
        "MachineDeployment edge-1-md-0",
        "NutanixCluster edge-1",
        "NutanixMachineTemplate edge-1-auto",
        "NutanixMachineTemplate edge-1-cp",
        "NutanixMachineTemplate edge-1-md-0-new",
    ];
    assert_eq!(names, wanted);
    let replicas =
        |pool: &str| objects.iter().find(|object| name(object) == pool).map(|pool| &pool["spec"]["replicas"]);
    assert_eq!(replicas("MachineDeployment edge-1-auto"), Some(&Value::Null));
    assert_eq!(replicas("MachineDeployment edge-1-md-0"), Some(&json!(3)));
    for word in
        ["\"status\"", "\"uid\"", "resourceVersion", "managedFields", "ownerReferences", "finalizers", "last-applied"]
    {
        assert!(!imported.to_string().contains(word), "{word}");
    }

    let folder = Scratch::new()?;
    let file = folder.write("edge-1.yaml", cli.run(&["import", "eksa-system/edge-1"])?.success()?.stdout)?;
    let read = run(lab.kubectl()?.args(["label", "--local", "-o", "json", "absent-", "-f"]).arg(file))?;
    let read: Vec<Value> = serde_json::Deserializer::from_str(&read).into_iter().collect::<Result<_, _>>()?;
    let specs = |objects: &[Value]| objects.iter().map(|object| object["spec"].clone()).collect::<Vec<_>>();
    assert_eq!(specs(&read), specs(objects), "kubectl reads the YAML as it is meant");

    lab.api.delete("NutanixMachineTemplate", "edge-1-cp")?;
    for (cluster, error) in [("edge-1", "edge-1-cp, which does not exist"), ("edge-9", "found no Cluster edge-9")] {
        let output = cli.run(&["import", cluster])?;
        assert!(output.code == Some(1) && output.stdout.is_empty() && output.stderr.contains(error), "{output:?}");
    }
    Ok(())
}

#[test]
fn the_first_sync_of_an_imported_cluster_changes_no_spec() -> Result<()> {
    let (lab, cli) = used_cluster()?;
    let imported = cli.run(&["import", "edge-1"])?.success()?.stdout;
    let fleet = Scenario::on(lab, []);
    fleet.push_file("edge-1.yaml", &imported);
    let specs = || -> Vec<Value> {
        let live = |object: &Value| fleet.get(text(&object["kind"]), text(&object["metadata"]["name"]))["spec"].take();
        plumbline_lab::yaml::parse(&imported).unwrap().iter().map(live).collect()
    };
    let before = specs();
    fleet.converge();
    assert_eq!((specs(), fleet.phase("edge-1")), (before, "Synced".to_owned()));
    assert!(fleet.writes().iter().all(|write| write.starts_with("patch ")), "{:?}", fleet.writes());
    assert_eq!(cli.run(&["import", "edge-1"])?.success()?.stdout, imported, "plumbline's own marks are not imported");
    Ok(())
}
