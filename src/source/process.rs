//! Other programs, each under a deadline that kills it and whatever it started.

use std::{
    io::{self, Read, Write as _},
    os::unix::{fs::PermissionsExt as _, process::CommandExt as _},
    process::{Child, ChildStdin, ChildStdout, Command, Stdio},
    sync::mpsc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context as _, bail};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::files::MAX_FILE_SIZE;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_STDERR: u64 = 16 << 10;
const MAX_STDOUT: u64 = 4 * MAX_FILE_SIZE;
const MAX_MESSAGE: usize = 500;

pub struct Process {
    child: Child,
    deadlines: mpsc::Sender<Instant>,
    /// Returns whether the deadline passed.
    watchdog: JoinHandle<bool>,
    stderr: JoinHandle<Vec<u8>>,
}

pub struct Exit {
    pub success: bool,
    pub timed_out: bool,
    pub stderr: String,
}

impl Process {
    pub fn start(command: &mut Command, mut deadline: Instant) -> anyhow::Result<(Self, ChildStdin, ChildStdout)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let (Some(stdin), Some(stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            bail!("{} has no pipes", command.get_program().display());
        };
        let (group, (deadlines, moved)) = (Pid::from_child(&child), mpsc::channel());
        let watchdog = thread::spawn(move || {
            let end = loop {
                match moved.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                    Ok(next) => deadline = next,
                    Err(end) => break end,
                }
            };
            let _ = kill_process_group(group, Signal::KILL);
            end == mpsc::RecvTimeoutError::Timeout
        });
        let stderr = thread::spawn(move || {
            let mut start = Vec::new();
            let _ = stderr.by_ref().take(MAX_STDERR).read_to_end(&mut start);
            let _ = io::copy(&mut stderr, &mut io::sink());
            start
        });
        Ok((Self { child, deadlines, watchdog, stderr }, stdin, stdout))
    }

    pub fn set_deadline(&self, deadline: Instant) {
        let _ = self.deadlines.send(deadline);
    }

    pub fn wait(mut self) -> Exit {
        // The child is reaped last, so that its id cannot pass to another process before the watchdog has used it.
        let (pid, unreaped) = (Pid::from_child(&self.child), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        let _ = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), unreaped));
        drop(self.deadlines);
        let timed_out = self.watchdog.join().unwrap_or_default();
        let stderr = String::from_utf8_lossy(&self.stderr.join().unwrap_or_default()).into_owned();
        Exit { success: self.child.wait().is_ok_and(|status| status.success()), timed_out, stderr }
    }
}

/// Feeds `input` to a program and returns its output. A failure of the program itself is left to the caller.
pub fn run(command: &mut Command, input: &[u8]) -> anyhow::Result<(Exit, Vec<u8>)> {
    let (process, mut stdin, stdout) = Process::start(command, Instant::now() + TIMEOUT)?;
    let mut output = Vec::new();
    let read = thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        stdout.take(MAX_STDOUT).read_to_end(&mut output)
    });
    let (exit, program) = (process.wait(), command.get_program().display());
    if exit.timed_out {
        bail!("{program} did not finish within {TIMEOUT:?}");
    }
    if read? as u64 == MAX_STDOUT {
        bail!("{program} wrote more than the limit of {} MiB", MAX_STDOUT >> 20);
    }
    Ok((exit, output))
}

/// For keys and decrypted files that a program must find on disk.
pub fn private_folder() -> anyhow::Result<tempfile::TempDir> {
    let owner_only = std::fs::Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix("plumbline-").permissions(owner_only).tempdir().context("cannot make a folder")
}

/// What a program or a server said, as one short line.
pub fn one_line(text: &str) -> String {
    let words: Vec<_> = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty()).collect();
    words.join(" ").chars().take(MAX_MESSAGE).collect()
}
