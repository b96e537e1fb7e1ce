//! A cluster as an EKS Anywhere spec.

use serde_json::{Value, json};

use super::spec::{Format, Group, Spec, patched};
use super::{CONTROL_PLANE, ETCD, SSH_KEY, merge};

fn document(kind: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "default"});
    json!({"apiVersion": "anywhere.eks.amazonaws.com/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
}

fn reference(document: &Value) -> Value {
    json!({"kind": document["kind"], "name": document["metadata"]["name"]})
}

pub fn documents(spec: &Spec) -> Vec<Value> {
    let datacenter = datacenter(spec);
    let mut cluster = json!({
        "kubernetesVersion": spec.version,
        "managementCluster": {"name": "management"},
        "datacenterRef": reference(&datacenter),
        "clusterNetwork": {
            "cniConfig": {"cilium": {}},
            "pods": {"cidrBlocks": ["172.20.0.0/16"]},
            "services": {"cidrBlocks": ["172.21.0.0/16"]},
        },
    });
    let (mut machines, mut pools) = (Vec::new(), Vec::new());
    for group in &spec.groups {
        let machine = machine_config(spec, group);
        let entry = entry(spec, group, &machine);
        match group.name.as_str() {
            CONTROL_PLANE => cluster["controlPlaneConfiguration"] = entry,
            ETCD => cluster["externalEtcdConfiguration"] = entry,
            _ => pools.push(entry),
        }
        machines.push(machine);
    }
    cluster["workerNodeGroupConfigurations"] = pools.into();
    let mut cluster = document("Cluster", &spec.name, cluster);
    spec.mark(&mut cluster);
    [vec![cluster, datacenter], machines].concat()
}

fn entry(spec: &Spec, group: &Group, machine: &Value) -> Value {
    let mut entry = json!({"machineGroupRef": reference(machine)});
    let optional = json!({
        "name": group.is_pool().then_some(&group.name),
        "endpoint": (group.name == CONTROL_PLANE).then(|| json!({"host": spec.endpoint})),
        "count": group.count,
        "kubernetesVersion": group.version,
        "autoscalingConfiguration": group.autoscaling.map(|(min, max)| json!({"minCount": min, "maxCount": max})),
    });
    merge(&mut entry, &optional);
    patched(entry, &group.group_patches)
}

fn datacenter(spec: &Spec) -> Value {
    if spec.format == Format::Nutanix {
        let credentials = json!({"kind": "Secret", "name": "nutanix-credentials"});
        let prism = json!({"endpoint": "prism.example.com", "port": 9440, "credentialRef": credentials});
        return document("NutanixDatacenterConfig", &spec.name, prism);
    }
    let vcenter = json!({
        "server": "vcenter.example.com", "datacenter": "east", "network": "/east/network/nodes", "insecure": false,
        "thumbprint": "01:02:03:04:05:06:07:08:09:0A:0B:0C:0D:0E:0F:10:11:12:13:14",
    });
    document("VSphereDatacenterConfig", &spec.name, vcenter)
}

fn machine_config(spec: &Spec, group: &Group) -> Value {
    let image = spec.image_of(group);
    let (kind, mut machine) = if spec.format == Format::Nutanix {
        let machine = json!({
            "vcpusPerSocket": 1, "vcpuSockets": 4, "memorySize": "8Gi", "systemDiskSize": "60Gi",
            "image": {"type": "name", "name": image},
            "cluster": {"type": "name", "name": "rack-1"},
            "subnet": {"type": "name", "name": "nodes"},
        });
        ("NutanixMachineConfig", machine)
    } else {
        let machine = json!({
            "numCPUs": 4, "memoryMiB": 8192, "diskGiB": 60, "cloneMode": "fullClone",
            "datastore": "/east/datastore/fast", "folder": "/east/vm/kubernetes",
            "resourcePool": "/east/host/rack-1/Resources", "template": format!("/east/vm/images/{image}"),
        });
        ("VSphereMachineConfig", machine)
    };
    machine["osFamily"] = json!("ubuntu");
    machine["users"] = json!([{"name": "ops", "sshAuthorizedKeys": [SSH_KEY]}]);
    document(kind, &format!("{}-{}", spec.name, group.name), patched(machine, &group.machine_patches))
}
