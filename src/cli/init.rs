use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, ensure};

use super::stdout;

/// Write a starter repository
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum)]
    starter: Starter,
    /// Where to write it. No existing file is replaced
    #[arg(default_value = ".", value_name = "DIR")]
    folder: PathBuf,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Starter {
    Nutanix,
    Vsphere,
    Hypershift,
    Kubekit,
}

/// The named files of `config/<folder>`, each with its text.
macro_rules! starter {
    ($folder:literal: $($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../config/", $folder, "/", $path)))),*]
    };
}

impl Starter {
    /// A starter is a folder of `config/` that has the variant's name.
    fn files(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Nutanix => starter!("nutanix":
                "README.md", "fleet.yaml", "releases.yaml", "addons/cni.yaml", "clusters/edge-1.yaml"),
            Self::Vsphere => starter!("vsphere":
                "README.md", "fleet.yaml", "releases.yaml", "addons/cni.yaml", "clusters/edge-1.yaml"),
            Self::Hypershift => starter!("hypershift": "README.md", "clusters/shop.yaml"),
            Self::Kubekit => starter!("kubekit": "README.md", "depot/cluster.yaml"),
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let files = args.starter.files().iter().map(|(path, text)| (args.folder.join(path), text));
    // A repository that was just created on a git host has a README of its own.
    let (existing, new): (Vec<_>, Vec<_>) = files.partition(|(path, _)| path.symlink_metadata().is_ok());
    for (path, _) in &existing {
        ensure!(path.ends_with("README.md"), "{} exists already; nothing was written", path.display());
    }
    let mut out = stdout();
    for (path, text) in new {
        let write = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::create_new(&path)?.write_all(text.as_bytes())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        writeln!(out, "{}", path.display())?;
    }
    out.flush()?;
    writeln!(std::io::stderr(), "Fill in your own values, then run: plumbline validate {}", args.folder.display())?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use clap::ValueEnum as _;

    use super::*;
    use crate::model::Offline;
    use crate::render::{missing_cni, render};
    use crate::source::{FilterArgs, Keys, read_paths};
    use crate::spec::Catalog;

    #[test]
    fn every_starter_is_its_folder_in_config_and_renders_without_a_warning() {
        for &starter in Starter::value_variants() {
            let folder = tempfile::tempdir().unwrap();
            run(Args { starter, folder: folder.path().into() }).unwrap();
            let read = |path: &Path| read_paths(&[path.into()], &FilterArgs::default(), Keys::None).unwrap();
            let source = Path::new("config").join(starter.to_possible_value().unwrap().get_name());
            let files = read(folder.path());
            assert_eq!(files.len(), read(&source).len(), "{starter:?} lacks a file");

            let catalog = Catalog::of(Default::default(), files);
            assert_eq!([catalog.problems(), missing_cni(&catalog)].concat(), []);
            assert!(catalog.ids().any(|id| id.is_cluster()));
            for id in catalog.ids() {
                assert_eq!(render(&catalog.unit(id).unwrap(), &Offline).unwrap().warnings, []);
            }
        }
    }

    #[test]
    fn no_file_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let init = || run(Args { starter: Starter::Nutanix, folder: folder.path().into() });
        let [readme, fleet] = ["README.md", "fleet.yaml"].map(|name| folder.path().join(name));
        fs::write(&readme, "mine").unwrap();
        fs::write(&fleet, "mine").unwrap();
        assert!(init().unwrap_err().to_string().ends_with("fleet.yaml exists already; nothing was written"));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);

        fs::remove_file(&fleet).unwrap();
        init().unwrap();
        assert_eq!(fs::read_to_string(readme).unwrap(), "mine");
    }
}
