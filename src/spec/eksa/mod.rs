//! EKS Anywhere specs: their types, their rules, and what the catalog needs to know of a cluster.

/// Declares parts of a spec. Each field may be absent, and an unknown one is an error.
macro_rules! spec_structs {
    ($($declaration:item)*) => {$(
        #[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, rename_all = "camelCase", deny_unknown_fields)]
        $declaration
    )*};
}

/// Evaluates `$body` with `$provider` as the provider whose datacenter has the kind `$kind`; `None` if there is none.
macro_rules! with_provider {
    ($kind:expr, $provider:ident => $body:expr) => {
        $crate::spec::eksa::with_provider!($kind, $provider => $body; Nutanix, VSphere)
    };
    ($kind:expr, $provider:ident => $body:expr; $($each:ident),*) => {
        match $kind {
            $(kind if kind == <$crate::spec::eksa::$each as $crate::spec::eksa::Provider>::DATACENTER_KIND => {
                type $provider = $crate::spec::eksa::$each;
                Some($body)
            })*
            _ => None,
        }
    };
}
pub(crate) use with_provider;

mod check;
mod cluster;
mod host;
mod identity;
mod kubelet;
mod names;
mod nutanix;
mod outline;
mod provider;
mod read;
mod units;
mod validate;
mod vsphere;

pub use check::{At, has_jinja};
pub use cluster::*;
pub use host::*;
pub use identity::*;
pub use names::*;
pub use nutanix::*;
pub use outline::*;
pub use provider::*;
pub use read::*;
pub use units::*;
pub use vsphere::*;

pub const API_VERSION: &str = "anywhere.eks.amazonaws.com/v1alpha1";

/// The schema of the `spec` of each kind that is read.
pub fn schemas(generator: &mut schemars::SchemaGenerator) -> Vec<(&'static str, schemars::Schema)> {
    vec![
        ("Cluster", generator.subschema_for::<ClusterSpec>()),
        (OIDC_CONFIG, generator.subschema_for::<Oidc>()),
        (AWS_IAM_CONFIG, generator.subschema_for::<AwsIam>()),
        (Nutanix::DATACENTER_KIND, generator.subschema_for::<NutanixDatacenter>()),
        (Nutanix::MACHINE_CONFIG_KIND, generator.subschema_for::<NutanixMachine>()),
        (VSphere::DATACENTER_KIND, generator.subschema_for::<VSphereDatacenter>()),
        (VSphere::MACHINE_CONFIG_KIND, generator.subschema_for::<VSphereMachine>()),
    ]
}
