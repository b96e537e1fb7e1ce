//! The `Release` document: what a Kubernetes minor version means.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::yaml::{Document, KeyCase};
use crate::model::{Problem, Selector};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ReleaseSpec {
    /// The full version, such as `v1.33.5`.
    pub kubernetes: String,
    /// The kube-vip image.
    pub kube_vip: String,
    #[serde(default)]
    pub cloud_controllers: CloudControllers,
    /// Where the control plane's images come from; else kubeadm decides.
    pub image_repository: Option<String>,
    /// The etcd image, with its tag; else kubeadm decides.
    pub etcd: Option<String>,
    /// The CoreDNS image, with its tag; else kubeadm decides.
    #[serde(rename = "coreDNS")]
    pub core_dns: Option<String>,
    /// The `kubernetesVersion` that this Release stands for; by default its name.
    pub minor: Option<String>,
    /// The clusters that it is for; by default all.
    #[serde(default)]
    pub selector: Selector,
}

/// The cloud controller's image, by provider.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CloudControllers {
    pub nutanix: Option<String>,
    pub vsphere: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Release {
    /// `1.33`.
    pub minor: String,
    pub spec: ReleaseSpec,
    pub document: Document,
}

impl Release {
    pub fn read(document: &Document) -> Result<Self, Vec<Problem>> {
        let spec: ReleaseSpec = document.read_at("/spec", KeyCase::Exact)?;
        let minor = spec.minor.clone().unwrap_or_else(|| document.name().to_owned());
        Ok(Self { minor, spec, document: document.clone() })
    }
}
