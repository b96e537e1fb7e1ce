//! The plumbline binary, as a command and as a daemon.

use std::ffi::OsString;
use std::fs::{self, File};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::process::command;
use crate::tls::plain_agent;
use crate::{Metrics, Process, Scratch, Signal, free_port, yaml};

/// How to start plumbline: which binary, where, and with what environment.
#[derive(Clone)]
pub struct Plumbline {
    binary: PathBuf,
    folder: Option<PathBuf>,
    environment: Vec<(String, OsString)>,
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// This output, if the exit code is 0.
    pub fn success(self) -> Result<Self> {
        ensure!(self.code == Some(0), "plumbline ended with {:?}:\n{}{}", self.code, self.stdout, self.stderr);
        Ok(self)
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("not JSON:\n{}{}", self.stdout, self.stderr))
    }

    /// Both streams.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

impl Plumbline {
    /// It reaches no cluster until it is given a kubeconfig.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self { binary: binary.into(), folder: None, environment: Vec::new() }
    }

    pub fn kubeconfig(self, file: impl AsRef<Path>) -> Self {
        self.env("KUBECONFIG", file.as_ref())
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((name.to_owned(), value.into()));
        self
    }

    pub fn in_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    pub fn command(&self) -> Result<Command> {
        let mut plumbline = command(std::path::absolute(&self.binary)?)?;
        plumbline.envs(self.environment.iter().map(|(name, value)| (name, value)));
        if let Some(folder) = &self.folder {
            plumbline.current_dir(folder);
        }
        Ok(plumbline)
    }

    /// Runs a command to its end, whatever its exit code.
    pub fn run(&self, arguments: &[&str]) -> Result<Output> {
        let folder = Scratch::new()?;
        let (stdout, stderr) = (folder.join("stdout"), folder.join("stderr"));
        let mut command = self.command()?;
        command.args(arguments).env("NO_COLOR", "1").env("XDG_CACHE_HOME", folder.path());
        command.stdout(File::create(&stdout)?).stderr(File::create(&stderr)?);
        let mut process = Process::spawn_redirected(&mut command, &stderr)?;
        let status = process.wait().with_context(|| format!("plumbline {arguments:?}:\n{}", process.log_tail()))?;
        Ok(Output { code: status.code(), stdout: fs::read_to_string(stdout)?, stderr: process.log() })
    }

    /// plumbline's own CRDs.
    pub fn crds(&self) -> Result<Vec<Value>> {
        yaml::parse(&self.run(&["crds"])?.success()?.stdout)
    }

    /// Starts `plumbline run --repo REPO ARGUMENTS...` with both listeners on free ports, and waits for `/healthz`.
    pub fn daemon(&self, repo: &str, arguments: &[&str]) -> Result<Daemon> {
        let folder = Scratch::new()?;
        let address = || format!("127.0.0.1:{}", free_port());
        let (metrics_address, webhook_address) = (address(), address());
        let webhook_secret = format!("{:032x}", fastrand::u128(..));
        let mut command = self.command()?;
        command.args(["run", "--repo", repo, "--metrics-addr", &metrics_address, "--webhook-addr", &webhook_address]);
        command.arg("--webhook-secret-file").arg(folder.write("webhook-secret", &webhook_secret)?);
        if !arguments.iter().any(|argument| argument.starts_with("--cache-dir")) {
            command.arg("--cache-dir").arg(folder.join("cache"));
        }
        command.args(arguments).env("NO_COLOR", "1");
        let process = Process::spawn(&mut command, &folder.join("plumbline.log"))?;
        let mut daemon = Daemon { process, command, metrics_address, webhook_address, webhook_secret, folder };
        daemon.wait_healthy()?;
        Ok(daemon)
    }
}

/// A running `plumbline run`. It is also a [`Process`], for signals and its log, which a failing test prints.
pub struct Daemon {
    process: Process,
    command: Command,
    pub metrics_address: String,
    pub webhook_address: String,
    pub webhook_secret: String,
    folder: Scratch,
}

