//! `plumbline plan` against a live cluster.

use super::*;

#[test]
fn a_plan_has_its_documented_shape_and_exit_codes_and_is_what_then_happens() {
    let (a, b) = (Spec::nutanix("aa").count("md-0", 5), Spec::nutanix("bb"));
    let fleet = Scenario::synced([&a, &b]);
    let code = |arguments: &[&str]| fleet.run(&[&["plan"], arguments].concat()).code;
    assert_eq!(code(&["--exit-code"]), Some(0));
    fleet.push(&a.image("md-0", "new"));
    assert_eq!([code(&[]), code(&["--exit-code"])], [Some(0), Some(2)]);
    let shown = fleet.run(&["plan"]).stdout;
    assert!(shown.contains("replaces 5 machines in md-0: image changed"), "{shown}");

    let plan = fleet.plan();
    let [cluster] = items(&plan["clusters"]) else { panic!("bb has nothing to do: {plan:#}") };
    let fields = |value: &Value, names: &[&str]| -> Value {
        names.iter().map(|name| value.get(name).cloned().unwrap()).collect()
    };
    assert_eq!(
        fields(cluster, &["namespace", "name", "machines", "deletesCluster", "holds"]),
        json!(["eksa-system", "aa", {"replace": 5, "add": 0, "remove": 0}, false, []])
    );
    assert!(text(&cluster["id"]).len() == 10 && cluster["warnings"].is_array() && plan["errors"] == json!([]));
    let [create, patch] = items(&cluster["steps"]) else { panic!("{plan:#}") };
    let head = ["action", "kind", "namespace", "name", "hold"];
    assert_eq!(fields(create, &head), json!(["create", "NutanixMachineTemplate", "eksa-system", "aa-md-0-2", null]));
    assert_eq!(fields(patch, &head), json!(["patch", "MachineDeployment", "eksa-system", "aa-md-0", null]));
    let path = "/spec/template/spec/infrastructureRef/name";
    let change = json!({"path": path, "from": "aa-md-0-1", "to": "aa-md-0-2", "cause": "git", "manager": null});
    assert_eq!(patch["changes"], json!([change]));

    fleet.repo.write("broken/c.yaml", "kind: Cluster\nspec: [").unwrap();
    let broken = fleet.run(&["plan", "--exit-code", "-o", "json"]);
    let error = &broken.json().unwrap()["errors"][0];
    assert_eq!((broken.code, text(&error["file"]).ends_with("broken/c.yaml")), (Some(1), true));
    assert!(error["line"].is_u64() && error["column"].is_u64() && error["message"].is_string(), "{error}");
    assert_eq!(attempts(&fleet), NOTHING);

    fleet.sync();
    assert_eq!(fleet.write_requests()[1].body, patch["patch"]);
    assert_eq!(fleet.replaced(), ["aa/md-0: 5"]);
}

#[test]
fn a_plan_needs_only_read_access_and_no_installation() {
    let fleet = Scenario::on(Options::default().lease().unwrap(), [&Spec::nutanix("aa")]);
    let reader = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: reader}
rules: [{apiGroups: ['*'], resources: ['*'], verbs: [get, list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: guest}]";
    let as_guest = fleet.plumbline().kubeconfig(fleet.lab.kubeconfig(User::Guest).unwrap());
    let refused = as_guest.run(&["plan"]).unwrap();
    assert!(refused.code == Some(1) && refused.stderr.contains("forbidden"), "{}", refused.text());

    fleet.api.apply_yaml(reader).unwrap();
    let guest = fleet.api.with_token(&fleet.lab.token(User::Guest));
    wait_until("the role is in force", || guest.list("Secret").is_ok()).unwrap();
    let plan = as_guest.run(&["plan", "-o", "json"]).unwrap().success().unwrap().json().unwrap();
    assert_eq!(plan["clusters"][0]["machines"], json!({"replace": 0, "add": 6, "remove": 0}));
    assert_eq!(plan["clusters"][0]["holds"][0]["reason"], "FirstRun");
    assert!(steps(&plan).len() > 8 && steps(&plan).iter().all(|step| step["action"] == "create"), "{plan:#}");
    assert_eq!(attempts(&fleet), NOTHING);

    let sync = fleet.try_sync(&["--bootstrap"]);
    assert!(sync.code == Some(1) && sync.stderr.contains("plumbline crds"), "{}", sync.text());
    assert_eq!(fleet.writes(), NOTHING);
}
