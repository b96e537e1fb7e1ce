//! `status`, `approve`, `suspend` and `resume`, on records that the tests write in the daemon's place.

use std::{
    io::{Read as _, Write as _},
    process::Stdio,
};

use anyhow::{Context as _, Result};
use plumbline::{
    model::{ClusterSyncStatus, Subject, UnitId},
    report::{events, records},
};
use plumbline_lab::{Process, process::run};

use crate::support::*;

const CLUSTER_SYNC: &str = "ClusterSync.plumbline.dev";
const FLEET_SYNC: &str = "FleetSync.plumbline.dev";

struct Fleet {
    lab: Lab,
    cli: Plumbline,
}

impl Fleet {
    fn new() -> Result<Self> {
        let lab = with_records(Options::default()).lease()?;
        let metadata = json!({"namespace": "plumbline-system", "name": "default"});
        lab.api.create(&json!({"apiVersion": "plumbline.dev/v1alpha1", "kind": "FleetSync", "metadata": metadata}))?;
        Ok(Self { cli: plumbline().kubeconfig(lab.kubeconfig(User::Admin)?), lab })
    }

    fn add(&self, name: &str, status: Value) -> Result<Value> {
        self.add_to("default", &UnitId::cluster("fleet", name), status)
    }

    fn add_to(&self, instance: &str, unit: &UnitId, status: Value) -> Result<Value> {
        self.lab.api.create(&json!({
            "apiVersion": "plumbline.dev/v1alpha1", "kind": "ClusterSync", "spec": {"cluster": Subject::of(unit)},
            "metadata": {"namespace": "plumbline-system", "name": unit.record_name(), "labels": {"plumbline.dev/instance": instance}},
        }))?;
        self.set(&unit.record_name(), status)
    }

    fn set(&self, record: &str, status: Value) -> Result<Value> {
        let status = records::status_json(&serde_json::from_value(status)?, 1, None, jiff::Timestamp::now());
        self.lab.api.set_status(CLUSTER_SYNC, &format!("plumbline-system/{record}"), status)
    }

    fn spec(&self, name: &str) -> Result<Value> {
        Ok(self.lab.api.get(CLUSTER_SYNC, &format!("plumbline-system/{name}.fleet"))?["spec"].take())
    }

    fn text(&self, line: &str) -> Result<String> {
        Ok(self.cli.run(&line.split(' ').collect::<Vec<_>>())?.success()?.stdout)
    }

    fn json(&self, line: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.text(&format!("{line} -o json"))?)?)
    }

    fn error(&self, line: &str) -> Result<String> {
        let output = self.cli.run(&line.split(' ').collect::<Vec<_>>())?;
        assert_eq!(output.code, Some(1), "{output:?}");
        Ok(output.stderr)
    }

    /// Runs `approve` up to its question, does `meanwhile`, answers, and gives the exit code.
    fn answer(&self, plan_id: &str, answer: &str, meanwhile: Value) -> Result<Option<i32>> {
        let mut command = self.cli.command()?;
        command.args(["approve", "edge-1", plan_id]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let mut asked = [0; 7];
        child.stderr.as_mut().context("no stderr")?.read_exact(&mut asked)?;
        assert_eq!(&asked, b"Approve");
        self.set("edge-1.fleet", meanwhile)?;
        writeln!(child.stdin.take().context("no stdin")?, "{answer}")?;
        Ok(child.wait_with_output()?.status.code())
    }
}

fn synced(env: &str) -> Value {
    json!({"phase": "Synced", "labels": {"env": env}})
}

fn held(reason: &str, plan_id: &str, replace: u32) -> Value {
    json!({
        "phase": "Held", "planId": plan_id, "labels": {"env": "prod"}, "machines": {"replace": replace},
        "pending": ["replaces machines in md-0: image changed"], "holds": [{"reason": reason, "message": "waits"}],
    })
}

fn names(list: &Value) -> Vec<&str> {
    items(list).iter().map(|entry| text(&entry["name"])).collect()
}

