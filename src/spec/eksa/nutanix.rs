//! `NutanixDatacenterConfig` and `NutanixMachineConfig`.

use std::net::IpAddr;

use ipnet::{IpAddrRange, IpNet, Ipv4AddrRange, Ipv6AddrRange};

use super::check::At;
use super::host::{check_users, first_user};
use super::{CAPI_ADDONS, ClusterSpec, Host, IntOrString, Names, OsFamily, Provider, Reference, Role, User, or};
use crate::model::ObjectKey;
use crate::spec::suggestion;

/// The cloud controller takes single addresses only, and they must all fit into one ConfigMap.
pub const MAX_EXCLUDED_ADDRESSES: usize = 16_384;

spec_structs! {
    pub struct NutanixDatacenter {
        /// Prism Central's host name or address.
        pub endpoint: String,
        pub port: u16,
        pub insecure: bool,
        pub additional_trust_bundle: String,
        /// Defaults to the Secret `nutanix-credentials`.
        pub credential_ref: Option<Reference>,
        pub failure_domains: Vec<NutanixFailureDomain>,
        /// Addresses, CIDR blocks or ranges `a-b` that never become a node's address.
        #[serde(rename = "ccmExcludeNodeIPs")]
        pub ccm_exclude_node_ips: Vec<String>,
    }

    pub struct NutanixFailureDomain {
        pub name: String,
        pub cluster: Identifier,
        pub subnets: Vec<Identifier>,
        /// The worker groups that are spread over this domain, by the name of the group.
        pub worker_machine_groups: Vec<String>,
    }

    pub struct NutanixMachine {
        /// ubuntu or redhat.
        pub os_family: Option<OsFamily>,
        pub vcpus_per_socket: u16,
        pub vcpu_sockets: u16,
        pub memory_size: Option<IntOrString>,
        pub system_disk_size: Option<IntOrString>,
        pub image: Identifier,
        pub cluster: Identifier,
        pub subnet: Identifier,
        pub project: Option<Identifier>,
        pub additional_categories: Vec<Category>,
        /// legacy or uefi.
        pub boot_type: String,
        /// Workers only.
        pub gpus: Vec<Gpu>,
        pub users: Vec<User>,
    }

    pub struct Identifier {
        /// name or uuid: the field that is used.
        pub r#type: String,
        pub name: String,
        pub uuid: String,
    }

    pub struct Category {
        pub key: String,
        pub value: String,
    }

    pub struct Gpu {
        /// name or deviceID: the field that is used.
        pub r#type: String,
        pub name: String,
        #[serde(rename = "deviceID")]
        pub device_id: Option<u32>,
    }
}

pub struct Nutanix;

impl Nutanix {
    pub fn credentials_copy(names: Names) -> ObjectKey {
        ObjectKey::new("", "Secret", names.namespace, &format!("capx-{}", names.cluster))
    }

    pub fn trust_bundle(names: Names) -> ObjectKey {
        names.key("", "ConfigMap", "trust-bundle")
    }

    /// The cloud controller's ClusterResourceSet, manifests and credentials.
    pub fn cloud_controller_objects(names: Names) -> [ObjectKey; 3] {
        [
            names.key(CAPI_ADDONS, "ClusterResourceSet", "nutanix-ccm-crs"),
            names.key("", "ConfigMap", "nutanix-ccm"),
            names.key("", "Secret", "nutanix-ccm-secret"),
        ]
    }
}

impl Provider for Nutanix {
    const NAME: &'static str = "nutanix";
    const DATACENTER_KIND: &'static str = "NutanixDatacenterConfig";
    const MACHINE_CONFIG_KIND: &'static str = "NutanixMachineConfig";
    const CLUSTER_KIND: &'static str = "NutanixCluster";
    const TEMPLATE_KIND: &'static str = "NutanixMachineTemplate";
    const UPGRADES_IN_PLACE: bool = false;

    type Datacenter = NutanixDatacenter;
    type Machine = NutanixMachine;

