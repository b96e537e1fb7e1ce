//! Nutanix: its cluster, machine templates, credentials and cloud controller.

use serde_json::{Value, json};

use super::addon::{self, ACCOUNT, NAMESPACE, system_object};
use super::api_server::ENCRYPTION_CONFIG;
use super::credentials::Credentials;
use super::node::AUTHENTICATED_KUBELET;
use super::object::{object, secret_data};
use super::provider::{Dialect, Files, Flags, Infrastructure, KubeVip, Machines, Registration};
use super::{API_PORT, Context};
use crate::model::{Desired, Problem};
use crate::render::data::{block, data, given, joined, list, yaml_document};
use crate::spec::CloudControllers;
use crate::spec::eksa::{Identifier, IntOrString, Nutanix, Provider, Spec, first_user};

const SET_HOSTNAME: &str = r#"hostnamectl set-hostname "{{ ds.meta_data.hostname }}""#;
const NO_DISK_EVICTION: Flags = &[("eviction-hard", "nodefs.available<0%,nodefs.inodesFree<0%,imagefs.available<0%")];

/// Names in the workload cluster.
const CONTROLLER: &str = "nutanix-cloud-controller-manager";
const CONTROLLER_CONFIG: &str = "nutanix-config";
const CONTROLLER_SECRET: &str = "nutanix-creds";
const CONTROLLER_TRUST: &str = "user-ca-bundle";

pub struct Login {
    /// The source Secret's `credentials`, untouched.
    document: String,
    username: String,
    password: String,
}

impl Infrastructure for Nutanix {
    const DIALECT: &'static Dialect = &Dialect {
        service_domain: "cluster.local",
        certificate_names: &["localhost", "127.0.0.1", "0.0.0.0"],
        hardens_components: false,
        controller_manager_flags: &[("enable-hostpath-provisioner", "true")],
        disables_etcd_learners: false,
        states_defaults: false,
        unlocks_password: true,
        first_control_plane: Registration { flags: NO_DISK_EVICTION, sets_name: false, sets_cri_socket: false },
        other_control_planes: Registration { flags: AUTHENTICATED_KUBELET, sets_name: true, sets_cri_socket: true },
        workers: Registration { flags: NO_DISK_EVICTION, sets_name: true, sets_cri_socket: false },
        control_plane_commands: &[
            SET_HOSTNAME,
            r#"echo "::1         ipv6-localhost ipv6-loopback" >/etc/hosts"#,
            r#"echo "127.0.0.1   localhost" >>/etc/hosts"#,
            r#"echo "127.0.0.1   {{ ds.meta_data.hostname }}" >> /etc/hosts"#,
        ],
        control_plane_final_commands: &["echo export KUBECONFIG=/etc/kubernetes/admin.conf >> /root/.bashrc"],
        worker_commands: &[SET_HOSTNAME],
        control_plane_files: [
            Files::Kubelet,
            Files::Encryption,
            Files::KubeVip,
            Files::MirrorAuthority,
            Files::Proxy,
            Files::Mirror,
            Files::Iam,
            Files::AdmissionExclusions,
            Files::AuditPolicy,
        ],
        encryption_file: ENCRYPTION_CONFIG,
        encryption_file_is_read_only: false,
        kube_vip: KubeVip {
            address_position: 1,
            more_variables: &[("svc_enable", "false"), ("lb_enable", "false")],
            capabilities: &["NET_ADMIN", "SYS_TIME", "NET_RAW"],
            kubeconfig_type: "FileOrCreate",
        },
    };
    const BUNDLE_IMAGES: [&'static str; 2] = ["/nutanix/kubeVip/uri", "/nutanix/cloudProvider/uri"];

    type Login = Login;

    fn cloud_controller(images: &CloudControllers) -> Option<&str> {
        images.nutanix.as_deref()
    }

    fn login(spec: &Spec<Self>, credentials: &mut Credentials) -> Result<Login, Problem> {
        let source = credentials.source(Self::credentials(&spec.datacenter), "/spec/datacenterRef/name");
        let document = source.required("credentials")?;
        if source.is_offline() {
            return Ok(Login { username: document.clone(), password: document.clone(), document });
        }
        let entries: Vec<Value> = serde_json::from_str(&document).unwrap_or_default();
        let basic = entries.iter().find(|entry| entry["type"] == "basic_auth").unwrap_or(&Value::Null);
        let field = |name: &str| basic["data"]["prismCentral"][name].as_str().filter(|text| !text.is_empty());
        let (username, password) = field("username").zip(field("password")).ok_or_else(|| {
            source.problem(
                "must hold under \"credentials\" a JSON list with an entry of type basic_auth that has \
                 data.prismCentral.username and password",
            )
        })?;
        credentials.hide(password);
        credentials.hide(&document);
        Ok(Login { username: username.into(), password: password.into(), document })
    }

    fn objects(context: &Context<Self>, login: &Login) -> Vec<Desired> {
        let (names, datacenter) = (context.spec.names, &context.spec.datacenter);
        // The provider takes these two for its own and deletes them with the cluster, so each cluster has copies.
        let secret = data! { "data": secret_data([("credentials", login.document.as_str())]) };
        let secret = object(Self::credentials_copy(names), secret);
        let trust = given(block(&datacenter.additional_trust_bundle));
        let trust = trust.map(|bundle| object(Self::trust_bundle(names), data! { "data": { "ca.crt": bundle } }));

        let domains = datacenter.failure_domains.iter().map(|domain| {
            data! {
                "name": &domain.name,
                "cluster": identifier(&domain.cluster),
                "subnets": list(domain.subnets.iter().map(identifier)),
                "controlPlane": true,
            }
        });
        let trust_reference = trust.as_ref().map(|trust| &trust.key);
        let references = data! {
            "credentialRef": { "kind": "Secret", "name": &secret.key.name },
            "additionalTrustBundle":
                trust_reference.map(|key| data! { "kind": &key.kind, "name": &key.name, "namespace": &key.namespace }),
        };
        let fields = data! {
            "spec": {
                "controlPlaneEndpoint": { "host": context.spec.cluster.endpoint(), "port": API_PORT },
                "prismCentral": joined(prism_central(context.spec), references),
                "failureDomains": list(domains),
            },
        };
        let cluster = object(names.infrastructure::<Self>(), fields);
        [secret].into_iter().chain(trust).chain([cluster]).chain(cloud_controller(context, login)).collect()
    }

    fn machine_template(machines: &Machines<Self>) -> Value {
        let provider_id = format!("nutanix://{}-m1", machines.names.cluster);
        joined(hardware(machines), data! { "providerID": provider_id })
    }

    fn machine_inputs(machines: &Machines<Self>) -> Value {
        let (user, key) = first_user(&machines.config.users);
        joined(hardware(machines), data! { "user": user, "sshKey": key })
    }
}

