//! Templates are renamed, never changed in place, and go when nothing names them.

use super::*;

const MACHINES: &str = "NutanixMachineTemplate";

fn image_of(fleet: &Scenario, template: &str) -> String {
    text(&fleet.get(MACHINES, template)["spec"]["template"]["spec"]["image"]["name"]).to_owned()
}

/// Pushes an image for `md-0` of the cluster `aa`, and waits until the pool names a template with it.
fn push_image(fleet: &Scenario, a: &Spec, image: &str) -> String {
    fleet.push(&a.image("md-0", image));
    let has_image = |name: &String| image_of(fleet, name) == format!("{image}-kube-1-33");
    wait_until(&format!("the pool has {image}"), || Some(fleet.template_of("aa-md-0")).filter(has_image)).unwrap()
}

fn wait_gone(fleet: &Scenario, template: &str) {
    wait_until(&format!("{template} is gone"), || fleet.api.find(MACHINES, template).unwrap().is_none()).unwrap();
}

#[test]
fn t1_t3_t6_an_image_change_is_one_create_and_one_patch_and_the_old_template_outlives_its_machines() {
    let a = Spec::nutanix("aa").pool("md-1", 2);
    let fleet = Scenario::running([&a]);
    let old = fleet.get(MACHINES, "aa-md-0-1");
    fleet.sim.stall(Stall::image("new"));

    assert_eq!(push_image(&fleet, &a, "new"), "aa-md-0-2");
    fleet.settle();
    assert_eq!(fleet.writes(), ["create nutanixmachinetemplates aa-md-0-2", "patch machinedeployments aa-md-0"]);
    let patch = fleet.write_requests().pop().unwrap().body;
    let paths = items(&patch).iter().map(|operation| text(&operation["path"]));
    let in_spec: Vec<_> = paths.filter(|path| !path.starts_with("/metadata/")).collect();
    assert_eq!(in_spec, ["/spec/template/spec/infrastructureRef/name"]);
    assert_eq!(fleet.get(MACHINES, "aa-md-0-1"), old);

    fleet.mark();
    assert_eq!(push_image(&fleet, &a, "ubuntu"), "aa-md-0-1", "a revert uses the earlier template");
    wait_gone(&fleet, "aa-md-0-2");
    wait_synced(&fleet, &["aa"]);
    assert_eq!(fleet.writes(), ["patch machinedeployments aa-md-0", "delete nutanixmachinetemplates aa-md-0-2"]);
    assert_eq!(fleet.replaced(), NOTHING);

    // An empty MachineSet that is kept as history.
    let is_first = |set: &Value| set["spec"]["template"]["spec"]["infrastructureRef"]["name"] == "aa-md-0-1";
    let mut kept = without_server_fields(fleet.api.list("MachineSet").unwrap().into_iter().find(is_first).unwrap());
    fleet::merge(&mut kept, &json!({"metadata": {"name": "kept"}, "spec": {"replicas": 0}}));
    fleet.api.create(&kept).unwrap();
    fleet.sim.release_all();
    push_image(&fleet, &a, "new");
    wait_synced(&fleet, &["aa"]);
    assert_eq!(fleet.replaced(), ["aa/md-0: 3"]);
    assert_eq!(fleet.get(MACHINES, "aa-md-0-1"), old);
    fleet.api.destroy("MachineSet", "kept").unwrap();
    wait_gone(&fleet, "aa-md-0-1");
    assert_eq!(fleet.metrics().sum("plumbline_template_rotations_total", &[("kind", MACHINES)]), 2.0);
}

