//! A tour of plumbline. The API server, etcd and git are real; the machines are simulated.

use std::io::{IsTerminal, stdin, stdout};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plumbline_lab::process::command;
use plumbline_lab::{
    CLUSTERS_NAMESPACE, Daemon, Lab, Options, Plumbline, Repo, Signal, Simulator, Spec, User, fleet, text, wait_until,
};
use serde_json::json;

const TIME_PER_MACHINE: Duration = Duration::from_secs(1);
const SHOWN_METRICS: [&str; 5] = [
    "plumbline_cluster_phase",
    "plumbline_drift_detected_total",
    "plumbline_drift_healed_total",
    "plumbline_drift_by_manager_total",
    "plumbline_template_rotations_total",
];

const CNI: &str = "\
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata: {name: cni, namespace: eksa-system}
spec:
  clusterSelector: {matchExpressions: [{key: env, operator: Exists}]}
  resources: [{kind: ConfigMap, name: cni}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: cni, namespace: eksa-system}
data: {cni.yaml: '# On real machines, the manifests of a network plugin go here.'}
";

#[derive(clap::Args)]
pub struct Args {
    /// Keep everything running afterwards, until interrupted [default: on a terminal]
    #[arg(long, value_name = "BOOL")]
    keep: Option<bool>,
}

struct Demo {
    daemon: Daemon,
    sim: Simulator,
    plumbline: Plumbline,
    repo: Repo,
    lab: Lab,
}

pub fn run(binary: &Path, args: &Args) -> Result<()> {
    let demo = Demo::start(binary)?;
    let specs = [
        Spec::nutanix("edge-1").label("env", "prod").count("md-0", 5),
        Spec::nutanix("edge-2").label("env", "dev").external_etcd(),
        Spec::vsphere("core-1").label("env", "prod"),
    ];
    // Their CNI comes from the ClusterResourceSet.
    let specs = specs.map(|spec| spec.patch("Cluster", json!({"spec": {"clusterNetwork": {"cniConfig": null}}})));
    let [edge, ..] = &specs;
    demo.create(&specs)
        .and_then(|()| demo.roll(edge))
        .and_then(|()| demo.repair(edge))
        .and_then(|()| demo.show_metrics())
        .with_context(|| format!("the end of plumbline's log:\n{}", demo.daemon.log_tail()))?;
    if args.keep.unwrap_or_else(|| stdin().is_terminal()) {
        demo.invite(binary)?;
        loop {
            std::thread::park();
        }
    }
    println!("\nStopping. `make demo ARGS=--keep=true` leaves it all running.");
    Ok(())
}

fn heading(title: &str) {
    let bold = stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    println!("{}", if bold { format!("\n\x1b[1m== {title}\x1b[0m") } else { format!("\n== {title}") });
}

impl Demo {
    fn start(binary: &Path) -> Result<Self> {
        heading("Starting etcd, kube-apiserver, a git server, simulated machines and plumbline");
        let plumbline = Plumbline::new(binary);
        let lab = crate::management_cluster(&plumbline, Options::default())?;
        let repo = Repo::new()?;
        repo.write(fleet::RELEASES_FILE, fleet::releases(1))?;
        repo.write("cni.yaml", CNI)?;
        repo.push("Add what all clusters share")?;
        let plumbline = plumbline.kubeconfig(lab.kubeconfig(User::Plumbline)?).in_folder(repo.path());
        let daemon = plumbline.daemon(&repo.url(), &["--bootstrap", "--poll-interval", "2s"])?;
        Ok(Self { daemon, sim: Simulator::start(&lab.api), plumbline, repo, lab })
    }

    fn create(&self, specs: &[Spec]) -> Result<()> {
        heading("1. A commit creates three clusters");
        self.repo.write_all(&fleet::repository(specs))?;
        self.push("Add three clusters")?;
        specs.iter().try_for_each(|spec| self.wait_synced(spec))?;
        self.show(&["status"])
    }

