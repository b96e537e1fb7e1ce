//! The kustomize base and the Helm chart, on a real API server.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::{fs::PermissionsExt as _, process::CommandExt as _},
    path::Path,
};

use anyhow::Result;
use plumbline_lab::{
    ApiError, Client, Process, free_port,
    process::{command, run},
    yaml,
};

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const NAMESPACE: &str = "plumbline-system";

/// The base under an overlay like that of docs/install.md.
fn kustomized(settings: &str) -> Result<Vec<Value>> {
    let overlay = Scratch::new()?;
    std::os::unix::fs::symlink(Path::new(ROOT).join("deploy"), overlay.join("deploy"))?;
    overlay.write("plumbline.yaml", settings)?;
    let generator = "configMapGenerator: [{name: plumbline, behavior: replace, files: [plumbline.yaml]}]";
    overlay.write("kustomization.yaml", format!("resources: [deploy/base]\n{generator}\n"))?;
    yaml::parse(&run(command("kustomize")?.arg("build").arg(overlay.path()))?)
}

fn helm(arguments: &[&str], values: &Value, kubeconfig: Option<&Path>) -> Result<String> {
    let folder = Scratch::new()?;
    let mut helm = command("helm")?;
    helm.env("HOME", folder.path()).env("KUBECONFIG", kubeconfig.unwrap_or(&folder.join("none"))).args(arguments);
    run(helm.arg(format!("{ROOT}/deploy/chart")).arg("--values").arg(folder.write("values.json", values.to_string())?))
}

fn find<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap()
}

/// A server with the base installed, which the API server takes without a warning.
fn installed(objects: &[Value]) -> Result<Lab> {
    let (lab, folder) = (with_records(Options::default()).fresh()?, Scratch::new()?);
    let mut kubectl = lab.kubectl()?;
    kubectl.args(["apply", "--server-side", "--force-conflicts", "--warnings-as-errors", "--filename"]);
    run(kubectl.arg(folder.write("all.yaml", yaml::stream(objects))?))?;
    Ok(lab)
}

fn may(api: &Client, verb: &str, resource: &str, namespace: &str) -> Result<bool> {
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    let attributes = json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace});
    let (path, review) =
        ("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", json!({"spec": {"resourceAttributes": attributes}}));
    Ok(api.call("POST", path, "application/json", Some(&review))?["status"]["allowed"] == true)
}

#[test]
fn the_shipped_crds_are_those_of_the_binary() -> Result<()> {
    let shipped = yaml::parse(&fs::read_to_string(format!("{ROOT}/deploy/chart/crds/plumbline.yaml"))?)?;
    assert!(shipped == plumbline().crds()?, "run: plumbline crds > deploy/chart/crds/plumbline.yaml");
    Ok(())
}

#[test]
fn every_sample_setting_is_one_that_the_daemon_takes() -> Result<()> {
    let sample = fs::read_to_string(format!("{ROOT}/config/plumbline.yaml"))?;
    let settings = sample.lines().map(|line| line.trim_start_matches('#')).filter(|line| !line.starts_with(' '));
    let folder = Scratch::new()?;
    let file = folder.write("settings.yaml", settings.collect::<Vec<_>>().join("\n"))?;
    // The flag comes first, and stops the start just after the settings have been read.
    let output = plumbline().run(&["run", "--config", &file.to_string_lossy(), "--repo=/no/such/folder"])?;
    assert!(output.code == Some(1) && !output.stderr.contains("settings.yaml"), "{}", output.stderr);
    Ok(())
}

#[test]
#[ignore = "make test-deploy"]
fn the_chart_and_the_base_make_the_same_objects() -> Result<()> {
    let secrets = json!({"git": "plumbline-git", "keys": "plumbline-keys", "webhook": "plumbline-webhook"});
    let values = json!({"settings": {"repo": "r"}, "secrets": secrets});
    let chart = yaml::parse(&helm(&["template", "--include-crds", "-n", NAMESPACE, "plumbline"], &values, None)?)?;
    let comparable = |objects: Vec<Value>| -> BTreeMap<_, _> {
        let objects =
            objects.into_iter().filter(|object| object["kind"] != "Namespace" && object["kind"] != "ConfigMap");
        let entry = |mut object: Value| {
            let metadata = object["metadata"].take();
            // The chart names Secrets and hook flags only when asked to; the base leaves both to the user.
            if let Some(template) = object.pointer_mut("/spec/template") {
                template["metadata"]["annotations"].take();
                let volumes = template["spec"]["volumes"].as_array_mut().unwrap();
                volumes.retain(|volume| volume.get("emptyDir").is_some());
                let arguments = template["spec"]["containers"][0]["args"].as_array_mut().unwrap();
                arguments.retain(|argument| !text(argument).starts_with("--webhook"));
            }
            // kustomize gives a namespace to kinds that it does not know, and the API server ignores it.
            let namespace = Some(&metadata["namespace"]).filter(|_| !text(&object["kind"]).starts_with("Validating"));
            (format!("{} {namespace:?} {}", object["kind"], metadata["name"]), object)
        };
        objects.map(entry).collect()
    };
    let (chart, base) = (comparable(chart), comparable(kustomized("")?));
    assert!(chart.keys().eq(base.keys()), "{:#?} {:#?}", chart.keys(), base.keys());
    chart.values().zip(base.values()).for_each(|(chart, base)| assert_eq!(chart, base));
    Ok(())
}

