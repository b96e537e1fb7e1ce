//! The KubeadmControlPlane, its machine template and its health check.

use serde_json::{Value, json};

use super::api_server::{self, ADMISSION_EXCLUSIONS, AUDIT_POLICY, file_volume, host_path};
use super::bottlerocket::{self, KUBEADM_FOLDER};
use super::node::{Node, file, flags};
use super::object::{object, reference, template};
use super::provider::{Files, Infrastructure, Machines};
use super::versions::{repository, split_tag};
use super::{API_PORT, CIPHER_SUITE, Context, health, iam, policies};
use crate::model::{Desired, FieldPath, Segment};
use crate::render::data::{block, data, joined, list, yaml};
use crate::spec::eksa::{AWS_IAM_CONFIG, ControlPlane, Minor, Role, RolloutType, Spec, Taint};

const ROLE_LABEL: &str = "node-role.kubernetes.io/control-plane";
const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";

/// From 1.29, `admin.conf` has no rights until `kubeadm init` is done, which in turn needs kube-vip's address.
const USE_SUPER_ADMIN: &str = "if [ -f /run/kubeadm/kubeadm.yaml ]; then sed -i \
    's#path: /etc/kubernetes/admin.conf#path: /etc/kubernetes/super-admin.conf#' \
    /etc/kubernetes/manifests/kube-vip.yaml; fi";

/// `None` leaves them to kubeadm.
pub fn taints<P: Infrastructure>(spec: &Spec<P>) -> Option<Vec<Taint>> {
    let default = || vec![Taint { key: ROLE_LABEL.into(), effect: "NoSchedule".into(), ..Taint::default() }];
    spec.cluster.control_plane_configuration.taints.clone().or_else(|| P::DIALECT.states_defaults.then(default))
}

pub(super) fn objects<P: Infrastructure>(context: &Context<P>) -> [Desired; 3] {
    let spec = context.spec;
    let (names, plane) = (spec.names, &spec.cluster.control_plane_configuration);
    let taints = taints(spec);
    let node = Node {
        dialect: P::DIALECT,
        host: P::host(&spec.control_plane),
        versions: &context.versions.control_plane,
        egress: &context.egress,
        resolv_conf: spec.cluster.resolv_conf(),
        kubelet: plane.kubelet_configuration.as_ref(),
        labels: &plane.labels,
        taints: taints.as_deref(),
    };
    let machines = Machines::new(spec, &spec.control_plane, Role::ControlPlane, None);
    let machines = template(names.control_plane_template::<P>(), P::machine_template(&machines));
    let fields = data! {
        // Else Cluster API pauses the control plane whenever etcd is not ready, and an etcd rollout never ends.
        "metadata": {
            "annotations": { "cluster.x-k8s.io/skip-pause-cp-managed-etcd": spec.etcd.as_ref().map(|_| "true") },
        },
        "spec": {
            "replicas": plane.count,
            "version": &node.versions.distribution.kubernetes,
            "machineTemplate": {
                "metadata": { "labels": json!({ ROLE_LABEL: "" }) },
                "spec": { "infrastructureRef": reference(&machines.key) },
            },
            "rollout": { "strategy": strategy(plane) },
            "kubeadmConfigSpec": kubeadm_config(spec, &node),
        },
    };

    let mut control_plane = object(names.control_plane(), fields);
    let config = || FieldPath::fields(&["spec", "kubeadmConfigSpec"]);
    if spec.etcd.is_some() {
        control_plane
            .create_only
            .push(config().field("clusterConfiguration").field("etcd").field("external").field("endpoints"));
    }
    let built_in = [
        plane.audit_policy_content.is_empty().then_some(AUDIT_POLICY),
        plane.skip_admission_for_system_resources.then_some(ADMISSION_EXCLUSIONS),
    ];
    let content = |path| config().field("files").with(Segment::entry("path", path)).field("content");
    control_plane.built_in = built_in.into_iter().flatten().map(content).collect();
    [machines, control_plane, health::of_control_plane(spec)]
}

