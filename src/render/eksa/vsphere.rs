//! vSphere: its cluster, failure domains, machine templates, credentials and cloud controller.

use serde_json::{Value, json};

use super::addon::{self, ACCOUNT, NAMESPACE, RBAC, system_object};
use super::credentials::Credentials;
use super::node::{AUTHENTICATED_KUBELET, HOSTNAME_COMMANDS};
use super::object::{cluster_label, movable_secret, object, secret_data};
use super::provider::{Dialect, Files, Infrastructure, KubeVip, Machines, Registration};
use super::{API_PORT, Context, control_plane};
use crate::model::{Desired, Problem};
use crate::render::data::{data, given, joined, list, yaml, yaml_document};
use crate::spec::CloudControllers;
use crate::spec::eksa::{
    Provider, Role, Spec, VSphere, VSphereFailureDomain, VSphereMachine, WorkerGroup, bare_ssh_key, first_user,
};

const REGISTRATION: Registration =
    Registration { flags: AUTHENTICATED_KUBELET, sets_name: true, sets_cri_socket: true };

/// Names in the workload cluster.
const CONTROLLER: &str = "vsphere-cloud-controller-manager";
const CONTROLLER_CONFIG: &str = "vsphere-cloud-config";
const CONTROLLER_SECRET: &str = "cloud-provider-vsphere-credentials";

/// User names and passwords.
pub struct Login {
    provider: (String, String),
    cloud_controller: (String, String),
}

impl Infrastructure for VSphere {
    const DIALECT: &'static Dialect = &Dialect {
        service_domain: "",
        certificate_names: &[],
        hardens_components: true,
        controller_manager_flags: &[],
        disables_etcd_learners: true,
        states_defaults: true,
        unlocks_password: false,
        first_control_plane: REGISTRATION,
        other_control_planes: REGISTRATION,
        workers: REGISTRATION,
        control_plane_commands: HOSTNAME_COMMANDS,
        control_plane_final_commands: &[],
        worker_commands: HOSTNAME_COMMANDS,
        control_plane_files: [
            Files::Kubelet,
            Files::Encryption,
            Files::KubeVip,
            Files::AdmissionExclusions,
            Files::AuditPolicy,
            Files::Proxy,
            Files::MirrorAuthority,
            Files::Mirror,
            Files::Iam,
        ],
        encryption_file: "/var/lib/kubeadm/encryption-config.yaml",
        encryption_file_is_read_only: true,
        kube_vip: KubeVip {
            address_position: 10,
            more_variables: &[],
            capabilities: &["NET_ADMIN", "NET_RAW"],
            kubeconfig_type: "",
        },
    };
    const BUNDLE_IMAGES: [&'static str; 2] = ["/vSphere/kubeVip/uri", "/vSphere/manager/uri"];

    type Login = Login;

    fn cloud_controller(images: &CloudControllers) -> Option<&str> {
        images.vsphere.as_deref()
    }

    fn login(spec: &Spec<Self>, credentials: &mut Credentials) -> Result<Login, Problem> {
        let source = credentials.source(Self::credentials(&spec.datacenter), "/spec/datacenterRef/name");
        let provider = (source.required("username")?, source.required("password")?);
        let cloud_controller = match source.optional("usernameCP")? {
            Some(username) => (username, source.required("passwordCP")?),
            None => provider.clone(),
        };
        credentials.hide(&provider.1);
        credentials.hide(&cloud_controller.1);
        Ok(Login { provider, cloud_controller })
    }

    fn objects(context: &Context<Self>, login: &Login) -> Vec<Desired> {
        let (spec, datacenter) = (context.spec, &context.spec.datacenter);
        // The provider takes this for its own and deletes it with the cluster, so each cluster has a copy.
        let (username, password) = &login.provider;
        let data = secret_data([("username", username.as_str()), ("password", password)]);
        let secret = movable_secret(Self::credentials_copy(spec.names), data);
        let fields = data! {
            "spec": {
                "controlPlaneEndpoint": { "host": spec.cluster.endpoint(), "port": API_PORT },
                "identityRef": { "kind": "Secret", "name": &secret.key.name },
                "server": &datacenter.server,
                "thumbprint": datacenter.thumbprint(),
            },
        };
        let cluster = object(spec.names.infrastructure::<Self>(), fields);
        let domains = datacenter.failure_domains.iter().flat_map(|domain| failure_domain(spec, domain));
        [secret, cluster].into_iter().chain(domains).chain(cloud_controller(context, login)).collect()
    }

    fn machine_template(machines: &Machines<Self>) -> Value {
        let (config, datacenter) = (machines.config, machines.datacenter);
        let networks =
            own_networks(machines).map_or_else(|| vec![datacenter.path("network", &datacenter.network)], Vec::from);
        let devices = networks.into_iter().map(|name| data! { "networkName": name, "dhcp4": true });
        let completed = data! {
            "numCPUs": config.cpus(),
            "memoryMiB": config.memory_mib(),
            "datastore": datacenter.path("datastore", &config.datastore),
            "folder": datacenter.path("vm", &config.folder),
            "network": { "devices": list(devices) },
        };
        joined(as_given(machines), completed)
    }

    fn machine_inputs(machines: &Machines<Self>) -> Value {
        let config = machines.config;
        let (user, key) = first_user(&config.users);
        let others = data! {
            "numCPUs": given(config.num_cpus),
            "memoryMiB": given(config.memory_mib),
            "datastore": &config.datastore,
            "folder": &config.folder,
            "networks": own_networks(machines).unwrap_or(std::slice::from_ref(&machines.datacenter.network)),
            "osFamily": &config.os_family,
            "user": user,
            "sshKey": bare_ssh_key(key),
        };
        joined(as_given(machines), others)
    }

    fn failure_domain(spec: &Spec<Self>, group: &WorkerGroup) -> Option<String> {
        let [_, zone] = Self::failure_domain_objects(spec.names, &spec.cluster, group.failure_domains.first()?);
        Some(zone.name)
    }

    fn has_second_network(worker: &VSphereMachine) -> bool {
        worker.networks.len() > 1
    }
}

