//! `Desired::inputs`: for each group of machines, a digest of the values in git that shape them.
//!
//! A changed digest is what lets a rendering replace machines without approval. So a value belongs here if and only
//! if a commit can replace these machines by changing it. One too many lets an unrelated commit release a difference
//! that nobody asked for; one too few only holds a real change for approval.
//!
//! **The form is stored on every cluster.** A new plumbline must compute the same digest from the same commit: never
//! rename a key, and let a new one be absent unless the spec uses it. Defaults and live values stay out.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::Context;
use super::containerd::CORE_REGISTRY;
use super::provider::{Infrastructure, Machines};
use super::versions::{Distribution, Images, Versions};
use crate::model::{Desired, Digest, Labels, ObjectKey};
use crate::render::data::{IntoValue, data, given, joined, list, present};
use crate::render::patch::targets;
use crate::spec::ClusterPatch;
use crate::spec::eksa::{AWS_IAM_CONFIG, Host, Role, Spec, Taint, WorkerGroup, shares};

pub(super) fn assign<P: Infrastructure>(context: &Context<P>, patches: &[Arc<ClusterPatch>], objects: &mut [Desired]) {
    let (spec, names) = (context.spec, context.spec.names);
    // The first of `keys` is the group's own; the others are its templates.
    let mut assign = |keys: &[ObjectKey], values: Value| {
        let of_object = |key: &ObjectKey| {
            let object = objects.iter().find(|object| object.key == *key)?;
            let applied = patches.iter().filter(|patch| targets(patch, object, names.cluster));
            let changes: Vec<_> = applied.flat_map(|patch| replacing_changes(patch, &key.kind)).collect();
            (!changes.is_empty()).then(|| (key.kind.clone(), Value::from(changes)))
        };
        let patches = Value::Object(keys.iter().filter_map(of_object).collect());
        if let Some(holder) = objects.iter_mut().find(|object| Some(&object.key) == keys.first()) {
            holder.inputs = Some(Digest::of(&joined(values, data! { "patches": patches })));
        }
    };

    let versions = &context.versions.control_plane;
    assign(&[names.control_plane(), names.control_plane_template::<P>()], control_plane(spec, versions));
    if let Some(config) = &spec.etcd {
        assign(&[names.etcd(), names.etcd_template::<P>()], etcd(spec, config, versions));
    }
    for ((name, group), config) in spec.cluster.groups().zip(&spec.workers) {
        for share in shares::<P>(&spec.datacenter, name) {
            let keys = [
                names.deployment(&share.name),
                names.machine_template::<P>(&share.name),
                names.bootstrap_template(name),
            ];
            let machines = Machines::new(spec, config, Role::Worker, share.domain);
            assign(&keys, workers(spec, group, &machines, context.versions.of_group(group)));
        }
    }
}

/// The parts of `patch` that can replace the machines of an object of that kind: not its counts, strategy or metadata.
fn replacing_changes(patch: &ClusterPatch, kind: &str) -> Vec<Value> {
    let pointers: &[&str] = match kind {
        "KubeadmControlPlane" => &[
            "/spec/version",
            "/spec/kubeadmConfigSpec",
            "/spec/machineTemplate/spec/infrastructureRef",
            "/spec/rollout/after",
            "/spec/rollout/before",
        ],
        "EtcdadmCluster" => &["/spec/etcdadmConfigSpec", "/spec/infrastructureTemplate"],
        "MachineDeployment" => &[
            "/spec/template/spec/version",
            "/spec/template/spec/bootstrap",
            "/spec/template/spec/infrastructureRef",
            "/spec/template/spec/failureDomain",
            "/spec/rollout/after",
        ],
        _ => &["/spec"],
    };
    let merge = patch.spec.merge.as_ref().into_value();
    let merged =
        pointers.iter().filter_map(|pointer| Some(list([pointer.into_value(), merge.pointer(pointer)?.clone()])));
    let overlaps = |path: &Value| {
        let shares_prefix = |path: &str, pointer: &str| path.split('/').zip(pointer.split('/')).all(|(a, b)| a == b);
        path.as_str().is_some_and(|path| pointers.iter().any(|pointer| shares_prefix(path, pointer)))
    };
    let operations = patch.spec.json.iter().flatten().filter(|operation| {
        operation["op"] != "test"
            && (overlaps(&operation["path"]) || operation["op"] == "move" && overlaps(&operation["from"]))
    });
    merged.chain(operations.cloned()).collect()
}

