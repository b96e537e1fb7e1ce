//! The dashboards, alert rules and metrics page, against a real Prometheus that scrapes the real daemon.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::{Context as _, Result, ensure};
use plumbline_lab::{
    Process, free_port,
    process::{command, run},
    yaml,
};

use crate::support::*;

/// What each query of each panel gives in [`troubled_fleet`]: a row is its label values, `=`, and its rounded value.
/// `+` is any value above 0, `*` is any number, and a last row `…` allows more rows. The Cluster dashboard is
/// looked at for several clusters.
const EXPECTED: &[(&str, &str, &str, &[&str])] = &[
    ("fleet", ".*", "Clusters", &["=6"]),
    ("fleet", "calm|failing", "Clusters", &["=2"]),
    ("fleet", ".*", "Failed or missing", &["=1"]),
    ("fleet", "calm", "Failed or missing", &["=0"]),
    ("fleet", ".*", "Drifted", &["=1"]),
    ("fleet", ".*", "Awaiting approval", &["=1"]),
    ("fleet", ".*", "Rolling", &["=1"]),
    ("fleet", ".*", "Machines to replace", &["=7"]),
    ("fleet", ".*", "Clusters by phase", &["Drifted=1, Failed=1, Held=1, Progressing=1, Synced=2"]),
    (
        "fleet",
        ".*",
        "Clusters that are not synced",
        &[
            "drifting Drifted nutanix=1, failing Failed nutanix=1, rolling Progressing nutanix=1, waiting Held nutanix=1",
        ],
    ),
    ("fleet", ".*", "Drifted clusters", &["drifting=+", "drifting=1"]),
    (
        "fleet",
        ".*",
        "Drift by manager and kind",
        &["MachineDeployment kubectl-edit=1, MachineDeployment kubectl-scale=1"],
    ),
    ("fleet", ".*", "Drift found and repaired", &["=2", "=1"]),
    ("fleet", ".*", "Rollouts", &["rolling=3, waiting=4", "rolling=+"]),
    ("fleet", ".*", "Holds by reason", &["ApprovalRequired=1"]),
    ("fleet", ".*", "Held clusters", &["waiting ApprovalRequired=1"]),
    ("fleet", ".*", "Machines to replace over time", &["=7"]),
    ("fleet", ".*", "Template rotations", &["NutanixMachineTemplate=1"]),
    ("cluster", "failing", "Phase", &["Failed=1"]),
    ("cluster", "drifting", "Drifted objects", &["drifting=1"]),
    ("cluster", "drifting", "Drifted for", &["drifting=+"]),
    ("cluster", "calm", "Drifted for", &[""]),
    ("cluster", "healed", "Repairs", &["=1"]),
    ("cluster", "calm", "Repairs", &["=0"]),
    ("cluster", "waiting", "Machines to replace", &["waiting=4"]),
    ("cluster", "rolling", "Rolling for", &["rolling=+"]),
    ("cluster", "calm", "Phase over time", &["=1"]),
    ("cluster", "waiting", "Phase over time", &["=3"]),
    ("cluster", "waiting", "Holds", &["ApprovalRequired=1"]),
    ("cluster", "healed", "Drift", &["=1", "=1", "healed=0"]),
    ("cluster", "rolling", "Rollouts", &["rolling=3"]),
    ("daemon", "", "Leaders", &["=1"]),
    ("daemon", "", "Source age", &["=+"]),
    ("daemon", "", "Revision", &["HEAD=1"]),
    ("daemon", "", "Repository errors", &["=0"]),
    ("daemon", "", "Shared manifests not synced", &["=0"]),
    ("daemon", "", "Version", &[concat!(env!("CARGO_PKG_VERSION"), "=1")]),
    ("daemon", "", "Push to sync", &["=+", "=+"]),
    ("daemon", "", "Source age over time", &["=+"]),
    ("daemon", "", "API requests", &["patch=+, …"]),
    ("daemon", "", "Errors", &["…", "=+"]),
    ("daemon", "", "Queue", &["=0"]),
    ("daemon", "", "Memory", &["=+, =+"]),
    ("daemon", "", "CPU", &["=*, =*"]),
];

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn dashboard(name: &str) -> Value {
    serde_json::from_str(&read(&format!("dashboards/{name}.json"))).unwrap()
}