#[test]
fn the_server_keeps_a_whole_status_and_takes_its_events() -> Result<()> {
    let (fleet, time) = (Fleet::new()?, "2026-05-01T10:00:00.123456789Z");
    let mut status = held("Inherited", "aa", 5);
    json_patch::merge(
        &mut status,
        &json!({
            "drift": [{"kind": "Cluster", "path": "/spec"}], "driftedObjects": 1, "driftSince": time, "rolledAt": time,
            "rollout": {"planId": "aa", "startedAt": time, "targets": ["1"], "groups": ["a"]}, "rewrittenFrom": "ab",
            "spentApproval": {"planId": "00", "by": "a", "at": time}, "objects": ["Cluster/edge-1"],
            "history": [{"time": time, "signer": "a", "approver": "b", "planId": "00", "summary": "é".repeat(2000)}],
        }),
    );
    let record = fleet.add("edge-1", status.clone())?;
    let status: ClusterSyncStatus = serde_json::from_value(status)?;
    assert_eq!(records::status_json(&status, 1, Some(&record["status"]), jiff::Timestamp::MAX), record["status"]);

    for notice in events::between(&UnitId::cluster("fleet", "edge-1"), &ClusterSyncStatus::default(), &status) {
        let path = "/apis/events.k8s.io/v1/namespaces/plumbline-system/events";
        fleet.lab.api.call("POST", path, "application/json", Some(&notice.to_event(&record, "default")))?;
    }
    let kubectl = |line: &str| run(fleet.lab.kubectl()?.args(line.split(' ')).arg("--namespace=plumbline-system"));
    let events = kubectl("events --for clustersync/edge-1.fleet")?;
    assert!(["Synced", "DriftDetected", "Inherited"].iter().all(|reason| events.contains(reason)), "{events}");
    let table = kubectl("get clustersyncs --no-headers --field-selector status.phase!=Synced")?;
    assert_eq!(
        table.split_whitespace().take(6).collect::<Vec<_>>(),
        ["edge-1.fleet", "Held", "Inherited", "aa", "5", "1"]
    );
    kubectl("wait --for=condition=Stalled clustersync/edge-1.fleet").map(drop)
}

#[test]
fn status_shows_one_instance_and_finds_any_cluster_by_name() -> Result<()> {
    let fleet = Fleet::new()?;
    assert!(fleet.text("status")?.starts_with("Found no clusters"));
    fleet.add("edge-2", held("ApprovalRequired", "aa", 5))?;
    fleet.add("edge-1", synced("dev"))?;
    fleet.add_to("other", &UnitId::cluster("lab", "edge-1"), synced("dev"))?;
    let class = UnitId::Shared(plumbline::model::ObjectKey::new("cluster.x-k8s.io", "ClusterClass", "fleet", "quick"));
    fleet.add_to("default", &class, held("ApprovalRequired", "cc", 9))?;
    fleet.lab.api.set_status(FLEET_SYNC, "plumbline-system/default", json!({"errors": ["a.yaml:1:1: broken"]}))?;

    let table = fleet.text("status")?;
    assert!(table.ends_with("2 clusters: 1 Synced, 1 Held.\nerror: a.yaml:1:1: broken\n"), "{table}");
    let all = fleet.json("status")?;
    assert_eq!(
        (names(&all["clusters"]), names(&all["shared"])),
        (vec!["edge-1", "edge-2"], vec!["ClusterClass:quick"])
    );
    assert_eq!(names(&fleet.json("status --selector env!=dev")?["clusters"]), ["edge-2"]);
    assert!(fleet.text("status edge-2")?.contains("plumbline approve fleet/edge-2 aa"));
    assert_eq!(fleet.json("status fleet/ClusterClass:quick")?["planId"], "cc");
    assert_eq!(fleet.json("status lab/edge-1")?["namespace"], "lab");
    assert!(fleet.error("status edge-1")?.contains("fleet/edge-1, lab/edge-1"));
    for unknown in ["edge-9", "fleet/edge-9", "a,b=c", "fleet/../x?y"] {
        assert!(fleet.error(&format!("status {unknown}"))?.contains(&format!("no cluster {unknown} ")));
    }

    let colored = |no_color: &str| -> Result<bool> {
        let mut command = fleet.cli.command()?;
        Ok(run(command.arg("status").env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color))?.contains('\x1b'))
    };
    assert_eq!((colored("")?, colored("1")?), (true, false));
    Ok(())
}

#[test]
fn a_watch_prints_each_change_once() -> Result<()> {
    let (fleet, folder) = (Fleet::new()?, Scratch::new()?);
    fleet.add("edge-1", synced("dev"))?;
    let watch = Process::spawn(fleet.cli.command()?.args(["status", "--watch", "-o", "json"]), &folder.join("out"))?;
    let line = |number: usize| -> Result<Value> {
        let line = wait_until("a line", || {
            watch.log().split_inclusive('\n').nth(number).filter(|line| line.ends_with('\n')).map(str::to_owned)
        })?;
        Ok(serde_json::from_str(&line)?)
    };
    assert_eq!(line(0)?["phase"], "Synced");
    fleet.lab.api.merge(
        CLUSTER_SYNC,
        "plumbline-system/edge-1.fleet",
        json!({"metadata": {"labels": {"no": "news"}}}),
    )?;
    fleet.set("edge-1.fleet", held("WindowClosed", "aa", 1))?;
    assert_eq!(line(1)?["phase"], "Held");
    fleet.text("suspend --all")?;
    assert_eq!(line(2)?["fleet"]["suspension"]["by"], User::Admin.name());
    fleet.lab.api.delete(CLUSTER_SYNC, "plumbline-system/edge-1.fleet")?;
    assert_eq!(line(3)?, json!({"namespace": "fleet", "name": "edge-1", "removed": true}));
    Ok(())
}

