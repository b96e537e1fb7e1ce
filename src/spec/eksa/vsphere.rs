//! `VSphereDatacenterConfig` and `VSphereMachineConfig`.

use super::check::At;
use super::host::{bare_ssh_key, check_users, first_user};
use super::{CAPI_ADDONS, ClusterSpec, Host, HostOs, Names, OsFamily, Provider, Role, User, or};
use crate::kinds::CAPI_INFRASTRUCTURE;
use crate::model::ObjectKey;
use crate::spec::suggestion;

const BOTTLEROCKET_USER: &str = "ec2-user";
const LEAST_MEMORY_MIB: u32 = 2048;

spec_structs! {
    pub struct VSphereDatacenter {
        /// vCenter's host name or address.
        pub server: String,
        pub datacenter: String,
        /// A path, or a name under `/<datacenter>/network`.
        pub network: String,
        pub thumbprint: String,
        pub insecure: bool,
        pub failure_domains: Vec<VSphereFailureDomain>,
    }

    pub struct VSphereFailureDomain {
        pub name: String,
        pub compute_cluster: String,
        pub resource_pool: String,
        pub datastore: String,
        pub folder: String,
        /// A full path.
        pub network: String,
    }

    pub struct VSphereMachine {
        /// Defaults to bottlerocket.
        pub os_family: Option<OsFamily>,
        /// Defaults to 2.
        #[serde(rename = "numCPUs")]
        pub num_cpus: u16,
        /// Defaults to 8192; at least 2048.
        #[serde(rename = "memoryMiB")]
        pub memory_mib: u32,
        /// Defaults to the template's size.
        #[serde(rename = "diskGiB")]
        pub disk_gib: u32,
        /// fullClone or linkedClone.
        pub clone_mode: String,
        pub template: String,
        /// A path, or a name under `/<datacenter>/datastore`.
        pub datastore: String,
        /// A path, or a name under `/<datacenter>/vm`.
        pub folder: String,
        pub resource_pool: String,
        pub storage_policy_name: String,
        /// Tag ids.
        pub tags: Vec<String>,
        /// Workers only: one or two networks, in place of the datacenter's.
        pub networks: Vec<String>,
        pub users: Vec<User>,
        #[serde(rename = "hostOSConfiguration")]
        pub host_os_configuration: Option<HostOs>,
    }
}

pub struct VSphere;

impl VSphere {
    pub fn credentials_copy(names: Names) -> ObjectKey {
        names.key("", "Secret", "vsphere-credentials")
    }

    /// The cloud controller's ClusterResourceSet, service account, credentials and other manifests.
    pub fn cloud_controller_objects(names: Names) -> [ObjectKey; 4] {
        [
            names.key(CAPI_ADDONS, "ClusterResourceSet", "cpi"),
            names.key("", "Secret", "cloud-controller-manager"),
            names.key("", "Secret", "cloud-provider-vsphere-credentials"),
            names.key("", "ConfigMap", "cpi-manifests"),
        ]
    }

    /// A failure domain's VSphereFailureDomain and VSphereDeploymentZone, which have no namespace.
    pub fn failure_domain_objects(names: Names, cluster: &ClusterSpec, domain: &str) -> [ObjectKey; 2] {
        let name = format!("{}-{}-{domain}", names.cluster, cluster.datacenter_ref.name);
        ["VSphereFailureDomain", "VSphereDeploymentZone"]
            .map(|kind| ObjectKey::new(CAPI_INFRASTRUCTURE, kind, "", &name))
    }
}

impl Provider for VSphere {
    const NAME: &'static str = "vsphere";
    const DATACENTER_KIND: &'static str = "VSphereDatacenterConfig";
    const MACHINE_CONFIG_KIND: &'static str = "VSphereMachineConfig";
    const CLUSTER_KIND: &'static str = "VSphereCluster";
    const TEMPLATE_KIND: &'static str = "VSphereMachineTemplate";
    const UPGRADES_IN_PLACE: bool = true;

    type Datacenter = VSphereDatacenter;
    type Machine = VSphereMachine;

    fn credentials(_: &VSphereDatacenter) -> &str {
        "vsphere-credentials"
    }

    fn api_host(datacenter: &VSphereDatacenter) -> &str {
        &datacenter.server
    }