/// Also the first of EKS Anywhere's defects, which takes a removal for no change.
#[test]
fn t2_every_addition_and_removal_renames_its_template() {
    let named = |name: &str| json!({"type": "name", "name": name});
    let categories = |count| {
        let all = [json!({"key": "team", "value": "web"}), json!({"key": "tier", "value": "gold"})];
        json!({"additionalCategories": all[..count]})
    };
    let ntp = |servers: &[&str]| json!({"hostOSConfiguration": {"ntpConfiguration": {"servers": servers}}});
    let tags = ["urn:vmomi:InventoryServiceTag:1:GLOBAL", "urn:vmomi:InventoryServiceTag:2:GLOBAL"];
    let networks = ["/east/network/nodes", "/east/network/storage"];
    let (both, one) = (["ntp-1.example.com", "ntp-2.example.com"], ["ntp-1.example.com"]);
    let nutanix = [
        ("gpu", json!({"gpus": [named("Ampere 40")]}), json!({"gpus": null})),
        ("category", categories(2), categories(1)),
        ("project", json!({"project": named("web")}), json!({"project": null})),
    ];
    let vsphere = [
        ("tag", json!({"tags": tags}), json!({"tags": tags[..1]})),
        ("network", json!({"networks": networks}), json!({"networks": networks[..1]})),
        ("ntp", ntp(&both), ntp(&one)),
    ];
    let before_and_after = |spec: Spec, pools: &[(&str, Value, Value)]| {
        let before = pools.iter().fold(spec, |spec, (pool, had, _)| spec.pool(pool, 1).machine(pool, had.clone()));
        let after = pools.iter().fold(before.clone(), |spec, (pool, _, has)| spec.machine(pool, has.clone()));
        (before, after)
    };
    let (n, n_after) = before_and_after(Spec::nutanix("nn"), &nutanix);
    let (v, v_after) = before_and_after(Spec::vsphere("vv"), &vsphere);
    let bootstrap = |spec: Value| json!({"spec": {"template": {"spec": spec}}});
    let (p, q) = (Spec::plain("pp"), Spec::plain("qq"));
    let p_after = p.patch("KubeadmConfigTemplate", bootstrap(json!({"postKubeadmCommands": ["echo joined"]})));
    let q_after = q.patch("KubeadmConfigTemplate", bootstrap(json!({"preKubeadmCommands": null})));
    let e = Spec::vsphere("ee").external_etcd().machine(fleet::ETCD, ntp(&both));
    let fleet = Scenario::synced([&n, &v, &p, &q, &e]);

    fleet.push_all([&n_after, &v_after, &p_after, &q_after, &e.machine(fleet::ETCD, ntp(&one))]);
    fleet.converge();
    let writes = fleet.write_requests();
    let created = writes.iter().filter(|write| write.verb == "create").map(|write| write.name.clone());
    let renamed = ["nn-category-2", "nn-gpu-2", "nn-project-2", "pp-md-0-2", "qq-md-0-2"];
    let renamed = [&renamed[..], &["vv-network-2", "vv-ntp-2", "vv-tag-2"]].concat();
    assert_eq!(sorted(created.collect()), renamed);
    assert!(!writes.iter().any(|write| write.verb == "patch" && write.resource.ends_with("templates")));
    let pools = ["ee/cp: 3", "ee/etcd: 3", "nn/category: 1", "nn/gpu: 1", "nn/project: 1", "pp/md-0: 3", "qq/md-0: 3"];
    assert_eq!(fleet.replaced(), [&pools[..], &["vv/network: 1", "vv/ntp: 1", "vv/tag: 1"]].concat());
    assert_eq!(fleet.get("EtcdadmCluster", "ee-etcd")["spec"]["etcdadmConfigSpec"]["ntp"]["servers"], json!(one));
    assert_sync_is_quiet(&fleet);
}

/// Also the second of EKS Anywhere's defects, which applies over whatever has the next name.
#[test]
fn t4_twenty_rotations_leave_one_template_and_pass_a_foreign_one_by() {
    let a = Spec::nutanix("aa");
    let fleet = Scenario::running([&a]);
    let mut foreign = without_server_fields(fleet.get(MACHINES, "aa-md-0-1"));
    foreign["metadata"] = json!({"name": "aa-md-0-2"});
    foreign["spec"]["template"]["spec"]["image"]["name"] = "image-0-kube-1-33".into();
    let foreign = fleet.api.create(&foreign).unwrap();

    for round in 0..20 {
        assert_ne!(push_image(&fleet, &a, &format!("image-{round}")), "aa-md-0-2");
    }
    wait_synced(&fleet, &["aa"]);
    let kept = ["aa-control-plane-1".to_owned(), "aa-md-0-2".to_owned(), fleet.template_of("aa-md-0")];
    assert_eq!(fleet.names(MACHINES), sorted(kept.to_vec()));
    assert_eq!(fleet.get(MACHINES, "aa-md-0-2"), foreign);
}

