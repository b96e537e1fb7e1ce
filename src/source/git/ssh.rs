//! Git over the `ssh` program. An unknown or changed host key is always refused.

use std::{
    fs,
    io::{self, BufReader, Read, Write as _},
    os::unix::fs::OpenOptionsExt as _,
    path::{Path, PathBuf},
    process::{ChildStdin, ChildStdout, Command},
    time::{Duration, Instant},
};

use anyhow::Context as _;
use tempfile::TempDir;

use super::{
    address::SshAddress,
    credential,
    wire::{Session, Transport},
};
use crate::source::process::{self, Process};

/// How long `ssh` gets to end by itself.
const GOODBYE: Duration = Duration::from_secs(1);

pub struct Ssh {
    pub address: SshAddress,
    /// Without it, the user's own keys, agent and known hosts are used.
    pub credentials: Option<PathBuf>,
}

impl Transport for Ssh {
    fn connect(&mut self, deadline: Instant) -> anyhow::Result<Box<dyn Session>> {
        let SshAddress { user, host, port, path } = &self.address;
        let mut ssh = Command::new("ssh");
        let keys = self.credentials.as_deref().map(|folder| use_credentials(&mut ssh, folder)).transpose()?;
        // The first value of an option counts.
        let options = ["StrictHostKeyChecking=yes", "BatchMode=yes", "UpdateHostKeys=no", "LogLevel=ERROR"];
        ssh.args(options.iter().flat_map(|option| ["-o", option])).args(["-T", "-a", "-x"]);
        ssh.args(user.iter().flat_map(|user| ["-l", user])).args(port.map(|port| format!("-p{port}")));
        // Git hosts parse this line themselves, and expect git's own way of quoting.
        ssh.args(["--", host, &format!("git-upload-pack '{}'", path.replace('\'', r"'\''"))])
            .env_remove("GIT_PROTOCOL");
        let (process, stdin, stdout) = Process::start(&mut ssh, deadline)?;
        Ok(Box::new(Connection { process, stdin, stdout: BufReader::new(stdout), asked: false, _keys: keys }))
    }
}

/// Copies the files, since `ssh` refuses a key that others can read, that has CRLF or that lacks its last line end.
fn use_credentials(ssh: &mut Command, folder: &Path) -> anyhow::Result<TempDir> {
    let copy = process::private_folder()?;
    let write = |name: &str, text: &str, mode| {
        let file = fs::OpenOptions::new().write(true).create_new(true).mode(mode).open(copy.path().join(name));
        file.and_then(|mut file| writeln!(file, "{text}")).with_context(|| format!("cannot copy {name}"))
    };
    for name in ["identity", "known_hosts"] {
        let text = credential(Some(folder), name)?.with_context(|| format!("--git-credentials-dir has no {name}"))?;
        write(name, &text, 0o600)?;
    }
    ssh.current_dir(copy.path()).args(["-F", "none", "-i", "identity"]);
    let known = ["UserKnownHostsFile=known_hosts", "GlobalKnownHostsFile=none"];
    let only_this_key = ["IdentitiesOnly=yes", "IdentityAgent=none", "PreferredAuthentications=publickey"];
    ssh.args(known.iter().chain(&only_this_key).flat_map(|option| ["-o", option]));
    if let Some(passphrase) = credential(Some(folder), "password")? {
        write("passphrase", &passphrase, 0o600)?;
        write("ask", "#!/bin/sh\nexec cat passphrase", 0o700)?;
        ssh.env("SSH_ASKPASS", copy.path().join("ask"))
            .env("SSH_ASKPASS_REQUIRE", "force")
            .args(["-o", "BatchMode=no"]);
    }
    Ok(copy)
}

struct Connection {
    process: Process,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    asked: bool,
    _keys: Option<TempDir>,
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stdout.read(buffer)
    }
}

impl Session for Connection {
    fn send(&mut self, request: &[u8], deadline: Instant) -> anyhow::Result<()> {
        self.asked = true;
        self.process.set_deadline(deadline);
        Ok(self.stdin.write_all(request)?)
    }

    fn close(mut self: Box<Self>, _succeeded: bool) -> Option<String> {
        self.process.set_deadline(Instant::now() + GOODBYE);
        if !self.asked {
            let _ = self.stdin.write_all(b"0000");
        }
        drop((self.stdin, self.stdout));
        let said = self.process.wait().stderr;
        if !said.contains("Host key verification failed") {
            return Some(process::one_line(&said)).filter(|said| !said.is_empty());
        }
        Some(match said.split_whitespace().find(|word| word.starts_with("SHA256:")) {
            Some(key) => {
                format!("the SSH host key has changed to {}, which is not in known_hosts", key.trim_matches('.'))
            }
            None => "the SSH host key is not in known_hosts".into(),
        })
    }
}
