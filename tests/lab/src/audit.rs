//! The API server's audit log: what plumbline asked for, by the server's own account.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Client, Request, User, wait_until};

/// A position in the log.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark(u64);

pub struct Audit {
    pub(crate) file: PathBuf,
    pub(crate) admin: Client,
}

const BARRIER: &str = "/version";

/// Everyone is logged but the admin and the server itself.
pub(crate) fn policy(level_of_writes: &str) -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [
            {"level": "Metadata", "users": [User::Admin.name()], "nonResourceURLs": [BARRIER]},
            {"level": "None", "users": [User::Admin.name(), "system:apiserver"]},
            {"level": level_of_writes, "verbs": ["create", "update", "patch", "delete"]},
            {"level": "Metadata"},
        ],
    })
}

impl Audit {
    /// The end of the log. The server logs a request after answering it, so this sends one and waits for its line.
    pub fn mark(&self) -> Result<Mark> {
        let before = Mark(self.file.metadata()?.len());
        let target = format!("{BARRIER}?barrier={}", fastrand::u64(..));
        self.admin.call("GET", &target, "application/json", None)?;
        wait_until("the audit log catches up", || -> Result<_> {
            let tail = self.read(before)?;
            let length = tail.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            Ok(String::from_utf8_lossy(&tail[..length]).contains(&target).then_some(Mark(before.0 + length as u64)))
        })
    }

    /// Every finished request since `mark`, less watches and the Lease.
    pub fn requests(&self, mut mark: Mark) -> Result<Vec<Request>> {
        self.drain(&mut mark)
    }

    /// The same, and moves the mark past them.
    pub fn drain(&self, mark: &mut Mark) -> Result<Vec<Request>> {
        let end = self.mark()?;
        let mut lines = self.read(*mark)?;
        lines.truncate(end.0.saturating_sub(mark.0) as usize);
        *mark = end;
        let mut requests = Vec::new();
        for event in serde_json::Deserializer::from_slice(&lines).into_iter::<Value>() {
            let event = event?;
            if event["user"]["username"] != User::Admin.name() {
                requests.push(Request::from_audit(event));
            }
        }
        requests.retain(|request| !request.is_background());
        Ok(requests)
    }

    /// The writes to clusters that the server accepted since `mark`: no dry runs, records or Events.
    pub fn writes(&self, mark: Mark) -> Result<Vec<Request>> {
        let mut requests = self.requests(mark)?;
        requests.retain(|request| request.is_write() && !request.is_bookkeeping() && request.code < 300);
        Ok(requests)
    }

    fn read(&self, from: Mark) -> Result<Vec<u8>> {
        let (mut file, mut tail) = (File::open(&self.file)?, Vec::new());
        file.seek(SeekFrom::Start(from.0))?;
        file.read_to_end(&mut tail)?;
        Ok(tail)
    }
}
