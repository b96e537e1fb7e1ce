//! The types that every stage shares. No I/O, and no dependency on another module.

mod commit;
mod desired;
mod digest;
mod duration;
mod key;
mod path;
mod plan;
mod policy;
mod problem;
mod record;
mod secrets;
mod selector;
mod vms;
mod window;

pub use commit::*;
pub use desired::*;
pub use digest::*;
pub use duration::*;
pub use key::*;
pub use path::*;
pub use plan::*;
pub use policy::*;
pub use problem::*;
pub use record::*;
pub use secrets::*;
pub use selector::*;
pub use vms::*;

pub const API_VERSION: &str = "plumbline.dev/v1alpha1";
pub const FIELD_MANAGER: &str = "plumbline";
pub const INSTANCE_LABEL: &str = "plumbline.dev/instance";
pub const BASE_ANNOTATION: &str = "plumbline.dev/base";
pub const DECOMMISSION_ANNOTATION: &str = "plumbline.dev/decommission";
pub const CLUSTER_NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";

pub type Labels = std::collections::BTreeMap<String, String>;
