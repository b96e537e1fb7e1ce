//! Which API server to talk to, and where in it plumbline keeps its records.

use std::path::PathBuf;

use anyhow::{Context as _, bail};
use kube::config::{Config, KubeConfigOptions, Kubeconfig, KubeconfigError};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Management cluster")]
pub struct KubeArgs {
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace of plumbline's own Lease and records
    #[arg(short, long, default_value = "plumbline-system", value_name = "NAME", value_parser = dns_label)]
    pub namespace: String,
    /// Tells several plumblines on one management cluster apart
    #[arg(long, default_value = "default", value_name = "NAME", value_parser = dns_label)]
    pub instance: String,
}

impl KubeArgs {
    /// As in kubectl, the service account is used only when there is no kubeconfig: a broken one is an error, and
    /// never a way into another cluster.
    pub async fn config(&self) -> anyhow::Result<Config> {
        let files = self.kubeconfig_files();
        if files.is_empty() {
            if let Some(context) = &self.context {
                bail!("found no kubeconfig to take the context {context} from");
            }
            return Config::incluster().ok().context("found no kubeconfig and no service account: set KUBECONFIG");
        }
        let mut merged = Kubeconfig::default();
        for file in &files {
            let read = Kubeconfig::read_from(file).and_then(|next| merged.merge(next));
            merged = read.map_err(without_excerpt).with_context(|| format!("cannot use {}", file.display()))?;
        }
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Config::from_custom_kubeconfig(merged, &options).await.map_err(without_excerpt).context("bad kubeconfig")
    }

    /// A plain client for one-off commands. It gives up on a server that stays silent for longer than a watch lasts.
    pub async fn client(&self) -> anyhow::Result<kube::Client> {
        let mut config = self.config().await?;
        config.read_timeout = Some(std::time::Duration::from_secs(300));
        super::client::client(config)
    }

    pub fn kubeconfig_files(&self) -> Vec<PathBuf> {
        if let Some(file) = &self.kubeconfig {
            return vec![file.clone()];
        }
        let mut files: Vec<_> = match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => std::env::split_paths(&list).collect(),
            None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        files.retain(|file| file.exists());
        files
    }
}

/// A YAML error goes on to quote the lines around it, which hold tokens and keys.
fn without_excerpt(error: KubeconfigError) -> anyhow::Error {
    anyhow::anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

/// These names go into URLs, label values and object names.
fn dns_label(name: &str) -> Result<String, &'static str> {
    let allowed = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if allowed && (1..=63).contains(&name.len()) && name.trim_matches('-') == name {
        return Ok(name.into());
    }
    Err("expected up to 63 lower-case letters, digits and inner hyphens")
}
