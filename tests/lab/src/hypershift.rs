//! HyperShift's CRDs in small, the guest's Infrastructure CRD, and what HyperShift's operator would write.
//!
//! The operator here acts only when it is called, so a test decides how far a rollout has got.

use anyhow::Result;
use serde_json::{Value, json};

use crate::crds::schema::{Schema, boolean, cluster_scoped, crd, integer, list, object, opaque, string};
use crate::{Client, text};

const API_VERSION: &str = "hypershift.openshift.io/v1beta1";

pub fn crds() -> Vec<Value> {
    let named = || object([("name", string())]);
    let release = || object([("image!", string())]);
    let platform = || object([("type!", string().immutable())]).open();
    let hosted_cluster = object([
        ("release!", release()),
        ("platform!", platform()),
        ("pullSecret! sshKey additionalTrustBundle", named()),
        ("infraID clusterID", string().immutable()),
        ("channel kubeAPIServerDNSName pausedUntil issuerURL", string()),
        ("controllerAvailabilityPolicy", string().with("default", "HighlyAvailable").immutable()),
        ("infrastructureAvailabilityPolicy", string().with("default", "SingleReplica")),
        ("fips", boolean().immutable()),
        ("dns", object([("baseDomain! baseDomainPrefix publicZoneID privateZoneID", string())])),
        ("networking etcd configuration secretEncryption autoscaling capabilities", opaque()),
        ("services! imageContentSources", list(opaque())),
    ]);
    let node_pool = object([
        ("clusterName!", string().immutable()),
        ("release!", release()),
        ("platform!", platform()),
        ("arch", string().with("default", "amd64").immutable()),
        ("management!", object([("upgradeType!", string().immutable())]).open()),
        ("replicas", integer()),
        ("autoScaling", object([("min max!", integer())])),
        ("config tuningConfig", list(named())),
        ("nodeLabels", opaque()),
        ("taints", list(opaque())),
        ("nodeDrainTimeout nodeVolumeDetachTimeout pausedUntil", string()),
    ]);
    let node_pool =
        node_pool.rule("!has(self.replicas) || !has(self.autoScaling)", "replicas or autoScaling, not both");
    vec![crd(API_VERSION, "HostedCluster", hosted_cluster), crd(API_VERSION, "NodePool", node_pool)]
}

/// As in the real one, `status` is a subresource and has defaults of its own.
pub fn infrastructure_crd() -> Value {
    let spec = object([("platformSpec cloudConfig", opaque())]);
    let mut crd = cluster_scoped(crd("config.openshift.io/v1", "Infrastructure", spec));
    let aws = object([("ipFamily", string().with("default", "IPv4"))]).open();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = object([
        ("apiServerURL apiServerInternalURI etcdDiscoveryDomain infrastructureName platform", string()),
        ("controlPlaneTopology infrastructureTopology", string().with("default", "HighlyAvailable")),
        ("cpuPartitioning", string().with("default", "None")),
        ("platformStatus", object([("aws", aws)]).open()),
    ]);
    crd
}

/// Names are given as `namespace/name`.
pub struct Operator(Client);

impl Operator {
    pub fn new(api: &Client) -> Self {
        Self(api.as_manager("hypershift-operator"))
    }

    /// Fills in what the real operator writes into a new HostedCluster's spec.
    pub fn adopt(&self, name: &str) -> Result<()> {
        let live = self.0.get("HostedCluster", name)?;
        let generated = format!("{}-x7k2p", text(&live["metadata"]["name"]));
        let infra_id = live["spec"]["infraID"].as_str().unwrap_or(&generated);
        let mut spec = json!({"infraID": infra_id, "clusterID": "0b7f5d1e-3c52-4a8e-9d41-6f2a8c9e7b10"});
        if let Some(aws) = live["spec"]["platform"].get("aws") {
            let mut tags = crate::items(&aws["resourceTags"]).to_vec();
            tags.push(json!({"key": format!("kubernetes.io/cluster/{infra_id}"), "value": "owned"}));
            spec["platform"] = json!({"aws": {"resourceTags": tags}});
        }
        let finalizers = ["hypershift.openshift.io/finalizer"];
        self.0.merge("HostedCluster", name, json!({"metadata": {"finalizers": finalizers}, "spec": spec})).map(drop)
    }

