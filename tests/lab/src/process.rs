//! Child processes and folders that never outlive this process, even when it is killed.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, bail, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, kill_process, kill_process_group, setrlimit};

use crate::wait_until;

/// A loopback port that nothing listens on. It is below the range for outgoing connections, so it stays free
/// while its server restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..22_000)));
    loop {
        let port = 10_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 22_000) as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// A finished test's watches stay open until their next event, which is more than the usual 1,024 descriptors allow.
pub(crate) fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(10_240);
    if limit.current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}

fn search_path() -> Vec<PathBuf> {
    let assets = std::env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from);
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools/bin");
    let path = std::env::var_os("PATH").unwrap_or_default();
    assets.into_iter().chain([installed]).chain(std::env::split_paths(&path)).collect()
}

/// A command for a program in `KUBEBUILDER_ASSETS`, `.tools/bin` or the `PATH`, or for one given by its path.
/// The user's proxies and git, Kubernetes and plumbline settings do not reach it.
pub fn command(program: impl AsRef<Path>) -> Result<Command> {
    let (program, folders) = (program.as_ref(), search_path());
    let found = folders.iter().map(|folder| folder.join(program)).find(|file| file.is_file());
    let mut command = Command::new(
        found.with_context(|| format!("{} is not installed; run the tests with make", program.display()))?,
    );
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.ends_with("_PROXY") || ["PLUMBLINE_", "GIT_", "KUBE"].iter().any(|prefix| upper.starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.env("PATH", std::env::join_paths(folders)?).stdin(Stdio::null());
    // A path that cannot exist: as root, a program that saves git's settings would replace /dev/null itself.
    command.envs([("GIT_CONFIG_GLOBAL", "/dev/null/none"), ("GIT_CONFIG_NOSYSTEM", "1"), ("KUBECONFIG", "/dev/null")]);
    Ok(command)
}

/// Runs a command to its end and gives its standard output. A failure carries its standard error.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("starting {:?}", command.get_program()))?;
    let arguments: Vec<_> = command.get_args().collect();
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{:?} {arguments:?}: {}\n{errors}", command.get_program(), output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// A shell that waits for the end of a pipe that only this process holds, and then cleans up. Dropping it cancels that.
struct Watchdog(Child);

impl Watchdog {
    fn new(clean_up: &str, argument: impl AsRef<OsStr>) -> Result<Self> {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("read -r _; {clean_up}")).arg("watchdog").arg(argument).process_group(0);
        Ok(Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A temporary folder.
pub struct Scratch {
    folder: tempfile::TempDir,
    _watchdog: Watchdog,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("plumbline-lab-").tempdir()?;
        // The second lets the servers that write here die first.
        let watchdog = Watchdog::new(r#"sleep 1; rm -rf -- "$1""#, folder.path())?;
        Ok(Self { folder, _watchdog: watchdog })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }

    /// Writes a file, with the folders above it.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let file = self.join(name);
        fs::create_dir_all(file.parent().unwrap_or(self.path()))?;
        fs::write(&file, content)?;
        Ok(file)
    }
}

/// A background process in a group of its own. Dropping it kills the group.
pub struct Process {
    child: Child,
    program: OsString,
    log: PathBuf,
    /// Gone once the child is reaped, since its id may then be given to another process.
    watchdog: Option<Watchdog>,
}

impl Process {
    /// Starts `command` with all its output appended to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        Self::spawn_redirected(command.stdout(file.try_clone()?).stderr(file), log)
    }

    pub(crate) fn spawn_redirected(command: &mut Command, log: &Path) -> Result<Self> {
        let program = command.get_program().to_owned();
        let child = command.process_group(0).spawn().with_context(|| format!("starting {program:?}"))?;
        let mut process = Self { child, program, log: log.to_owned(), watchdog: None };
        process.watchdog = Some(Watchdog::new(r#"kill -s KILL -- "-$1""#, process.id().to_string())?);
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        ensure!(self.watchdog.is_some(), "{:?} has ended", self.program);
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().ok()??;
        self.watchdog = None;
        Some(status)
    }

    /// Waits for the process to end by itself, within the usual patience.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        wait_until(&format!("{:?} ends", self.program), || self.exit_status())
    }

    /// Waits for the process to end by itself, however long that takes, and returns at that moment.
    pub fn join(&mut self) -> Result<ExitStatus> {
        let status = self.child.wait()?;
        self.watchdog = None;
        Ok(status)
    }

    pub fn kill(&mut self) {
        if self.watchdog.take().is_some() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Waits until `ready` holds. Fails at once, with the end of the log, if the process ends first.
    pub fn wait_ready(&mut self, mut ready: impl FnMut() -> bool) -> Result<()> {
        let waited = wait_until("it is ready", || ready() || self.exit_status().is_some());
        if let Some(status) = self.exit_status() {
            bail!("{:?} ended ({status}):\n{}", self.program, self.log_tail());
        }
        waited.with_context(|| format!("{:?}:\n{}", self.program, self.log_tail()))
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(80)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