/// The fields of a template that are passed on untouched. Part of the stored `inputs` too.
fn as_given(machines: &Machines<VSphere>) -> Value {
    let (config, datacenter) = (machines.config, machines.datacenter);
    data! {
        "server": &datacenter.server,
        "thumbprint": datacenter.thumbprint(),
        "datacenter": &datacenter.datacenter,
        "template": &config.template,
        "cloneMode": &config.clone_mode,
        "diskGiB": given(config.disk_gib),
        "resourcePool": &config.resource_pool,
        "storagePolicyName": &config.storage_policy_name,
        "tagIDs": &config.tags,
    }
}

fn own_networks<'a>(machines: &Machines<'a, VSphere>) -> Option<&'a [String]> {
    let networks = &machines.config.networks;
    (machines.role == Role::Worker && !networks.is_empty()).then_some(networks)
}

fn failure_domain(spec: &Spec<VSphere>, domain: &VSphereFailureDomain) -> [Desired; 2] {
    let datacenter = &spec.datacenter;
    let [domain_key, zone_key] = VSphere::failure_domain_objects(spec.names, &spec.cluster, &domain.name);
    let tagged = |name: &str, kind: &str, category: &str| {
        data! { "name": name, "type": kind, "tagCategory": category, "autoConfigure": true }
    };
    let topology = data! {
        "spec": {
            "region": tagged(&datacenter.datacenter, "Datacenter", "k8s-region"),
            "zone": tagged(&domain.compute_cluster, "ComputeCluster", "k8s-zone"),
            "topology": {
                "datacenter": &datacenter.datacenter,
                "computeCluster": &domain.compute_cluster,
                "datastore": &domain.datastore,
                "networks": [&domain.network],
            },
        },
    };
    let zone = data! {
        "metadata": {
            "labels": {
                "infrastructure.cluster.x-k8s.io/cluster-name": spec.names.cluster,
                "infrastructure.cluster.x-k8s.io/vsphere-datacenter-config-name": &spec.cluster.datacenter_ref.name,
            },
        },
        "spec": {
            "server": &datacenter.server,
            "failureDomain": &domain_key.name,
            "placementConstraint": { "resourcePool": &domain.resource_pool, "folder": &domain.folder },
        },
    };
    [object(domain_key, topology), object(zone_key, zone)]
}