#[test]
#[ignore = "make test-deploy"]
fn helm_installs_two_instances_and_refuses_wrong_values() -> Result<()> {
    let lab = Options::bare().fresh()?;
    let kubeconfig = lab.kubeconfig(User::Admin)?;
    let rule = json!({"apiGroups": ["example.com"], "resources": ["widgets"], "verbs": ["get"]});
    for (release, rules) in [("eu", vec![rule]), ("us", vec![])] {
        let settings = json!({"repo": "r", "ref": "1.30", "instance": release});
        let values = json!({"settings": settings, "rbac": {"extraRules": rules}, "nodeSelector": {"a": "b"}});
        helm(&["install", "-n", NAMESPACE, release], &values, Some(&kubeconfig))?;
        let name = format!("{NAMESPACE}/plumbline-{release}");
        assert_eq!(yaml::parse(text(&lab.api.get("ConfigMap", &name)?["data"]["plumbline.yaml"]))?, [settings]);
        let daemon = lab.api.with_token(&lab.service_account_token(&name)?);
        wait_until("its role", || may(&daemon, "get", "secrets", "default"))?;
        assert_eq!(may(&daemon, "get", "widgets.example.com", "default")?, !rules.is_empty());
    }
    for (values, name) in [
        (json!({}), "settings.repo"),
        (json!({"settings": {"repo": "r"}, "replicaCount": 3}), "replicaCount"),
        (json!({"settings": {"repo": "r", "ref": 1.3}}), "/settings/ref"),
    ] {
        let refusal = helm(&["template", "plumbline"], &values, None).unwrap_err().to_string();
        assert!(refusal.contains(name), "{refusal}");
    }
    Ok(())
}

#[test]
#[ignore = "make test-deploy"]
fn the_pod_is_restricted_and_each_role_can_do_only_its_job() -> Result<()> {
    let objects = kustomized("")?;
    let lab = installed(&objects)?;
    let mut pod = find(&objects, "Deployment")["spec"]["template"].clone();
    fleet::merge(
        &mut pod,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "namespace": NAMESPACE}}),
    );
    lab.api.create(&pod)?;
    fleet::merge(&mut pod, &json!({"metadata": {"name": "b"}, "spec": {"securityContext": {"seccompProfile": null}}}));
    let refusal = format!("{:#}", lab.api.create(&pod).unwrap_err());
    assert!(refusal.contains("violates PodSecurity"), "{refusal}");

    let daemon = lab.api.with_token(&lab.service_account_token("plumbline-system/plumbline")?);
    wait_until("its role", || may(&daemon, "update", "leases.coordination.k8s.io", NAMESPACE))?;
    for (verb, resource) in [
        ("create", "rolebindings.rbac.authorization.k8s.io"),
        ("escalate", "roles.rbac.authorization.k8s.io"),
        ("impersonate", "users"),
        ("create", "pods"),
        ("update", "leases.coordination.k8s.io"),
        ("patch", "clusters.anywhere.eks.amazonaws.com"),
    ] {
        assert!(!may(&daemon, verb, resource, "kube-system")?, "{verb} {resource}");
    }

    let (guest, record) = (lab.api.with_token(&lab.token(User::Guest)), "plumbline-system/a.eksa-system");
    let metadata = json!({"name": "a.eksa-system", "namespace": NAMESPACE});
    daemon.create(&json!({"apiVersion": "plumbline.dev/v1alpha1", "kind": "ClusterSync", "metadata": metadata, "spec": {"cluster": {"name": "a"}}}))?;
    let bind = |role| {
        run(lab.kubectl()?.args([
            "create",
            "rolebinding",
            role,
            "--clusterrole",
            role,
            "--user=guest",
            "-n",
            NAMESPACE,
        ]))
    };
    let refusal = |result: Result<Value>| result.err().and_then(|error| ApiError::code_of(&error));
    // Always another one: until the policy is in force a forged approval is stored, and repeating it changes nothing.
    let approval = |by| json!({"spec": {"approval": {"planId": fastrand::u64(..).to_string(), "by": by, "at": "2026-01-01T00:00:00Z"}}});
    bind("plumbline-reader")?;
    wait_until("a reader reads", || guest.get("ClusterSync", record).is_ok())?;
    assert_eq!(refusal(guest.merge("ClusterSync", record, approval("guest"))), Some(403));

    bind("plumbline-approver")?;
    wait_until("the policy", || refusal(guest.merge("ClusterSync", record, approval("boss"))) == Some(422))?;
    guest.merge("ClusterSync", record, approval("guest"))?;
    guest.merge("ClusterSync", record, json!({"spec": {"approval": null}}))?;
    let relabel = json!({"metadata": {"labels": {"plumbline.dev/instance": "other"}}});
    for patch in [&relabel, &json!({"spec": {"cluster": {"name": "b"}}})] {
        assert_eq!(refusal(guest.merge("ClusterSync", record, patch.clone())), Some(422));
    }
    assert_eq!(refusal(guest.set_status("ClusterSync", record, json!({"phase": "Synced"}))), Some(403));
    daemon.merge("ClusterSync", record, relabel).map(drop)
}

