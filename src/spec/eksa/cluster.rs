//! The `spec` of an EKS Anywhere `Cluster`, as the user wrote it.
//!
//! Every field may be absent here, so that `validate` can name all that are missing in one pass. Defaults are methods
//! and never stored: what is serialized is what git says.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::units::IntOrString;
use crate::model::Labels;

spec_structs! {
    pub struct ClusterSpec {
        /// A minor version such as "1.33". A Release, or else the Bundles, says what it means.
        pub kubernetes_version: String,
        /// The EKS Anywhere release whose Bundles give the versions, where no Release does.
        pub eksa_version: String,
        pub bundles_ref: Option<BundlesRef>,
        pub datacenter_ref: Reference,
        pub management_cluster: ManagementCluster,
        pub cluster_network: ClusterNetwork,
        pub control_plane_configuration: ControlPlane,
        pub worker_node_group_configurations: Vec<WorkerGroup>,
        pub external_etcd_configuration: Option<ExternalEtcd>,
        /// An OIDCConfig, an AWSIamConfig, or one of each.
        pub identity_provider_refs: Vec<Reference>,
        pub pod_iam_config: Option<PodIam>,
        pub proxy_configuration: Option<Proxy>,
        pub registry_mirror_configuration: Option<RegistryMirror>,
        /// Can be added to a running cluster only.
        pub etcd_encryption: Option<Vec<EtcdEncryption>>,
        pub machine_health_check: HealthCheck,
        /// Accepted, without effect.
        pub git_ops_ref: Option<Reference>,
        /// Accepted, without effect.
        pub packages: Option<Map<String, Value>>,
        /// Accepted, without effect.
        pub license_token: String,
    }

    pub struct Reference {
        pub kind: String,
        pub name: String,
    }

    pub struct BundlesRef {
        pub api_version: String,
        pub name: String,
        pub namespace: String,
    }

    pub struct ManagementCluster {
        pub name: String,
    }

    pub struct ClusterNetwork {
        pub pods: CidrBlocks,
        pub services: CidrBlocks,
        pub nodes: Nodes,
        pub dns: Dns,
        /// Accepted, without effect: a ClusterResourceSet or HelmChartProxy installs the CNI.
        pub cni: String,
        /// Accepted, without effect: a ClusterResourceSet or HelmChartProxy installs the CNI.
        pub cni_config: Option<CniConfig>,
    }

    pub struct CidrBlocks {
        /// Exactly one.
        pub cidr_blocks: Vec<String>,
    }

    pub struct Nodes {
        pub cidr_mask_size: Option<u8>,
    }

    pub struct Dns {
        pub resolv_conf: Option<ResolvConf>,
    }

    pub struct ResolvConf {
        pub path: String,
    }

    pub struct CniConfig {
        pub cilium: Option<Map<String, Value>>,
        pub kindnetd: Option<Map<String, Value>>,
    }

    pub struct ControlPlane {
        /// Odd, unless etcd is external.
        pub count: u32,
        pub endpoint: Endpoint,
        pub machine_group_ref: Reference,
        /// Absent: the usual control-plane taint. Empty: none.
        pub taints: Option<Vec<Taint>>,
        pub labels: Labels,
        pub cert_sans: Vec<String>,
        pub api_server_extra_args: BTreeMap<String, String>,
        pub kubelet_configuration: Option<Map<String, Value>>,
        pub audit_policy_content: String,
        pub skip_admission_for_system_resources: bool,
        pub upgrade_rollout_strategy: Option<ControlPlaneRollout>,
        pub machine_health_check: HealthCheck,
        /// Accepted, without effect.
        pub skip_load_balancer_deployment: bool,
    }

    pub struct Endpoint {
        /// An unused IP address, which kube-vip announces.
        pub host: String,
    }

    pub struct WorkerGroup {
        /// The first group's defaults to `md-0`.
        pub name: String,
        pub count: Option<u32>,
        pub autoscaling_configuration: Option<Autoscaling>,
        pub machine_group_ref: Reference,
        pub taints: Vec<Taint>,
        pub labels: Labels,
        pub kubelet_configuration: Option<Map<String, Value>>,
        /// Defaults to the cluster's, and may be up to two minor versions older.
        pub kubernetes_version: String,
        pub upgrade_rollout_strategy: Option<WorkerRollout>,
        pub machine_health_check: HealthCheck,
        /// vSphere only: at most one of the datacenter's failure domains.
        pub failure_domains: Vec<String>,
    }

    pub struct Autoscaling {
        pub min_count: u32,
        pub max_count: u32,
    }

    pub struct Taint {
        pub key: String,
        pub value: String,
        /// NoSchedule, PreferNoSchedule or NoExecute.
        pub effect: String,
        pub time_added: String,
    }

    pub struct ControlPlaneRollout {
        pub r#type: RolloutType,
        pub rolling_update: Option<ControlPlaneRollingUpdate>,
    }

    pub struct ControlPlaneRollingUpdate {
        /// 0 or 1.
        pub max_surge: u32,
    }

    pub struct WorkerRollout {
        pub r#type: RolloutType,
        pub rolling_update: Option<WorkerRollingUpdate>,
    }

    pub struct WorkerRollingUpdate {
        pub max_surge: u32,
        pub max_unavailable: u32,
    }

    pub struct HealthCheck {
        pub node_startup_timeout: String,
        pub unhealthy_machine_timeout: String,
        /// A number of machines, or a percentage.
        pub max_unhealthy: Option<IntOrString>,
    }

    pub struct ExternalEtcd {
        /// Odd.
        pub count: u32,
        pub machine_group_ref: Reference,
    }

    pub struct PodIam {
        pub service_account_issuer: String,
    }

    pub struct Proxy {
        pub http_proxy: String,
        pub https_proxy: String,
        pub no_proxy: Vec<String>,
    }

    pub struct RegistryMirror {
        pub endpoint: String,
        /// Defaults to 443.
        pub port: String,
        /// With none, the mirror stands in for public.ecr.aws.
        pub oci_namespaces: Vec<OciNamespace>,
        pub ca_cert_content: String,
        /// Log in with the Secret `registry-credentials`.
        pub authenticate: bool,
        pub insecure_skip_verify: bool,
    }

    pub struct OciNamespace {
        pub registry: String,
        pub namespace: String,
    }

    pub struct EtcdEncryption {
        pub providers: Vec<EncryptionProvider>,
        pub resources: Vec<String>,
    }

    pub struct EncryptionProvider {
        pub kms: Kms,
    }

    pub struct Kms {
        pub name: String,
        pub socket_listen_address: String,
        /// Defaults to 1000.
        pub cachesize: Option<i32>,
        /// Defaults to 3s.
        pub timeout: String,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutType {
    #[default]
    RollingUpdate,
    /// vSphere with stacked etcd only; needs EKS Anywhere's in-place upgrade controllers.
    InPlace,
}

impl ClusterSpec {
    /// Each worker group with its name.
    pub fn groups(&self) -> impl Iterator<Item = (&str, &WorkerGroup)> {
        self.worker_node_group_configurations.iter().enumerate().map(|(index, group)| match group.name.as_str() {
            "" if index == 0 => ("md-0", group),
            name => (name, group),
        })
    }

    /// The `kubernetesVersion` that applies to `group`.
    pub fn minor_of<'a>(&'a self, group: &'a WorkerGroup) -> &'a str {
        or(&group.kubernetes_version, &self.kubernetes_version)
    }

    pub fn endpoint(&self) -> &str {
        &self.control_plane_configuration.endpoint.host
    }

    pub fn resolv_conf(&self) -> &str {
        self.cluster_network.dns.resolv_conf.as_ref().map_or("", |file| &file.path)
    }

    pub fn identity_provider(&self, kind: &str) -> Option<&Reference> {
        self.identity_provider_refs.iter().find(|reference| reference.kind == kind)
    }
}

impl WorkerGroup {
    pub fn count(&self) -> u32 {
        self.count.or(self.autoscaling_configuration.as_ref().map(|bounds| bounds.min_count)).unwrap_or(1)
    }
}

impl RegistryMirror {
    pub fn port(&self) -> &str {
        or(&self.port, "443")
    }
}

/// `given`, unless it was left out.
pub fn or<'a>(given: &'a str, default: &'a str) -> &'a str {
    if given.is_empty() { default } else { given }
}
