//! External etcd: the EtcdadmCluster and its machine template.

use super::containerd::CORE_REGISTRY;
use super::node::{HOSTNAME_COMMANDS, format, ntp, user};
use super::object::{api_version, object, template};
use super::provider::{Infrastructure, Machines};
use super::{CIPHER_SUITE, Context, bottlerocket};
use crate::model::Desired;
use crate::render::data::{data, joined};
use crate::spec::eksa::Role;

pub(super) fn objects<P: Infrastructure>(context: &Context<P>) -> Vec<Desired> {
    let (spec, egress, versions) = (context.spec, &context.egress, &context.versions.control_plane);
    let (Some(etcd), Some(config)) = (&spec.cluster.external_etcd_configuration, &spec.etcd) else { return Vec::new() };
    let (host, distribution) = (P::host(config), &versions.distribution);

    let system = if host.is_bottlerocket() {
        let images = data! {
            "etcdImage": &distribution.etcd,
            "bootstrapImage": &versions.images.bottlerocket_bootstrap,
            "pauseImage": &distribution.pause,
        };
        data! { "bottlerocketConfig": joined(images, bottlerocket::kernel_settings(&host)) }
    } else {
        data! {
            "cloudInitConfig": {
                "version": &distribution.etcd_version,
                "etcdReleaseURL": &distribution.etcd_url,
                "installDir": "/usr/bin",
            },
            "preEtcdadmCommands": HOSTNAME_COMMANDS,
        }
    };
    let mirror = egress.mirror.as_ref().map(|mirror| {
        // A bare `v2` is what EKS Anywhere writes when its registry is not mirrored; another value would roll etcd.
        let endpoint = mirror.endpoints.get(CORE_REGISTRY).map_or("v2", String::as_str);
        data! { "endpoint": endpoint, "caCert": mirror.authority() }
    });
    let common = data! {
        "etcdadmBuiltin": true,
        "format": format(&host),
        "cipherSuites": CIPHER_SUITE,
        "users": [user(&host)],
        "ntp": ntp(&host),
        "proxy": {
            "httpProxy": egress.proxy.map(|proxy| &proxy.http_proxy),
            "httpsProxy": egress.proxy.map(|proxy| &proxy.https_proxy),
            "noProxy": &egress.no_proxy,
        },
        "registryMirror": mirror,
        "certBundles": bottlerocket::cert_bundles(&host),
    };

    let key = spec.names.etcd_template::<P>();
    let fields = data! {
        "spec": {
            "replicas": etcd.count,
            "etcdadmConfigSpec": joined(common, system),
            "infrastructureTemplate": { "apiVersion": api_version(&key), "kind": &key.kind, "name": &key.name },
        },
    };
    let machines = P::machine_template(&Machines::new(spec, config, Role::Etcd, None));
    vec![template(key, machines), object(spec.names.etcd(), fields)]
}