    /// The control plane has its endpoint, and its admin kubeconfig is in a Secret.
    pub fn publish(&self, name: &str, host: &str, kubeconfig: &str) -> Result<()> {
        let metadata = &self.0.get("HostedCluster", name)?["metadata"];
        let secret = format!("{}-admin-kubeconfig", text(&metadata["name"]));
        self.0.apply(&json!({"apiVersion": "v1", "kind": "Secret",
            "metadata": {"name": secret, "namespace": metadata["namespace"]}, "stringData": {"kubeconfig": kubeconfig}}))?;
        let status = json!({"controlPlaneEndpoint": {"host": host, "port": 6443}, "kubeconfig": {"name": secret}});
        self.0.set_status("HostedCluster", name, status).map(drop)
    }

    /// The control plane runs the release in its spec.
    pub fn finish_control_plane(&self, name: &str) -> Result<()> {
        let live = self.0.get("HostedCluster", name)?;
        let (image, generation) = (&live["spec"]["release"]["image"], &live["metadata"]["generation"]);
        let release = json!({"image": image, "version": version_of(image)});
        let entry = json!({"image": image, "version": version_of(image), "state": "Completed", "verified": false,
            "startedTime": TIME, "completionTime": TIME});
        let status = json!({
            "version": {"desired": release, "history": [entry], "observedGeneration": generation, "availableUpdates": []},
            "conditions": conditions(&live, &["Available"], &["Degraded", "Progressing", "ClusterVersionProgressing"]),
        });
        self.0.set_status("HostedCluster", name, status).map(drop)
    }

    /// Every node of the pool is as its spec says.
    pub fn finish_pool(&self, name: &str) -> Result<()> {
        let live = self.0.get("NodePool", name)?;
        let spec = &live["spec"];
        let updating = ["UpdatingVersion", "UpdatingConfig", "UpdatingPlatformMachineTemplate"];
        let status = json!({
            "replicas": spec["replicas"].as_u64().or(spec["autoScaling"]["min"].as_u64()).unwrap_or(0),
            "version": version_of(&spec["release"]["image"]),
            "conditions": conditions(&live, &["Ready", "AllMachinesReady", "AllNodesHealthy"], &updating),
        });
        self.0.set_status("NodePool", name, status).map(drop)
    }

    /// The pool is replacing its nodes for a changed configuration, which moves no generation.
    pub fn start_pool_update(&self, name: &str) -> Result<()> {
        let live = self.0.get("NodePool", name)?;
        let conditions = conditions(&live, &["Ready", "AllMachinesReady", "AllNodesHealthy", "UpdatingConfig"], &[]);
        self.0.set_status("NodePool", name, json!({"conditions": conditions})).map(drop)
    }
}

const TIME: &str = "2026-01-01T00:00:00Z";

/// `4.20.3` of `…:4.20.3-multi`.
fn version_of(image: &Value) -> &str {
    text(image).rsplit(':').next().and_then(|tag| tag.split('-').next()).unwrap_or_default()
}

fn conditions(object: &Value, holding: &[&str], not_holding: &[&str]) -> Vec<Value> {
    let condition = |kind: &&str, status: &str| {
        json!({"type": kind, "status": status, "reason": "AsExpected", "message": "", "lastTransitionTime": TIME,
            "observedGeneration": object["metadata"]["generation"]})
    };
    let holding = holding.iter().map(|kind| condition(kind, "True"));
    holding.chain(not_holding.iter().map(|kind| condition(kind, "False"))).collect()
}
