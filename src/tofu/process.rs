//! One `tofu` process. It is interrupted rather than killed, since only then does it save its state.

use std::{
    ffi::OsString,
    fs::File,
    io::{ErrorKind, Read as _, Seek as _},
    path::Path,
    time::Duration,
};

use anyhow::{Context as _, anyhow, bail};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{process::Command, time::timeout};

use crate::model::Secrets;

/// How long an interrupted run gets to finish the operations that it has started.
pub const GRACE: Duration = Duration::from_secs(60);
const LONGEST_MESSAGE: usize = 800;

pub struct Run<'a> {
    pub program: &'a Path,
    pub folder: &'a Path,
    /// The whole environment.
    pub environment: Vec<(OsString, OsString)>,
    /// The locked file of the folder. As the child's input it stays locked for as long as the child lives, even if
    /// plumbline is killed.
    pub folder_lock: &'a File,
    pub secrets: &'a Secrets,
}

/// Interrupts a process group when it is dropped, and so at most once: at a second interrupt OpenTofu exits at once.
struct Interrupter(Option<Pid>);

fn signal(group: Option<Pid>, signal: Signal) {
    // It fails only when the group has ended.
    _ = group.map(|group| kill_process_group(group, signal));
}

impl Drop for Interrupter {
    fn drop(&mut self) {
        signal(self.0, Signal::INT);
    }
}

impl Run<'_> {
    /// Returns the standard output. When `stop` gives a reason first, the run is interrupted and fails with it.
    pub async fn output(self, arguments: &[&str], stop: impl Future<Output = String>) -> anyhow::Result<Vec<u8>> {
        // Files, not pipes: a broken pipe would end a run that outlives plumbline before it has saved its state.
        let (stdout, stderr) = (tempfile::tempfile_in(self.folder)?, tempfile::tempfile_in(self.folder)?);
        let mut child = Command::new(self.program)
            .args(arguments)
            .current_dir(self.folder)
            .env_clear()
            .envs(self.environment)
            .stdin(self.folder_lock.try_clone()?)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?)
            // Ctrl-C must not reach it as well.
            .process_group(0)
            .spawn()
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound => anyhow!(
                    "KubeKit clusters need OpenTofu, and {} was not found: install it, or name it with --tofu",
                    self.program.display()
                ),
                _ => anyhow!("cannot run {}: {error}", self.program.display()),
            })?;
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let mut interrupter = Interrupter(group);
        let ended = tokio::select! {
            status = child.wait() => Ok(status),
            reason = stop => {
                signal(interrupter.0.take(), Signal::INT);
                let _ = timeout(GRACE, child.wait()).await;
                Err(reason)
            }
        };
        // A provider outlives a killed tofu, and would keep the folder locked.
        signal(group, Signal::KILL);
        interrupter.0 = None;
        child.wait().await?;
        let command = arguments.first().unwrap_or(&"");
        let status = ended.map_err(|reason| anyhow!("tofu {command} was interrupted: {reason}"))??;
        if !status.success() {
            let message = summary(&String::from_utf8_lossy(&content(stderr)?), self.secrets);
            bail!("tofu {command} failed: {}", if message.is_empty() { status.to_string() } else { message });
        }
        content(stdout).context("cannot read OpenTofu's output")
    }
}

fn content(mut file: File) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// One masked line, from the first error on.
fn summary(stderr: &str, secrets: &Secrets) -> String {
    let masked = secrets.mask_text(stderr);
    let errors = masked.split_once("Error: ").map_or(masked.as_str(), |(_, errors)| errors);
    // Masked again, as OpenTofu may have wrapped a line in the middle of a value.
    let line = secrets.mask_text(&errors.split_whitespace().collect::<Vec<_>>().join(" "));
    line.chars().take(LONGEST_MESSAGE).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_one_short_line_without_secrets() {
        let mut secrets = Secrets::default();
        secrets.add("correct horse");
        let stderr = format!("Warning: old\n\nError: login\n\nwith correct\nhorse failed\n{}", "x".repeat(5000));
        let message = summary(&stderr, &secrets);
        assert!(message.starts_with("login with (masked) failed x"), "{message}");
        assert_eq!(message.len(), LONGEST_MESSAGE);
    }
}
