//! `--repo`, taken apart. A password leaves the URL here, and no message quotes the text as it was given.

use std::{fmt, path::PathBuf};

use anyhow::{Context as _, bail, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

pub enum Address {
    Path(PathBuf),
    Remote(Remote),
}

pub enum Remote {
    Http { url: Url, login: Option<Login> },
    Ssh(SshAddress),
}

#[derive(Clone)]
pub struct Login {
    pub username: String,
    pub password: String,
}

pub struct SshAddress {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
    pub path: String,
}

const UNENCODED: &str =
    "--repo is no valid URL: percent-encode any /, ?, # or \\ in its password and any @ in its path";

impl Address {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let text = text.trim();
        let Some((_, rest)) = text.split_once("://") else {
            // As in git, a colon before any slash makes it `host:path`.
            let Some((authority, path)) = text.split_once(':').filter(|(before, _)| !before.contains('/')) else {
                return Ok(Self::Path(text.into()));
            };
            ensure!(!path.contains('@'), "--repo: a URL with a password must start with https://");
            let (user, host) = authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
            return ssh(SshAddress { user: user.map(str::to_owned), host: host.into(), port: None, path: path.into() });
        };
        // Otherwise the start of such a password would be taken for the host, and shown.
        let after_host = rest.find(['/', '?', '#', '\\']).and_then(|at| rest.get(at..)).unwrap_or_default();
        ensure!(rest.starts_with('/') || !after_host.contains('@'), UNENCODED);
        let mut url = Url::parse(text).context("--repo is no valid URL")?;
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (username, password) = (decode(url.username()), decode(url.password().unwrap_or_default()));
        match url.scheme() {
            "file" => Ok(Self::Path(url.to_file_path().ok().context("--repo: a file URL takes no host")?)),
            "http" | "https" => {
                ensure!(url.query().is_none() && url.fragment().is_none(), "--repo takes no ? or #: see --ref");
                let _ = (url.set_username(""), url.set_password(None));
                let login = (!username.is_empty() || !password.is_empty()).then_some(Login { username, password });
                Ok(Self::Remote(Remote::Http { url, login }))
            }
            "ssh" | "git+ssh" => {
                let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).into();
                let path = decode(url.path());
                let path = path.strip_prefix("/~").map_or_else(|| path.clone(), |rest| format!("~{rest}"));
                ssh(SshAddress { user: Some(username).filter(|name| !name.is_empty()), host, port: url.port(), path })
            }
            _ => bail!("--repo must be an https, http, ssh or file URL, or a path"),
        }
    }
}

fn ssh(address: SshAddress) -> anyhow::Result<Address> {
    let is_word = |text: &str| !text.is_empty() && !text.starts_with('-');
    ensure!(is_word(&address.host) && is_word(&address.path), "--repo needs a host and a path that start with no -");
    Ok(Address::Remote(Remote::Ssh(address)))
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http { url, .. } => url.fmt(f),
            Self::Ssh(SshAddress { host, port: None, path, .. }) => write!(f, "{host}:{path}"),
            Self::Ssh(SshAddress { host, port: Some(port), path, .. }) => write!(f, "[{host}:{port}]:{path}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        match Address::parse(text) {
            Ok(Address::Path(path)) => format!("path {}", path.display()),
            Ok(Address::Remote(remote)) => remote.to_string(),
            Err(error) => format!("{error:#}"),
        }
    }

    #[test]
    fn the_forms_that_git_takes() {
        for (text, wanted) in [
            ("https://me:p^w@rd@git.test/o/r.git\n", "https://git.test/o/r.git"),
            ("git@git.test:o/r.git", "git.test:o/r.git"),
            ("ssh://git@git.test:2222/~me/r", "[git.test:2222]:~me/r"),
            ("./a:b", "path ./a:b"),
            ("file:///srv/a%20b@2", "path /srv/a b@2"),
        ] {
            assert_eq!(shown(text), wanted);
        }
        assert!(Address::parse("-oProxyCommand=x:r").is_err());
    }

    #[test]
    fn s2_no_spelling_of_a_password_is_shown() {
        for scheme in ["https://", "ssh://", "htps://", ""] {
            for password in ["hunter2", "1/hunter2", "hunter2#", "?hunter2", "@hunter2^", "1\\hunter2", "hunter2 :"] {
                for host in ["git.test/r", "git.test:port/r", ""] {
                    let shown = shown(&format!("{scheme}me:{password}@{host}"));
                    assert!(!shown.contains("hunter2"), "{shown}");
                }
            }
        }
    }
}