#[test]
fn approve_releases_only_the_plan_that_it_showed() -> Result<()> {
    let fleet = Fleet::new()?;
    fleet.add("edge-1", held("ApprovalRequired", "aa", 5))?;
    assert!(fleet.error("approve edge-1 bb --yes")?.contains("is aa, not bb"));
    assert!(fleet.error("approve edge-1 aa")?.contains("--yes"));
    assert_eq!(fleet.answer("aa", "n", held("ApprovalRequired", "aa", 5))?, Some(1));
    assert_eq!(fleet.answer("aa", "y", held("ApprovalRequired", "bb", 5))?, Some(1));
    assert_eq!(fleet.answer("bb", "y", held("ApprovalRequired", "bb", 50))?, Some(1));
    assert_eq!(fleet.spec("edge-1")?["approval"], Value::Null);

    assert_eq!(fleet.answer("bb", "y", held("Inherited", "bb", 50))?, Some(0));
    let approval = &fleet.spec("edge-1")?["approval"];
    assert_eq!((text(&approval["planId"]), text(&approval["by"])), ("bb", User::Admin.name()));
    Ok(())
}

#[test]
fn approving_many_takes_only_what_awaits_it() -> Result<()> {
    let fleet = Fleet::new()?;
    fleet.add("approval", held("ApprovalRequired", "aa", 1))?;
    fleet.add("cap", held("RollingCapReached", "bb", 1))?;
    fleet.add("missing", json!({"phase": "Missing", "planId": "cc"}))?;
    fleet.add("synced", synced("prod"))?;
    fleet.add("window", held("WindowClosed", "dd", 1))?;
    fleet.add_to("other", &UnitId::cluster("fleet", "foreign"), held("ApprovalRequired", "ee", 1))?;

    assert!(fleet.error("approve --yes --selector=")?.contains("the selector is empty"));
    let approved = |flags: &str| -> Result<String> {
        Ok(names(&fleet.json(&format!("approve --yes {flags}"))?["approved"]).join(" "))
    };
    assert_eq!(approved("--selector env=prod")?, "approval");
    assert_eq!(approved("--all")?, "", "a missing cluster must be named");
    assert_eq!(approved("--all --now")?, "approval window");
    assert_eq!(approved("missing cc")?, "missing");
    assert_eq!(fleet.spec("window")?["approval"]["now"], true);
    Ok(())
}

#[test]
fn rbac_decides_who_may_approve_and_suspend() -> Result<()> {
    let fleet = Fleet::new()?;
    fleet.add("edge-1", held("ApprovalRequired", "aa", 5))?;
    let create =
        |line: &str| run(fleet.lab.kubectl()?.args(["create", "--namespace=plumbline-system"]).args(line.split(' ')));
    create("role reader --verb=get,list --resource=clustersyncs,fleetsyncs")?;
    create("rolebinding reader --role=reader --user=guest")?;
    let reader = Fleet { cli: plumbline().kubeconfig(fleet.lab.kubeconfig(User::Guest)?), lab: fleet.lab };
    wait_until("the role is in force", || reader.text("status").map(|table| table.contains("edge-1")))?;
    for line in ["approve --all --yes", "suspend edge-1", "suspend --all"] {
        assert!(reader.error(line)?.contains("cannot patch"), "{line}");
    }
    Ok(())
}

#[test]
fn suspensions_of_a_cluster_and_of_the_fleet_are_lifted_apart_or_together() -> Result<()> {
    let fleet = Fleet::new()?;
    fleet.add("edge-1", synced("dev"))?;
    fleet.add("edge-2", synced("dev"))?;
    fleet.text("suspend edge-1 --reason outage --for 48h")?;
    let suspension: plumbline::model::Suspension = serde_json::from_value(fleet.spec("edge-1")?["suspension"].take())?;
    assert_eq!((suspension.by.as_str(), suspension.reason.as_str()), (User::Admin.name(), "outage"));
    assert_eq!(suspension.until.map(|until| until.as_second() - suspension.at.as_second()), Some(2 * 86_400));
    fleet.text("suspend edge-1")?;
    assert_eq!(fleet.spec("edge-1")?["suspension"]["until"], Value::Null);

    assert!(fleet.error("suspend --all --instance typo")?.contains("no instance typo"));
    fleet.text("suspend edge-2")?;
    fleet.text("suspend --all")?;
    assert!(fleet.text("status")?.contains("The whole fleet is suspended"));
    assert!(fleet.error("resume edge-2")?.contains("resume --all"));
    assert_eq!(fleet.spec("edge-2")?["suspension"], Value::Null);
    assert_eq!(fleet.text("resume --all")?, "Resumed the fleet, and 1 cluster suspended by name.\n");
    assert_eq!(fleet.spec("edge-1")?["suspension"], Value::Null);
    assert_eq!(fleet.json("status")?["fleet"]["suspension"], Value::Null);
    Ok(())
}
