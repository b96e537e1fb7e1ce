//! The API server's flags and volumes, and its encryption file.

use serde_json::{Value, json};

use super::bottlerocket::KUBEADM_FOLDER;
use super::node::{Node, flags};
use super::provider::Infrastructure;
use super::{CIPHER_SUITE, iam};
use crate::render::data::{data, list, yaml};
use crate::spec::eksa::{AWS_IAM_CONFIG, EncryptionProvider, EtcdEncryption, Minor, Spec, canonical_duration, or};

pub const AUDIT_POLICY: &str = "/etc/kubernetes/audit-policy.yaml";
pub const ADMISSION_EXCLUSIONS: &str = "/etc/kubernetes/admission-plugin-exclusion-rules.json";
pub const ENCRYPTION_CONFIG: &str = "/etc/kubernetes/enc/encryption-config.yaml";
const LOG_FOLDER: &str = "/var/log/kubernetes";
const KMS_SOCKET_FOLDER: &str = "/var/run/kmsplugin/";

/// Where a file that pods see under `/etc/kubernetes` is on the machine.
pub fn host_path(node: &Node, path: &str) -> String {
    if node.host.is_bottlerocket() { path.replacen("/etc/kubernetes", KUBEADM_FOLDER, 1) } else { path.into() }
}

pub fn volume(name: &str, host_path: &str, mount_path: &str, path_type: &str, read_only: bool) -> Value {
    data! { "name": name, "hostPath": host_path, "mountPath": mount_path, "pathType": path_type, "readOnly": read_only }
}

/// A file that a component reads.
pub fn file_volume(node: &Node, name: &str, path: &str) -> Value {
    volume(name, &host_path(node, path), path, "File", true)
}

pub fn configuration<P: Infrastructure>(spec: &Spec<P>, node: &Node) -> Value {
    let (cluster, dialect) = (&spec.cluster, P::DIALECT);
    let plane = &cluster.control_plane_configuration;
    let mut volumes = vec![
        file_volume(node, "audit-policy", AUDIT_POLICY),
        volume("audit-log-dir", LOG_FOLDER, LOG_FOLDER, "DirectoryOrCreate", false),
    ];
    let mut variables = Vec::new();
    if plane.skip_admission_for_system_resources {
        volumes.push(file_volume(node, "admission-exclusion-rules", ADMISSION_EXCLUSIONS));
        variables.push(data! { "name": "EKS_PATCH_EXCLUSION_RULES_FILE", "value": ADMISSION_EXCLUSIONS });
    }
    if cluster.identity_provider(AWS_IAM_CONFIG).is_some() {
        volumes.extend(iam::volumes());
    }
    if cluster.etcd_encryption.is_some() {
        let read_only = dialect.encryption_file_is_read_only;
        volumes.push(volume("encryption-config", dialect.encryption_file, ENCRYPTION_CONFIG, "File", read_only));
        volumes.push(volume("kms-plugin", KMS_SOCKET_FOLDER, KMS_SOCKET_FOLDER, "", false));
    }
    data! {
        "certSANs": list(dialect.certificate_names.iter().copied().chain(plane.cert_sans.iter().map(String::as_str))),
        "extraArgs": arguments(spec, node.versions.minor),
        "extraEnvs": variables,
        "extraVolumes": volumes,
    }
}

fn arguments<P: Infrastructure>(spec: &Spec<P>, minor: Minor) -> Value {
    let cluster = &spec.cluster;
    let when = |condition: bool, value: &'static str| if condition { value } else { "" };
    let (is_hardened, is_encrypted) = (P::DIALECT.hardens_components, cluster.etcd_encryption.is_some());
    let defaults = [
        ("audit-log-maxage", "30"),
        ("audit-log-maxbackup", "10"),
        ("audit-log-maxsize", "512"),
        ("audit-log-path", "/var/log/kubernetes/api-audit.log"),
        ("audit-policy-file", AUDIT_POLICY),
        ("cloud-provider", when(minor < Minor(33), "external")),
        ("profiling", when(is_hardened, "false")),
        (
            "authentication-token-webhook-config-file",
            when(cluster.identity_provider(AWS_IAM_CONFIG).is_some(), iam::WEBHOOK_CONFIG),
        ),
    ];
    let oidc: Vec<_> = spec.oidc.iter().flat_map(|oidc| oidc.flags()).collect();
    let given = &cluster.control_plane_configuration.api_server_extra_args;
    let value_of = |name: &str| given.get(name).map_or("", String::as_str);
    let extended = |name: &str, more: &str| match (value_of(name), more) {
        (only, "") | ("", only) => only.to_owned(),
        (first, second) => format!("{first},{second}"),
    };
    let needs_kms_gate = is_encrypted && minor >= Minor(29) && !value_of("feature-gates").contains("KMSv1=");
    let gates = extended("feature-gates", when(needs_kms_gate, "KMSv1=true"));
    let issuer = cluster.pod_iam_config.as_ref().map_or("", |pod_iam| &pod_iam.service_account_issuer);
    let issuers = extended("service-account-issuer", issuer);
    // As in EKS Anywhere, these win over the user's.
    let fixed = [
        ("encryption-provider-config", when(is_encrypted, ENCRYPTION_CONFIG)),
        ("feature-gates", &gates),
        ("service-account-issuer", &issuers),
        ("tls-cipher-suites", when(is_hardened, CIPHER_SUITE)),
    ];
    let oidc = oidc.iter().map(|(name, _, value)| (*name, value.as_str()));
    let given = given.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    flags(defaults.into_iter().chain(oidc).chain(given).chain(fixed))
}

pub fn encryption_config(entries: &[EtcdEncryption]) -> String {
    let provider = |EncryptionProvider { kms }: &EncryptionProvider| {
        data! {
            "kms": {
                "apiVersion": "v1",
                "name": &kms.name,
                "endpoint": &kms.socket_listen_address,
                "cachesize": kms.cachesize.unwrap_or(1000),
                "timeout": canonical_duration(or(&kms.timeout, "3s")),
            },
        }
    };
    // `identity` reads what was stored before encryption began.
    let resources = entries.iter().map(|entry| {
        let providers = entry.providers.iter().map(provider).chain([json!({ "identity": {} })]);
        data! { "resources": &entry.resources, "providers": list(providers) }
    });
    yaml(&data! {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": list(resources),
    })
}
