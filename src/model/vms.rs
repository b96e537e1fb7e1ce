//! A cluster that is made of vSphere VMs through OpenTofu, and what a plan does to each of them.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Change, Digest};

pub const VM_RESOURCE: &str = "vsphere_virtual_machine";

#[derive(Clone, Debug)]
pub struct VmCluster {
    /// The content of `main.tf.json`. It holds no credentials.
    pub configuration: Value,
    /// By resource address.
    pub vms: BTreeMap<String, Vm>,
    /// `None` offline.
    pub login: Option<VcenterLogin>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Vm {
    /// The name of the pool's resource.
    pub pool: String,
    pub is_master: bool,
    /// The values in git that shape this VM, by their names in `cluster.yaml`, with what a change of each does.
    pub settings: BTreeMap<&'static str, (VmEffect, Value)>,
}

impl Vm {
    pub fn text(&self, setting: &str) -> &str {
        self.settings.get(setting).and_then(|(_, value)| value.as_str()).unwrap_or_default()
    }

    pub fn marks(&self) -> VmMarks {
        let digest = |wanted| {
            // Unset values stay out, so that a setting which a later plumbline adds does not look like a commit.
            let set = self.settings.iter().filter(|(_, (effect, value))| *effect == wanted && !value.is_null());
            Digest::of(&set.map(|(name, (_, value))| (name, value)).collect::<Vec<_>>())
        };
        VmMarks(digest(VmEffect::Replace), digest(VmEffect::Reboot), digest(VmEffect::Update))
    }
}

/// Digests of the settings that replace, reboot and update a VM. A stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VmMarks(Digest, Digest, Digest);

impl VmMarks {
    /// The most that the commits since `base` ask for.
    pub fn since(self, base: Self) -> Option<VmEffect> {
        let differences = [
            (self.0 != base.0, VmEffect::Replace),
            (self.1 != base.1, VmEffect::Reboot),
            (self.2 != base.2, VmEffect::Update),
        ];
        differences.into_iter().find_map(|(differs, effect)| differs.then_some(effect))
    }
}

/// What git said of each VM, by address, when it was last in sync or was adopted.
pub type VmBase = BTreeMap<String, VmMarks>;

/// In order of harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum VmEffect {
    Add,
    Update,
    Reboot,
    Replace,
    Remove,
}

impl VmEffect {
    pub fn disrupts(self) -> bool {
        self >= Self::Reboot
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct VmChange {
    pub address: String,
    /// The name of the pool's resource.
    pub pool: String,
    pub name: String,
    /// Empty with DHCP.
    pub ip: String,
    pub effect: VmEffect,
    /// Those that were edited in vCenter have the cause `Drift`; the planner settles the others.
    pub fields: Vec<Change>,
    /// `template_name changed`.
    pub causes: Vec<String>,
    /// It takes away a disk that no spec can declare, such as a persistent volume.
    pub detaches_disk: bool,
}

/// What a saved plan does, or what the difference of two specs would do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VmPlan {
    pub changes: Vec<VmChange>,
    /// The addresses of the VMs that exist.
    pub existing: Vec<String>,
    pub changes_outputs: bool,
}

#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct VcenterLogin {
    pub server: String,
    pub username: String,
    pub password: String,
    pub ca: Option<String>,
    pub insecure: bool,
}

impl fmt::Debug for VcenterLogin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(super::MASK)
    }
}

/// The `secret_suffix` of a cluster's backend is its name.
pub fn state_secret_name(cluster: &str) -> String {
    format!("tfstate-default-{cluster}")
}