/// Those of `versions` that git holds.
fn in_git(versions: &Versions) -> (Option<&Distribution>, Option<&Images>) {
    let distribution = versions.live_source.is_null().then_some(&versions.distribution);
    (distribution, (!versions.images_are_live).then_some(&versions.images))
}

/// What shapes a machine of any role.
fn machine<P: Infrastructure>(spec: &Spec<P>, machines: &Machines<P>, host: &Host, versions: &Versions) -> Value {
    let (cluster, network) = (&spec.cluster, &spec.cluster.cluster_network);
    let proxy = cluster.proxy_configuration.as_ref().map(|proxy| {
        data! {
            "http": (machines.role == Role::Etcd || !host.is_bottlerocket()).then_some(&proxy.http_proxy),
            "https": &proxy.https_proxy,
            "except": &proxy.no_proxy,
            "pods": &network.pods.cidr_blocks,
            "services": &network.services.cidr_blocks,
            "provider": P::api_host(&spec.datacenter),
            "endpoint": cluster.endpoint(),
        }
    });
    let mirror = cluster.registry_mirror_configuration.as_ref().map(|mirror| {
        let has_hosts_files = machines.role != Role::Etcd && !host.is_bottlerocket();
        let namespaces =
            mirror.oci_namespaces.iter().map(|entry| (entry.registry.clone(), entry.namespace.as_str().into()));
        let used = namespaces.filter(|(registry, _)| machines.role != Role::Etcd || registry == CORE_REGISTRY);
        data! {
            "endpoint": &mirror.endpoint,
            "port": &mirror.port,
            "hasNamespaces": given(!mirror.oci_namespaces.is_empty()),
            "namespaces": Value::Object(used.collect()),
            "authority": mirror.ca_cert_content.trim_end_matches(['\r', '\n']),
            "authenticate": given(has_hosts_files && mirror.authenticate),
            "insecure": given(has_hosts_files && mirror.insecure_skip_verify),
        }
    });
    let bottlerocket = host.settings.and_then(|settings| settings.bottlerocket_configuration.as_ref());
    let bundles = host.settings.into_iter().flat_map(|settings| &settings.cert_bundles);
    let (distribution, images) = in_git(versions);
    data! {
        "machine": P::machine_inputs(machines),
        "proxy": proxy,
        "mirror": mirror,
        "ntp": host.settings.and_then(|settings| settings.ntp_configuration.as_ref()).map(|ntp| &ntp.servers),
        "certBundles": list(bundles.map(|bundle| [&*bundle.name, bundle.data.trim_end_matches(['\r', '\n'])])),
        "sysctl": bottlerocket.map(|config| &config.kernel.sysctl_settings),
        "boot": bottlerocket.map(|config| &config.boot.boot_kernel_parameters),
        "liveVersions": &versions.live_source,
        "pause": distribution.filter(|_| host.is_bottlerocket()).map(|distribution| &distribution.pause),
        "bootstrap": images.filter(|_| host.is_bottlerocket()).map(|images| &images.bottlerocket_bootstrap),
    }
}

