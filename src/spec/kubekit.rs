//! KubeKit's `cluster.yaml` for vSphere, versions 1.0 and 1.1: read, merged with its default pool, and checked.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::yaml::Document;
use crate::model::{Labels, Problem};

pub const CREDENTIALS_ANNOTATION: &str = "plumbline.dev/credentials";
const DEFAULT_CREDENTIALS: &str = "kubekit-vsphere";
const MASTER_LABEL: &str = "node-role.kubernetes.io/master";
const PLACEHOLDER: &str = "# Required value";
const PLATFORM: &str = "/platforms/vsphere";
/// The state has to fit a Secret, and the base of every VM an annotation.
pub const MAX_VMS: usize = 1000;

/// A KubeKit `cluster.yaml`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KubeKitFile {
    /// `1.0` or `1.1`. In 1.0 the pools `master` and `worker` have other resource addresses.
    pub version: String,
    pub kind: String,
    pub name: String,
    #[serde(default)]
    pub metadata: KubeKitMetadata,
    pub platforms: KubeKitPlatforms,
    /// Written by KubeKit; not used.
    #[serde(default)]
    pub state: Value,
    /// Not used.
    #[serde(default)]
    pub config: Value,
    /// Not used.
    #[serde(default)]
    pub resources: Value,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KubeKitMetadata {
    pub labels: Labels,
    pub annotations: Labels,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KubeKitPlatforms {
    pub vsphere: KubeKitVsphere,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KubeKitVsphere {
    pub datacenter: String,
    pub datastore: String,
    pub resource_pool: String,
    pub vsphere_net: String,
    pub folder: String,
    pub domain: String,
    pub dns_servers: TextList,
    pub public_key: String,
    pub kube_api_ssl_port: u16,
    pub kube_virtual_ip_api: String,
    pub kube_vip_api_ssl_port: u16,
    /// Gives a pool each value that it leaves absent, 0, false or empty, except `count`.
    pub default_node_pool: NodePoolSpec,
    pub node_pools: BTreeMap<String, NodePoolSpec>,

    // Accepted, and no part of a VM.
    pub username: String,
    pub disable_master_ha: bool,
    pub kube_virtual_ip_shortname: String,
    pub public_virtual_ip: String,
    pub public_virtual_ip_ssl_port: String,
    pub public_apiserver_dns_name: String,
    pub private_apiserver_dns_name: String,
    pub dns_search: TextList,
    pub time_servers: TextList,
    pub private_key: String,
    pub private_key_file: String,
    pub public_key_file: String,

    // Refused, with a better message than an unknown field gets.
    pub vsphere_username: Option<String>,
    pub vsphere_password: Option<String>,
    pub vsphere_server: Option<String>,
}

/// A list, or its entries joined by commas.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum TextList {
    List(Vec<String>),
    Joined(String),
}

impl Default for TextList {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

impl TextList {
    pub fn entries(&self) -> Vec<&str> {
        let all: Vec<_> = match self {
            Self::List(entries) => entries.iter().map(String::as_str).collect(),
            Self::Joined(text) => text.split(',').collect(),
        };
        all.into_iter().map(str::trim).filter(|entry| !entry.is_empty()).collect()
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodePoolSpec {
    pub count: Option<u16>,
    pub template_name: String,
    pub cpus: u32,
    /// In MB.
    pub memory: u32,
    /// In GB.
    pub root_vol_size: u32,
    pub linked_clone: bool,
    pub kubelet_node_labels: TextList,
    pub kubelet_node_taints: TextList,
    /// One entry for each VM, in order. A VM without one uses DHCP.
    pub address_pool: Vec<StaticAddress>,
    /// In bits.
    pub ip_netmask: String,
    pub ip_gateway: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StaticAddress {
    pub ip: String,
    pub hostname: String,
}

/// A `cluster.yaml` that has passed its checks.
#[derive(Debug)]
pub struct KubeKitCluster {
    pub name: String,
    /// The name of the Secret with the vCenter login.
    pub credentials: String,
    pub platform: KubeKitVsphere,
    /// In order of key.
    pub pools: Vec<KubeKitPool>,
    pub warnings: Vec<Problem>,
}

/// A pool with the defaults merged in.
#[derive(Debug)]
pub struct KubeKitPool {
    pub key: String,
    /// The key, with the `dumb-` of version 1.0.
    pub name: String,
    /// A VM's generated name, less its number.
    pub prefix: String,
    pub spec: NodePoolSpec,
}

/// How KubeKit turns a name into part of a host name or resource address.
pub fn dashed(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

impl KubeKitPool {
    pub fn resource(&self) -> String {
        dashed(&self.name)
    }

    pub fn count(&self) -> usize {
        self.spec.count.unwrap_or(0).into()
    }

    pub fn hostname(&self, index: usize) -> String {
        match self.spec.address_pool.get(index) {
            Some(address) if !address.hostname.is_empty() => address.hostname.clone(),
            _ => format!("{}{:02}", self.prefix, index + 1),
        }
    }

    /// Empty for DHCP.
    pub fn ip(&self, index: usize) -> &str {
        self.spec.address_pool.get(index).map_or("", |address| &address.ip)
    }

    pub fn netmask(&self) -> Option<u8> {
        self.spec.ip_netmask.parse().ok().filter(|bits| (1..=32).contains(bits))
    }

    /// The pool's own `field`, or the default pool's where that is the one in force.
    fn pointer(&self, document: &Document, field: &str) -> String {
        let own = format!("{PLATFORM}/node_pools/{}/{field}", self.key);
        let default = format!("{PLATFORM}/default_node_pool/{field}");
        if document.root().at(&own).is_none() && document.root().at(&default).is_some() { default } else { own }
    }
}

impl NodePoolSpec {
    fn merged(&self, default: &Self) -> Self {
        fn or<T: Clone + Default + PartialEq>(own: &T, default: &T) -> T {
            if *own == T::default() { default.clone() } else { own.clone() }
        }
        let list = |own: &TextList, default: &TextList| if own.entries().is_empty() { default } else { own }.clone();
        let addresses = if self.address_pool.is_empty() { default } else { self };
        Self {
            count: self.count,
            template_name: or(&self.template_name, &default.template_name),
            cpus: or(&self.cpus, &default.cpus),
            memory: or(&self.memory, &default.memory),
            root_vol_size: or(&self.root_vol_size, &default.root_vol_size),
            linked_clone: self.linked_clone || default.linked_clone,
            kubelet_node_labels: list(&self.kubelet_node_labels, &default.kubelet_node_labels),
            kubelet_node_taints: list(&self.kubelet_node_taints, &default.kubelet_node_taints),
            address_pool: addresses.address_pool.iter().take(self.count.unwrap_or(0).into()).cloned().collect(),
            ip_netmask: or(&self.ip_netmask, &default.ip_netmask),
            ip_gateway: or(&self.ip_gateway, &default.ip_gateway),
        }
    }
}

impl KubeKitCluster {
    pub fn read(document: &Document) -> Result<Self, Vec<Problem>> {
        let KubeKitFile { version, name, metadata, platforms, .. } = document.read()?;
        let platform = platforms.vsphere;
        let size = platform.node_pools.values().map(|pool| usize::from(pool.count.unwrap_or(0)).max(1)).sum::<usize>();
        if size > MAX_VMS {
            let message = format!("a cluster may have at most {MAX_VMS} VMs");
            return Err(vec![document.problem_at(&format!("{PLATFORM}/node_pools"), message)]);
        }
        let pool = |(key, spec): (&String, &NodePoolSpec)| KubeKitPool {
            key: key.clone(),
            name: if version == "1.0" && matches!(key.as_str(), "master" | "worker") {
                format!("dumb-{key}")
            } else {
                key.clone()
            },
            prefix: format!("{}-{}-", dashed(&name), dashed(key)),
            spec: spec.merged(&platform.default_node_pool),
        };
        let pools = platform.node_pools.iter().map(pool).collect();
        let credentials = metadata.annotations.get(CREDENTIALS_ANNOTATION).map_or(DEFAULT_CREDENTIALS, String::as_str);
        let cluster = Self { name, credentials: credentials.into(), platform, pools, warnings: Vec::new() };

        let mut check = Check { document, problems: Vec::new() };
        if !matches!(version.as_str(), "1.0" | "1.1") {
            check.error("/version", "version must be \"1.0\" or \"1.1\"");
        }
        check.identity(&cluster);
        check.platform(&cluster);
        check.secrets(&cluster.platform);
        cluster.pools.iter().for_each(|pool| check.pool(pool, &cluster.platform));
        check.clashes(&cluster.pools);
        let mut problems = check.problems;
        problems.sort();
        problems.dedup();
        if problems.iter().any(Problem::is_error) { Err(problems) } else { Ok(Self { warnings: problems, ..cluster }) }
    }

    /// The pool with the master label, else the one named `master`. Of several with the label, `master` or the first.
    pub fn master_pool(&self) -> Option<&KubeKitPool> {
        let is_master = |label: &&str| matches!(label.strip_prefix(MASTER_LABEL), Some("=\"\"" | "=" | ""));
        let rank = |pool: &&KubeKitPool| {
            (!pool.spec.kubelet_node_labels.entries().iter().any(is_master), pool.key != "master")
        };
        self.pools.iter().min_by_key(rank).filter(|pool| rank(pool) != (true, true))
    }
}

struct Check<'a> {
    document: &'a Document,
    problems: Vec<Problem>,
}

fn is_name(name: &str) -> bool {
    let allowed = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
    allowed && !name.is_empty() && name.trim_matches(['_', '.', '-']) == name
}

impl Check<'_> {
    fn error(&mut self, pointer: &str, message: impl Into<String>) {
        self.problems.push(self.document.problem_at(pointer, message));
    }

    fn warn(&mut self, pointer: &str, message: impl Into<String>) {
        self.problems.push(self.document.problem_at(pointer, message).into_warning());
    }

    fn identity(&mut self, cluster: &KubeKitCluster) {
        if !is_name(&cluster.name) || cluster.name.len() > 63 {
            self.error("/name", "name must be up to 63 letters and digits, with `-`, `_` or `.` between them");
        }
        let secret = &cluster.credentials;
        if !is_name(secret) || secret.contains(|letter: char| letter == '_' || letter.is_uppercase()) {
            let message = format!("{CREDENTIALS_ANNOTATION} must be the name of a Secret in plumbline's namespace");
            self.error("/metadata/annotations/plumbline.dev~1credentials", message);
        }
    }

    fn platform(&mut self, cluster: &KubeKitCluster) {
        let platform = &cluster.platform;
        for (field, value, required) in [
            ("datacenter", &platform.datacenter, true),
            ("datastore", &platform.datastore, true),
            ("resource_pool", &platform.resource_pool, true),
            ("vsphere_net", &platform.vsphere_net, true),
            ("folder", &platform.folder, false),
        ] {
            if value.starts_with(PLACEHOLDER) {
                self.error(&format!("{PLATFORM}/{field}"), format!("{field} still has KubeKit's placeholder"));
            } else if required && value.is_empty() {
                self.error(&format!("{PLATFORM}/{field}"), format!("{field} is required"));
            }
        }
        let pools = format!("{PLATFORM}/node_pools");
        if cluster.pools.iter().all(|pool| pool.count() == 0) {
            self.error(&pools, "node_pools has no VM; only the decommission annotation destroys a cluster");
        } else if platform.kube_virtual_ip_api.is_empty() && cluster.master_pool().is_none_or(|pool| pool.count() == 0)
        {
            let message = format!("no master VM: name a pool `master`, or give one the label {MASTER_LABEL}=\"\"");
            self.error(&pools, message);
        }
    }

    fn secrets(&mut self, platform: &KubeKitVsphere) {
        let at = |field: &str| format!("{PLATFORM}/{field}");
        for (field, value) in [
            ("vsphere_username", &platform.vsphere_username),
            ("vsphere_password", &platform.vsphere_password),
            ("vsphere_server", &platform.vsphere_server),
        ] {
            if value.is_some() {
                let message = format!("{field} belongs in the Secret that {CREDENTIALS_ANNOTATION} names, not here");
                self.error(&at(field), message);
            }
        }
        let has_key = !platform.public_key.trim().is_empty();
        if !has_key && !platform.public_key_file.is_empty() {
            self.error(&at("public_key_file"), "public_key_file is never read: put the key itself in public_key");
        } else if !has_key {
            self.warn(&at("public_key"), "public_key is empty, so the VMs get no SSH key");
        }
        if !platform.private_key.is_empty() {
            self.warn(&at("private_key"), "private_key is not used, and is not safe in git: remove it");
        }
        if self.document.root().at("/state/vsphere/data").is_some_and(|data| data.entries().next().is_some()) {
            self.warn("/state/vsphere/data", "state is not used, and KubeKit saves the vCenter password in it");
        }
    }

    fn pool(&mut self, pool: &KubeKitPool, platform: &KubeKitVsphere) {
        let (document, key, spec) = (self.document, &pool.key, &pool.spec);
        let own = format!("{PLATFORM}/node_pools/{key}");
        if !is_name(key) || !key.starts_with(|first: char| first.is_ascii_alphabetic()) {
            self.error(&own, "a pool's name must start with a letter, and have only letters, digits, `-`, `_` and `.`");
            return;
        }
        if spec.count.is_none() {
            self.warn(&own, format!("pool {key} has no count, so it has no VM: count is never inherited"));
        }
        for (field, missing) in [
            ("template_name", spec.template_name.is_empty()),
            ("cpus", spec.cpus == 0),
            ("memory", spec.memory == 0),
            ("root_vol_size", spec.root_vol_size == 0),
        ] {
            if missing {
                self.error(&own, format!("pool {key} needs {field}, of its own or from default_node_pool"));
            }
        }
        let linked = format!("{own}/linked_clone");
        let unlinked = platform.node_pools.get(key).is_some_and(|own| !own.linked_clone);
        if spec.linked_clone && unlinked && document.root().at(&linked).is_some() {
            self.warn(&linked, "linked_clone: false does not override the default pool's true");
        }
        if !spec.ip_netmask.is_empty() && pool.netmask().is_none() {
            self.error(&pool.pointer(document, "ip_netmask"), "ip_netmask must be a number of bits, from 1 to 32");
        } else if pool.netmask().is_none() && spec.address_pool.iter().any(|address| !address.ip.is_empty()) {
            self.warn(&own, format!("pool {key} has static addresses and no ip_netmask"));
        }
        if !spec.ip_gateway.is_empty() && spec.ip_gateway.parse::<Ipv4Addr>().is_err() {
            self.error(&pool.pointer(document, "ip_gateway"), "ip_gateway must be an IPv4 address");
        }
        let addresses = pool.pointer(document, "address_pool");
        for (index, address) in spec.address_pool.iter().enumerate() {
            if address.ip.parse::<Ipv4Addr>().is_err() {
                self.error(&format!("{addresses}/{index}/ip"), "ip must be an IPv4 address");
            }
        }
        if (1..pool.count()).contains(&spec.address_pool.len()) {
            self.warn(&addresses, format!("pool {key} has fewer addresses than VMs; the rest use DHCP"));
        }
    }

    fn clashes(&mut self, pools: &[KubeKitPool]) {
        let mut taken = HashMap::new();
        for pool in pools {
            let own = format!("{PLATFORM}/node_pools/{}", pool.key);
            let addresses = pool.pointer(self.document, "address_pool");
            let of_vm = |index| {
                let place = format!("{addresses}/{index}");
                [("VM name", pool.hostname(index), place.clone()), ("ip", pool.ip(index).to_owned(), place)]
            };
            let claims = [("resource address", pool.resource(), own)].into_iter();
            for (what, value, place) in claims.chain((0..pool.count()).flat_map(of_vm)) {
                if let Some(other) = taken.insert((what, value.clone()), &pool.key).filter(|_| !value.is_empty()) {
                    let message = format!("pool {} uses the {what} {value}, which pool {other} has already", pool.key);
                    self.error(&place, message);
                }
            }
        }
    }
}