    fn host(machine: &VSphereMachine) -> Host<'_> {
        let os = machine.os_family.unwrap_or(OsFamily::Bottlerocket);
        let (user, key) = first_user(&machine.users);
        Host {
            os,
            user: or(user, if os == OsFamily::Bottlerocket { BOTTLEROCKET_USER } else { "capv" }),
            ssh_key: bare_ssh_key(key).unwrap_or_default(),
            settings: machine.host_os_configuration.as_ref(),
        }
    }

    fn own_objects(names: Names, cluster: &ClusterSpec, datacenter: &VSphereDatacenter) -> Vec<ObjectKey> {
        let domains = datacenter.failure_domains.iter();
        let domains = domains.flat_map(|domain| Self::failure_domain_objects(names, cluster, &domain.name));
        Self::cloud_controller_objects(names)
            .into_iter()
            .chain([Self::credentials_copy(names)])
            .chain(domains)
            .collect()
    }

    fn check_datacenter(datacenter: &VSphereDatacenter, at: At, cluster: &ClusterSpec, at_cluster: At) {
        at.field("server").host(&datacenter.server);
        let networks = datacenter.folder("network");
        let check_network = |path: &str, at: At| {
            if at.required(path) && !datacenter.datacenter.is_empty() {
                at.must(path.starts_with(&networks), format_args!("must be a path under {networks}"));
            }
        };
        at.field("datacenter").required(&datacenter.datacenter);
        check_network(&datacenter.path("network", &datacenter.network), at.field("network"));
        at.field("thumbprint").no_effect(datacenter.insecure && !datacenter.thumbprint.is_empty(), "insecure is true");

        let flags = &cluster.control_plane_configuration.api_server_extra_args;
        at_cluster.field("controlPlaneConfiguration.apiServerExtraArgs.tls-cipher-suites").no_effect(
            flags.contains_key("tls-cipher-suites"),
            "on vSphere the cipher suite is fixed; use a ClusterPatch",
        );

        let domains = || datacenter.failure_domains.iter().map(|domain| domain.name.as_str());
        at.unique("failureDomains", domains());
        at.each("failureDomains", &datacenter.failure_domains, |domain, at| {
            at.field("name").name(&domain.name);
            at.field("computeCluster").required(&domain.compute_cluster);
            at.field("resourcePool").required(&domain.resource_pool);
            at.field("datastore").required(&domain.datastore);
            at.field("folder").required(&domain.folder);
            check_network(&domain.network, at.field("network"));
        });
        at_cluster.each("workerNodeGroupConfigurations", cluster.groups(), |(_, group), at| {
            at.field("failureDomains").must(group.failure_domains.len() <= 1, "may have only one entry");
            at.each("failureDomains", &group.failure_domains, |name, at| {
                if !domains().any(|known| known == name) {
                    at.error(format_args!("names no failure domain of the datacenter{}", suggestion(name, domains())));
                }
            });
        });
    }

    fn check_machine(machine: &VSphereMachine, role: Role, _: &str, at: At) {
        at.field("template").required(&machine.template);
        at.field("datastore").required(&machine.datastore);
        at.field("resourcePool").required(&machine.resource_pool);
        if !machine.clone_mode.is_empty() {
            at.field("cloneMode").one_of(&machine.clone_mode, &["fullClone", "linkedClone"]);
        }
        if (1..LEAST_MEMORY_MIB).contains(&machine.memory_mib) {
            at.field("memoryMiB").warn(format_args!("is raised to {LEAST_MEMORY_MIB}"));
        }
        at.field("networks").must(machine.networks.len() <= 2, "may have at most two entries");
        at.field("networks").no_effect(
            !machine.networks.is_empty() && role != Role::Worker,
            "control-plane and etcd machines use the datacenter's network",
        );
        for (field, entries) in [("networks", &machine.networks), ("tags", &machine.tags)] {
            at.each(field, entries, |entry, at| {
                at.required(entry);
            });
        }
        check_users(&machine.users, at, |key, at| {
            at.must(bare_ssh_key(key).is_some(), "must be an SSH public key, such as `ssh-ed25519 AAAA...`");
        });
        let host = Self::host(machine);
        let has_user = !host.is_bottlerocket() || host.user == BOTTLEROCKET_USER;
        at.field("users").must(has_user, format_args!("must start with {BOTTLEROCKET_USER} on Bottlerocket"));
        if let Some(settings) = host.settings {
            settings.check(host.os, at.field("hostOSConfiguration"));
        }
    }
}

impl VSphereDatacenter {
    fn folder(&self, kind: &str) -> String {
        format!("/{}/{kind}/", self.datacenter.trim_start_matches('/'))
    }

    /// The inventory path of `given`, which may be relative to the datacenter's folder of that `kind`.
    pub fn path(&self, kind: &str, given: &str) -> String {
        if given.is_empty() || given.starts_with('/') { given.into() } else { self.folder(kind) + given }
    }

    pub fn thumbprint(&self) -> &str {
        if self.insecure { "" } else { &self.thumbprint }
    }
}

impl VSphereMachine {
    pub fn cpus(&self) -> u16 {
        if self.num_cpus == 0 { 2 } else { self.num_cpus }
    }

    pub fn memory_mib(&self) -> u32 {
        if self.memory_mib == 0 { 8192 } else { self.memory_mib.max(LEAST_MEMORY_MIB) }
    }
}
