//! A fleet repository: a work tree, and its origin served over smart HTTP by the real git.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use parking_lot::Mutex;

use crate::Scratch;
use crate::http::{self, Incoming, respond};
use crate::process::{command, run};
use crate::tls::plain_agent;

/// Paths in a repository, with their text.
pub type Files = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug)]
pub enum GitFault {
    Status(u16),
    /// Accepts the connection and never answers.
    Silence,
}

#[derive(Default)]
struct Host {
    /// The `Authorization` header that a request must have.
    authorization: Option<String>,
    fault: Option<GitFault>,
    fetches: usize,
}

pub struct Repo {
    server: http::Server,
    host: Arc<Mutex<Host>>,
    folder: Scratch,
}

impl Repo {
    /// An empty repository with the branch `main`.
    pub fn new() -> Result<Self> {
        let (folder, host) = (Scratch::new()?, Arc::<Mutex<Host>>::default());
        let (root, state) = (folder.path().to_owned(), host.clone());
        let server = http::Server::start(move |request, socket| serve(&root, &state, request, socket))?;
        let repo = Self { server, host, folder };
        for (name, kind) in [("fleet", "--no-bare"), ("fleet.git", "--bare")] {
            run(command("git")?.args(["init", "--template=", "-b", "main", kind]).arg(repo.folder.join(name)))?;
        }
        let config = format!(
            "[user]\nname = ops\nemail = ops@example.com\n[gc]\nauto = 0\n\
             [remote \"origin\"]\nurl = {:?}\nfetch = +refs/heads/*:refs/remotes/origin/*\n\
             [branch \"main\"]\nremote = origin\nmerge = refs/heads/main\n",
            repo.origin()
        );
        fs::File::options().append(true).open(repo.path().join(".git/config"))?.write_all(config.as_bytes())?;
        Ok(repo)
    }

    pub fn url(&self) -> String {
        format!("http://{}/fleet.git", self.server.address())
    }

    /// The work tree.
    pub fn path(&self) -> PathBuf {
        self.folder.join("fleet")
    }

    /// The bare repository behind [`Self::url`].
    pub fn origin(&self) -> PathBuf {
        self.folder.join("fleet.git")
    }

    /// Runs git in the work tree and gives its trimmed output.
    pub fn git(&self, arguments: &[&str]) -> Result<String> {
        Ok(run(command("git")?.current_dir(self.path()).args(arguments))?.trim().to_owned())
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        self.folder.write(Path::new("fleet").join(path), content).map(drop)
    }

    pub fn write_all(&self, files: &Files) -> Result<()> {
        files.iter().try_for_each(|(path, content)| self.write(path, content))
    }

    /// Removes a file or folder from the work tree.
    pub fn remove(&self, path: &str) -> Result<()> {
        let path = self.path().join(path);
        Ok(if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?)
    }

    /// Commits the whole work tree, without pushing, and gives the commit's id.
    pub fn commit(&self, message: &str) -> Result<String> {
        self.git(&["add", "--all"])?;
        self.git(&["commit", "--quiet", "--allow-empty", "--message", message])?;
        self.head()
    }

    /// Commits the whole work tree and pushes it.
    pub fn push(&self, message: &str) -> Result<String> {
        let id = self.commit(message)?;
        self.force_push()?;
        Ok(id)
    }

    /// Makes the origin's `main` what is checked out, after an amend or a reset for example.
    pub fn force_push(&self) -> Result<()> {
        self.git(&["push", "--quiet", "--force", "origin", "HEAD:refs/heads/main"]).map(drop)
    }

    pub fn head(&self) -> Result<String> {
        self.git(&["rev-parse", "HEAD"])
    }

    /// Asks for what is new with the two requests of a fetch, and throws it away.
    pub fn fetch_bare(&self, old: &str, new: &str) -> Result<()> {
        let (agent, url) = (plain_agent(), self.url());
        agent.get(format!("{url}/info/refs?service=git-upload-pack")).call()?.into_body().read_to_vec()?;
        let request = format!("003cwant {new} thin-pack\n00000032have {old}\n0009done\n");
        let post = agent.post(format!("{url}/git-upload-pack")).content_type("application/x-git-upload-pack-request");
        let answer = post.send(request)?.into_body().read_to_vec()?;
        ensure!(answer.windows(4).any(|bytes| bytes == b"PACK"), "git sent no pack");
        Ok(())
    }

    /// Asks for basic authentication from now on.
    pub fn require_password(&self, user: &str, password: &str) {
        self.host.lock().authorization =
            Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))));
    }

    pub fn set_fault(&self, fault: Option<GitFault>) {
        self.host.lock().fault = fault;
    }

    /// How often a client has asked for the refs, failures included.
    pub fn fetches(&self) -> usize {
        self.host.lock().fetches
    }
}

fn serve(root: &Path, host: &Mutex<Host>, request: Incoming, socket: &TcpStream) -> Result<()> {
    let (fault, authorization) = {
        let mut host = host.lock();
        host.fetches += usize::from(request.method == "GET");
        (host.fault, host.authorization.clone())
    };
    match fault {
        Some(GitFault::Silence) => Ok(()),
        Some(GitFault::Status(status)) => Ok(respond(socket, status, &[], b"")?),
        None if authorization.is_some_and(|wanted| request.header("authorization") != Some(&wanted)) => {
            Ok(respond(socket, 401, &[("www-authenticate", "Basic realm=\"fleet\"")], b"")?)
        }
        None => http_backend(root, &request, socket),
    }
}

/// Hands a request to `git http-backend`, a CGI program.
fn http_backend(root: &Path, request: &Incoming, socket: &TcpStream) -> Result<()> {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    let header = |name| request.header(name).unwrap_or_default();
    let mut git = command("git")?;
    git.arg("http-backend").env("GIT_PROJECT_ROOT", root).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", &request.method),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("CONTENT_TYPE", header("content-type")),
        ("CONTENT_LENGTH", &request.body.len().to_string()),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
        ("GIT_PROTOCOL", header("git-protocol")),
    ]);
    let mut child = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut input = child.stdin.take().context("git has no input")?;
    let output = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(&request.body));
        child.wait_with_output()
    })?;
    let mut slots = [httparse::EMPTY_HEADER; 16];
    let httparse::Status::Complete((length, headers)) = httparse::parse_headers(&output.stdout, &mut slots)? else {
        bail!("git http-backend gave no answer");
    };
    let headers = http::owned(headers);
    let value = |wanted| headers.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
    let status = value("status").and_then(|status| status.get(..3)).map_or(Ok(200), str::parse)?;
    let content_type = value("content-type").unwrap_or("text/plain");
    Ok(respond(socket, status, &[("content-type", content_type)], &output.stdout[length..])?)
}