impl Daemon {
    pub fn cache_dir(&self) -> PathBuf {
        self.folder.join("cache")
    }

    pub fn log_file(&self) -> PathBuf {
        self.folder.join("plumbline.log")
    }

    /// Sends SIGTERM and waits for the end.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        self.process.signal(Signal::TERM)?;
        self.process.wait()
    }

    /// Kills it if it runs, and starts it with the same arguments, ports, cache and log.
    pub fn restart(&mut self) -> Result<()> {
        self.process.kill();
        let log = self.log_file();
        self.process = Process::spawn(&mut self.command, &log)?;
        self.wait_healthy()
    }

    fn wait_healthy(&mut self) -> Result<()> {
        let url = format!("http://{}/healthz", self.metrics_address);
        self.process.wait_ready(|| plain_agent().get(&url).call().is_ok_and(|response| response.status() == 200))
    }

    /// The status and body of a page of the metrics listener.
    pub fn get(&self, path: &str) -> Result<(u16, String)> {
        let response = plain_agent().get(format!("http://{}{path}", self.metrics_address)).call()?;
        Ok((response.status().as_u16(), response.into_body().into_with_config().limit(u64::MAX).read_to_string()?))
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.get("/readyz"), Ok((200, _)))
    }

    pub fn metrics(&self) -> Result<Metrics> {
        let (status, text) = self.get("/metrics")?;
        ensure!(status == 200, "/metrics answered {status}");
        Metrics::parse(text)
    }

    /// Whether `plumbline_source_info` names this commit, in full or abbreviated.
    pub fn has_fetched(&self, commit: &str) -> Result<bool> {
        let metrics = self.metrics()?;
        let series = metrics.select("plumbline_source_info", &[]);
        let mut revisions = series.iter().filter_map(|sample| sample.labels.get("revision"));
        Ok(revisions.any(|revision| !revision.is_empty() && commit.starts_with(revision.as_str())))
    }

    /// Sends a signed GitHub push hook for `main`, and gives the status of the answer.
    pub fn hook(&self, commit: &str) -> Result<u16> {
        let body = json!({"ref": "refs/heads/main", "after": commit}).to_string();
        let mac = Hmac::<Sha256>::new_from_slice(self.webhook_secret.as_bytes())?.chain_update(&body);
        let signature = format!("sha256={}", hex::encode(mac.finalize().into_bytes()));
        self.post_hook(&[("x-github-event", "push"), ("x-hub-signature-256", &signature)], body.as_bytes())
    }

    pub fn post_hook(&self, headers: &[(&str, &str)], body: &[u8]) -> Result<u16> {
        let request = plain_agent().post(format!("http://{}/hooks/git", self.webhook_address));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        Ok(request.content_type("application/json").send(body)?.status().as_u16())
    }

    /// Whether one of its threads is running or waiting for a core. Always false where there is no `/proc`.
    pub fn is_busy(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id())).into_iter().flatten().flatten();
        threads.flat_map(|thread| fs::read_to_string(thread.path().join("stat"))).any(|stat| stat.contains(") R "))
    }

    /// A number from `/proc/PID/status`, such as `Threads`, or `VmRSS` and `VmHWM` in KiB.
    pub fn usage(&self, field: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let value =
            status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.split_whitespace().next());
        Ok(value.with_context(|| format!("no {field} in the process's status"))?.parse()?)
    }

    /// User and system time so far, in steps of 10 ms.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id()))?;
        let fields = stat.rsplit_once(')').context("no name in the process's stat")?.1.split_whitespace();
        let ticks = fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
        Ok(Duration::from_millis(ticks * 10))
    }

    pub fn open_descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.id()))?.count())
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Daemon {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- the end of plumbline's log ----\n{}", self.process.log_tail());
        }
    }
}
