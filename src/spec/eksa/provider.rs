//! What differs between providers in a spec. `render::eksa::Infrastructure` is the other half.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::check::At;
use super::{ClusterSpec, Host, Names};
use crate::model::ObjectKey;

/// What a machine config is used for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    ControlPlane,
    Etcd,
    Worker,
}

pub trait Provider: Sized {
    const NAME: &'static str;
    const DATACENTER_KIND: &'static str;
    const MACHINE_CONFIG_KIND: &'static str;
    /// The kinds of the Cluster API provider.
    const CLUSTER_KIND: &'static str;
    const TEMPLATE_KIND: &'static str;
    const UPGRADES_IN_PLACE: bool;

    type Datacenter: DeserializeOwned + JsonSchema + Default + 'static;
    type Machine: DeserializeOwned + JsonSchema + 'static;

    /// The name of the Secret that holds the provider's credentials.
    fn credentials(datacenter: &Self::Datacenter) -> &str;

    /// The host of the provider's API, which machines reach without a proxy.
    fn api_host(datacenter: &Self::Datacenter) -> &str;

    /// The failure domains over which a worker group is spread, with a MachineDeployment in each.
    fn spread<'a>(_datacenter: &'a Self::Datacenter, _group: &str) -> Vec<&'a str> {
        Vec::new()
    }

    fn host(machine: &Self::Machine) -> Host<'_>;

    /// The objects that only this provider generates, besides its cluster and machine templates.
    fn own_objects(names: Names, cluster: &ClusterSpec, datacenter: &Self::Datacenter) -> Vec<ObjectKey>;

    /// `at` is the datacenter's `spec`, and `at_cluster` the Cluster's.
    fn check_datacenter(datacenter: &Self::Datacenter, at: At, cluster: &ClusterSpec, at_cluster: At);

    /// Called for each use of a machine config, with the Kubernetes version of that use.
    fn check_machine(machine: &Self::Machine, role: Role, minor: &str, at: At);
}
