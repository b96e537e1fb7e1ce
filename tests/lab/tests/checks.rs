//! The test bed's own tests. They need no plumbline binary.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use plumbline_lab::fleet::{self, Format, Mix};
use plumbline_lab::process::{command, run};
use plumbline_lab::*;
use serde_json::{Value, json};

fn apply(lab: &Lab, spec: &Spec) -> Result<()> {
    lab.api.apply_yaml(&spec.yaml()).map(drop)
}

fn shared_folder() -> Result<std::path::PathBuf> {
    Ok(std::env::var_os("PLUMBLINE_SHARED").context("PLUMBLINE_SHARED is not set: use make")?.into())
}

fn refusal(answer: Result<Value>) -> String {
    answer.map_or_else(|error| format!("{error:#}"), |_| "accepted".to_owned())
}

/// Points `a-md-0` at a copy of its template with another image.
fn rotate(lab: &Lab, image: &str) -> Result<()> {
    let mut template = lab.api.get("NutanixMachineTemplate", "a-md-0")?;
    template["metadata"] = json!({"name": image});
    template["spec"]["template"]["spec"]["image"]["name"] = json!(image);
    lab.api.apply(&template)?;
    repoint(lab, image)
}

fn repoint(lab: &Lab, template: &str) -> Result<()> {
    let patch = json!({"spec": {"template": {"spec": {"infrastructureRef": {"name": template}}}}});
    lab.api.merge("MachineDeployment", "a-md-0", patch).map(drop)
}

fn kubectl_through(proxy: &Proxy, arguments: &[&str]) -> Result<String> {
    let cache = Scratch::new()?;
    run(command("kubectl")?.env("KUBECONFIG", &proxy.kubeconfig).env("KUBECACHEDIR", cache.path()).args(arguments))
}

#[test]
fn a_leased_server_is_empty_even_after_finalizers_and_new_crds() -> Result<()> {
    let lab = Options::bare().lease()?;
    let url = lab.url();
    lab.install(&[crds::schema::crd("example.com/v1", "Widget", crds::schema::opaque())])?;
    for (api_version, kind) in [("example.com/v1", "Widget"), ("v1", "ConfigMap")] {
        let metadata = json!({"name": "held", "finalizers": ["example.com/hold"]});
        lab.api.create(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}))?;
    }
    drop(lab);
    let lab = Options::bare().lease()?;
    assert_eq!(lab.url(), url);
    assert_eq!(lab.api.find("ConfigMap", "held")?, None);
    assert_eq!(lab.api.list("CustomResourceDefinition")?.len(), 0);
    Ok(())
}

#[test]
fn a_restore_brings_back_the_state_of_the_snapshot() -> Result<()> {
    let lab = Options::bare().fresh()?;
    lab.api.create_namespace("before")?;
    let snapshot = lab.snapshot_etcd()?;
    lab.api.create_namespace("after")?;
    lab.restart_etcd()?;
    assert!(lab.api.find("Namespace", "after")?.is_some());
    lab.restore_etcd(&snapshot)?;
    assert!(lab.api.find("Namespace", "before")?.is_some());
    assert_eq!(lab.api.find("Namespace", "after")?, None);
    Ok(())
}

#[test]
fn the_crds_refuse_what_cluster_api_refuses() -> Result<()> {
    let lab = Options::bare().crds(crds::current()).lease()?;
    apply(&lab, &Spec::plain("a"))?;
    let arguments = "/spec/kubeadmConfigSpec/clusterConfiguration/apiServer/extraArgs";
    let cases = [
        (format!("{arguments}/-"), json!({"name": "profiling", "value": "true"}), "must be unique"),
        (arguments.to_owned(), json!([]), "at least 1 items"),
        ("/spec/replicas".to_owned(), json!(2), "must be odd"),
        ("/spec/replica".to_owned(), json!(3), "unknown field"),
    ];
    for (path, value, expected) in cases {
        let answer =
            refusal(lab.api.patch("KubeadmControlPlane", "a", json!([{"op": "add", "path": path, "value": value}])));
        assert!(answer.contains(expected), "{path}: {answer}");
    }
    let template = |network: &str| {
        json!({
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "VSphereMachineTemplate", "metadata": {"name": "a"},
            "spec": {"template": {"spec": {"template": "image", "network": {"devices": [{"networkName": network}]}}}},
        })
    };
    lab.api.apply(&template("one"))?;
    lab.api.merge("VSphereMachineTemplate", "a", json!({"metadata": {"labels": {"a": "b"}}}))?;
    assert!(refusal(lab.api.apply(&template("two"))).contains("immutable"));
    Ok(())
}

