//! The `Release` document: what a Kubernetes minor version means.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::envelope::{Checks, read_spec};
use super::yaml::Document;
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
    /// The `kubernetesVersion` that this Release stands for; by default its name, or else that of `kubernetes`.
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
        let spec: ReleaseSpec = read_spec(document)?;
        let minor = Self::minor_of(document);
        let mut checks = Checks::of(document);
        let version = spec.kubernetes.strip_prefix('v').and_then(|version| semver::Version::parse(version).ok());
        checks.require(
            version.is_some_and(|version| format!("{}.{}", version.major, version.minor) == minor),
            "/spec/kubernetes",
            &format!("kubernetes must be a full version of {minor}, such as v{minor}.0"),
        );
        checks.selector("/spec/selector", &spec.selector);
        checks.finish(Self { minor, spec, document: document.clone() })
    }

    /// Also for an invalid Release, so that it stops only the clusters that it is meant for.
    pub(super) fn minor_of(document: &Document) -> String {
        let leading_minor = |version: &str| {
            let mut numbers = version.trim_start_matches('v').split('.').map(str::parse::<u32>);
            Some(format!("{}.{}", numbers.next()?.ok()?, numbers.next()?.ok()?))
        };
        let given = document.text_at("/spec/minor").map(str::to_owned);
        given
            .or_else(|| leading_minor(document.name()))
            .or_else(|| leading_minor(document.text_at("/spec/kubernetes")?))
            .unwrap_or_default()
    }
}
