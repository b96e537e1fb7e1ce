//! Bottlerocket takes as settings what other systems take as files. These fields exist only in EKS Anywhere's build
//! of Cluster API.

use serde_json::Value;

use super::containerd::{CORE_REGISTRY, Mirror};
use super::node::Node;
use super::versions::{Versions, split_tag};
use crate::render::data::{block, data, joined, list, present};
use crate::spec::eksa::{BottlerocketKubelet, Host, canonical_duration};

/// Stands in for `/etc/kubernetes`, which is read-only.
pub const KUBEADM_FOLDER: &str = "/var/lib/kubeadm";

fn image(uri: &str) -> Value {
    let (name, tag) = split_tag(uri);
    data! { "imageRepository": name, "imageTag": tag }
}

/// What a `clusterConfiguration` and a `joinConfiguration` gain. Null for any other system.
pub fn kubeadm_settings(node: &Node) -> Value {
    if !node.host.is_bottlerocket() {
        return Value::Null;
    }
    let egress = node.egress;
    data! {
        "pause": image(&node.versions.distribution.pause),
        "bottlerocketBootstrap": image(&node.versions.images.bottlerocket_bootstrap),
        "proxy": { "httpsProxy": egress.proxy.map(|proxy| &proxy.https_proxy), "noProxy": &egress.no_proxy },
        "registryMirror": egress.mirror.as_ref().map(mirror),
        "bottlerocket": joined(data! { "kubernetes": kubelet(node) }, kernel_settings(&node.host)),
        "certBundles": cert_bundles(&node.host),
    }
}

fn mirror(mirror: &Mirror) -> Value {
    match mirror.endpoints.get(CORE_REGISTRY).filter(|_| mirror.endpoints.len() == 1) {
        Some(endpoint) => data! { "endpoint": endpoint, "caCert": mirror.authority() },
        None => {
            let entry = |(registry, endpoint)| data! { "registry": registry, "endpoints": [endpoint] };
            data! { "mirrors": list(mirror.endpoints.iter().map(entry)), "caCert": mirror.authority() }
        }
    }
}

fn kubelet(node: &Node) -> Option<Value> {
    let settings = match node.kubelet {
        Some(config) => BottlerocketKubelet::of(config).ok()?,
        None => node.host.settings?.bottlerocket_configuration.as_ref()?.kubernetes.clone()?,
    };
    Some(present(&BottlerocketKubelet {
        provider_id: String::new(),
        max_pods: settings.max_pods.filter(|pods| *pods > 0),
        cpu_manager_reconcile_period: canonical_duration(&settings.cpu_manager_reconcile_period),
        shutdown_grace_period: canonical_duration(&settings.shutdown_grace_period),
        shutdown_grace_period_critical_pods: canonical_duration(&settings.shutdown_grace_period_critical_pods),
        ..settings
    }))
}

pub fn kernel_settings(host: &Host) -> Value {
    let config = host.settings.and_then(|settings| settings.bottlerocket_configuration.as_ref());
    data! {
        "kernel": { "sysctlSettings": config.map(|config| &config.kernel.sysctl_settings) },
        "boot": { "bootKernelParameters": config.map(|config| &config.boot.boot_kernel_parameters) },
    }
}

pub fn cert_bundles(host: &Host) -> Value {
    let bundles = host.settings.into_iter().flat_map(|settings| &settings.cert_bundles);
    list(bundles.map(|bundle| data! { "name": &bundle.name, "data": block(&bundle.data) }))
}

/// What a worker's `joinConfiguration` needs to bring up a second interface.
pub fn second_network(versions: &Versions) -> Value {
    let container =
        data! { "name": "second-network-interface-bootstrap-container", "mode": "once", "essential": false };
    data! { "bottlerocketCustomBootstrapContainers": [joined(container, image(&versions.images.second_network))] }
}