fn cloud_controller(context: &Context<VSphere>, login: &Login) -> [Desired; 4] {
    let (spec, datacenter) = (context.spec, &context.spec.datacenter);
    let (server, (username, password)) = (&datacenter.server, &login.cloud_controller);
    let access =
        json!({ "secretName": CONTROLLER_SECRET, "secretNamespace": NAMESPACE, "thumbprint": datacenter.thumbprint() });
    let config = json!({
        "global": joined(access.clone(), data! { "insecureFlag": datacenter.insecure }),
        "vcenter": { server: joined(access, data! { "server": server, "datacenters": [&datacenter.datacenter] }) },
    });
    let config =
        system_object("v1", "ConfigMap", CONTROLLER_CONFIG, data! { "data": { "vsphere.conf": yaml(&config) } });
    let taints = control_plane::taints(spec).into_iter().flatten();
    let tolerations = taints.map(|taint| data! { "key": taint.key, "value": taint.value, "effect": taint.effect });
    let parameters = data! {
        "provider": VSphere::NAME,
        "image": &context.versions.control_plane.images.cloud_controller,
        "tolerations": list(tolerations),
    };
    let text = yaml_document(&config) + &addon::shared_manifests(&parameters, workload);

    let keys = [format!("{server}.username"), format!("{server}.password")];
    let data = secret_data(keys.iter().map(String::as_str).zip([username.as_str(), password]));
    let secret = system_object("v1", "Secret", CONTROLLER_SECRET, data! { "type": "Opaque", "data": data });

    let [set_key, account_key, secret_key, manifests_key] = VSphere::cloud_controller_objects(spec.names);
    let account = addon::secret_manifest(account_key, "data", &addon::service_account());
    let secret = addon::secret_manifest(secret_key, "data", &secret);
    let manifests = addon::manifests(manifests_key, "data", text);
    let mut set = addon::resource_set(set_key, spec.names, &[&account, &secret, &manifests]);
    set.body["metadata"]["labels"] = cluster_label(spec.names);
    [account, secret, manifests, set]
}

fn workload(parameters: &Value) -> Vec<Value> {
    let role = addon::cluster_role(&[
        ("services", "list patch update watch"),
        ("serviceaccounts", "create get list watch update"),
        ("persistentvolumes", "get list watch update"),
        ("leases", "get list watch create update delete"),
    ]);
    let subjects = json!([addon::account_subject(), { "kind": "User", "name": ACCOUNT }]);
    let reader = json!({
        "roleRef": { "apiGroup": RBAC, "kind": "Role", "name": "extension-apiserver-authentication-reader" },
        "subjects": subjects,
    });
    let reader_name = "servicecatalog.k8s.io:apiserver-authentication-reader";
    let component = json!({ "component": ACCOUNT });
    let service = json!({
        "metadata": { "labels": component },
        "spec": {
            "type": "NodePort",
            "selector": component,
            "ports": [{ "port": 443, "protocol": "TCP", "targetPort": 43001 }],
        },
    });
    let tolerations = [
        ("node.cloudprovider.kubernetes.io/uninitialized", "true"),
        ("node-role.kubernetes.io/master", ""),
        ("node-role.kubernetes.io/control-plane", ""),
        ("node.kubernetes.io/not-ready", ""),
    ];
    let tolerations = tolerations.map(|(key, value)| data! { "key": key, "value": value, "effect": "NoSchedule" });
    let own_tolerations = parameters["tolerations"].as_array().into_iter().flatten();
    let pod = json!({
        "serviceAccountName": ACCOUNT,
        "hostNetwork": true,
        "tolerations": list(tolerations.iter().chain(own_tolerations)),
        "containers": [{
            "name": CONTROLLER,
            "image": parameters["image"],
            "args": ["--v=2", "--cloud-provider=vsphere", "--cloud-config=/etc/cloud/vsphere.conf"],
            "resources": { "requests": { "cpu": "200m" } },
            "volumeMounts": [{ "name": "vsphere-config-volume", "mountPath": "/etc/cloud", "readOnly": true }],
        }],
        "volumes": [{ "name": "vsphere-config-volume", "configMap": { "name": CONTROLLER_CONFIG } }],
    });
    let labels = json!({ "k8s-app": CONTROLLER });
    let daemon_set = json!({
        "metadata": { "labels": labels },
        "spec": {
            "updateStrategy": { "type": "RollingUpdate" },
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": pod },
        },
    });
    vec![
        role,
        addon::cluster_role_binding(subjects),
        system_object(&format!("{RBAC}/v1"), "RoleBinding", reader_name, reader),
        system_object("v1", "Service", ACCOUNT, service),
        system_object("apps/v1", "DaemonSet", CONTROLLER, daemon_set),
    ]
}