#[test]
fn a_renamed_template_rolls_and_a_revert_reuses_the_surviving_set() -> Result<()> {
    let lab = Lab::lease()?;
    let sim = Simulator::start(&lab.api);
    apply(&lab, &Spec::plain("a").patch("MachineDeployment", json!({"metadata": {"annotations": {"note": "x"}}})))?;
    wait_until("the watches bring the machines", || sim.total().added == 6)?;
    apply(&lab, &Spec::plain("a").image("md-0", "edited-in-place"))?;
    sim.settle()?;
    let first = lab.api.list("MachineSet")?;
    assert_eq!((first.len(), sim.total().replaced), (1, 0));
    assert_eq!(first[0]["metadata"]["annotations"]["note"], "x");

    sim.stall(Stall::image("bad"));
    rotate(&lab, "bad")?;
    sim.let_through(&Stall::image("bad"), 1);
    sim.settle()?;
    let status = lab.api.get("MachineDeployment", "a-md-0")?["status"].take();
    assert_eq!([&status["replicas"], &status["upToDateReplicas"], &status["readyReplicas"]], [4, 2, 3]);
    assert_eq!((sim.rolling(), lab.api.list("MachineSet")?.len()), (vec!["a".to_owned()], 2));

    repoint(&lab, "a-md-0")?;
    sim.settle()?;
    let sets = lab.api.list("MachineSet")?;
    assert_eq!((sets.len(), &sets[0]["metadata"]["uid"]), (1, &first[0]["metadata"]["uid"]));
    assert_eq!(sim.replaced(), [("a/md-0".to_owned(), 2)]);

    lab.api.delete("Cluster", "a")?;
    sim.settle()?;
    assert_eq!(sim.total().removed, 6);
    assert_eq!(lab.api.list("Cluster")?.len() + lab.api.list("NutanixMachineTemplate")?.len(), 0);
    Ok(())
}

#[test]
fn new_etcd_members_roll_the_control_plane_once_it_is_unpaused() -> Result<()> {
    let lab = Options::bare().crds(crds::current()).lease()?;
    let sim = Simulator::start(&lab.api);
    let reference = json!({"apiGroup": "etcdcluster.cluster.x-k8s.io", "kind": "EtcdadmCluster", "name": "a-etcd"});
    let external = json!({"endpoints": ["https://placeholder:2379"], "caFile": "a", "certFile": "b", "keyFile": "c"});
    let spec = Spec::plain("a")
        .patch("Cluster", json!({"spec": {"managedExternalEtcdRef": reference}}))
        .group("cp", json!({"kubeadmConfigSpec": {"clusterConfiguration": {"etcd": {"external": external}}}}));
    apply(&lab, &spec)?;
    lab.api.create(&json!({
        "apiVersion": "etcdcluster.cluster.x-k8s.io/v1beta1", "kind": "EtcdadmCluster", "metadata": {"name": "a-etcd"},
        "spec": {"replicas": 3, "infrastructureTemplate": {"kind": "NutanixMachineTemplate", "name": "a-cp"}},
    }))?;
    sim.settle()?;
    assert_eq!(sim.total(), Tally { added: 9, replaced: 0, removed: 0 });

    let pause = |value: Value| json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": value}}});
    let readiness = || -> Result<_> {
        let status = lab.api.get("EtcdadmCluster", "a-etcd")?["status"].take();
        Ok((status["ready"] == true, status["conditions"][0]["status"] == "True"))
    };
    lab.api.merge("KubeadmControlPlane", "a", pause(json!("true")))?;
    sim.settle()?;
    lab.api.merge("EtcdadmCluster", "a-etcd", json!({"spec": {"etcdadmConfigSpec": {"cipherSuites": "other"}}}))?;
    sim.settle()?;
    assert_eq!((sim.replaced(), readiness()?), (vec![("a/etcd".to_owned(), 3)], (true, false)));
    lab.api.merge("KubeadmControlPlane", "a", pause(Value::Null))?;
    sim.settle()?;
    assert_eq!((sim.tally("a", "cp").replaced, readiness()?), (3, (true, true)));
    Ok(())
}

