//! The operating system of a machine: what every provider's machine config says about it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::check::At;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OsFamily {
    Bottlerocket,
    Ubuntu,
    Redhat,
}

type Settings = BTreeMap<String, String>;

spec_structs! {
    pub struct User {
        pub name: String,
        pub ssh_authorized_keys: Vec<String>,
    }

    pub struct HostOs {
        pub ntp_configuration: Option<Ntp>,
        /// Bottlerocket only.
        pub cert_bundles: Vec<CertBundle>,
        pub bottlerocket_configuration: Option<Bottlerocket>,
    }

    pub struct Ntp {
        pub servers: Vec<String>,
    }

    pub struct CertBundle {
        pub name: String,
        pub data: String,
    }

    pub struct Bottlerocket {
        /// Not used where the machine's group has a `kubeletConfiguration`.
        pub kubernetes: Option<BottlerocketKubelet>,
        pub kernel: Kernel,
        pub boot: Boot,
    }

    pub struct Kernel {
        pub sysctl_settings: Settings,
    }

    pub struct Boot {
        pub boot_kernel_parameters: BTreeMap<String, Vec<String>>,
    }

    /// The kubelet settings that Bottlerocket has.
    pub struct BottlerocketKubelet {
        pub allowed_unsafe_sysctls: Vec<String>,
        #[serde(rename = "clusterDNSIPs")]
        pub cluster_dns_ips: Vec<String>,
        pub cluster_domain: String,
        pub container_log_max_files: Option<i64>,
        pub container_log_max_size: String,
        #[serde(rename = "cpuCFSQuota")]
        pub cpu_cfs_quota: Option<bool>,
        pub cpu_manager_policy: String,
        pub cpu_manager_policy_options: Settings,
        pub cpu_manager_reconcile_period: String,
        pub event_burst: Option<i64>,
        #[serde(rename = "eventRecordQPS")]
        pub event_record_qps: Option<i64>,
        pub eviction_hard: Settings,
        pub eviction_max_pod_grace_period: Option<i64>,
        pub eviction_soft: Settings,
        pub eviction_soft_grace_period: Settings,
        #[serde(rename = "imageGCHighThresholdPercent")]
        pub image_gc_high_threshold_percent: Option<i64>,
        #[serde(rename = "imageGCLowThresholdPercent")]
        pub image_gc_low_threshold_percent: Option<i64>,
        #[serde(rename = "kubeAPIBurst")]
        pub kube_api_burst: Option<i64>,
        #[serde(rename = "kubeAPIQPS")]
        pub kube_api_qps: Option<i64>,
        pub kube_reserved: Settings,
        pub max_pods: Option<u32>,
        pub memory_manager_policy: String,
        pub pod_pids_limit: Option<i64>,
        /// Accepted, without effect.
        #[serde(rename = "providerID")]
        pub provider_id: String,
        pub registry_burst: Option<i64>,
        #[serde(rename = "registryPullQPS")]
        pub registry_pull_qps: Option<i64>,
        pub shutdown_grace_period: String,
        pub shutdown_grace_period_critical_pods: String,
        pub system_reserved: Settings,
        pub topology_manager_policy: String,
        pub topology_manager_scope: String,
    }
}

/// What kubeadm's configuration needs to know of a machine config.
pub struct Host<'a> {
    pub os: OsFamily,
    pub user: &'a str,
    pub ssh_key: String,
    pub settings: Option<&'a HostOs>,
}

impl Host<'_> {
    pub fn is_bottlerocket(&self) -> bool {
        self.os == OsFamily::Bottlerocket
    }
}

/// The first user's name and first key: no others reach a machine.
pub fn first_user(users: &[User]) -> (&str, &str) {
    let key = users.first().and_then(|user| user.ssh_authorized_keys.first());
    (users.first().map_or("", |user| &user.name), key.map_or("", |key| key.trim_end_matches(['\r', '\n'])))
}

/// An `authorized_keys` line without its options and comment.
pub fn bare_ssh_key(line: &str) -> Option<String> {
    let words = line.split_whitespace();
    // A key's data starts with the length and name of its type.
    let is_key = |(kind, data): &(&str, &str)| {
        STANDARD.decode(data).is_ok_and(|data| data.get(4..).is_some_and(|rest| rest.starts_with(kind.as_bytes())))
    };
    words.clone().zip(words.skip(1)).find(is_key).map(|(kind, data)| format!("{kind} {data}"))
}

