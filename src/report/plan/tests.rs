use serde_json::{Value, json};

use super::*;
use crate::model::*;

fn change(path: &[&str], from: Value, to: Value) -> Change {
    let [from, to] = [from, to].map(|value| Some(value).filter(|value| !value.is_null()));
    Change { path: FieldPath::fields(path), from, to, cause: Cause::Git, manager: None, time: None }
}

fn step(action: Action, kind: &str, name: &str, changes: Vec<Change>) -> Step {
    let key = ObjectKey::new("cluster.x-k8s.io", kind, "fleet", name);
    Step { action, api_version: "v1".into(), key, changes, replaces: None, patch: vec![], hold: None, write: None }
}

fn new_image(name: &str, image: &str, machines: u32, template: u32) -> UnitPlan {
    let (old, new) = (format!("{name}-md-0-{template}"), format!("{name}-md-0-{}", template + 1));
    let machines = Machines { replace: machines, ..Machines::default() };
    let image = change(&["spec", "template", "spec", "image", "name"], json!("ubuntu-a"), json!(image));
    let reference = change(&["spec", "template", "spec", "infrastructureRef", "name"], json!(old), json!(new));
    UnitPlan {
        machines,
        pools: vec![GroupImpact {
            name: "md-0".into(),
            machines,
            causes: vec!["image changed".into()],
            ..Default::default()
        }],
        steps: vec![
            Step { replaces: Some(old), ..step(Action::Create, "NutanixMachineTemplate", &new, vec![image]) },
            step(Action::Patch, "MachineDeployment", &format!("{name}-md-0"), vec![reference]),
        ],
        ..UnitPlan::new(&UnitId::cluster("fleet", name))
    }
}

fn decommission(name: &str) -> UnitPlan {
    let steps = vec![step(Action::Delete, "Cluster", name, vec![])];
    let machines = Machines { remove: 2, ..Machines::default() };
    UnitPlan { deletes_cluster: true, machines, steps, ..UnitPlan::new(&UnitId::cluster("fleet", name)) }
}

fn example() -> FleetPlan {
    let hold = Hold::new(HoldReason::ApprovalRequired, "the policy asks for approval");
    let mut held =
        UnitPlan { id: "9f2c41d07a".into(), holds: vec![hold.clone()], ..new_image("edge-1", "ubuntu-b", 5, 1) };
    held.steps[1].hold = Some(hold);
    let motd = |word: &str| json!(format!("1\n2\n3\n4\n{word}\n6\n7\n8\n"));
    let by_hand = change(&["spec", "replicas"], json!(1), json!(3));
    let changes = vec![
        change(&["spec", "motd"], motd("old"), motd("new")),
        change(&["spec", "script"], json!("a\nb"), json!("a\nb\n")),
        change(&["spec", "port"], json!("443"), json!(443)),
        change(&["spec", "taints"], Value::Null, json!([{"key": "gpu", "effect": "NoSchedule"}])),
        change(&["spec", "password"], json!(MASK), json!(MASK)),
        Change {
            cause: Cause::Drift,
            manager: Some("kubectl-edit".into()),
            time: Some("2026-05-01T10:00:00Z".into()),
            ..by_hand
        },
    ];
    let steps = vec![
        step(Action::Patch, "KubeadmControlPlane", "edge-2", changes),
        step(Action::Patch, "Cluster", "edge-2", vec![]),
    ];
    let edited = UnitPlan { steps, ..UnitPlan::new(&UnitId::cluster("fleet", "edge-2")) };
    let alike = [new_image("edge-3", "ubuntu-b", 2, 1), new_image("edge-4", "ubuntu-b", 9, 9)];
    FleetPlan {
        clusters: [held, edited].into_iter().chain(alike).chain([decommission("old")]).collect(),
        shared: vec![],
        policy: vec![PolicyChange { field: "maxRolling".into(), from: json!(5), to: json!("10%"), clusters: vec![] }],
        errors: vec![Problem::in_file("edge-5.yaml", "unknown field `cuont`")],
    }
}

fn show(plan: &FleetPlan, format: Format) -> String {
    let mut out = Vec::new();
    write(plan, format, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn text_reads_like_a_diff() {
    insta::assert_snapshot!(show(&example(), Format::Text));
    assert_eq!(show(&FleetPlan::default(), Format::Text), "No changes.\n");
}

#[test]
fn markdown_groups_equal_changes_and_puts_danger_first() {
    insta::assert_snapshot!(show(&example(), Format::Markdown));
}

#[test]
fn json_has_the_documented_names() {
    let plan: Value = serde_json::from_str(&show(&example(), Format::Json)).unwrap();
    let cluster = &plan["clusters"][0];
    assert_eq!(cluster["machines"], json!({"replace": 5, "add": 0, "remove": 0}));
    assert_eq!((&cluster["id"], &cluster["deletesCluster"]), (&json!("9f2c41d07a"), &json!(false)));
    assert_eq!(cluster["steps"][1]["hold"]["reason"], "ApprovalRequired");
    assert_eq!(cluster["steps"][1]["changes"][0]["path"], "/spec/template/spec/infrastructureRef/name");
    assert_eq!(plan["errors"][0]["file"], "edge-5.yaml");
}

#[test]
fn one_change_to_a_thousand_clusters_is_shown_once() {
    let cluster = |n: u32| UnitPlan {
        warnings: vec![format!("all.yaml:{n}:5: cniConfig has no effect")],
        ..new_image(&format!("edge-{n}"), "ubuntu-b", 1 + n % 7, 1 + n % 12)
    };
    let clusters = (0..1000).map(cluster).collect();
    let comment = show(&FleetPlan { clusters, ..FleetPlan::default() }, Format::Markdown);
    assert!(comment.contains("The same change in 1000 clusters: 3997 machines replaced"), "{comment}");
    assert_eq!(comment.matches("```diff").count(), 1);
}

#[test]
fn a_comment_fits_whatever_the_plan_and_keeps_the_deletion() {
    let long = |n: u32| format!("{n}{}\n", "`".repeat(900)).repeat(40);
    let cluster = |n: u32| {
        let mut unit = new_image(&format!("{n}{}", "`".repeat(300)), &long(n), 3, 1);
        unit.pools[0].causes = vec![long(n)];
        unit
    };
    let policy = |n| PolicyChange { field: "ignore".into(), from: Value::Null, to: json!(long(n)), clusters: vec![] };
    let problems = (0..100).map(|n| Problem::unplaced(long(n)));
    let plan = FleetPlan {
        clusters: (0..1000).map(cluster).chain([decommission("zz")]).collect(),
        shared: vec![],
        policy: (0..20).map(policy).collect(),
        errors: problems.clone().chain(problems.map(Problem::into_warning)).collect(),
    };
    let comment = show(&plan, Format::Markdown);
    assert!(comment.len() <= 65_536, "{}", comment.len());
    assert!(comment.contains("delete Cluster zz") && comment.contains("more plans ("));
}

#[test]
fn text_from_users_stays_text() {
    let mut unit = new_image("edge-1", "x\n```\n# @team\n\x1b[2J", 1, 1);
    unit.pools[0].causes = vec!["` @team <img>\n# title".into()];
    let plan = FleetPlan { clusters: vec![unit], ..FleetPlan::default() };
    let comment = show(&plan, Format::Markdown);
    assert!(comment.contains(": `` ` @team <img>\\n# title ``\n") && comment.contains("\n````diff\n"), "{comment}");
    for shown in [comment, show(&plan, Format::Text)] {
        assert!(!shown.contains('\x1b') && !shown.contains("\n# "), "{shown}");
    }
}
