//! The kubeadm configuration that control-plane and worker machines share.

use std::collections::BTreeMap;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::{Map, Value, json};

use super::containerd::{Egress, Mirror};
use super::provider::{Dialect, Files, Flags, Registration};
use super::versions::Versions;
use super::{CIPHER_SUITE, bottlerocket};
use crate::model::Labels;
use crate::render::data::{IntoValue, data, joined, list, present, yaml};
use crate::spec::eksa::{Host, Taint, has_jinja};

const PATCH_FOLDER: &str = "/etc/kubernetes/patches";

/// Names a machine, and lets it resolve that name.
pub const HOSTNAME_COMMANDS: &[&str] = &[
    r#"hostname "{{ ds.meta_data.hostname }}""#,
    r#"echo "::1         ipv6-localhost ipv6-loopback" >/etc/hosts"#,
    r#"echo "127.0.0.1   localhost" >>/etc/hosts"#,
    r#"echo "127.0.0.1   {{ ds.meta_data.hostname }}" >>/etc/hosts"#,
    r#"echo "{{ ds.meta_data.hostname }}" >/etc/hostname"#,
];

pub const AUTHENTICATED_KUBELET: Flags = &[("anonymous-auth", "false"), ("read-only-port", "0")];

pub struct Node<'a> {
    pub dialect: &'static Dialect,
    pub host: Host<'a>,
    pub versions: &'a Versions,
    pub egress: &'a Egress<'a>,
    pub resolv_conf: &'a str,
    pub kubelet: Option<&'a Map<String, Value>>,
    pub labels: &'a Labels,
    /// `None` leaves them to kubeadm, which an empty list does not.
    pub taints: Option<&'a [Taint]>,
}

/// A file of root's. cloud-init decodes it after running its templates, so base64 keeps `{{` as text.
pub fn file(path: &str, content: String) -> Value {
    match has_jinja(&content) {
        true => data! { "path": path, "owner": "root:root", "encoding": "base64", "content": STANDARD.encode(content) },
        false => data! { "path": path, "owner": "root:root", "content": content },
    }
}

/// Sorted by name. Of two with one name the later wins, and one without a value is left out.
pub fn flags<'a>(flags: impl IntoIterator<Item = (&'a str, &'a str)>) -> Value {
    let flags = BTreeMap::from_iter(flags.into_iter().filter(|(_, value)| !value.is_empty()));
    list(flags.into_iter().map(|(name, value)| data! { "name": name, "value": value }))
}

pub fn user(host: &Host) -> Value {
    data! { "name": host.user, "sshAuthorizedKeys": [&host.ssh_key], "sudo": "ALL=(ALL) NOPASSWD:ALL" }
}

pub fn ntp(host: &Host) -> Option<Value> {
    let ntp = host.settings?.ntp_configuration.as_ref()?;
    Some(data! { "enabled": true, "servers": &ntp.servers })
}

pub fn format(host: &Host) -> &'static str {
    if host.is_bottlerocket() { "bottlerocket" } else { "cloud-config" }
}

impl Node<'_> {
    /// Bottlerocket takes the kubelet's configuration as settings instead.
    fn kubelet_patch(&self) -> Option<&Map<String, Value>> {
        self.kubelet.filter(|_| !self.host.is_bottlerocket())
    }

    /// The top-level fields of a KubeadmConfig that every machine has. `commands` run before kubeadm.
    pub fn config(&self, commands: &[&str]) -> Value {
        let containerd = if self.host.is_bottlerocket() { Vec::new() } else { self.egress.commands() };
        let password = data! { "lockPassword": self.dialect.unlocks_password.then_some(false) };
        data! {
            "preKubeadmCommands": list(containerd.iter().chain(commands)),
            "users": [joined(user(&self.host), password)],
            "ntp": ntp(&self.host),
            "format": (self.dialect.states_defaults || self.host.is_bottlerocket()).then(|| format(&self.host)),
        }
    }

    /// An `initConfiguration`, or the most of a `joinConfiguration`.
    pub fn registration(&self, style: &Registration) -> Value {
        // A flag would override the file.
        let defaults = [("tls-cipher-suites", CIPHER_SUITE), ("resolv-conf", self.resolv_conf)];
        let defaults = if self.kubelet_patch().is_none() { [style.flags, &defaults].concat() } else { Vec::new() };
        let mut labels: Vec<_> = self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        labels.sort();
        let labels = labels.join(",");
        let always = [("cloud-provider", "external"), ("node-labels", &labels)];
        let mut registration = data! {
            "name": style.sets_name.then_some("{{ ds.meta_data.hostname }}"),
            "criSocket": style.sets_cri_socket.then_some("/var/run/containerd/containerd.sock"),
            "kubeletExtraArgs": flags(defaults.into_iter().chain(always)),
        };
        if let Some(taints) = self.taints {
            registration["taints"] = list(taints.iter().map(present));
        }
        data! {
            "nodeRegistration": registration,
            "patches": { "directory": self.kubelet_patch().map(|_| PATCH_FOLDER) },
        }
    }

    pub fn join_configuration(&self, style: &Registration) -> Value {
        joined(self.registration(style), bottlerocket::kubeadm_settings(self))
    }

    /// Nothing for the kinds that only a control plane has.
    pub fn files(&self, kind: Files) -> Vec<Value> {
        let mirror = self.egress.mirror.as_ref();
        match kind {
            _ if self.host.is_bottlerocket() => Vec::new(),
            Files::Kubelet => Vec::from_iter(self.kubelet_file()),
            Files::Proxy => Vec::from_iter(self.egress.proxy_file()),
            Files::MirrorAuthority => Vec::from_iter(mirror.and_then(Mirror::authority_file)),
            Files::Mirror => mirror.map(Mirror::files).unwrap_or_default().to_vec(),
            _ => Vec::new(),
        }
    }

    fn kubelet_file(&self) -> Option<Value> {
        let defaults = data! { "tlsCipherSuites": [CIPHER_SUITE], "resolvConf": self.resolv_conf };
        let config = joined(defaults, self.kubelet_patch()?.into_value());
        let patch = file(&format!("{PATCH_FOLDER}/kubeletconfiguration0+strategic.yaml"), yaml(&config));
        Some(joined(patch, json!({ "permissions": "0644" })))
    }
}