fn strategy(plane: &ControlPlane) -> Value {
    let given = plane.upgrade_rollout_strategy.clone().unwrap_or_default();
    let surge = given.rolling_update.map_or(1, |rolling| rolling.max_surge);
    let surge = (given.r#type != RolloutType::InPlace).then_some(surge);
    data! { "type": &given.r#type, "rollingUpdate": { "maxSurge": surge } }
}

fn kubeadm_config<P: Infrastructure>(spec: &Spec<P>, node: &Node) -> Value {
    let dialect = P::DIALECT;
    let mut commands = dialect.control_plane_commands.to_vec();
    if node.versions.minor >= Minor(29) && !node.host.is_bottlerocket() {
        commands.push(USE_SUPER_ADMIN);
    }
    let own = data! {
        "clusterConfiguration": joined(cluster_configuration(spec, node), bottlerocket::kubeadm_settings(node)),
        "initConfiguration": node.registration(&dialect.first_control_plane),
        "joinConfiguration": node.join_configuration(&dialect.other_control_planes),
        "files": list(dialect.control_plane_files.into_iter().flat_map(|kind| files(spec, node, kind))),
        "postKubeadmCommands": dialect.control_plane_final_commands,
    };
    joined(node.config(&commands), own)
}

fn cluster_configuration<P: Infrastructure>(spec: &Spec<P>, node: &Node) -> Value {
    let (dialect, distribution) = (P::DIALECT, &node.versions.distribution);
    let image = |uri: &str| data! { "imageRepository": repository(uri), "imageTag": split_tag(uri).1 };
    let is_bottlerocket = node.host.is_bottlerocket();
    let component = |name: &str, own: Vec<(&str, &str)>| {
        let hardening = [("profiling", "false"), ("tls-cipher-suites", CIPHER_SUITE)];
        let kubeconfig =
            is_bottlerocket.then(|| [file_volume(node, "kubeconfig", &format!("/etc/kubernetes/{name}.conf"))]);
        data! {
            "extraArgs": flags(hardening.into_iter().filter(|_| dialect.hardens_components).chain(own)),
            "extraVolumes": kubeconfig,
        }
    };
    let node_mask = spec.cluster.cluster_network.nodes.cidr_mask_size.map(|size| size.to_string()).unwrap_or_default();
    let manager_flags = [("cloud-provider", "external"), ("node-cidr-mask-size", &node_mask)];
    let manager_flags = [&manager_flags, dialect.controller_manager_flags].concat();

    let etcd = if spec.etcd.is_some() {
        let certificate = if is_bottlerocket { "server-etcd-client.crt" } else { "apiserver-etcd-client.crt" };
        let pki = |name: &str| host_path(node, &format!("/etc/kubernetes/pki/{name}"));
        data! {
            "external": {
                // The control plane's controller writes the real ones.
                "endpoints": ["https://placeholder:2379"],
                "caFile": pki("etcd/ca.crt"),
                "certFile": pki(certificate),
                "keyFile": pki("apiserver-etcd-client.key"),
            },
        }
    } else {
        let arguments = flags(dialect.hardens_components.then_some(("cipher-suites", CIPHER_SUITE)));
        data! { "local": joined(image(&distribution.etcd), data! { "extraArgs": arguments }) }
    };
    let has_learner_gate = dialect.disables_etcd_learners && (Minor(29)..Minor(33)).contains(&node.versions.minor);
    data! {
        "imageRepository": &distribution.image_repository,
        "dns": image(&distribution.core_dns),
        "etcd": etcd,
        "featureGates": { "EtcdLearnerMode": has_learner_gate.then_some(false) },
        "apiServer": api_server::configuration(spec, node),
        "controllerManager": component("controller-manager", manager_flags),
        "scheduler": component("scheduler", Vec::new()),
        "certificatesDir": is_bottlerocket.then(|| format!("{KUBEADM_FOLDER}/pki")),
    }
}

fn files<P: Infrastructure>(spec: &Spec<P>, node: &Node, kind: Files) -> Vec<Value> {
    let (cluster, plane) = (&spec.cluster, &spec.cluster.control_plane_configuration);
    let (path, content) = match (kind, &cluster.etcd_encryption) {
        (Files::Encryption, Some(entries)) => (P::DIALECT.encryption_file, api_server::encryption_config(entries)),
        (Files::KubeVip, _) => ("/etc/kubernetes/manifests/kube-vip.yaml", kube_vip(node, cluster.endpoint())),
        (Files::AuditPolicy, _) if plane.audit_policy_content.is_empty() => {
            (AUDIT_POLICY, policies::AUDIT_POLICY.clone())
        }
        (Files::AuditPolicy, _) => (AUDIT_POLICY, block(plane.audit_policy_content.trim())),
        (Files::AdmissionExclusions, _) if plane.skip_admission_for_system_resources => {
            (ADMISSION_EXCLUSIONS, policies::ADMISSION_EXCLUSIONS.clone())
        }
        (Files::Iam, _) if cluster.identity_provider(AWS_IAM_CONFIG).is_some() => return iam::files(spec.names),
        _ => return node.files(kind),
    };
    // Bottlerocket runs no templates, and decodes no files.
    vec![match node.host.is_bottlerocket() {
        true => joined(file(path, String::new()), data! { "content": content }),
        false => file(path, content),
    }]
}

/// The static pod that announces the control plane's address.
fn kube_vip(node: &Node, address: &str) -> String {
    let (style, port) = (&node.dialect.kube_vip, API_PORT.to_string());
    let mut variables = vec![
        ("vip_arp", "true"),
        ("port", &port),
        ("vip_cidr", "32"),
        ("cp_enable", "true"),
        ("cp_namespace", "kube-system"),
        ("vip_ddns", "false"),
        ("vip_leaderelection", "true"),
        ("vip_leaseduration", "15"),
        ("vip_renewdeadline", "10"),
        ("vip_retryperiod", "2"),
    ];
    variables.insert(style.address_position, ("address", address));
    variables.extend(style.more_variables);
    let mut container = data! {
        "name": "kube-vip",
        "image": &node.versions.images.kube_vip,
        "imagePullPolicy": "IfNotPresent",
        "args": ["manager"],
        "env": list(variables.into_iter().map(|(name, value)| data! { "name": name, "value": value })),
        "securityContext": { "capabilities": { "add": style.capabilities } },
        "volumeMounts": [data! { "name": "kubeconfig", "mountPath": ADMIN_KUBECONFIG }],
    };
    // This and the other empty fields are in an adopted cluster's file, which must mean the same as ours.
    container["resources"] = json!({});
    let kubeconfig = data! { "path": host_path(node, ADMIN_KUBECONFIG), "type": style.kubeconfig_type };
    let mut pod = data! {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": json!({ "name": "kube-vip", "namespace": "kube-system", "creationTimestamp": null }),
        "spec": {
            "hostNetwork": true,
            "containers": [container],
            "volumes": [data! { "name": "kubeconfig", "hostPath": kubeconfig }],
        },
    };
    pod["status"] = json!({});
    yaml(&pod)
}