/// Part of the stored `inputs` too, so it holds given values only, and no default.
fn hardware(machines: &Machines<Nutanix>) -> Value {
    let config = machines.config;
    let domain = machines.datacenter.failure_domains.iter().find(|domain| Some(&*domain.name) == machines.domain);
    let subnets = domain.map_or(std::slice::from_ref(&config.subnet), |domain| &domain.subnets);
    let gpus = config.gpus.iter().map(|gpu| match gpu.r#type.as_str() {
        "name" => data! { "type": "name", "name": &gpu.name },
        _ => data! { "type": "deviceID", "deviceID": gpu.device_id },
    });
    let categories =
        config.additional_categories.iter().map(|entry| data! { "key": &entry.key, "value": &entry.value });
    data! {
        "vcpusPerSocket": config.vcpus_per_socket,
        "vcpuSockets": config.vcpu_sockets,
        "memorySize": config.memory_size.as_ref().map(IntOrString::canonical_quantity),
        "systemDiskSize": config.system_disk_size.as_ref().map(IntOrString::canonical_quantity),
        "bootType": &config.boot_type,
        "image": identifier(&config.image),
        "cluster": identifier(domain.map_or(&config.cluster, |domain| &domain.cluster)),
        "subnet": list(subnets.iter().map(identifier)),
        "project": config.project.as_ref().map(identifier),
        "additionalCategories": list(categories),
        "gpus": list(gpus),
    }
}

fn identifier(identifier: &Identifier) -> Value {
    match identifier.r#type.as_str() {
        "name" => data! { "type": "name", "name": &identifier.name },
        _ => data! { "type": "uuid", "uuid": &identifier.uuid },
    }
}

fn prism_central(spec: &Spec<Nutanix>) -> Value {
    let datacenter = &spec.datacenter;
    data! { "address": &datacenter.endpoint, "port": datacenter.port, "insecure": datacenter.insecure }
}