    fn credentials(datacenter: &NutanixDatacenter) -> &str {
        datacenter.credential_ref.as_ref().map_or("nutanix-credentials", |secret| &secret.name)
    }

    fn api_host(datacenter: &NutanixDatacenter) -> &str {
        &datacenter.endpoint
    }

    fn spread<'a>(datacenter: &'a NutanixDatacenter, group: &str) -> Vec<&'a str> {
        let lists_group =
            |domain: &&NutanixFailureDomain| domain.worker_machine_groups.iter().any(|name| name == group);
        datacenter.failure_domains.iter().filter(lists_group).map(|domain| domain.name.as_str()).collect()
    }

    fn host(machine: &NutanixMachine) -> Host<'_> {
        let (user, key) = first_user(&machine.users);
        Host { os: OsFamily::Ubuntu, user: or(user, "eksa"), ssh_key: key.into(), settings: None }
    }

    fn own_objects(names: Names, _: &ClusterSpec, datacenter: &NutanixDatacenter) -> Vec<ObjectKey> {
        let trust_bundle = (!datacenter.additional_trust_bundle.is_empty()).then(|| Self::trust_bundle(names));
        Self::cloud_controller_objects(names)
            .into_iter()
            .chain([Self::credentials_copy(names)])
            .chain(trust_bundle)
            .collect()
    }

    fn check_datacenter(datacenter: &NutanixDatacenter, at: At, cluster: &ClusterSpec, at_cluster: At) {
        at.field("endpoint").host(&datacenter.endpoint);
        at.field("port").must(datacenter.port > 0, "is required; Prism Central usually listens on 9440");
        if !datacenter.additional_trust_bundle.is_empty() {
            at.field("additionalTrustBundle").certificates(&datacenter.additional_trust_bundle);
        }
        if let Some(secret) = &datacenter.credential_ref {
            at.field("credentialRef.kind").must(secret.kind == "Secret", "must be Secret");
            at.field("credentialRef.name").name(&secret.name);
        }
        at.unique("failureDomains", datacenter.failure_domains.iter().map(|domain| domain.name.as_str()));
        at.each("failureDomains", &datacenter.failure_domains, |domain, at| domain.check(cluster, at));
        at.each("ccmExcludeNodeIPs", &datacenter.ccm_exclude_node_ips, |entry, at| {
            at.must(addresses(entry).is_some(), "must be an IP address, a CIDR block or an ascending range a-b");
        });
        at.field("ccmExcludeNodeIPs").must(
            datacenter.excluded_addresses().take(MAX_EXCLUDED_ADDRESSES + 1).fold(0, |count, _| count + 1)
                <= MAX_EXCLUDED_ADDRESSES,
            format_args!("may cover at most {MAX_EXCLUDED_ADDRESSES} addresses"),
        );
        at_cluster.each("workerNodeGroupConfigurations", cluster.groups(), |(_, group), at| {
            let advice = "is for vSphere; on Nutanix, list the group in a failure domain's workerMachineGroups";
            at.field("failureDomains").must(group.failure_domains.is_empty(), advice);
        });
    }

    fn check_machine(machine: &NutanixMachine, role: Role, minor: &str, at: At) {
        at.field("osFamily").must(machine.os_family != Some(OsFamily::Bottlerocket), "must be ubuntu or redhat");
        at.field("vcpusPerSocket").must(machine.vcpus_per_socket >= 1, "must be at least 1");
        at.field("vcpuSockets").must(machine.vcpu_sockets >= 2, "must be at least 2");
        for (field, size, least) in
            [("memorySize", &machine.memory_size, 4), ("systemDiskSize", &machine.system_disk_size, 40)]
        {
            let is_enough = size.as_ref().and_then(IntOrString::bytes).is_some_and(|bytes| bytes >= least << 30);
            at.field(field).must(is_enough, format_args!("must be a size of at least {least}Gi"));
        }
        machine.image.check(at.field("image"));
        machine.cluster.check(at.field("cluster"));
        machine.subnet.check(at.field("subnet"));
        if let Some(project) = &machine.project {
            project.check(at.field("project"));
        }
        let digits = |text: &str| text.replace(['-', '.', '_'], "");
        let image = &machine.image;
        if image.r#type == "name" && !image.name.is_empty() && !digits(&image.name).contains(&digits(minor)) {
            at.field("image.name").warn(format_args!(
                "does not mention Kubernetes {minor}; machines cannot join from an image of another version"
            ));
        }
        at.each("additionalCategories", &machine.additional_categories, |category, at| {
            at.field("key").required(&category.key);
            at.field("value").required(&category.value);
        });
        if !machine.boot_type.is_empty() {
            at.field("bootType").one_of(&machine.boot_type, &["legacy", "uefi"]);
        }
        at.field("gpus").must(machine.gpus.is_empty() || role == Role::Worker, "are for worker machines only");
        at.each("gpus", &machine.gpus, |gpu, at| {
            match gpu.r#type.as_str() {
                "name" => at.field("name").required(&gpu.name),
                "deviceID" => at.field("deviceID").must(gpu.device_id.is_some(), "is required"),
                _ => at.field("type").must(false, "must be name or deviceID"),
            };
        });
        check_users(&machine.users, at, |key, at| {
            at.boot_text(key);
        });
    }
}

