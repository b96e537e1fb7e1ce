//! Sample clusters as a user would keep them in git. Their host names and addresses are only text.

mod eks_anywhere;
mod generator;
mod manifests;
mod spec;

use serde_json::{Value, json};

pub use self::generator::{Mix, generate};
pub use self::spec::{Format, Spec};
use crate::{CLUSTERS_NAMESPACE, Files, yaml};

/// The names of the machine groups that are not pools.
pub const CONTROL_PLANE: &str = "cp";
pub const ETCD: &str = "etcd";

pub const MINORS: [&str; 4] = ["1.32", "1.33", "1.34", "1.35"];
pub const RELEASES_FILE: &str = "releases.yaml";
pub const POLICY_FILE: &str = "fleet.yaml";
/// The password in [`credentials`], which must show up in no output.
pub const PASSWORD: &str = "lab-marker-password";

const SSH_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g ops@example.com";

/// A `Release` for each of [`MINORS`], all at this patch level.
pub fn releases(patch: u32) -> String {
    yaml::stream(&MINORS.map(|minor| {
        json!({
            "apiVersion": "plumbline.dev/v1alpha1", "kind": "Release", "metadata": {"name": minor},
            "spec": {
                "kubernetes": format!("v{minor}.{patch}"),
                "kubeVip": "registry.example.com/kube-vip:v0.9.2",
                "cloudControllers": {
                    "nutanix": "registry.example.com/nutanix-cloud-controller:v0.5.2",
                    "vsphere": format!("registry.example.com/vsphere-cloud-controller:v{minor}.0"),
                },
            },
        })
    }))
}

/// A `Fleet` document with this spec.
pub fn policy(spec: Value) -> String {
    yaml::stream(&[
        json!({"apiVersion": "plumbline.dev/v1alpha1", "kind": "Fleet", "metadata": {"name": "fleet"}, "spec": spec}),
    ])
}

/// The Secrets that the samples expect on the management cluster.
pub fn credentials(password: &str) -> [Value; 2] {
    let login = json!({"username": "lab", "password": password});
    let prism = json!([{"type": "basic_auth", "data": {"prismCentral": login}}]).to_string();
    [("nutanix-credentials", json!({"credentials": prism})), ("vsphere-credentials", login)].map(|(name, data)| {
        let metadata = json!({"name": name, "namespace": CLUSTERS_NAMESPACE});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
    })
}

/// A whole repository: the releases at patch level 1, and a folder for each cluster.
pub fn repository<'a>(specs: impl IntoIterator<Item = &'a Spec>) -> Files {
    specs.into_iter().flat_map(Spec::files).chain([(RELEASES_FILE.to_owned(), releases(1))]).collect()
}

/// RFC 7386: objects merge, `null` removes, and anything else replaces.
pub fn merge(target: &mut Value, patch: &Value) {
    let (Some(fields), Some(changes)) = (target.as_object_mut(), patch.as_object()) else {
        *target = patch.clone();
        return;
    };
    for (name, change) in changes {
        if change.is_null() {
            fields.remove(name);
        } else {
            merge(fields.entry(name).or_insert(json!({})), change);
        }
    }
}
