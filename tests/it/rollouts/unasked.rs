//! Disruptions that no new commit asked for: inherited differences, repairs and rewritten history.

use super::*;

const DISTRO: &str = "distro.eks.amazonaws.com/v1alpha1";

#[test]
fn r2_adoption_and_then_comments_key_order_and_labels_replace_nothing() {
    let a = Spec::plain("aa");
    let mut fleet = Scenario::new([&a]);
    fleet.apply_as("kustomize-controller", &a.documents());
    fleet.mark();
    fleet.start(&[]);
    fleet.settle();
    fleet.assert_stands("aa", "Synced");
    assert_eq!(fleet.status("aa")["history"][0]["outcome"], "Adopted");

    let reordered = |document: &Value| {
        let fields =
            document.as_object().unwrap().iter().rev().map(|(name, value)| format!("{name}: {value} # ours\n"));
        format!("---\n# A comment.\n{}", fields.collect::<String>())
    };
    let labelled =
        a.label("env", "prod").patch("NutanixMachineTemplate", json!({"metadata": {"labels": {"aa": "bb"}}}));
    fleet.push_file(&a.file(), &labelled.documents().iter().rev().map(reordered).collect::<String>());
    fleet.settle();
    assert_eq!(fleet.get("Cluster", "aa")["metadata"]["labels"]["env"], "prod");
    assert_eq!(fleet.writes().iter().find(|write| !write.starts_with("patch")), None);
    assert_eq!(fleet.spec_writes(), NOTHING);
    fleet.assert_stands("aa", "Synced");
}

#[test]
fn what_differs_at_adoption_waits_for_approval_or_a_commit_that_replaces_those_machines() {
    let a = Spec::plain("aa").pool("md-1", 2).pool("md-2", 2);
    let mut fleet = Scenario::new([&a]);
    fleet.apply_as(
        "kustomize-controller",
        &a.image("md-0", "older").image("md-1", "older").count("md-2", 6).documents(),
    );
    fleet.mark();
    fleet.start(&[]);
    fleet.settle();
    fleet.roll_out(&a.label("env", "prod"));
    fleet.restart_and_settle();
    fleet.assert_stands("aa", "Held Inherited");
    assert_eq!(fleet.sim.total(), Tally::default());

    fleet.roll_out(&a.machine("md-0", json!({"memorySize": "16Gi"})));
    assert_eq!(fleet.replaced(), ["aa/md-0: 3"]);
    fleet.assert_stands("aa", "Held Inherited");
    fleet.approve_shown("aa");
    assert_eq!(fleet.sim.total(), Tally { added: 0, replaced: 5, removed: 4 });
    fleet.assert_stands("aa", "Synced");
}

fn publish_bundles(fleet: &Scenario, build: u32) {
    let image = |name: &str| json!({"uri": format!("registry.example.com/{name}:v1.33.1-eks-{build}")});
    let assets = ["kube-apiserver", "coredns", "etcd", "pause"]
        .map(|name| json!({"name": format!("{name}-image"), "image": image(name)}));
    let mut release = object(DISTRO, "Release", &format!("distro-{build}"), json!({}));
    release["status"] = json!({"components": [{"name": "etcd", "gitTag": "v3.5.21", "assets": assets}]});
    let bundle = json!({
        "kubeVersion": "1.33", "eksD": {"name": release["metadata"]["name"]},
        "nutanix": {"kubeVip": image("kube-vip"), "cloudProvider": image("cloud-controller")},
    });
    fleet.api.apply(&release).unwrap();
    fleet.api.apply(&object(EKS_ANYWHERE, "Bundles", "bundles", json!({"versionsBundles": [bundle]}))).unwrap();
}

