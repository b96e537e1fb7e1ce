//! Fixtures: a repository as JSON documents that tests edit, rendered through the catalog as the daemon does.

mod behaviour;
mod defects;
mod golden;
mod inputs;
mod validation;

use std::sync::Arc;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::model::{
    API_VERSION, Desired, FileChange, FileContent, Input, LiveInputs, ObjectKey, ObjectType, Problem, Rendered, UnitId,
};
use crate::render::render;
use crate::spec::{Catalog, Unit};

const CLUSTER: &str = "Cluster/edge";
const PLANE: &str = "/spec/controlPlaneConfiguration";
const GROUP: &str = "/spec/workerNodeGroupConfigurations/0";

#[derive(Clone, Debug)]
struct Repository(Vec<Value>);

/// A management cluster.
#[derive(Clone)]
struct Live(Vec<Value>);

impl LiveInputs for Live {
    fn get(&self, object_type: &ObjectType, namespace: &str, name: &str) -> Input {
        let found = self.0.iter().find(|object| ObjectKey::of(object) == Some(object_type.key(namespace, name)));
        found.map_or(Input::Absent, |object| Input::Present(Arc::new(object.clone())))
    }
}

impl Live {
    fn with_password(password: &str) -> Self {
        let secret = |name: &str, entries: &[(&str, &str)]| {
            let data = super::object::secret_data(entries.iter().copied());
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": system(name), "data": data})
        };
        let prism =
            json!([{"type": "basic_auth", "data": {"prismCentral": {"username": "admin", "password": password}}}]);
        Self(vec![
            secret("nutanix-credentials", &[("credentials", &prism.to_string())]),
            secret("vsphere-credentials", &[("username", "admin"), ("password", password)]),
            secret("registry-credentials", &[("username", "admin"), ("password", password)]),
            secret("edge-aws-iam-authenticator-ca", &[("cert.pem", "a certificate"), ("key.pem", "a key")]),
        ])
    }

    fn new() -> Self {
        Self::with_password("example-password")
    }
}

/// EKS Anywhere's release documents, cut down to what is read.
fn bundles() -> Vec<Value> {
    let document = |group: &str, kind: &str, name: &str, field: &str, content: Value| {
        let api_version = format!("{group}.eks.amazonaws.com/v1alpha1");
        json!({"apiVersion": api_version, "kind": kind, "metadata": system(name), field: content})
    };
    let image = |name: &str, minor: u8| json!({"uri": format!("images.example.com:5000/eks/{name}:v1.{minor}.4-eks")});
    let bundle = |minor| {
        json!({
            "kubeVersion": format!("1.{minor}"),
            "eksD": {"name": format!("kubernetes-1-{minor}")},
            "nutanix": {"kubeVip": image("kube-vip", minor), "cloudProvider": image("nutanix", minor)},
            "vSphere": {"kubeVip": image("kube-vip", minor), "manager": image("vsphere", minor)},
            "bottlerocketHostContainers": {"kubeadmBootstrap": image("bootstrap", minor)},
            "bottlerocketBootstrapContainers": {"multiNetworkBootstrap": image("multi-network", minor)},
        })
    };
    let distro = |minor| {
        let asset = |name: &str| json!({"name": format!("{name}-image"), "image": image(name, minor)});
        let archive =
            |arch: &str| json!({"arch": [arch], "archive": {"uri": format!("https://example.com/etcd-{arch}.tgz")}});
        let components = json!([
            {"name": "etcd", "gitTag": "v3.5.9", "assets": [archive("amd64"), archive("arm64"), asset("etcd")]},
            {"name": "kubernetes", "assets": [asset("kube-apiserver"), asset("pause"), asset("coredns")]},
        ]);
        document("distro", "Release", &format!("kubernetes-1-{minor}"), "status", json!({"components": components}))
    };
    vec![
        document("anywhere", "EKSARelease", "eksa-v0-26-0", "spec", json!({"bundlesRef": {"name": "bundles-7"}})),
        document("anywhere", "Bundles", "bundles-7", "spec", json!({"versionsBundles": [bundle(31), bundle(32)]})),
        distro(31),
        distro(32),
    ]
}