fn cloud_controller(context: &Context<Nutanix>, login: &Login) -> [Desired; 3] {
    let (spec, datacenter) = (context.spec, &context.spec.datacenter);
    let trust = given(block(&datacenter.additional_trust_bundle));
    let references = data! {
        "credentialRef": { "kind": "secret", "name": CONTROLLER_SECRET, "namespace": NAMESPACE },
        "additionalTrustBundle":
            trust.as_ref().map(|_| data! { "kind": "ConfigMap", "name": CONTROLLER_TRUST, "namespace": NAMESPACE }),
    };
    let excluded = datacenter.excluded_addresses().map(|address| address.to_string());
    let config = data! {
        "prismCentral": joined(prism_central(spec), references),
        "enableCustomLabeling": false,
        "topologyDiscovery": { "type": "Prism" },
        "ignoredNodeIPs": list([spec.cluster.endpoint().to_owned()].into_iter().chain(excluded)),
    };
    let config_map = |name: &str, data| yaml_document(&system_object("v1", "ConfigMap", name, data! { "data": data }));
    let image = &context.versions.control_plane.images.cloud_controller;
    let text = [
        trust.map(|bundle| config_map(CONTROLLER_TRUST, data! { "ca.crt": bundle })).unwrap_or_default(),
        config_map(CONTROLLER_CONFIG, data! { "nutanix_config.json": config.to_string() }),
        addon::shared_manifests(&data! { "provider": Nutanix::NAME, "image": image }, workload),
    ];

    let prism =
        json!({ "prismCentral": { "username": login.username, "password": login.password }, "prismElements": null });
    let credentials = json!([{ "type": "basic_auth", "data": prism }]).to_string();
    let secret =
        system_object("v1", "Secret", CONTROLLER_SECRET, data! { "stringData": { "credentials": credentials } });

    let [set_key, manifests_key, secret_key] = Nutanix::cloud_controller_objects(spec.names);
    let manifests = addon::manifests(manifests_key, "nutanix-ccm.yaml", text.concat());
    let secret = addon::secret_manifest(secret_key, "nutanix-ccm-secret.yaml", &secret);
    let set = addon::resource_set(set_key, spec.names, &[&manifests, &secret]);
    [manifests, secret, set]
}

fn workload(parameters: &Value) -> Vec<Value> {
    let mut role = addon::cluster_role(&[
        ("configmaps", "get list watch"),
        ("serviceaccounts", "create"),
        ("leases", "get list watch create update patch delete"),
    ]);
    role["metadata"]["annotations"] = json!({ "rbac.authorization.kubernetes.io/autoupdate": "true" });
    let labels = json!({ "k8s-app": CONTROLLER });
    let tolerations = [
        ("node-role.kubernetes.io/master", None),
        ("node-role.kubernetes.io/control-plane", None),
        ("node.kubernetes.io/unreachable", Some(120)),
        ("node.kubernetes.io/not-ready", Some(120)),
        ("node.cloudprovider.kubernetes.io/uninitialized", None),
        ("node.kubernetes.io/not-ready", None),
    ];
    let tolerations = tolerations.map(|(key, seconds)| {
        let effect = if seconds.is_some() { "NoExecute" } else { "NoSchedule" };
        data! { "key": key, "operator": "Exists", "effect": effect, "tolerationSeconds": seconds }
    });
    let one_per_node = json!([{ "labelSelector": { "matchLabels": labels }, "topologyKey": "kubernetes.io/hostname" }]);
    let pod = json!({
        "serviceAccountName": ACCOUNT,
        "priorityClassName": "system-cluster-critical",
        "hostNetwork": true,
        "dnsPolicy": "Default",
        "nodeSelector": { "node-role.kubernetes.io/control-plane": "" },
        "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": one_per_node } },
        "tolerations": tolerations,
        "containers": [{
            "name": CONTROLLER,
            "image": parameters["image"],
            "imagePullPolicy": "IfNotPresent",
            "args": ["--leader-elect=true", "--cloud-config=/etc/cloud/nutanix_config.json"],
            "env": [{ "name": "POD_NAMESPACE", "valueFrom": { "fieldRef": { "fieldPath": "metadata.namespace" } } }],
            "resources": { "requests": { "cpu": "100m", "memory": "50Mi" } },
            "volumeMounts": [{ "name": "nutanix-config-volume", "mountPath": "/etc/cloud", "readOnly": true }],
        }],
        "volumes": [{ "name": "nutanix-config-volume", "configMap": { "name": CONTROLLER_CONFIG } }],
    });
    let deployment = json!({
        "metadata": { "labels": labels },
        "spec": {
            "replicas": 1,
            "strategy": { "type": "Recreate" },
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": pod },
        },
    });
    vec![
        addon::service_account(),
        role,
        addon::cluster_role_binding(json!([addon::account_subject()])),
        system_object("apps/v1", "Deployment", CONTROLLER, deployment),
    ]
}
