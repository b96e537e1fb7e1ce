//! A management cluster for one test. Starting an API server takes seconds, so they are wiped and lent again.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::Value;

use crate::process::run;
use crate::server::Server;
use crate::{ApiError, CLUSTERS_NAMESPACE, RECORDS_NAMESPACE, crds, items, text, wait_until};

const CRD_KEYS: &str = "apiextensions.k8s.io/customresourcedefinitions/";

/// etcd keys that the API server writes on its own schedule.
const HOUSEKEEPING: [&str; 11] = [
    "apiregistration.k8s.io/",
    "configmaps/kube-system/",
    "flowschemas/",
    "ipaddresses/",
    "leases/kube-system/",
    "masterleases/",
    "peerserverleases/",
    "prioritylevelconfigurations/",
    "ranges/",
    "servicecidrs/",
    "services/specs/default/kubernetes",
];

/// Each idle server holds a few hundred megabytes.
const MOST_IDLE: usize = 4;

static IDLE: Mutex<Vec<Prepared>> = Mutex::new(Vec::new());

/// Which CRDs a server has. Servers are shared among tests with equal options.
#[derive(Clone, PartialEq)]
pub struct Options {
    folders: Vec<PathBuf>,
    crds: Vec<Value>,
    audit_level_of_writes: &'static str,
}

impl Default for Options {
    /// The lab's own CRDs. Those in the folders that `PLUMBLINE_TEST_CRDS` lists take their place.
    fn default() -> Self {
        let folders = std::env::var_os("PLUMBLINE_TEST_CRDS").unwrap_or_default();
        let folders = std::env::split_paths(&folders).filter(|folder| !folder.as_os_str().is_empty());
        Self::bare().folders(folders).crds(crds::current())
    }
}

impl Options {
    /// No CRDs.
    pub fn bare() -> Self {
        Self { folders: Vec::new(), crds: Vec::new(), audit_level_of_writes: "Request" }
    }

    /// A management cluster from before Cluster API 1.11.
    pub fn v1beta1() -> Self {
        Self::bare().crds(crds::v1beta1())
    }

    /// Adds folders or files of CRDs. They win over the CRDs that are given as values.
    pub fn folders(mut self, folders: impl IntoIterator<Item = PathBuf>) -> Self {
        self.folders.extend(folders);
        self
    }

    /// Adds CRDs, in place of earlier ones with the same names.
    pub fn crds(mut self, crds: impl IntoIterator<Item = Value>) -> Self {
        for crd in crds {
            self.crds.retain(|earlier| earlier["metadata"]["name"] != crd["metadata"]["name"]);
            self.crds.push(crd);
        }
        self
    }

    /// Keeps request bodies out of the audit log, for large fleets.
    pub fn brief_audit(self) -> Self {
        Self { audit_level_of_writes: "Metadata", ..self }
    }

    /// An empty server, used by no one else until the `Lab` is dropped.
    pub fn lease(self) -> Result<Lab> {
        let idle = {
            let mut idle = IDLE.lock();
            idle.iter().rposition(|prepared| prepared.options == self).map(|index| idle.remove(index))
        };
        // Wiping now, and not on return, leaves time for the last test's requests to finish.
        let prepared = match idle.filter(|prepared| prepared.wipe().is_ok()) {
            Some(prepared) => prepared,
            None => Prepared::start(self)?,
        };
        Lab::new(prepared, AfterUse::Lend)
    }

    /// A new server, which stops when the `Lab` is dropped.
    pub fn fresh(self) -> Result<Lab> {
        Lab::new(Prepared::start(self)?, AfterUse::Stop)
    }
}

struct Prepared {
    server: Server,
    options: Options,
    /// etcd's keys and their revisions before the first test.
    baseline: BTreeMap<String, String>,
}

impl Prepared {
    fn start(options: Options) -> Result<Self> {
        let server = Server::start(options.audit_level_of_writes)?;
        for folder in &options.folders {
            run(server.kubectl()?.args(["create", "--validate=false", "-f"]).arg(folder))?;
        }
        server.install(&options.crds)?;
        Ok(Self { baseline: stored_keys(&server)?, server, options })
    }

    /// Deletes straight from etcd, which no finalizer or webhook can delay. Fails if the baseline itself changed.
    fn wipe(&self) -> Result<()> {
        let (api, keys) = (&self.server.api, stored_keys(&self.server)?);
        ensure!(api.is_ready(), "the API server is down");
        ensure!(self.baseline.iter().all(|(key, revision)| keys.get(key) == Some(revision)), "the baseline changed");
        let added = keys.keys().filter(|key| !self.baseline.contains_key(*key));
        let (crds, objects): (Vec<_>, Vec<_>) = added.partition(|key| key.starts_with(CRD_KEYS));
        self.server.etcd.lock().delete(&objects)?;
        for name in crds.iter().map(|key| &key[CRD_KEYS.len()..]) {
            api.delete("CustomResourceDefinition", name)?;
            wait_until("a CRD is gone", || api.find("CustomResourceDefinition", name).map(|crd| crd.is_none()))?;
        }
        api.discover()
    }
}

fn stored_keys(server: &Server) -> Result<BTreeMap<String, String>> {
    let mut keys = server.etcd.lock().keys()?;
    keys.retain(|key, _| !HOUSEKEEPING.iter().any(|prefix| key.starts_with(prefix)));
    Ok(keys)
}

impl Server {
    /// Creates the CRDs that are not there yet, and waits until every CRD is served.
    pub fn install(&self, crds: &[Value]) -> Result<()> {
        for crd in crds {
            match self.api.create(crd) {
                Err(error) if ApiError::code_of(&error) != Some(409) => return Err(error),
                _ => {}
            }
        }
        for crd in self.api.list("CustomResourceDefinition")? {
            let spec = &crd["spec"];
            let kind = format!("{}.{}", text(&spec["names"]["kind"]), text(&spec["group"]));
            if items(&spec["versions"]).iter().any(|version| version["served"] == true) {
                wait_until(&format!("{kind} is served"), || self.api.list(&kind).map(|_| true))?;
            }
        }
        Ok(())
    }
}

enum AfterUse {
    Lend,
    Stop,
}

/// A real etcd and kube-apiserver with CRDs, the namespaces `eksa-system` and `plumbline-system`, and no controllers.
pub struct Lab {
    /// Taken only on drop.
    prepared: Option<Prepared>,
    after_use: AfterUse,
}

impl Lab {
    /// An empty server with the default CRDs.
    pub fn lease() -> Result<Self> {
        Options::default().lease()
    }

    fn new(prepared: Prepared, after_use: AfterUse) -> Result<Self> {
        prepared.server.api.create_namespace(CLUSTERS_NAMESPACE)?;
        prepared.server.api.create_namespace(RECORDS_NAMESPACE)?;
        Ok(Self { prepared: Some(prepared), after_use })
    }
}

impl Deref for Lab {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.prepared.as_ref().expect("a lab has its server until it is dropped").server
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if let AfterUse::Lend = self.after_use {
            let mut idle = IDLE.lock();
            idle.extend(self.prepared.take());
            if idle.len() > MOST_IDLE {
                idle.remove(0);
            }
        }
    }
}
