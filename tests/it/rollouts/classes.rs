//! Clusters with a topology, and the ClusterClass that they share.

use super::*;

const CORE: &str = "cluster.x-k8s.io/v1beta2";

fn class(image: &str) -> String {
    let mut parts = Spec::plain("class").image("md-0", image).documents();
    parts.retain(|document| text(&document["kind"]).ends_with("Template"));
    let infrastructure =
        json!({"template": {"spec": {"prismCentral": {"address": "prism.example.com", "port": 9440}}}});
    let control_plane = json!({"template": {"spec": {"kubeadmConfigSpec": {"preKubeadmCommands": ["swapoff -a"]}}}});
    parts.extend([
        object("infrastructure.cluster.x-k8s.io/v1beta1", "NutanixClusterTemplate", "class", infrastructure),
        object("controlplane.cluster.x-k8s.io/v1beta2", "KubeadmControlPlaneTemplate", "class", control_plane),
    ]);
    parts.iter_mut().for_each(|part| fleet::merge(part, &json!({"metadata": {"labels": null}})));
    let named = |kind: &str, name: &str| {
        let part = parts.iter().find(|part| part["kind"] == kind && part["metadata"]["name"] == name).unwrap();
        json!({"templateRef": {"apiVersion": part["apiVersion"], "kind": kind, "name": name}})
    };
    let mut control_plane = named("KubeadmControlPlaneTemplate", "class");
    control_plane["machineInfrastructure"] = named("NutanixMachineTemplate", "class-cp");
    let spec = json!({
        "infrastructure": named("NutanixClusterTemplate", "class"),
        "controlPlane": control_plane,
        "workers": {"machineDeployments": [{
            "class": "worker",
            "bootstrap": named("KubeadmConfigTemplate", "class-md-0"),
            "infrastructure": named("NutanixMachineTemplate", "class-md-0"),
        }]},
    });
    parts.push(object(CORE, "ClusterClass", "class", spec));
    yaml::stream(&parts)
}

fn cluster(name: &str, version: &str, pools: &[(&str, u32)]) -> String {
    let pools: Vec<_> =
        pools.iter().map(|(name, count)| json!({"class": "worker", "name": name, "replicas": count})).collect();
    let topology = json!({
        "classRef": {"name": "class"}, "version": version, "controlPlane": {"replicas": 3},
        "workers": {"machineDeployments": pools},
    });
    yaml::stream(&[object(CORE, "Cluster", name, json!({"topology": topology}))])
}

fn running(names: &[&str]) -> Scenario {
    let mut fleet = Scenario::new([]);
    for name in names {
        fleet.repo.write(&format!("{name}.yaml"), cluster(name, "v1.33.1", &[("md-0", 2), ("md-1", 4)])).unwrap();
    }
    fleet.push_file("class.yaml", &class("ubuntu"));
    fleet.start(&["--bootstrap"]);
    fleet.settle();
    names.iter().for_each(|name| fleet.assert_stands(name, "Synced"));
    fleet.mark();
    fleet
}

#[test]
fn a_class_change_lists_its_clusters_and_waits_if_the_cap_or_a_policy_would_hold_one() {
    let fleet = running(&["a", "b"]);
    let change = |image: &str| {
        fleet.mark();
        fleet.push_file("class.yaml", &class(image));
        fleet.settle();
    };
    change("second");
    let renamed = ["create nutanixmachinetemplates class-md-0-2", "patch clusterclasses class"];
    assert_eq!(fleet.writes()[..2], renamed);

    let policies =
        [(json!({"maxRolling": 1}), "the cap is 1"), (for_all(json!({"windows": windows(false)})), "policy")];
    for (policy, why) in policies {
        fleet.set_policy(policy);
        change("third");
        let plan = &fleet.plan()["shared"][0];
        assert!(text(&plan["holds"][0]["message"]).contains(why), "{plan:#}");
        let rolled = items(&plan["pools"]).iter().map(|pool| format!("{} {}", text(&pool["name"]), pool["replace"]));
        assert_eq!(rolled.collect::<Vec<_>>(), ["eksa-system/a 9", "eksa-system/b 9"]);
        assert_eq!(fleet.writes(), NOTHING);
    }
    fleet.command(&["approve", "ClusterClass:class", text(&fleet.plan()["shared"][0]["id"]), "--yes"]);
    assert!(fleet.writes().contains(&renamed[1].to_owned()), "{:?}", fleet.writes());
}

#[test]
fn a_topology_scales_at_once_and_its_version_and_pools_obey_the_rules() {
    let fleet = running(&["a"]);
    fleet.set_policy(for_all(json!({"approval": "required"})));
    let change = |version: &str, pools: &[(&str, u32)]| {
        fleet.push_file("a.yaml", &cluster("a", version, pools));
        fleet.settle();
        fleet.get("Cluster", "a")["spec"]["topology"].take()
    };
    change("v1.35.0", &[("md-0", 2), ("md-1", 4)]);
    fleet.assert_says("a", "Failed", "skips a minor version");

    let live = change("v1.34.1", &[("md-0", 5), ("md-1", 4)]);
    assert_eq!((text(&live["version"]), &live["workers"]["machineDeployments"][0]["replicas"]), ("v1.33.1", &json!(5)));
    assert_eq!(to_replace(&fleet.plan()), ["a/cp: 3", "a/md-0: 5", "a/md-1: 4"]);
    fleet.approve_shown("a");
    fleet.assert_stands("a", "Synced");

    let live = change("v1.34.1", &[("md-0", 5)]);
    assert_eq!((text(&live["version"]), items(&live["workers"]["machineDeployments"]).len()), ("v1.34.1", 2));
    assert_eq!(fleet.status("a")["machines"], json!({"replace": 0, "add": 0, "remove": 4}));
    fleet.approve_shown("a");
    assert_eq!(items(&fleet.get("Cluster", "a")["spec"]["topology"]["workers"]["machineDeployments"]).len(), 1);
}