impl NutanixDatacenter {
    /// Lazy: an entry may stand for 2^128 addresses.
    pub fn excluded_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.ccm_exclude_node_ips.iter().filter_map(|entry| addresses(entry)).flat_map(|mut range| {
            // Not the range itself, whose size hints overflow.
            std::iter::from_fn(move || range.next())
        })
    }
}

fn addresses(entry: &str) -> Option<IpAddrRange> {
    let (first, last) = match entry.trim().parse::<IpNet>() {
        Ok(block) => (block.network(), block.broadcast()),
        Err(_) => {
            let (first, last) = entry.split_once('-').unwrap_or((entry, entry));
            (first.trim().parse().ok()?, last.trim().parse().ok()?)
        }
    };
    match (first, last) {
        (IpAddr::V4(first), IpAddr::V4(last)) if first <= last => Some(Ipv4AddrRange::new(first, last).into()),
        (IpAddr::V6(first), IpAddr::V6(last)) if first <= last => Some(Ipv6AddrRange::new(first, last).into()),
        _ => None,
    }
}

impl NutanixFailureDomain {
    fn check(&self, cluster: &ClusterSpec, at: At) {
        at.field("name").name(&self.name);
        self.cluster.check(at.field("cluster"));
        at.field("subnets").must(!self.subnets.is_empty(), "is required");
        at.each("subnets", &self.subnets, Identifier::check);
        at.each("workerMachineGroups", &self.worker_machine_groups, |listed, at| {
            if cluster.groups().any(|(name, _)| name == listed) {
                return;
            }
            // EKS Anywhere accepts a machine config's name here and then spreads nothing. Spreading now would
            // replace the machines of an adopted cluster.
            match cluster.groups().find(|(_, group)| &group.machine_group_ref.name == listed) {
                Some((name, _)) => at.no_effect(true, format_args!("it names a machine config; the group is {name:?}")),
                None => {
                    let hint = suggestion(listed, cluster.groups().map(|(name, _)| name));
                    at.error(format_args!("names no worker group{hint}"));
                }
            }
        });
    }
}

impl Identifier {
    fn check(&self, at: At) {
        let [used, other] = match self.r#type.as_str() {
            "name" => [("name", &self.name), ("uuid", &self.uuid)],
            "uuid" => [("uuid", &self.uuid), ("name", &self.name)],
            _ => return at.field("type").error("must be name or uuid"),
        };
        if at.field(used.0).required(used.1) && used.0 == "uuid" {
            let is_hex = self.uuid.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
            at.field("uuid").must(is_hex && self.uuid.split('-').map(str::len).eq([8, 4, 4, 4, 12]), "must be a UUID");
        }
        at.field(other.0).no_effect(!other.1.is_empty(), format_args!("the type is {}", used.0));
    }
}
