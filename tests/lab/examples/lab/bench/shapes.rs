//! Repositories of unusual shapes.

use std::io::{BufWriter, Write};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use plumbline_lab::crds::schema::{crd, opaque};
use plumbline_lab::fleet::{self, Mix};
use plumbline_lab::process::command;
use plumbline_lab::{Files, Repo, Spec, yaml};
use serde_json::{Value, json};

const HYPERSHIFT: &str = "hypershift.openshift.io/v1beta1";
pub const HOSTED_NAMESPACE: &str = "hosted";
const MEGABYTE: usize = 1_000_000;

pub fn pushed(files: &Files) -> Result<Repo> {
    let repo = Repo::new()?;
    repo.write_all(files)?;
    repo.push("Add the fleet")?;
    Ok(repo)
}

/// Plain manifests under one kustomization, so that kustomize and kubectl can read the same folder.
pub fn listed(specs: &[Spec]) -> Files {
    let kustomization = json!({
        "apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization",
        "resources": specs.iter().map(Spec::file).collect::<Vec<_>>(),
    });
    specs
        .iter()
        .flat_map(Spec::files)
        .chain([("kustomization.yaml".to_owned(), yaml::stream(&[kustomization]))])
        .collect()
}

/// One cluster in ten has a kustomization that takes the real kustomize.
pub fn with_overlays(specs: &[Spec]) -> Files {
    let overlay = json!({"commonAnnotations": {"example.com/team": "platform"}});
    let overlaid = specs.iter().step_by(10).flat_map(|spec| spec.kustomized(overlay.clone()).files());
    fleet::repository(specs).into_iter().chain(overlaid).collect()
}

/// As many clusters as fit, all in one file.
pub fn one_file(megabytes: usize, seed: u64) -> Files {
    let mut text = fleet::releases(1);
    // No cluster is smaller than 1 kB.
    for spec in fleet::generate(megabytes * 1000, seed, Mix::Everything) {
        let documents = format!("---\n{}", spec.yaml());
        if text.len() + documents.len() > megabytes * MEGABYTE {
            break;
        }
        text += &documents;
    }
    Files::from([("fleet.yaml".to_owned(), text)])
}

pub fn hypershift_crds() -> [Value; 3] {
    ["HostedCluster", "HostedControlPlane", "NodePool"].map(|kind| crd(HYPERSHIFT, kind, opaque()))
}

pub fn hosted(clusters: usize, seed: u64) -> Files {
    let mut random = fastrand::Rng::with_seed(seed);
    let document = |kind: &str, name: &str, spec: Value| json!({"apiVersion": HYPERSHIFT, "kind": kind, "metadata": {"name": name, "namespace": HOSTED_NAMESPACE}, "spec": spec});
    let release = json!({"image": "registry.example.com/ocp-release:4.20.1-multi"});
    let file = |index| {
        let name = format!("h{index:05}");
        let service = |name| json!({"service": name, "servicePublishingStrategy": {"type": "Route"}});
        let cluster = json!({
            "release": release, "infraID": name, "pullSecret": {"name": "pull-secret"},
            "dns": {"baseDomain": "example.com"},
            "etcd": {"managementType": "Managed", "managed": {"storage": {"type": "PersistentVolume"}}},
            "networking": {"clusterNetwork": [{"cidr": "172.20.0.0/14"}], "serviceNetwork": [{"cidr": "172.30.0.0/16"}]},
            "platform": {"type": "Agent", "agent": {"agentNamespace": "agents"}},
            "services": (["APIServer", "Ignition", "Konnectivity", "OAuthServer"].map(service)),
        });
        let mut documents = vec![document("HostedCluster", &name, cluster)];
        for pool in 0..random.u8(1..=3) {
            let spec = json!({
                "clusterName": name, "release": release, "replicas": random.u8(1..=12),
                "management": {"upgradeType": "Replace"}, "platform": {"type": "Agent"},
            });
            documents.push(document("NodePool", &format!("{name}-{pool}"), spec));
        }
        (format!("hosted/{name}.yaml"), yaml::stream(&documents))
    };
    (0..clusters).map(file).collect()
}

/// Adds files that do not compress and then many small commits, none of them about a cluster, and pushes.
pub fn bloat(repo: &Repo, commits: usize, megabytes: usize) -> Result<String> {
    let parent = repo.head()?;
    let mut git = command("git")?;
    let mut git = git.current_dir(repo.path()).args(["fast-import", "--quiet"]).stdin(Stdio::piped()).spawn()?;
    let mut stream = BufWriter::new(git.stdin.take().context("git has no input")?);
    write!(stream, "reset refs/heads/main\nfrom {parent}\n\n")?;
    let mut commit = |path: String, content: &[u8]| -> Result<()> {
        write!(stream, "commit refs/heads/main\ncommitter ops <ops@example.com> 1700000000 +0000\ndata 6\nUpdate\n")?;
        write!(stream, "M 100644 inline {path}\ndata {}\n", content.len())?;
        Ok(stream.write_all(&[content, b"\n"].concat())?)
    };
    let (mut random, mut noise) = (fastrand::Rng::with_seed(0), vec![0; MEGABYTE]);
    for index in 0..megabytes {
        random.fill(&mut noise);
        commit(format!("assets/{index}.bin"), &noise)?;
    }
    for index in 0..commits {
        commit(format!("notes/{}.txt", index % 50), index.to_string().as_bytes())?;
    }
    drop(stream.into_inner()?);
    ensure!(git.wait()?.success(), "git fast-import failed");
    repo.git(&["reset", "--hard", "--quiet"])?;
    repo.force_push()?;
    repo.head()
}