fn release(minor: &str) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": "Release",
        "metadata": {"name": minor},
        "spec": {
            "kubernetes": format!("v{minor}.5"),
            "kubeVip": "images.example.com/kube-vip:v1",
            "cloudControllers": {
                "nutanix": "images.example.com/nutanix:v1",
                "vsphere": "images.example.com/vsphere:v1",
            },
        },
    })
}

fn system(name: &str) -> Value {
    json!({"name": name, "namespace": "eksa-system"})
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn name_of(document: &Value) -> String {
    format!("{}/{}", document["kind"].as_str().unwrap(), document["metadata"]["name"].as_str().unwrap_or_default())
}

impl Repository {
    fn full(provider: &str, configs: &str) -> Self {
        let cluster = include_str!("cluster.yaml").replace("kind: Provider", &format!("kind: {provider}"));
        let documents: Vec<Value> = serde_saphyr::from_multiple(&format!("{cluster}---\n{configs}")).unwrap();
        Self([documents, bundles()].concat())
    }

    fn nutanix() -> Self {
        Self::full("Nutanix", include_str!("nutanix.yaml"))
    }

    fn vsphere() -> Self {
        Self::full("VSphere", include_str!("vsphere.yaml")).set(
            CLUSTER,
            &format!("{GROUP}/failureDomains"),
            json!(["fd-1"]),
        )
    }

    fn bottlerocket() -> Self {
        let settings = json!({
            "kubernetes": {"maxPods": 80, "eventRecordQPS": 0, "cpuManagerReconcilePeriod": "60s"},
            "kernel": {"sysctlSettings": {"vm.swappiness": "0"}},
            "boot": {"bootKernelParameters": {"console": ["tty0"], "quiet": []}},
        });
        let bundles =
            json!([{"name": "corp", "data": "-----BEGIN CERTIFICATE-----\nY29ycA==\n-----END CERTIFICATE-----"}]);
        ["VSphereMachineConfig/small", "VSphereMachineConfig/large"].iter().fold(
            Self::vsphere(),
            |repository, config| {
                repository
                    .set(config, "/spec/osFamily", "bottlerocket")
                    .set(config, "/spec/hostOSConfiguration/bottlerocketConfiguration", settings.clone())
                    .set(config, "/spec/hostOSConfiguration/certBundles", bundles.clone())
            },
        )
    }

    /// Only what is required, with versions from a Release.
    fn plain(mut self) -> Self {
        let only = |value: &mut Value, kept: &str| {
            value.as_object_mut().unwrap().retain(|key, _| kept.split(' ').any(|name| name == key));
        };
        self.0.retain(|document| name_of(document) == CLUSTER || name_of(document).contains("Config/"));
        self.0.push(release("1.33"));
        let spec = &mut self.0[0]["spec"];
        only(spec, "datacenterRef clusterNetwork controlPlaneConfiguration workerNodeGroupConfigurations");
        only(&mut spec["clusterNetwork"], "pods services");
        only(&mut spec["controlPlaneConfiguration"], "count endpoint machineGroupRef");
        spec["kubernetesVersion"] = "1.33".into();
        spec["workerNodeGroupConfigurations"] =
            json!([{"machineGroupRef": spec["controlPlaneConfiguration"]["machineGroupRef"]}]);
        let datacenter = self.0.iter_mut().find(|document| name_of(document).ends_with("/site")).unwrap();
        only(&mut datacenter["spec"], "endpoint port server datacenter network");
        self
    }

    fn with(mut self, document: Value) -> Self {
        self.0.push(document);
        self
    }

    fn with_patch(self, target: Value, how: &str, change: Value) -> Self {
        let (name, spec) =
            (format!("z{}", self.0.len()), json!({"clusterName": "edge", "target": target, how: change}));
        self.with(json!({"apiVersion": API_VERSION, "kind": "ClusterPatch", "metadata": {"name": name}, "spec": spec}))
    }

    /// Sets a field of the document `Kind/name`, making what lies above it. Null counts as absent.
    fn set(mut self, document: &str, pointer: &str, value: impl Into<Value>) -> Self {
        let root = self.0.iter_mut().find(|each| name_of(each) == document).unwrap();
        let field = pointer.split('/').skip(1).fold(root, |parent, step| match step.parse::<usize>() {
            Ok(index) => &mut parent[index],
            Err(_) => &mut parent[step],
        });
        *field = value.into();
        self
    }

    /// Moves the release documents to the management cluster.
    fn with_live_bundles(mut self) -> (Self, Live) {
        self.0.retain(|document| !bundles().contains(document));
        (self, Live([Live::new().0, bundles()].concat()))
    }

    fn catalog(&self) -> Catalog {
        let text: String = self.0.iter().map(|document| format!("---\n{document}\n")).collect();
        catalog(text)
    }

    fn unit(&self) -> Option<Arc<Unit>> {
        self.catalog().unit(&UnitId::cluster("eksa-system", "edge"))
    }

    fn render_on(&self, live: &dyn LiveInputs) -> Result<Rendered, Vec<Problem>> {
        self.unit().ok_or_else(Vec::new).and_then(|unit| render(&unit, live))
    }

    fn render(&self) -> Rendered {
        self.render_on(&Live::new()).unwrap()
    }

    fn errors(&self) -> String {
        let problems = self.render_on(&Live::new()).err().unwrap_or_default();
        problems.iter().filter(|problem| problem.is_error()).map(|problem| format!("{}\n", problem.message)).collect()
    }

    fn warnings(&self) -> String {
        self.render().warnings.iter().map(|problem| format!("{}\n", problem.message)).collect()
    }
}

fn catalog(text: String) -> Catalog {
    Catalog::of(
        Default::default(),
        vec![FileChange { path: "edge.yaml".into(), content: FileContent::Text(text.into()) }],
    )
}

trait Inspect {
    /// The object `Kind/name`.
    fn get(&self, name: &str) -> &Desired;

    fn names(&self, kind: &str) -> Vec<&str>;

    fn at(&self, name: &str, pointer: &str) -> &Value {
        self.get(name).body.pointer(pointer).unwrap_or(&Value::Null)
    }

    /// A field of the control plane's kubeadm configuration.
    fn kubeadm(&self, pointer: &str) -> &Value {
        self.at("KubeadmControlPlane/edge", &format!("/spec/kubeadmConfigSpec{pointer}"))
    }

    /// Every value that a component of the control plane has for a flag.
    fn flag(&self, component: &str, name: &str) -> Vec<&str> {
        let flags = self.kubeadm(&format!("/clusterConfiguration/{component}/extraArgs")).as_array().unwrap();
        flags.iter().filter(|flag| flag["name"] == name).map(|flag| flag["value"].as_str().unwrap()).collect()
    }

    /// A file as it ends up on a control-plane machine.
    fn file(&self, path_end: &str) -> String {
        let mut files = self.kubeadm("/files").as_array().unwrap().iter();
        let file = files.find(|file| file["path"].as_str().unwrap().ends_with(path_end)).unwrap();
        if file["encoding"] == "base64" { decoded(&file["content"]) } else { file["content"].as_str().unwrap().into() }
    }
}

impl Inspect for Rendered {
    fn get(&self, name: &str) -> &Desired {
        self.objects.iter().find(|object| name_of(&object.body) == name).unwrap_or_else(|| panic!("no {name}"))
    }

    fn names(&self, kind: &str) -> Vec<&str> {
        self.objects.iter().filter(|object| object.key.kind == kind).map(|object| object.key.name.as_str()).collect()
    }
}

fn decoded(value: &Value) -> String {
    String::from_utf8(STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap()
}

fn parsed(yaml: &str) -> Value {
    serde_saphyr::from_str(yaml).unwrap()
}
