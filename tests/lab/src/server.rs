//! One kube-apiserver with its etcd.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use base64::prelude::*;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::etcd::Etcd;
use crate::process::{command, raise_descriptor_limit};
use crate::{Audit, Certificates, Client, Process, Scratch, audit, free_port, text, wait_until};

#[derive(Clone, Copy, Debug)]
pub enum User {
    /// The test itself and the simulator: may do anything, and is not in the audit log.
    Admin,
    /// May do anything.
    Plumbline,
    /// Has only the roles that a test binds to the user `guest`.
    Guest,
}

impl User {
    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Plumbline => "plumbline",
            Self::Guest => "guest",
        }
    }
}

/// A copy of etcd's data.
pub struct Snapshot(Scratch);

pub struct Server {
    pub api: Client,
    pub audit: Audit,
    pub certificates: Certificates,
    port: u16,
    /// Tokens are this and the user's name, so that other accounts on the machine cannot guess them.
    secret: String,
    process: Mutex<Option<Process>>,
    pub(crate) etcd: Mutex<Etcd>,
    pub(crate) folder: Scratch,
}

impl Server {
    pub(crate) fn start(audit_level_of_writes: &str) -> Result<Self> {
        raise_descriptor_limit();
        let (folder, certificates, port) = (Scratch::new()?, Certificates::new()?, free_port());
        let secret = format!("{:032x}", fastrand::u128(..));
        let signing_key = rcgen::KeyPair::generate()?;
        let users = [(User::Admin, "system:masters"), (User::Plumbline, "system:masters"), (User::Guest, "guests")];
        let tokens = users.map(|(user, group)| format!("{secret}-{0},{0},{0},{group}\n", user.name()));
        folder.write("tokens.csv", tokens.concat())?;
        folder.write("tls.crt", &certificates.certificate)?;
        folder.write("tls.key", &certificates.key)?;
        folder.write("accounts.key", signing_key.serialize_pem())?;
        folder.write("accounts.pub", signing_key.public_key_pem())?;
        folder.write("audit.json", audit::policy(audit_level_of_writes).to_string())?;
        let admin_token = format!("{secret}-{}", User::Admin.name());
        let api = Client::new(certificates.agent()?, format!("https://127.0.0.1:{port}"), &admin_token);
        let audit = Audit { file: folder.write("audit.log", "")?, admin: api.clone() };
        let etcd = Mutex::new(Etcd::new(folder.path()));
        let server = Self { api, audit, certificates, port, secret, process: Mutex::default(), etcd, folder };
        server.etcd.lock().start()?;
        server.restart_api_server()?;
        Ok(server)
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn token(&self, user: User) -> String {
        format!("{}-{}", self.secret, user.name())
    }

    /// A token for an existing ServiceAccount, given as `namespace/name`.
    pub fn service_account_token(&self, account: &str) -> Result<String> {
        let path = format!("{}/token", self.api.path("ServiceAccount", account)?);
        let answer = self.api.call("POST", &path, "application/json", Some(&json!({"spec": {}})))?;
        Ok(text(&answer["status"]["token"]).to_owned())
    }

    pub fn kubeconfig(&self, user: User) -> Result<PathBuf> {
        self.kubeconfig_with_token(&self.token(user))
    }

    pub fn kubeconfig_with_token(&self, token: &str) -> Result<PathBuf> {
        let authority = BASE64_STANDARD.encode(&self.certificates.authority);
        self.write_kubeconfig(json!({"server": self.url(), "certificate-authority-data": authority}), token)
    }

    pub(crate) fn write_kubeconfig(&self, cluster: Value, token: &str) -> Result<PathBuf> {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        });
        self.folder.write(format!("kubeconfig-{:08x}", fastrand::u32(..)), config.to_string())
    }

    /// kubectl as the admin. [`crate::process::run`] runs it.
    pub fn kubectl(&self) -> Result<Command> {
        let mut kubectl = command("kubectl")?;
        kubectl.env("KUBECONFIG", self.kubeconfig(User::Admin)?).env("KUBECACHEDIR", self.folder.join("kubectl"));
        Ok(kubectl)
    }

    /// How many objects etcd holds under a prefix such as `cluster.x-k8s.io/clusters`: cheaper than any list.
    pub fn stored(&self, prefix: &str) -> Result<usize> {
        self.etcd.lock().count(prefix)
    }

    pub fn stop_api_server(&self) {
        *self.process.lock() = None;
    }

    /// Kills the API server if it runs, and starts it on the same port.
    pub fn restart_api_server(&self) -> Result<()> {
        self.stop_api_server();
        let mut server = command("kube-apiserver")?;
        server.current_dir(self.folder.path()).arg(format!("--etcd-servers={}", self.etcd.lock().url));
        server.arg(format!("--secure-port={}", self.port)).args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://lab.invalid",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--disable-admission-plugins=ServiceAccount",
            "--audit-policy-file=audit.json",
            "--audit-log-path=audit.log",
            "--audit-log-maxsize=100000",
        ]);
        let mut process = Process::spawn(&mut server, &self.folder.join("kube-apiserver.log"))?;
        process.wait_ready(|| self.api.is_ready())?;
        *self.process.lock() = Some(process);
        Ok(())
    }

    /// Kills etcd and starts it again, under the running API server.
    pub fn restart_etcd(&self) -> Result<()> {
        self.etcd.lock().start()?;
        wait_until("the API server finds etcd again", || self.api.list("Namespace").is_ok() && self.api.is_ready())
    }

    pub fn snapshot_etcd(&self) -> Result<Snapshot> {
        let copy = Scratch::new()?;
        self.etcd.lock().save(&copy.join("data"))?;
        Ok(Snapshot(copy))
    }

    /// Restores as an operator does: with the API server stopped. Resource versions go backwards.
    pub fn restore_etcd(&self, snapshot: &Snapshot) -> Result<()> {
        self.stop_api_server();
        self.etcd.lock().restore(&snapshot.0.join("data"))?;
        self.restart_api_server()
    }
}