#[test]
fn t5_a_plain_template_never_takes_the_name_of_another() {
    let a = Spec::plain("aa").pool("md-1", 1).pool("md-0-2", 1);
    let fleet = Scenario::synced([&a]);
    fleet.push(&a.image("md-0", "new"));
    fleet.converge();
    let expected = [
        "create nutanixmachinetemplates aa-md-0-3",
        "patch machinedeployments aa-md-0",
        "delete nutanixmachinetemplates aa-md-0",
    ];
    assert_eq!(fleet.writes(), expected);
    assert_eq!(fleet.replaced(), ["aa/md-0: 3"]);
    assert_sync_is_quiet(&fleet);
}

#[test]
fn t7_a_crash_between_the_create_and_the_repoint_makes_no_second_template() {
    let a = Spec::nutanix("aa");
    let mut fleet = Scenario::running([&a]);
    let repoint =
        fleet.proxy.inject(Fault::Block, |request| request.is("patch", "machinedeployments") && !request.dry_run);
    fleet.push(&a.image("md-0", "new"));
    repoint.wait_hit().unwrap();
    fleet.kill();
    drop(repoint);
    assert_eq!(fleet.writes(), ["create nutanixmachinetemplates aa-md-0-2"]);

    fleet.mark();
    fleet.restart();
    wait_gone(&fleet, "aa-md-0-1");
    assert_eq!(fleet.writes(), ["patch machinedeployments aa-md-0", "delete nutanixmachinetemplates aa-md-0-1"]);
    assert_eq!(fleet.replaced(), ["aa/md-0: 3"]);
}

#[test]
fn a_hand_edit_a_deletion_and_a_new_label_keep_the_templates_name() {
    let a = Spec::plain("aa");
    let fleet = Scenario::running([&a]);
    let edit = json!({"spec": {"template": {"spec": {"vcpuSockets": 64, "bootType": "uefi"}}}});
    let wanted = fleet.get(MACHINES, "aa-md-0")["spec"].clone();
    fleet.edit_as("kubectl-edit", MACHINES, "aa-md-0", edit);
    wait_field(&fleet, MACHINES, "aa-md-0", "/spec", wanted.clone());
    fleet.api.delete(MACHINES, "aa-md-0").unwrap();
    wait_field(&fleet, MACHINES, "aa-md-0", "/spec", wanted);
    fleet.push(&a.patch(MACHINES, json!({"metadata": {"labels": {"team": "web"}}})));
    wait_field(&fleet, MACHINES, "aa-md-0", "/metadata/labels/team", json!("web"));
    wait_synced(&fleet, &["aa"]);
    assert_eq!(fleet.names(MACHINES), ["aa-cp", "aa-md-0"]);
    assert_eq!(fleet.replaced(), NOTHING);
}

#[test]
fn a_template_of_two_clusters_is_renamed_once_and_goes_after_both() {
    let [a, b] = ["aa", "bb"].map(|name| {
        let reference = json!({"template": {"spec": {"infrastructureRef": {"name": "workers"}}}});
        let mut documents = Spec::plain(name).group("md-0", reference).documents();
        documents
            .retain(|document| document["kind"] != MACHINES || document["metadata"]["name"] != format!("{name}-md-0"));
        yaml::stream(&documents)
    });
    let workers = |image: &str| {
        let documents = Spec::plain("x").image(fleet::CONTROL_PLANE, image).documents();
        let mut template = documents.into_iter().find(|document| document["kind"] == MACHINES).unwrap();
        template["metadata"] = json!({"name": "workers", "namespace": "eksa-system"});
        yaml::stream(&[template])
    };
    let mut fleet = Scenario::new([]);
    fleet.repo.write("aa/cluster.yaml", a).unwrap();
    fleet.repo.write("bb/cluster.yaml", b).unwrap();
    fleet.push_file("workers.yaml", &workers("old"));
    fleet.start(&["--bootstrap"]);
    wait_synced(&fleet, &["aa", "bb"]);

    fleet.mark();
    fleet.sim.stall(Stall::cluster("bb"));
    fleet.push_file("workers.yaml", &workers("new"));
    fleet.wait_phase("bb", "Progressing");
    wait_synced(&fleet, &["aa"]);
    assert_eq!(fleet.names(MACHINES), ["aa-cp", "bb-cp", "workers", "workers-2"]);
    fleet.sim.release_all();
    wait_gone(&fleet, "workers");
    wait_synced(&fleet, &["aa", "bb"]);
    assert_eq!(fleet.replaced(), ["aa/md-0: 3", "bb/md-0: 3"]);
    assert_restart_is_quiet(&mut fleet);
}