/// What shapes a Kubernetes node.
fn node<P: Infrastructure>(
    spec: &Spec<P>,
    machines: &Machines<P>,
    versions: &Versions,
    (kubelet, labels, taints): (Option<&Map<String, Value>>, &Labels, &[Taint]),
) -> Value {
    let host = P::host(machines.config);
    let settings = host.settings.and_then(|settings| settings.bottlerocket_configuration.as_ref()?.kubernetes.as_ref());
    let own = data! {
        "minor": versions.minor.to_string(),
        "kubernetes": in_git(versions).0.map(|distribution| &distribution.kubernetes),
        // In a list, since an empty configuration is not an absent one.
        "kubelet": list(kubelet),
        "bottlerocketKubelet": settings.filter(|_| kubelet.is_none()).map(present),
        "resolvConf": spec.cluster.resolv_conf(),
        "labels": labels,
        "taints": list(taints.iter().map(present)),
    };
    joined(machine(spec, machines, &host, versions), own)
}

fn control_plane<P: Infrastructure>(spec: &Spec<P>, versions: &Versions) -> Value {
    let (cluster, plane) = (&spec.cluster, &spec.cluster.control_plane_configuration);
    let (distribution, images) = in_git(versions);
    let flags = plane.api_server_extra_args.iter().filter(|(_, value)| !value.is_empty());
    let encryption = cluster.etcd_encryption.iter().flatten().map(|entry| {
        let providers = entry.providers.iter().map(|provider| present(&provider.kms));
        data! { "resources": &entry.resources, "kms": list(providers) }
    });
    let oidc = spec.oidc.iter().flat_map(|oidc| oidc.flags()).filter(|(.., value)| !value.is_empty());
    let own = data! {
        "endpoint": cluster.endpoint(),
        "untainted": given(plane.taints.as_ref().is_some_and(Vec::is_empty)),
        "certSans": &plane.cert_sans,
        "flags": list(flags.map(|(name, value)| [name, value])),
        "auditPolicy": plane.audit_policy_content.trim(),
        "skipAdmission": given(plane.skip_admission_for_system_resources),
        "nodeMask": cluster.cluster_network.nodes.cidr_mask_size,
        "oidc": list(oidc.map(|(name, _, value)| [name.to_owned(), value])),
        "iam": given(cluster.identity_provider(AWS_IAM_CONFIG).is_some()),
        "podIam": cluster.pod_iam_config.as_ref().map(|pod_iam| &pod_iam.service_account_issuer),
        "encryption": list(encryption),
        "externalEtcd": given(spec.etcd.is_some()),
        // Not CoreDNS, which Cluster API updates in place.
        "imageRepository": distribution.map(|distribution| &distribution.image_repository),
        "etcdImage": distribution.filter(|_| spec.etcd.is_none()).map(|distribution| &distribution.etcd),
        "kubeVip": images.map(|images| &images.kube_vip),
    };
    let machines = Machines::new(spec, &spec.control_plane, Role::ControlPlane, None);
    let group = (plane.kubelet_configuration.as_ref(), &plane.labels, plane.taints.as_deref().unwrap_or_default());
    joined(node(spec, &machines, versions, group), own)
}

fn etcd<P: Infrastructure>(spec: &Spec<P>, config: &P::Machine, versions: &Versions) -> Value {
    let host = P::host(config);
    let own = match in_git(versions).0 {
        Some(distribution) if host.is_bottlerocket() => data! { "etcdImage": &distribution.etcd },
        Some(distribution) => data! { "etcd": &distribution.etcd_version, "etcdUrl": &distribution.etcd_url },
        None => Value::Null,
    };
    joined(machine(spec, &Machines::new(spec, config, Role::Etcd, None), &host, versions), own)
}

fn workers<P: Infrastructure>(
    spec: &Spec<P>,
    group: &WorkerGroup,
    machines: &Machines<P>,
    versions: &Versions,
) -> Value {
    let needs_helper = P::has_second_network(machines.config) && P::host(machines.config).is_bottlerocket();
    let own = data! {
        "failureDomain": P::failure_domain(spec, group),
        "secondNetwork": in_git(versions).1.filter(|_| needs_helper).map(|images| &images.second_network),
    };
    joined(node(spec, machines, versions, (group.kubelet_configuration.as_ref(), &group.labels, &group.taints)), own)
}