/// Runs the Deployment's container as a process, with its volumes as folders under `pod` and its ports on loopback.
fn start_container(deployment: &Value, pod: &Scratch, kubeconfig: &Path, port: u16) -> Result<Process> {
    let spec = &deployment["spec"]["template"]["spec"];
    let container = &spec["containers"][0];
    let placed = |value: &Value| {
        let value =
            text(value).replace("$(POD_NAMESPACE)", NAMESPACE).replace("0.0.0.0:8080", &format!("127.0.0.1:{port}"));
        value.find('/').map_or(value.clone(), |at| format!("{}{}{}", &value[..at], pod.path().display(), &value[at..]))
    };
    for mount in items(&container["volumeMounts"]) {
        let folder = placed(&mount["mountPath"]);
        fs::create_dir_all(&folder)?;
        fs::set_permissions(folder, fs::Permissions::from_mode(if mount["readOnly"] == true { 0o755 } else { 0o777 }))?;
    }
    fs::set_permissions(pod.path(), fs::Permissions::from_mode(0o755))?;
    run(command("cp")?.arg(env!("CARGO_BIN_EXE_plumbline")).arg(pod.path()))?;
    let mut process = command(pod.join("plumbline"))?;
    process.env_clear().current_dir(pod.path()).args(items(&container["args"]).iter().map(placed));
    process.envs(items(&container["env"]).iter().map(|variable| (text(&variable["name"]), placed(&variable["value"]))));
    process.env("KUBECONFIG", pod.write("kubeconfig", fs::read(kubeconfig)?)?).env("TMPDIR", pod.join("tmp"));
    if rustix::process::geteuid().is_root() {
        let id = |field: &str| spec["securityContext"][field].as_u64().unwrap() as u32;
        process.uid(id("runAsUser")).gid(id("runAsGroup"));
    }
    Process::spawn(&mut process, &pod.join("log"))
}

#[test]
#[ignore = "make test-deploy"]
fn the_deployments_own_arguments_and_token_take_a_cluster_through_its_life() -> Result<()> {
    let (a, pod, port) = (Spec::nutanix("aa"), Scratch::new()?, free_port());
    let fleet = Scenario::on(installed(&kustomized("")?)?, [&a, &Spec::vsphere("vv"), &Spec::plain("p")]);
    let objects = kustomized(&format!("repo: {}\npoll-interval: 200ms\nbootstrap: true\n", fleet.repo.url()))?;
    pod.write("etc/plumbline/settings/plumbline.yaml", text(&find(&objects, "ConfigMap")["data"]["plumbline.yaml"]))?;
    let kubeconfig =
        fleet.lab.kubeconfig_with_token(&fleet.lab.service_account_token("plumbline-system/plumbline")?)?;
    let (deployment, mark) = (find(&objects, "Deployment"), fleet.lab.audit.mark()?);
    let mut daemon = start_container(deployment, &pod, &kubeconfig, port)?;
    for probe in ["livenessProbe", "readinessProbe"] {
        let path = text(&deployment["spec"]["template"]["spec"]["containers"][0][probe]["httpGet"]["path"]);
        let request = || ureq::get(format!("http://127.0.0.1:{port}{path}")).config().proxy(None).build().call();
        daemon.wait_ready(|| request().is_ok())?;
    }
    let refused = || -> Result<Vec<_>> {
        Ok(fleet
            .lab
            .audit
            .requests(mark)?
            .iter()
            .filter(|request| request.code == 403)
            .map(Request::to_string)
            .collect())
    };
    let mut wait = |what: &str, done: &dyn Fn() -> bool| {
        daemon
            .wait_ready(|| done() || !refused().unwrap().is_empty())
            .unwrap_or_else(|error| panic!("{what}: {error}"));
        assert_eq!(refused().unwrap(), [""; 0], "{what}");
    };
    wait("creation", &|| ["aa", "vv", "p"].iter().all(|name| fleet.phase(name) == "Synced"));
    let template = fleet.template_of("aa-md-0");
    fleet.push(&a.image("md-0", "new"));
    wait("a rollout", &|| !fleet.names("NutanixMachineTemplate").contains(&template) && fleet.phase("aa") == "Synced");
    fleet.push(&a.image("md-0", "new").decommissioned());
    wait("deletion", &|| fleet.phase("aa") == "Deleted");
    daemon.signal(Signal::TERM)?;
    assert!(daemon.wait()?.success());
    assert!(fleet.api.get("Lease", "plumbline-system/plumbline-default")?["spec"]["holderIdentity"].is_null());
    Ok(())
}