fn rule_file() -> Value {
    yaml::parse(&read("deploy/monitoring/alerts.yaml")).unwrap()[0]["spec"].take()
}

struct Prometheus {
    _process: Process,
    address: String,
    _folder: Scratch,
}

impl Prometheus {
    fn scraping(targets: &[&str]) -> Result<Self> {
        let (folder, address) = (Scratch::new()?, format!("127.0.0.1:{}", free_port()));
        let config = json!({
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [folder.write("rules.yaml", rule_file().to_string())?],
            "scrape_configs": [{"job_name": "plumbline", "static_configs": [{"targets": targets}]}],
        });
        let mut prometheus = command("prometheus")?;
        prometheus.arg("--config.file").arg(folder.write("prometheus.yaml", config.to_string())?);
        prometheus.arg("--storage.tsdb.path").arg(folder.join("data")).args(["--web.listen-address", &address]);
        Ok(Self { _process: Process::spawn(&mut prometheus, &folder.join("log"))?, address, _folder: folder })
    }

    /// Sorted by label values, less those that every row has.
    fn rows(&self, query: &str) -> Result<Vec<(String, f64)>> {
        let url = format!("http://{}", self.address);
        let answer = run(command("promtool")?.args(["query", "instant", "--format=json", &url, query]))?;
        let row = |sample: &Value| {
            let labels = sample["metric"].as_object().into_iter().flatten();
            let told = labels
                .filter(|(name, _)| !["__name__", "job", "instance", "cluster_namespace"].contains(&name.as_str()));
            Ok((told.map(|(_, value)| text(value)).collect::<Vec<_>>().join(" "), text(&sample["value"][1]).parse()?))
        };
        let mut rows: Vec<(String, f64)> =
            items(&serde_json::from_str(&answer)?).iter().map(row).collect::<Result<_>>()?;
        rows.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(rows)
    }

    /// Waits until the query gives these rows.
    fn expect(&self, query: &str, wanted: &str) -> Result<()> {
        let is_open = wanted.ends_with('…');
        let wanted: Vec<_> = wanted.split(", ").filter_map(|row| row.split_once('=')).collect();
        let fits = |(labels, value): &(&str, &str), (found, number): &(String, f64)| {
            let is_right = match *value {
                "+" => *number > 0.,
                "*" => number.is_finite(),
                exact => exact.parse() == Ok(number.round()),
            };
            labels == found && is_right
        };
        wait_until(query, || {
            let found = self.rows(query)?;
            let has_all = wanted.iter().all(|row| found.iter().any(|other| fits(row, other)));
            ensure!(has_all && (is_open || found.len() == wanted.len()), "wanted {wanted:?}, found {found:?}");
            Ok(true)
        })
    }
}