#[test]
fn v1beta1_reports_old_counters_and_keeps_one_empty_set() -> Result<()> {
    let lab = Options::v1beta1().fresh()?;
    let sim = Simulator::start(&lab.api);
    apply(&lab, &Spec::new("a", Format::PlainV1Beta1))?;
    for image in ["one", "two", "three"] {
        sim.settle()?;
        rotate(&lab, image)?;
    }
    sim.settle()?;
    assert_eq!(lab.api.get("MachineDeployment", "a-md-0")?["status"]["updatedReplicas"], 3);
    assert_eq!((lab.api.list("MachineSet")?.len(), sim.total().replaced), (2, 9));
    Ok(())
}

#[test]
fn the_proxy_injects_faults_and_the_audit_log_shows_what_arrived() -> Result<()> {
    let lab = Lab::lease()?;
    let (proxy, mark) = (Proxy::start(&lab)?, lab.audit.mark()?);
    let create = |name| kubectl_through(&proxy, &["-n", "eksa-system", "create", "configmap", name]);
    for (fault, name) in [(Fault::Status(500), "refused"), (Fault::Cut, "cut"), (Fault::LoseAnswer, "lost")] {
        let rule = proxy.inject(fault, |request| request.is("create", "configmaps"));
        assert!(create(name).is_err());
        assert_eq!(rule.hits(), 1);
    }
    std::thread::scope(|scope| {
        let rule = proxy.inject(Fault::Delay, |request| request.is("create", "configmaps"));
        let late = scope.spawn(|| create("late"));
        rule.wait_hit()?;
        assert_eq!(lab.api.find("ConfigMap", "late")?, None);
        drop(rule);
        late.join().ok().context("kubectl's thread panicked")?
    })?;
    let writes: Vec<_> = lab.audit.writes(mark)?.iter().map(ToString::to_string).collect();
    assert_eq!(writes, ["create configmaps lost", "create configmaps late"]);
    assert!(refusal(lab.api.with_token(&lab.token(User::Guest)).get("ConfigMap", "late")).contains("403"));
    Ok(())
}

#[test]
fn the_proxy_drops_events_and_expires_watches() -> Result<()> {
    let lab = Lab::lease()?;
    let proxy = Proxy::start(&lab)?;
    let _rule = proxy.drop_events(|event| event["object"]["metadata"]["name"] == "dropped");
    let (_, version) = lab.api.list_versioned("ConfigMap")?;
    let url = format!("{}/api/v1/namespaces/eksa-system/configmaps?watch=true&resourceVersion={version}", proxy.url());
    let agent = lab.certificates.agent()?;
    let response = agent.get(url).header("authorization", format!("Bearer {}", lab.token(User::Plumbline))).call()?;
    let mut events = BufReader::new(response.into_body().into_reader()).lines();
    for name in ["dropped", "seen"] {
        lab.api.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}))?;
    }
    assert!(events.next().context("no event")??.contains("\"seen\""));
    proxy.expire_watches();
    assert!(events.next().context("no event")??.contains("410"));
    assert!(events.next().is_none());
    Ok(())
}

#[test]
fn the_repository_is_cloned_over_http_with_its_password() -> Result<()> {
    let (repo, clones) = (Repo::new()?, Scratch::new()?);
    repo.write_all(&fleet::repository(&[Spec::vsphere("a")]))?;
    repo.push("Add a")?;
    assert_eq!(repo.git(&["rev-parse", "origin/main"])?, repo.head()?);
    repo.require_password("ops", "secret");
    let clone =
        |url: &str| run(command("git")?.env("GIT_TERMINAL_PROMPT", "0").args(["clone", url]).arg(clones.join("a")));
    assert!(clone(&repo.url()).is_err());
    clone(&repo.url().replace("://", "://ops:secret@"))?;
    let cloned = std::fs::read_to_string(clones.join("a/clusters/a/cluster.yaml"))?;
    assert_eq!(yaml::parse(&cloned)?, Spec::vsphere("a").documents());
    Ok(())
}

