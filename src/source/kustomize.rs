//! Runs `kustomize` on a copy of just the files that a kustomization needs.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt as _, path::PathBuf, process::Command};

use anyhow::{Context as _, bail};
use bytes::Bytes;

use super::{files::Kind, layout::Build, process};

/// Nothing can listen on port 0. `layout` refuses every URL that it knows of; this stops any other.
const NO_PROXY_THERE: &str = "http://127.0.0.1:0";

/// `contents` go with `build.inputs`, already decrypted.
pub fn build(build: &Build, contents: &[Bytes], decrypted: bool) -> anyhow::Result<Bytes> {
    let copy = process::private_folder()?;
    // Links come last, so that nothing is written through one.
    let mut inputs: Vec<_> = build.inputs.iter().zip(contents).collect();
    inputs.sort_by_key(|((_, entry), _)| entry.kind == Kind::Link);
    for ((path, entry), content) in inputs {
        let place = copy.path().join(path);
        let written = place.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| match entry.kind {
            Kind::Link => std::os::unix::fs::symlink(OsStr::from_bytes(content), &place),
            _ => fs::write(&place, content),
        });
        written.context("cannot copy the files for kustomize")?;
    }

    // Without a PATH it finds neither git nor helm, and without the rest it has no variables to read.
    let mut kustomize = Command::new(program()?);
    kustomize.env_clear().envs([("HTTP_PROXY", NO_PROXY_THERE), ("HTTPS_PROXY", NO_PROXY_THERE)]);
    kustomize.arg("build").current_dir(copy.path().join(&build.folder));
    if build.reaches_out {
        kustomize.arg("--load-restrictor=LoadRestrictionsNone");
    }
    let (exit, output) = process::run(&mut kustomize, &[])?;
    if exit.success {
        return Ok(output.into());
    }
    if decrypted || contents.iter().any(|content| may_hold_a_secret(content)) {
        bail!("kustomize failed; its message may quote a Secret, so run `kustomize build` to see it");
    }
    let said = exit.stderr.split_once("Error: ").map_or(&*exit.stderr, |(_, error)| error);
    bail!("kustomize failed: {}", process::one_line(&said.replace(&format!("{}/", copy.path().display()), "")))
}

fn may_hold_a_secret(content: &[u8]) -> bool {
    let text = encoding_rs::UTF_8.decode(content).0.to_lowercase();
    let declares = |line: &str| line.contains("kind") && line.contains("secret");
    text.contains("secretgenerator") || text.lines().any(declares)
}

fn program() -> anyhow::Result<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&folders).map(|folder| folder.join("kustomize")).find(|file| file.is_file());
    Ok(std::path::absolute(found.context("this kustomization needs the kustomize program, which is not on the PATH")?)?)
}