/// `check_key` gets the one key that is used.
pub(super) fn check_users(users: &[User], at: At, check_key: impl Fn(&str, At)) {
    let (name, key) = first_user(users);
    let list = at.field("users");
    let first = list.index(0);
    let keys = first.field("sshAuthorizedKeys");
    let is_login = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    first.field("name").must(is_login, "must be letters, digits, '-', '_' and '.'");
    if keys.index(0).required(key) {
        check_key(key, keys.index(0));
    }
    let more_keys = users.first().is_some_and(|user| user.ssh_authorized_keys.len() > 1);
    keys.index(1).no_effect(more_keys, "only the first key is used; a ClusterPatch can add more");
    list.index(1).no_effect(users.len() > 1, "only the first user is created; a ClusterPatch can add more");
}

impl HostOs {
    pub(super) fn check(&self, os: OsFamily, at: At) {
        if let Some(ntp) = &self.ntp_configuration {
            at.field("ntpConfiguration.servers").must(!ntp.servers.is_empty(), "is required");
            at.each("ntpConfiguration.servers", &ntp.servers, |server, at| {
                let is_address = |c: char| c.is_ascii_alphanumeric() || "-_.:/[]".contains(c);
                at.must(!server.is_empty() && server.chars().all(is_address), "must be a host name or an IP address");
            });
        }
        let needs_bottlerocket = |field, is_given: bool| {
            at.field(field).must(!is_given || os == OsFamily::Bottlerocket, "needs osFamily: bottlerocket")
        };
        needs_bottlerocket("certBundles", !self.cert_bundles.is_empty());
        needs_bottlerocket("bottlerocketConfiguration", self.bottlerocket_configuration.is_some());
        at.each("certBundles", &self.cert_bundles, |bundle, at| {
            at.field("name").required(&bundle.name);
            at.field("name").boot_text(&bundle.name);
            at.field("data").certificates(&bundle.data);
        });
        let Some(bottlerocket) = &self.bottlerocket_configuration else { return };
        let at = at.field("bottlerocketConfiguration");
        at.field("kernel.sysctlSettings")
            .must(!bottlerocket.kernel.sysctl_settings.contains_key(""), "has an empty key");
        let parameters = &bottlerocket.boot.boot_kernel_parameters;
        at.field("boot.bootKernelParameters").must(!parameters.contains_key(""), "has an empty key");
        if let Some(kubelet) = &bottlerocket.kubernetes {
            kubelet.check(at.field("kubernetes"));
        }
    }
}

impl BottlerocketKubelet {
    /// The settings that a `kubeletConfiguration` stands for.
    pub fn of(config: &Map<String, Value>) -> Result<Self, serde_json::Error> {
        let is_setting =
            |(name, value): &(&String, &Value)| *name != "kind" && *name != "apiVersion" && !value.is_null();
        let settings = config.iter().filter(is_setting).map(|(name, value)| (name.clone(), value.clone()));
        serde_json::from_value(Value::Object(settings.collect()))
    }

    pub(super) fn check(&self, at: At) {
        at.each("allowedUnsafeSysctls", &self.allowed_unsafe_sysctls, |name, at| {
            at.required(name);
        });
        at.each("clusterDNSIPs", &self.cluster_dns_ips, |address, at| {
            at.must(address.parse::<IpAddr>().is_ok(), "must be an IP address");
        });
        at.field("cpuManagerReconcilePeriod").duration(&self.cpu_manager_reconcile_period);
        at.field("shutdownGracePeriod").duration(&self.shutdown_grace_period);
        at.field("shutdownGracePeriodCriticalPods").duration(&self.shutdown_grace_period_critical_pods);
        at.field("providerID").no_effect(!self.provider_id.is_empty(), "the cloud controller sets it");
    }
}

/// Refuses each setting of a `kubeletConfiguration` that Bottlerocket cannot take.
pub(super) fn check_bottlerocket_kubelet(config: &Map<String, Value>, at: At) {
    for (name, value) in config {
        match BottlerocketKubelet::of(&Map::from_iter([(name.clone(), value.clone())])) {
            Ok(setting) => setting.check(at),
            Err(error) if error.to_string().starts_with("unknown field") => {
                at.key(name).error("is not among the kubelet settings that Bottlerocket has");
            }
            Err(error) => at.key(name).error(format_args!("does not suit Bottlerocket: {error}")),
        }
    }
}