#[test]
fn a_seed_gives_one_fleet() {
    let files = |seed| fleet::repository(&fleet::generate(20, seed, Mix::Everything));
    assert_eq!(files(1), files(1));
    assert_ne!(files(1), files(2));
}

#[test]
fn metrics_are_read_with_their_escapes() -> Result<()> {
    let metrics = Metrics::parse("# HELP a b\na{x=\"1,\\\"}\",y=\"2\"} 3\na{y=\"2\"} 4\nb 5e1\n".to_owned())?;
    assert_eq!(
        (metrics.sum("a", &[("y", "2")]), metrics.sum("a", &[("x", "1,\"}")]), metrics.sum("b", &[])),
        (7., 3., 50.)
    );
    Ok(())
}

/// The test runs itself as the process to kill.
#[test]
fn children_and_folders_go_when_their_parent_is_killed() -> Result<()> {
    if std::env::var_os("LAB_VICTIM").is_some() {
        let folder = Scratch::new()?;
        let mut child = Process::spawn(command("sleep")?.arg("600"), &folder.join("log"))?;
        eprintln!("{} {}", child.id(), folder.path().display());
        return child.join().map(drop);
    }
    let mut victim = Command::new(std::env::current_exe()?);
    victim.args(["--nocapture", "children_and_folders_go"]).env("LAB_VICTIM", "1");
    let mut victim = victim.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let line = BufReader::new(victim.stderr.take().context("no pipe")?).lines().next().context("no line")??;
    let (child, folder) = line.split_once(' ').context("no id")?;
    victim.kill()?;
    victim.wait()?;
    let runs = || std::fs::read_to_string(format!("/proc/{child}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    wait_until("both are gone", || !runs() && !std::path::Path::new(folder).exists())
}

mod shared {
    use super::*;

    #[test]
    #[ignore = "make test-shared"]
    fn the_cases_fit_the_labs_own_crds() -> Result<()> {
        let shared = shared_folder()?;
        let lab = Options::bare().crds(crds::current()).lease()?;
        let sim = Simulator::start(&lab.api);
        let cases = shared.join("cases/eks-anywhere");
        let expected =
            cases.read_dir()?.flatten().map(|case| case.path().join("expected.yaml")).filter(|file| file.exists());
        let files: Vec<_> = expected.chain([cases.join("release.yaml")]).collect();
        for file in &files {
            run(lab
                .kubectl()?
                .args(["apply", "--server-side", "--force-conflicts", "--validate=strict", "-f"])
                .arg(file))?;
        }
        sim.settle()?;
        let phases: Vec<_> =
            lab.api.list("Cluster")?.iter().map(|cluster| cluster["status"]["phase"].clone()).collect();
        assert_eq!(phases, vec!["Provisioned"; files.len() - 1]);
        Ok(())
    }
}

mod controllers {
    use super::*;

    #[test]
    #[ignore = "make test-controllers"]
    fn a_renamed_template_gets_a_new_set_and_an_edited_one_does_not() -> Result<()> {
        let shared = shared_folder()?;
        let lab = Options::bare().folders([shared.join("crds/nutanix")]).fresh()?;
        let controllers = Controllers::start(&lab, &shared.join("controllers"), ControlPlanes::WebhooksOnly)?;
        let spec = Spec::plain("a").on_loopback();
        apply(&lab, &spec)?;
        controllers.provision("NutanixCluster", "a")?;
        controllers.finish_control_plane("a")?;
        let first = controllers.current_set("a-md-0")?;
        apply(&lab, &spec.image("md-0", "edited-in-place").count("md-0", 4))?;
        assert_eq!(controllers.current_set("a-md-0")?, first);
        rotate(&lab, "renamed")?;
        assert_ne!(controllers.current_set("a-md-0")?, first);
        repoint(&lab, "a-md-0")?;
        assert_eq!(controllers.current_set("a-md-0")?, first);

        let skip = lab.api.merge("KubeadmControlPlane", "a", json!({"spec": {"version": "v1.35.0"}}));
        assert!(refusal(skip).contains("admission webhook"));
        apply(&lab, &Spec::new("old", Format::PlainV1Beta1).on_loopback())?;
        assert_eq!(lab.api.get("MachineDeployment", "old-md-0")?["apiVersion"], "cluster.x-k8s.io/v1beta2");
        Ok(())
    }
}
