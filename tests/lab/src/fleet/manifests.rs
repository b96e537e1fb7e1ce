//! A cluster as plain Cluster API manifests. A group's templates are named `<cluster>-<group>`.

use serde_json::{Value, json};

use super::spec::{Format, Group, Spec, patched};
use super::{CONTROL_PLANE, SSH_KEY, merge};
use crate::{CLUSTERS_NAMESPACE, text};

const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";

struct Writer<'a>(&'a Spec);

pub fn documents(spec: &Spec) -> Vec<Value> {
    let writer = Writer(spec);
    let infrastructure = writer.infrastructure();
    let mut cluster = json!({
        "clusterNetwork": {"pods": {"cidrBlocks": ["172.20.0.0/16"]}, "services": {"cidrBlocks": ["172.21.0.0/16"]}},
        "infrastructureRef": writer.reference(&infrastructure),
    });
    let mut documents = vec![infrastructure];
    for group in &spec.groups {
        let machines = writer.machine_template(group);
        if group.name == CONTROL_PLANE {
            let control_plane = writer.control_plane(group, &machines);
            cluster["controlPlaneRef"] = writer.reference(&control_plane);
            documents.extend([machines, control_plane]);
        } else {
            let bootstrap = writer.bootstrap_template(group);
            let pool = writer.pool(group, &machines, &bootstrap);
            documents.extend([machines, bootstrap, pool]);
        }
    }
    let mut cluster = writer.document("cluster.x-k8s.io", "Cluster", &spec.name, cluster);
    spec.mark(&mut cluster);
    documents.insert(0, cluster);
    documents
}

impl Writer<'_> {
    fn is_v1beta1(&self) -> bool {
        self.0.format == Format::PlainV1Beta1
    }

    fn name_of(&self, group: &Group) -> String {
        format!("{}-{}", self.0.name, group.name)
    }

    fn version_of(&self, group: &Group) -> String {
        format!("v{}.1", self.0.minor_of(group))
    }

    fn document(&self, group: &str, kind: &str, name: &str, spec: Value) -> Value {
        let version = if self.is_v1beta1() || group.starts_with("infrastructure") { "v1beta1" } else { "v1beta2" };
        json!({
            "apiVersion": format!("{group}/{version}"), "kind": kind, "spec": spec,
            "metadata": {"name": name, "namespace": CLUSTERS_NAMESPACE, "labels": {CLUSTER_LABEL: self.0.name}},
        })
    }

    fn reference(&self, document: &Value) -> Value {
        let (api_version, kind, name) = (&document["apiVersion"], &document["kind"], &document["metadata"]["name"]);
        if self.is_v1beta1() {
            return json!({"apiVersion": api_version, "kind": kind, "name": name});
        }
        json!({"apiGroup": text(api_version).split('/').next(), "kind": kind, "name": name})
    }

    fn arguments(&self, pairs: &[(&str, &str)]) -> Value {
        if self.is_v1beta1() {
            return pairs.iter().copied().collect();
        }
        pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
    }

    fn infrastructure(&self) -> Value {
        let spec = json!({
            "controlPlaneEndpoint": {"host": self.0.endpoint, "port": 6443},
            "prismCentral": {"address": "prism.example.com", "port": 9440},
        });
        self.document("infrastructure.cluster.x-k8s.io", "NutanixCluster", &self.0.name, spec)
    }

    fn machine_template(&self, group: &Group) -> Value {
        let machine = json!({
            "vcpusPerSocket": 1, "vcpuSockets": 4, "memorySize": "8Gi", "systemDiskSize": "60Gi",
            "image": {"type": "name", "name": self.0.image_of(group)},
            "cluster": {"type": "name", "name": "rack-1"},
            "subnet": [{"type": "name", "name": "nodes"}],
        });
        let spec = json!({"template": {"spec": patched(machine, &group.machine_patches)}});
        self.document("infrastructure.cluster.x-k8s.io", "NutanixMachineTemplate", &self.name_of(group), spec)
    }

    fn kubeadm(&self) -> Value {
        let kubelet = self.arguments(&[("cloud-provider", "external"), ("max-pods", "110")]);
        json!({
            "joinConfiguration": {"nodeRegistration": {"kubeletExtraArgs": kubelet}},
            "preKubeadmCommands": ["swapoff -a"],
            "users": [{"name": "ops", "sshAuthorizedKeys": [SSH_KEY]}],
        })
    }

    fn bootstrap_template(&self, group: &Group) -> Value {
        let spec = json!({"template": {"spec": self.kubeadm()}});
        self.document("bootstrap.cluster.x-k8s.io", "KubeadmConfigTemplate", &self.name_of(group), spec)
    }

    fn control_plane(&self, group: &Group, machines: &Value) -> Value {
        let mut kubeadm = self.kubeadm();
        kubeadm["initConfiguration"] = kubeadm["joinConfiguration"].clone();
        kubeadm["clusterConfiguration"]["apiServer"]["extraArgs"] =
            self.arguments(&[("audit-log-maxage", "30"), ("profiling", "false")]);
        let machine = json!({"infrastructureRef": self.reference(machines)});
        let machine = if self.is_v1beta1() { machine } else { json!({"spec": machine}) };
        let spec = json!({"version": self.version_of(group), "machineTemplate": machine, "kubeadmConfigSpec": kubeadm});
        self.document("controlplane.cluster.x-k8s.io", "KubeadmControlPlane", &self.0.name, finished(spec, group))
    }

    fn pool(&self, group: &Group, machines: &Value, bootstrap: &Value) -> Value {
        let labels = json!({CLUSTER_LABEL: self.0.name, "cluster.x-k8s.io/deployment-name": self.name_of(group)});
        let machine = json!({
            "clusterName": self.0.name,
            "version": self.version_of(group),
            "infrastructureRef": self.reference(machines),
            "bootstrap": {"configRef": self.reference(bootstrap)},
        });
        let spec = json!({
            "clusterName": self.0.name,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": machine},
        });
        let mut pool =
            self.document("cluster.x-k8s.io", "MachineDeployment", &self.name_of(group), finished(spec, group));
        if let Some((min, max)) = group.autoscaling {
            pool["metadata"]["annotations"] = json!({
                "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size": min.to_string(),
                "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": max.to_string(),
            });
        }
        pool
    }
}

fn finished(mut spec: Value, group: &Group) -> Value {
    merge(&mut spec, &json!({"replicas": group.count}));
    patched(spec, &group.group_patches)
}
