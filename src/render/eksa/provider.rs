//! What a provider adds to the shared kubeadm logic. `spec::eksa::Provider` is the other half.

use serde_json::Value;

use super::Context;
use super::credentials::Credentials;
use crate::model::{Desired, Problem};
use crate::spec::eksa::{Provider, Role, Spec, WorkerGroup};
use crate::spec::{CloudControllers, eksa::Names};

/// One use of a machine config.
pub struct Machines<'a, P: Provider> {
    pub names: Names<'a>,
    pub datacenter: &'a P::Datacenter,
    pub config: &'a P::Machine,
    pub role: Role,
    /// The one of [`Provider::spread`] that these machines are in.
    pub domain: Option<&'a str>,
}

impl<'a, P: Provider> Machines<'a, P> {
    pub fn new(spec: &'a Spec<P>, config: &'a P::Machine, role: Role, domain: Option<&'a str>) -> Self {
        Self { names: spec.names, datacenter: &spec.datacenter, config, role, domain }
    }
}

pub trait Infrastructure: Provider {
    const DIALECT: &'static Dialect;
    /// Where a Bundles entry has this provider's kube-vip and cloud controller images, as JSON Pointers.
    const BUNDLE_IMAGES: [&'static str; 2];

    /// The credentials, as read from their Secret.
    type Login;

    fn cloud_controller(images: &CloudControllers) -> Option<&str>;

    fn login(spec: &Spec<Self>, credentials: &mut Credentials) -> Result<Self::Login, Problem>;

    /// The provider's cluster, and [`Provider::own_objects`].
    fn objects(context: &Context<Self>, login: &Self::Login) -> Vec<Desired>;

    /// A machine template's `spec.template.spec`.
    fn machine_template(machines: &Machines<Self>) -> Value;

    /// The values in git behind [`Self::machine_template`] and [`Provider::host`], but the host's `settings`: as they
    /// were given, and none that is without effect. The form is stored; see `inputs`.
    fn machine_inputs(machines: &Machines<Self>) -> Value;

    /// The `failureDomain` of a group that is not spread.
    fn failure_domain(_spec: &Spec<Self>, _group: &WorkerGroup) -> Option<String> {
        None
    }

    fn has_second_network(_worker: &Self::Machine) -> bool {
        false
    }
}

pub type Flags = &'static [(&'static str, &'static str)];

/// Where EKS Anywhere's providers configure kubeadm differently for no deeper reason. Adoption needs each detail.
pub struct Dialect {
    pub service_domain: &'static str,
    /// Come before the user's `certSans`.
    pub certificate_names: &'static [&'static str],
    /// Profiling is off and the cipher suite is fixed, for every control-plane component.
    pub hardens_components: bool,
    pub controller_manager_flags: Flags,
    /// From Kubernetes 1.29 to 1.32.
    pub disables_etcd_learners: bool,
    /// Spells out `format: cloud-config` and the taints that kubeadm would give anyway.
    pub states_defaults: bool,
    pub unlocks_password: bool,
    pub first_control_plane: Registration,
    pub other_control_planes: Registration,
    pub workers: Registration,
    pub control_plane_commands: &'static [&'static str],
    pub control_plane_final_commands: &'static [&'static str],
    pub worker_commands: &'static [&'static str],
    pub control_plane_files: [Files; 9],
    pub encryption_file: &'static str,
    pub encryption_file_is_read_only: bool,
    pub kube_vip: KubeVip,
}

pub struct Registration {
    /// The kubelet's flags where there is no `kubeletConfiguration`.
    pub flags: Flags,
    pub sets_name: bool,
    pub sets_cri_socket: bool,
}

#[derive(Clone, Copy)]
pub enum Files {
    Kubelet,
    Encryption,
    KubeVip,
    Proxy,
    MirrorAuthority,
    Mirror,
    Iam,
    AdmissionExclusions,
    AuditPolicy,
}

pub struct KubeVip {
    /// How many of the common variables come before `address`.
    pub address_position: usize,
    pub more_variables: Flags,
    pub capabilities: &'static [&'static str],
    pub kubeconfig_type: &'static str,
}
