//! A commit's outcome, shown beside it on the git host.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context as _, bail};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use url::Url;

use super::{
    SourceArgs,
    git::{Address, Remote, Web, read_secret},
    process::one_line,
};

/// GitHub's limit, the lowest of the three.
const MAX_DESCRIPTION: usize = 140;
const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum GitHost {
    Github,
    Gitlab,
    Gitea,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitState {
    Pending,
    Success,
    Failure,
}

#[derive(Clone)]
pub struct CommitStatus(Arc<Mutex<Reporter>>);

struct Reporter {
    host: GitHost,
    /// Lacks only the commit id.
    endpoint: String,
    context: String,
    token_file: Option<PathBuf>,
    web: Web,
    last: Option<(String, CommitState, String)>,
}

impl CommitStatus {
    /// `None` without `--commit-status`.
    pub fn new(args: &SourceArgs, instance: &str) -> anyhow::Result<Option<Self>> {
        let Some(host) = args.commit_status else { return Ok(None) };
        let Some(Address::Remote(remote)) = args.repo.as_deref().map(Address::parse).transpose()? else {
            bail!("--commit-status needs a --repo on a git host");
        };
        let endpoint = endpoint(host, &remote, args.commit_status_url.as_deref())?;
        let login = if let Remote::Http { login, .. } = remote { login } else { None };
        let web = Web::new(&Url::parse(&endpoint).context("--commit-status-url")?, login, args)?;
        let (context, token_file) = (format!("plumbline/{instance}"), args.commit_status_token_file.clone());
        let reporter = Reporter { host, endpoint, context, token_file, web, last: None };
        reporter.token()?;
        Ok(Some(Self(Arc::new(Mutex::new(reporter)))))
    }

    /// Blocks for up to 15 seconds. Repeating the last report sends nothing.
    pub fn report(&self, revision: &str, state: CommitState, description: &str) -> anyhow::Result<()> {
        let mut reporter = self.0.lock();
        let description: String = one_line(description).chars().take(MAX_DESCRIPTION).collect();
        let report = Some((revision.to_owned(), state, description.clone()));
        if reporter.last != report {
            reporter.send(revision, state, &description).context("cannot set the commit status")?;
            reporter.last = report;
        }
        Ok(())
    }
}

impl Reporter {
    fn token(&self) -> anyhow::Result<String> {
        let token = match &self.token_file {
            Some(file) => read_secret(file)?,
            None => self.web.token()?,
        };
        token.context("--commit-status needs a token: see --commit-status-token-file")
    }

    fn send(&mut self, revision: &str, state: CommitState, description: &str) -> anyhow::Result<()> {
        let word = match (state, self.host) {
            (CommitState::Pending, _) => "pending",
            (CommitState::Success, _) => "success",
            (CommitState::Failure, GitHost::Gitlab) => "failed",
            (CommitState::Failure, _) => "failure",
        };
        let body = json!({"state": word, "context": self.context, "description": description});
        let request = self.web.agent()?.post(format!("{}{revision}", self.endpoint));
        let request = request.header("Authorization", format!("Bearer {}", self.token()?));
        let request = request.content_type("application/json").config().timeout_global(Some(TIMEOUT)).max_redirects(0);
        let mut response = request.build().send(body.to_string())?;
        let answer = response.body_mut().with_config().limit(64 << 10).read_to_string().unwrap_or_default();
        // GitLab refuses a state that the commit already has.
        if response.status().is_success() || answer.contains("Cannot transition status") {
            return Ok(());
        }
        bail!("the git host answered {}", response.status())
    }
}

fn endpoint(host: GitHost, remote: &Remote, api: Option<&str>) -> anyhow::Result<String> {
    let (origin, path) = match remote {
        Remote::Http { url, .. } => (url.origin().ascii_serialization(), url.path()),
        Remote::Ssh(ssh) => (format!("https://{}", ssh.host), ssh.path.as_str()),
    };
    let path = path.trim_matches('/').trim_end_matches(".git");
    // Gitea may be served under a path of its own; the owner and the name are always the last two parts.
    let (prefix, project) = match path.rmatch_indices('/').nth(1).filter(|_| host != GitHost::Gitlab) {
        Some((at, _)) => path.split_at(at + 1),
        None => ("", path),
    };
    let api = match (api, host) {
        (Some(api), _) => api.trim_end_matches('/').to_owned(),
        (None, GitHost::Github) if origin == "https://github.com" => "https://api.github.com".into(),
        (None, GitHost::Github) => format!("{origin}/api/v3"),
        (None, GitHost::Gitlab) => format!("{origin}/api/v4"),
        (None, GitHost::Gitea) => format!("{origin}/{prefix}api/v1"),
    };
    if host == GitHost::Gitlab {
        // A GitLab that is served under a path has that path in front of both its API and its projects.
        let root = Url::parse(&api).context("--commit-status-url")?;
        let prefix = root.path().trim_end_matches("api/v4").trim_start_matches('/');
        let project = project.strip_prefix(prefix).unwrap_or(project);
        return Ok(format!("{api}/projects/{}/statuses/", utf8_percent_encode(project, NON_ALPHANUMERIC)));
    }
    Ok(format!("{api}/repos/{project}/statuses/"))
}

#[cfg(test)]
mod tests {
    use super::{GitHost::*, *};

    #[test]
    fn the_api_follows_from_the_repository() {
        for (host, repo, api, wanted) in [
            (Github, "git@github.com:o/r.git", None, "https://api.github.com/repos/o/r"),
            (Github, "https://u:p@git.test/o/r/", None, "https://git.test/api/v3/repos/o/r"),
            (Gitea, "http://git.test:3000/git/o/r.git", None, "http://git.test:3000/git/api/v1/repos/o/r"),
            (Gitlab, "ssh://git@git.test:22/g/s/r.git", None, "https://git.test/api/v4/projects/g%2Fs%2Fr"),
            (
                Gitlab,
                "https://x.test/gl/g/r",
                Some("https://x.test/gl/api/v4/"),
                "https://x.test/gl/api/v4/projects/g%2Fr",
            ),
        ] {
            let Ok(Address::Remote(remote)) = Address::parse(repo) else { panic!("{repo}") };
            assert_eq!(endpoint(host, &remote, api).unwrap(), format!("{wanted}/statuses/"));
        }
    }
}
