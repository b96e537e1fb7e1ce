//! The names of generated objects. They are EKS Anywhere's, so that its clusters can be adopted.

use super::{ClusterSpec, Provider};
use crate::kinds::{CAPI, CAPI_BOOTSTRAP, CAPI_CONTROL_PLANE, CAPI_ETCD, CAPI_INFRASTRUCTURE};
use crate::model::ObjectKey;

/// The Secret that holds the `username` and `password` for a registry mirror.
pub const REGISTRY_CREDENTIALS: &str = "registry-credentials";
pub const CAPI_ADDONS: &str = "addons.cluster.x-k8s.io";
/// Ends the name that a template has until it first changes.
pub const FIRST_TEMPLATE: &str = "-1";

#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub namespace: &'a str,
    pub cluster: &'a str,
}

impl Names<'_> {
    /// The object called `<cluster>-<suffix>`.
    pub fn key(self, group: &str, kind: &str, suffix: &str) -> ObjectKey {
        ObjectKey::new(group, kind, self.namespace, &[self.cluster, suffix].join("-"))
    }

    pub fn root(self) -> ObjectKey {
        ObjectKey::new(CAPI, "Cluster", self.namespace, self.cluster)
    }

    pub fn infrastructure<P: Provider>(self) -> ObjectKey {
        ObjectKey::new(CAPI_INFRASTRUCTURE, P::CLUSTER_KIND, self.namespace, self.cluster)
    }

    pub fn control_plane(self) -> ObjectKey {
        ObjectKey::new(CAPI_CONTROL_PLANE, "KubeadmControlPlane", self.namespace, self.cluster)
    }

    pub fn control_plane_template<P: Provider>(self) -> ObjectKey {
        self.machine_template::<P>("control-plane")
    }

    pub fn control_plane_health_check(self) -> ObjectKey {
        self.key(CAPI, "MachineHealthCheck", "kcp-unhealthy")
    }

    pub fn etcd(self) -> ObjectKey {
        self.key(CAPI_ETCD, "EtcdadmCluster", "etcd")
    }

    pub fn etcd_template<P: Provider>(self) -> ObjectKey {
        self.machine_template::<P>("etcd")
    }

    pub fn iam_authority(self) -> ObjectKey {
        self.key("", "Secret", "aws-iam-authenticator-ca")
    }

    pub fn bootstrap_template(self, group: &str) -> ObjectKey {
        self.key(CAPI_BOOTSTRAP, "KubeadmConfigTemplate", &[group, FIRST_TEMPLATE].concat())
    }

    pub fn machine_template<P: Provider>(self, share: &str) -> ObjectKey {
        self.key(CAPI_INFRASTRUCTURE, P::TEMPLATE_KIND, &[share, FIRST_TEMPLATE].concat())
    }

    pub fn deployment(self, share: &str) -> ObjectKey {
        self.key(CAPI, "MachineDeployment", share)
    }

    pub fn health_check(self, share: &str) -> ObjectKey {
        self.key(CAPI, "MachineHealthCheck", &format!("{share}-worker-unhealthy"))
    }

    /// Every object that is generated for the worker group `group`.
    pub fn of_group<P: Provider>(self, datacenter: &P::Datacenter, group: &str) -> Vec<ObjectKey> {
        let of_share =
            |Share { name, .. }| [self.deployment(&name), self.machine_template::<P>(&name), self.health_check(&name)];
        shares::<P>(datacenter, group).into_iter().flat_map(of_share).chain([self.bootstrap_template(group)]).collect()
    }

    /// Every object that is generated, but those of worker groups.
    pub fn of_cluster<P: Provider>(self, cluster: &ClusterSpec, datacenter: &P::Datacenter) -> Vec<ObjectKey> {
        let mut keys = P::own_objects(self, cluster, datacenter);
        keys.extend([self.root(), self.infrastructure::<P>(), self.control_plane()]);
        keys.extend([self.control_plane_template::<P>(), self.control_plane_health_check()]);
        if cluster.external_etcd_configuration.is_some() {
            keys.extend([self.etcd(), self.etcd_template::<P>()]);
        }
        keys.extend(cluster.identity_provider(super::AWS_IAM_CONFIG).map(|_| self.iam_authority()));
        keys
    }
}

/// The part of a worker group that is one MachineDeployment.
pub struct Share<'a> {
    /// `<group>`, or `<group>-<domain>`.
    pub name: String,
    pub domain: Option<&'a str>,
}

/// At least one.
pub fn shares<'a, P: Provider>(datacenter: &'a P::Datacenter, group: &str) -> Vec<Share<'a>> {
    match P::spread(datacenter, group).as_slice() {
        [] => vec![Share { name: group.into(), domain: None }],
        domains => {
            domains.iter().map(|domain| Share { name: format!("{group}-{domain}"), domain: Some(domain) }).collect()
        }
    }
}