#[test]
fn r3_a_rendering_that_moves_under_the_same_commit_rolls_nothing_and_scaling_goes_on() {
    let pin =
        json!({"spec": {"bundlesRef": {"apiVersion": EKS_ANYWHERE, "name": "bundles", "namespace": "eksa-system"}}});
    let specs = numbered(10, |name| Spec::nutanix(name).patch("Cluster", pin.clone()));
    let mut fleet = Scenario::new(&specs);
    fleet.push_removal(fleet::RELEASES_FILE);
    publish_bundles(&fleet, 1);
    fleet.start(&["--bootstrap"]);
    specs.iter().for_each(|spec| fleet.wait_phase(&spec.name, "Synced"));
    fleet.settle();
    fleet.mark();

    publish_bundles(&fleet, 2);
    specs.iter().for_each(|spec| fleet.wait_hold(&spec.name, "Inherited"));
    fleet.roll_out(&specs[0].count("md-0", 5));
    assert_eq!(fleet.spec_writes(), ["c00-md-0 /spec/replicas"]);
    fleet.assert_stands("c00", "Held Inherited");

    fleet.approve_shown("c01");
    assert_eq!(fleet.replaced(), ["c01/cp: 3", "c01/md-0: 3"]);
}

#[test]
fn r7_an_emergency_scale_up_is_reported_and_left_and_a_scale_down_is_repaired() {
    let a = Spec::nutanix("aa").pool("md-1", 3);
    let fleet = Scenario::running([&a]);
    fleet.hand_edit("MachineDeployment", "aa-md-0", json!({"spec": {"replicas": 9}}));
    fleet.hand_edit("MachineDeployment", "aa-md-1", json!({"spec": {"replicas": 1}}));
    assert_eq!([fleet.pool_size("aa-md-0"), fleet.pool_size("aa-md-1")], [9, 3]);
    fleet.assert_stands("aa", "Drifted RepairDisrupts");
    let drift = &fleet.status("aa")["drift"][0];
    assert_eq!([&drift["path"], &drift["found"], &drift["manager"]], ["/spec/replicas", "9", "kubectl-edit"]);

    // A commit that rolls the pool does not take the extra machines with it.
    fleet.roll_out(&a.image("md-0", "new"));
    assert_eq!(fleet.replaced(), ["aa/md-0: 9"]);
    fleet.assert_stands("aa", "Drifted RepairDisrupts");
    fleet.approve_shown("aa");
    assert_eq!(fleet.pool_size("aa-md-0"), 3);

    // The same emergency again is a new one.
    fleet.hand_edit("MachineDeployment", "aa-md-0", json!({"spec": {"replicas": 9}}));
    assert_eq!(fleet.pool_size("aa-md-0"), 9);
}

#[test]
fn g1_rewritten_history_applies_but_releases_no_disruption() {
    let a = Spec::nutanix("aa");
    let mut fleet = Scenario::running([&a]);
    let amend = |fleet: &Scenario, spec: &Spec| {
        fleet.repo.git(&["reset", "--hard", "HEAD~"]).unwrap();
        fleet.roll_out(spec);
    };
    fleet.roll_out(&a.count("md-0", 4));
    amend(&fleet, &a.count("md-0", 5));
    assert_eq!(fleet.pool_size("aa-md-0"), 5);
    fleet.assert_stands("aa", "Synced");

    // Writing the count must not make the new tip pass for a commit that the cluster has had all along.
    amend(&fleet, &a.count("md-0", 6).image("md-0", "new"));
    assert_eq!(fleet.pool_size("aa-md-0"), 6);
    fleet.restart_and_settle();
    assert_eq!(fleet.replaced(), NOTHING);
    fleet.assert_stands("aa", "Held HistoryRewritten");
    fleet.approve_shown("aa");
    assert_eq!(fleet.replaced(), ["aa/md-0: 6"]);

    fleet.roll_out(&a.count("md-0", 6).version("1.34"));
    fleet.mark();
    fleet.repo.git(&["reset", "--hard", "HEAD~"]).unwrap();
    fleet.repo.force_push().unwrap();
    fleet.settle();
    fleet.assert_says("aa", "Failed", "minor downgrade");
    assert_eq!(fleet.writes(), NOTHING);
}
