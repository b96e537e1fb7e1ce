//! etcd, and direct access to its keys through its JSON gateway.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use base64::prelude::*;
use serde_json::{Value, json};

use crate::client::read_json;
use crate::process::{command, run};
use crate::tls::plain_agent;
use crate::{Process, Signal, free_port, items, text};

/// The most operations that etcd takes in one transaction.
const TRANSACTION_SIZE: usize = 128;

pub(crate) struct Etcd {
    folder: PathBuf,
    pub url: String,
    peer_url: String,
    process: Option<Process>,
}

impl Etcd {
    pub fn new(folder: &Path) -> Self {
        let url = || format!("http://127.0.0.1:{}", free_port());
        Self { folder: folder.to_owned(), url: url(), peer_url: url(), process: None }
    }

    pub fn start(&mut self) -> Result<()> {
        self.stop();
        let mut etcd = command("etcd")?;
        etcd.arg("--data-dir").arg(self.data());
        etcd.args(["--listen-client-urls", &self.url, "--advertise-client-urls", &self.url]);
        etcd.args(["--listen-peer-urls", &self.peer_url, "--initial-advertise-peer-urls", &self.peer_url]);
        etcd.arg(format!("--initial-cluster=default={}", self.peer_url));
        etcd.args(["--unsafe-no-fsync", "--quota-backend-bytes=8589934592"]);
        let mut process = Process::spawn(&mut etcd, &self.folder.join("etcd.log"))?;
        process.wait_ready(|| self.count("namespaces").is_ok())?;
        self.process = Some(process);
        Ok(())
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Copies the data of the frozen process, which is what a crash would leave. This needs no `etcdctl`.
    pub fn save(&self, copy: &Path) -> Result<()> {
        self.process.iter().try_for_each(|process| process.signal(Signal::STOP))?;
        let copied = copy_folder(&self.data(), copy);
        self.process.iter().try_for_each(|process| process.signal(Signal::CONT))?;
        copied
    }

    pub fn restore(&mut self, copy: &Path) -> Result<()> {
        self.stop();
        std::fs::remove_dir_all(self.data())?;
        copy_folder(copy, &self.data())?;
        self.start()
    }

    /// Every key under `/registry/`, without that prefix, with the revision of its last change.
    pub fn keys(&self) -> Result<BTreeMap<String, String>> {
        let range = json!({"key": encoded("/"), "range_end": encoded("0"), "keys_only": true});
        let entry = |entry: &Value| {
            let key = String::from_utf8(BASE64_STANDARD.decode(text(&entry["key"]))?)?;
            Ok((key.trim_start_matches("/registry/").to_owned(), text(&entry["mod_revision"]).to_owned()))
        };
        items(&self.call("range", &range)?["kvs"]).iter().map(entry).collect()
    }

    pub fn count(&self, prefix: &str) -> Result<usize> {
        let (from, to) = (encoded(&format!("/{prefix}/")), encoded(&format!("/{prefix}0")));
        let answer = self.call("range", &json!({"key": from, "range_end": to, "count_only": true}))?;
        Ok(answer["count"].as_str().map_or(Ok(0), str::parse)?)
    }

    pub fn delete(&self, keys: &[&String]) -> Result<()> {
        for batch in keys.chunks(TRANSACTION_SIZE) {
            let delete = |key| json!({"request_delete_range": {"key": encoded(&format!("/{key}"))}});
            self.call("txn", &json!({"success": batch.iter().map(delete).collect::<Vec<_>>()}))?;
        }
        Ok(())
    }

    fn call(&self, operation: &str, request: &Value) -> Result<Value> {
        let response = plain_agent().post(format!("{}/v3/kv/{operation}", self.url)).send(request.to_string())?;
        ensure!(response.status().is_success(), "etcd answered {} to {operation}", response.status());
        read_json(response)
    }

    fn data(&self) -> PathBuf {
        self.folder.join("etcd")
    }
}

fn encoded(suffix: &str) -> String {
    BASE64_STANDARD.encode(format!("/registry{suffix}"))
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    run(command("cp")?.arg("-Rp").arg(from).arg(to)).map(drop)
}
