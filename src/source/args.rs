//! The settings that say where the files come from.

use std::{fmt, path::PathBuf, time::Duration};

use super::GitHost;
use crate::model::duration;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct FilterArgs {
    /// Read only the files and folders that match (repeatable)
    #[arg(long, value_name = "GLOB")]
    pub include: Vec<String>,
    /// Skip the files and folders that match (repeatable)
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Git")]
pub struct SourceArgs {
    /// An HTTP(S) or SSH URL, a local repository, or a plain folder
    #[arg(long, value_name = "URL|PATH")]
    pub repo: Option<String>,
    /// A branch, a tag or a full commit id
    #[arg(long = "ref", default_value = "main", value_name = "REF")]
    pub reference: String,
    /// The folder of the repository to read
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub path: String,
    #[command(flatten)]
    pub filter: FilterArgs,
    /// Where the clone is kept between runs [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// Files named username, password, bearerToken, ca.crt, identity and known_hosts
    #[arg(long, value_name = "DIR")]
    pub git_credentials_dir: Option<PathBuf>,
    /// The HTTP proxy for the git host [default: $HTTPS_PROXY, less $NO_PROXY]
    #[arg(long, value_name = "URL")]
    pub git_proxy: Option<String>,
    /// The deadline of a fetch
    #[arg(long, default_value = "60s", value_name = "DURATION", value_parser = duration)]
    pub git_timeout: Duration,
    /// The deadline for downloading the whole repository
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = duration)]
    pub git_clone_timeout: Duration,
    /// Take only commits signed by an SSH key in this file (or by a key of --pgp-keyring-file)
    #[arg(long, value_name = "FILE")]
    pub allowed_signers_file: Option<PathBuf>,
    /// Take only commits signed by an OpenPGP key in this file (or by a key of --allowed-signers-file)
    #[arg(long, value_name = "FILE")]
    pub pgp_keyring_file: Option<PathBuf>,
    /// Report each commit's outcome to this kind of git host
    #[arg(long, value_name = "HOST")]
    pub commit_status: Option<GitHost>,
    /// The root of the git host's API [default: derived from --repo]
    #[arg(long, value_name = "URL")]
    pub commit_status_url: Option<String>,
    /// The token for commit statuses [default: the git credentials' bearerToken or password]
    #[arg(long, value_name = "FILE")]
    pub commit_status_token_file: Option<PathBuf>,
}

/// Leaves out the URLs, which may hold passwords.
impl fmt::Debug for SourceArgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceArgs").field("ref", &self.reference).field("path", &self.path).finish_non_exhaustive()
    }
}