/// Six clusters at rest under a leader and a standby; Prometheus sees that, and then five of them get into trouble.
fn troubled_fleet() -> Result<(Prometheus, plumbline_lab::Daemon, Scenario)> {
    let names = ["calm", "drifting", "failing", "healed", "rolling", "waiting"];
    let specs =
        names.map(|name| Spec::plain(name).label("name", name).count("md-0", if name == "waiting" { 4 } else { 3 }));
    let [_, _, failing, _, rolling, waiting] = &specs;
    let fleet = Scenario::running(&specs);
    let only = |name: &str| json!({"matchLabels": {"name": name}});
    fleet.push_policy(json!({"policies": [
        {"selector": only("drifting"), "mode": "apply"},
        {"selector": only("waiting"), "approval": "required"},
    ]}));
    fleet.settle();
    let standby = fleet.plumbline().daemon(&fleet.repo.url(), &[])?;
    let prometheus = Prometheus::scraping(&[&fleet.daemon().metrics_address, &standby.metrics_address])?;
    prometheus.expect(r#"count(plumbline_cluster_phase{phase="Synced"}) + count(up == 1)"#, "=8")?;
    prometheus.expect("min(count_over_time(up[1h])) > bool 10", "=1")?;

    fleet.edit_as("kubectl-edit", "MachineDeployment", "drifting-md-0", json!({"spec": {"replicas": 2}}));
    fleet.edit_as("kubectl-scale", "MachineDeployment", "healed-md-0", json!({"spec": {"replicas": 2}}));
    fleet.sim.stall(Stall::cluster("rolling"));
    let refused = failing.group("md-0", json!({"replicas": "many"}));
    fleet.push_all([&rolling.image("md-0", "new"), &waiting.image("md-0", "new"), &refused]);
    fleet.settle();
    fleet.repo.set_fault(Some(GitFault::Status(503)));
    prometheus.expect("sum(plumbline_source_failures_total)", "=+")?;
    fleet.repo.set_fault(None);
    Ok((prometheus, standby, fleet))
}

#[test]
#[ignore = "make test-monitoring"]
fn every_panel_shows_what_happens_to_a_fleet() -> Result<()> {
    let (prometheus, _standby, fleet) = troubled_fleet()?;
    let head = fleet.repo.head()?;
    for name in ["fleet", "cluster", "daemon"] {
        for panel in items(&dashboard(name)["panels"]) {
            let (title, targets) = (text(&panel["title"]), items(&panel["targets"]));
            let cases: Vec<_> = EXPECTED.iter().filter(|case| (case.0, case.2) == (name, title)).collect();
            assert!(!cases.is_empty(), "nothing is expected of {name}: {title}");
            for (_, cluster, _, wanted) in cases {
                assert_eq!(wanted.len(), targets.len(), "{name}: {title}");
                for (target, wanted) in targets.iter().zip(*wanted) {
                    let variables = [
                        ("$job", ".*"),
                        ("$namespace", "eksa-system"),
                        ("$cluster", cluster),
                        ("$__range", "1h"),
                        ("$__rate_interval", "1h"),
                    ];
                    let query = variables
                        .iter()
                        .fold(text(&target["expr"]).to_owned(), |query, (name, value)| query.replace(name, value));
                    prometheus
                        .expect(&query, &wanted.replace("HEAD", &head[..8]))
                        .with_context(|| format!("{name}: {title}"))?;
                }
            }
        }
    }

    let begun = r#"count by (alertname, cluster_name) (ALERTS{cluster_name!=""})"#;
    prometheus.expect(begun, "PlumblineApprovalWaiting waiting=1, PlumblineSyncFailed failing=1")?;
    prometheus.expect(r#"ALERTS{alertname=~"PlumblineNoLeader|PlumblineSourceStale"}"#, "")?;
    prometheus.expect(r#"count({cluster_name="calm"})"#, "=5")?;
    exposition_is_clean_and_documented(&fleet.metrics())
}

fn exposition_is_clean_and_documented(metrics: &plumbline_lab::Metrics) -> Result<()> {
    let folder = Scratch::new()?;
    run(command("promtool")?
        .args(["check", "metrics"])
        .stdin(fs::File::open(folder.write("metrics", &metrics.text)?)?))?;

    let types = metrics.text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let exposed = types.filter(|(name, _)| !name.starts_with("process_")).map(|(name, kind)| {
        let labels = metrics.select(name, &[]).into_iter().flat_map(|sample| sample.labels.keys().cloned());
        (name.to_owned(), kind.to_owned(), labels.collect::<BTreeSet<_>>())
    });
    let page = read("docs/metrics.md").replace("*C*", "cluster_namespace, cluster_name").replace('`', "");
    let documented = page.lines().filter(|line| line.starts_with("| plumbline_")).map(|line| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let labels = cells[3].split(", ").filter(|label| !label.is_empty()).map(str::to_owned);
        (cells[1].to_owned(), cells[2].to_owned(), labels.collect())
    });
    assert_eq!(exposed.collect::<BTreeSet<_>>(), documented.collect());
    Ok(())
}

#[test]
#[ignore = "make test-monitoring"]
fn each_alert_fires_and_clears() -> Result<()> {
    let folder = Scratch::new()?;
    folder.write("rules.yaml", rule_file().to_string())?;
    let cases = folder.write("cases.yaml", read("tests/monitoring/alerts.test.yaml"))?;
    let output = command("promtool")?.args(["test", "rules"]).arg(cases).output()?;
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}

#[test]
fn each_alert_has_a_runbook_a_row_and_a_test_and_uses_documented_metrics() {
    let [runbooks, table, cases, metrics] =
        ["docs/operations.md", "docs/alerts.md", "tests/monitoring/alerts.test.yaml", "docs/metrics.md"].map(read);
    for rule in items(&rule_file()["groups"][0]["rules"]) {
        let name = text(&rule["alert"]);
        let link = format!("operations.md#{}", name.to_lowercase());
        assert_eq!(rule["annotations"]["runbook_url"], format!("docs/{link}"));
        assert!(runbooks.contains(&format!("# {name}\n")), "{name}");
        assert!(table.contains(&format!("[{name}]({link}) | {} |", text(&rule["labels"]["severity"]))), "{name}");
        assert!(cases.contains(&format!("- alertname: {name}\n")), "{name}");
        let words = text(&rule["expr"]).split(|c: char| !c.is_alphanumeric() && c != '_');
        for metric in words.filter(|word| word.starts_with("plumbline_")) {
            assert!(metrics.contains(&format!("| `{metric}` |")), "{name} uses {metric}");
        }
    }
}

#[test]
#[ignore = "make test-monitoring"]
fn the_chart_and_kustomize_ship_the_same_monitoring() -> Result<()> {
    let (deploy, home) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy"), Scratch::new()?);
    let chart = |more: &str| {
        let values = format!(
            "settings.repo=r,monitoring.podMonitor=true,monitoring.alerts=true,monitoring.dashboards=true{more}"
        );
        let mut helm = command("helm")?;
        helm.env("HOME", home.path()).args(["template", "-n", "plumbline-system", "plumbline", "--set", &values]);
        yaml::parse(&run(helm.arg(deploy.join("chart")))?)
    };
    let named = |objects: &[Value], kind: &str, name: &str| {
        objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).unwrap().clone()
    };
    let (charted, kustomized) =
        (chart("")?, yaml::parse(&run(command("kustomize")?.arg("build").arg(deploy.join("monitoring")))?)?);
    for objects in [&charted, &kustomized] {
        let dashboards = named(objects, "ConfigMap", "plumbline-dashboards");
        assert_eq!(dashboards["metadata"]["labels"]["grafana_dashboard"], "1");
        let files = ["cluster", "daemon", "fleet"]
            .map(|name| (format!("{name}.json"), read(&format!("dashboards/{name}.json"))));
        assert!(dashboards["data"] == Value::from_iter(files));
        assert_eq!(named(objects, "PrometheusRule", "plumbline")["spec"], rule_file());

        let monitor = &named(objects, "PodMonitor", "plumbline")["spec"];
        let pod = &named(&charted, "Deployment", "plumbline")["spec"]["template"];
        assert_eq!(monitor["selector"]["matchLabels"], pod["metadata"]["labels"]);
        assert_eq!(monitor["podMetricsEndpoints"][0]["port"], pod["spec"]["containers"][0]["ports"][0]["name"]);
    }
    let rules =
        named(&chart(",monitoring.runbookBase=/ours/,monitoring.labels.team=a")?, "PrometheusRule", "plumbline");
    assert_eq!(rules["metadata"]["labels"]["team"], "a");
    assert!(text(&rules["spec"]["groups"][0]["rules"][0]["annotations"]["runbook_url"]).starts_with("/ours/docs/"));
    Ok(())
}
