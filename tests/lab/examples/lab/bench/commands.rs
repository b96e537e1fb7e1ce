//! The commands, on each shape of repository, and the tools that do the same jobs.

use anyhow::Result;
use plumbline_lab::fleet::{self, Mix};
use plumbline_lab::process::command;
use plumbline_lab::{Files, Options, Plumbline, Repo, User};

use super::{Bench, once, repeated, shapes};

pub const VALIDATE: &str = "`validate`";
pub const RENDER: &str = "`render`";
pub const PLAN_BASE: &str = "`plan --base`, one cluster changed";

/// The files in a repository, and plumbline in its work tree.
fn checkout(bench: &Bench, files: &Files) -> Result<(Repo, Plumbline)> {
    let repo = shapes::pushed(files)?;
    let plumbline = bench.plumbline.clone().in_folder(repo.path());
    Ok((repo, plumbline))
}

pub fn offline(bench: &mut Bench) -> Result<()> {
    let specs = fleet::generate(bench.clusters, bench.args.seed, Mix::Everything);
    let (repo, plumbline) = checkout(bench, &fleet::repository(&specs))?;
    bench.time(VALIDATE, &plumbline, &["validate", "."]);
    bench.time(RENDER, &plumbline, &["render", "."]);
    repo.write_all(&specs[0].image("md-0", "ubuntu-patched").files())?;
    bench.time(PLAN_BASE, &plumbline, &["plan", "--base", "HEAD"]);
    repo.write(fleet::RELEASES_FILE, fleet::releases(2))?;
    bench.time("`plan --base`, every Release changed", &plumbline, &["plan", "--base", "HEAD"]);

    let (_repo, plumbline) = checkout(bench, &shapes::with_overlays(&specs))?;
    bench.time("`render`, an overlay on one cluster in ten", &plumbline, &["render", "."]);

    if bench.is_last_size() {
        let megabytes = bench.args.large_file;
        let (_repo, plumbline) = checkout(bench, &shapes::one_file(megabytes, bench.args.seed))?;
        for name in ["validate", "render"] {
            bench.time(&format!("`{name}`, one {megabytes} MB file in place of the fleet"), &plumbline, &[name, "."]);
        }
    }
    Ok(())
}

pub fn plain(bench: &mut Bench) -> Result<()> {
    let specs = fleet::generate(bench.clusters, bench.args.seed, Mix::Plain);
    let (repo, plumbline) = checkout(bench, &shapes::listed(&specs))?;
    bench.time("plain manifests: `render`", &plumbline, &["render", "."]);
    sync_and_plan(bench, "plain manifests", &repo, Options::default())?;
    if bench.clusters > bench.args.peers_up_to {
        return Ok(());
    }
    let built = repeated(command("kustomize")?.arg("build").arg(repo.path()));
    bench.column.milliseconds("plain manifests: `kustomize build`", built);
    // It reads the files directly, so that its times hold no kustomize build.
    let lab = bench.management_cluster(Options::default())?;
    let kubectl = |verb: &str| -> Result<_> {
        let mut kubectl = lab.kubectl()?;
        kubectl.args([verb, "--server-side", "--recursive", "--filename"]).arg(repo.path().join("clusters"));
        Ok(kubectl)
    };
    bench.column.milliseconds("plain manifests: first `kubectl apply --server-side`", once(&mut kubectl("apply")?));
    bench.column.milliseconds("plain manifests: next `kubectl apply --server-side`", repeated(&mut kubectl("apply")?));
    bench.column.milliseconds("plain manifests: `kubectl diff`", repeated(&mut kubectl("diff")?));
    Ok(())
}

pub fn hypershift(bench: &mut Bench) -> Result<()> {
    let (repo, plumbline) = checkout(bench, &shapes::hosted(bench.clusters, bench.args.seed))?;
    bench.time("HyperShift: `render`", &plumbline, &["render", "."]);
    sync_and_plan(bench, "HyperShift", &repo, Options::bare().crds(shapes::hypershift_crds()))
}

fn sync_and_plan(bench: &mut Bench, shape: &str, repo: &Repo, options: Options) -> Result<()> {
    let lab = bench.management_cluster(options)?;
    lab.api.create_namespace(shapes::HOSTED_NAMESPACE)?;
    let cache = plumbline_lab::Scratch::new()?;
    let plumbline = bench.plumbline.clone().kubeconfig(lab.kubeconfig(User::Plumbline)?).in_folder(repo.path());
    let plumbline = plumbline.env("XDG_CACHE_HOME", cache.path());
    let url = repo.url();
    bench.time_once(&format!("{shape}: first `sync`"), &plumbline, &["sync", "--repo", &url, "--bootstrap"]);
    bench.time(&format!("{shape}: next `sync`"), &plumbline, &["sync", "--repo", &url]);
    bench.time(&format!("{shape}: `plan`"), &plumbline, &["plan", "."]);
    Ok(())
}