    fn roll(&self, spec: &Spec) -> Result<()> {
        heading("2. A new image: the plan says what it replaces, and the template gets a new name");
        self.sim.set_pace(TIME_PER_MACHINE);
        self.repo.write_all(&spec.image("md-0", "ubuntu-patched").files())?;
        self.show(&["plan", "."])?;
        let mark = self.lab.audit.mark()?;
        self.push("Patch the workers of edge-1")?;
        let mut shown = 0;
        wait_until("the pool has rolled", || {
            let replaced = self.sim.tally(&spec.name, "md-0").replaced;
            if replaced > std::mem::replace(&mut shown, replaced) {
                println!("machines replaced: {replaced}");
            }
            replaced > 0 && self.sim.rolling().is_empty()
        })?;
        wait_until("the old template is deleted", || {
            self.lab.audit.writes(mark).map(|writes| writes.iter().any(|write| write.verb == "delete"))
        })?;
        self.wait_synced(spec)?;
        println!("\nplumbline's writes, from the API server's audit log:");
        self.lab.audit.writes(mark)?.iter().for_each(|write| println!("  {write}"));
        Ok(())
    }

    fn repair(&self, spec: &Spec) -> Result<()> {
        heading("3. A hand edit is found, with its author, and repaired");
        let name = format!("{}-md-0-worker-unhealthy", spec.name);
        let timeout = || -> Result<_> {
            Ok(self.lab.api.get("MachineHealthCheck", &name)?["spec"]["checks"]["nodeStartupTimeoutSeconds"].take())
        };
        let declared = timeout()?;
        let patch = json!({"spec": {"checks": {"nodeStartupTimeoutSeconds": 45}}}).to_string();
        let edit = ["-n", CLUSTERS_NAMESPACE, "patch", "machinehealthcheck", &name, "--type=merge", "-p", &patch];
        println!("(The daemon is frozen for a moment, or the edit would be gone before you could see it.)");
        self.daemon.signal(Signal::STOP)?;
        println!("\n$ kubectl {} '{patch}'", edit[..edit.len() - 1].join(" "));
        ensure!(self.lab.kubectl()?.args(edit).status()?.success(), "kubectl failed");
        self.show(&["plan", "."])?;
        self.daemon.signal(Signal::CONT)?;
        wait_until("the edit is repaired", || timeout().map(|live| live == declared))?;
        println!("\nThe daemon has put {declared} back.");
        self.wait_synced(spec)?;
        self.show(&["status", &spec.name])
    }

    fn show_metrics(&self) -> Result<()> {
        heading("4. The metrics");
        let metrics = wait_until("the repair is counted", || -> Result<_> {
            Ok(Some(self.daemon.metrics()?).filter(|metrics| metrics.sum("plumbline_drift_healed_total", &[]) > 0.0))
        })?;
        let shown = metrics.text.lines().filter(|line| SHOWN_METRICS.iter().any(|name| line.starts_with(name)));
        shown.for_each(|line| println!("{line}"));
        Ok(())
    }

    fn invite(&self, binary: &Path) -> Result<()> {
        heading("It is all still running. In another terminal:");
        println!("export KUBECONFIG={}", self.lab.kubeconfig(User::Admin)?.display());
        println!("alias plumbline={:?} kubectl={:?}", binary, command("kubectl")?.get_program());
        println!("cd {}    # edit, `plumbline plan`, commit, `git push`", self.repo.path().display());
        println!("kubectl get clustersyncs -A");
        println!("curl http://{}/metrics", self.daemon.metrics_address);
        println!("tail -f {}", self.daemon.log_file().display());
        println!("\nCtrl-C stops everything and removes these files.");
        Ok(())
    }

    fn push(&self, message: &str) -> Result<()> {
        println!("\n$ git commit -m '{message}' && git push");
        let status = self.daemon.hook(&self.repo.push(message)?)?;
        ensure!(status < 300, "the push hook was answered with {status}");
        Ok(())
    }

    fn show(&self, arguments: &[&str]) -> Result<()> {
        println!("\n$ plumbline {}", arguments.join(" "));
        ensure!(self.plumbline.command()?.args(arguments).status()?.success(), "plumbline {arguments:?} failed");
        Ok(())
    }

    fn wait_synced(&self, spec: &Spec) -> Result<()> {
        let record = format!("{}/{}.{CLUSTERS_NAMESPACE}", plumbline_lab::RECORDS_NAMESPACE, spec.name);
        wait_until(&format!("{} is Synced", spec.name), || -> Result<_> {
            let status = self.lab.api.get("ClusterSync", &record)?["status"].take();
            ensure!(text(&status["phase"]) == "Synced", "its status is {status}");
            Ok(true)
        })
    }
}
