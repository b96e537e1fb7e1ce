//! The OpenTofu process: plans a KubeKit cluster into a file, and applies that very file.
//!
//! Planning takes no lock and writes nothing to the management cluster. A plan that the state has moved past is
//! refused by OpenTofu when it is applied.

mod folder;
mod lock;
mod process;
mod saved;

use std::{ffi::OsString, path::PathBuf, sync::atomic::AtomicUsize, time::Duration};

pub use folder::{Folder, Goal, Planned, Stored};
pub use saved::read_plan;
use tokio_util::sync::CancellationToken;

use crate::live::KubeArgs;

/// Of plumbline's own variables, only these and `--tofu-env` reach OpenTofu.
const INHERITED: &[&str] = &[
    "PATH",
    "HOME",
    "TMPDIR",
    "HTTPS_PROXY",
    "https_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "TF_CLI_CONFIG_FILE",
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
];

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "KubeKit clusters")]
pub struct TofuArgs {
    /// The OpenTofu program
    #[arg(long, default_value = "tofu", value_name = "PROGRAM")]
    pub tofu: PathBuf,
    /// Take the vSphere provider from this folder, and not from its registry
    #[arg(long, value_name = "DIR")]
    pub tofu_plugin_dir: Option<PathBuf>,
    /// Also pass these variables on to OpenTofu, for a kubeconfig's credential plugin
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub tofu_env: Vec<String>,
    /// How many clusters OpenTofu works on at once
    #[arg(long, default_value_t = 4, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub tofu_workers: u16,
    /// How often each cluster is planned to find drift
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = crate::model::duration)]
    pub tofu_interval: Duration,
    /// How long one apply may take
    #[arg(long, default_value = "2h", value_name = "DURATION", value_parser = crate::model::duration)]
    pub tofu_timeout: Duration,
}

pub struct Tofu {
    args: TofuArgs,
    kube: KubeArgs,
    client: kube::Client,
    /// Holds a work folder for each cluster, and the providers that they share.
    root: PathBuf,
    /// `root` goes when this does, unless a state in it may not be stored yet.
    is_temporary: bool,
    /// The applies whose state is not known to be stored.
    unstored: AtomicUsize,
    stop: CancellationToken,
}

impl Tofu {
    /// Starts nothing, and creates nothing, until a cluster is opened. Cancelling `stop` interrupts every run.
    pub fn new(
        mut args: TofuArgs,
        kube: KubeArgs,
        client: kube::Client,
        root: Option<PathBuf>,
        stop: CancellationToken,
    ) -> Self {
        if args.tofu.components().count() > 1 {
            args.tofu = absolute(args.tofu);
        }
        args.tofu_plugin_dir = args.tofu_plugin_dir.map(absolute);
        let is_temporary = root.is_none();
        let temporary = || std::env::temp_dir().join(format!("plumbline-tofu-{:032x}", fastrand::u128(..)));
        let root = absolute(root.unwrap_or_else(temporary));
        Self { args, kube, client, root, is_temporary, unstored: AtomicUsize::new(0), stop }
    }

    pub fn args(&self) -> &TofuArgs {
        &self.args
    }

    /// All of OpenTofu's variables but the vCenter login.
    fn environment(&self) -> anyhow::Result<Vec<(OsString, OsString)>> {
        let names = INHERITED.iter().copied().chain(self.args.tofu_env.iter().map(String::as_str));
        let mut environment: Vec<_> = names.filter_map(|name| Some((name.into(), std::env::var_os(name)?))).collect();
        let mut set = |name: &str, value: OsString| environment.push((name.into(), value));
        set("TF_IN_AUTOMATION", "1".into());
        set("TF_INPUT", "0".into());
        set("TF_PLUGIN_CACHE_DIR", self.root.join(folder::PLUGINS).into());
        match self.kube.kubeconfig_files() {
            files if files.is_empty() => set("KUBE_IN_CLUSTER_CONFIG", "true".into()),
            files => set("KUBE_CONFIG_PATHS", std::env::join_paths(files.into_iter().map(absolute))?),
        }
        if let Some(context) = &self.kube.context {
            set("KUBE_CTX", context.into());
        }
        Ok(environment)
    }
}

impl Drop for Tofu {
    fn drop(&mut self) {
        if self.is_temporary && *self.unstored.get_mut() == 0 {
            _ = std::fs::remove_dir_all(&self.root);
        }
    }
}

/// OpenTofu runs in another folder.
fn absolute(path: PathBuf) -> PathBuf {
    std::path::absolute(&path).unwrap_or(path)
}
