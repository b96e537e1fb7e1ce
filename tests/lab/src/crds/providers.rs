//! The Nutanix, vSphere and etcdadm providers, and EKS Anywhere's own kinds.

use serde_json::Value;

use super::cluster_api::{endpoint, selector};
use super::schema::*;

const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1beta1";
const EKS_ANYWHERE: &str = "anywhere.eks.amazonaws.com/v1alpha1";

pub fn crds() -> Vec<Value> {
    [nutanix(), vsphere(), eks_anywhere()].concat()
}

fn nutanix() -> Vec<Value> {
    let identifier = || object([("type! name uuid", word())]);
    let subnets = || list(identifier()).non_empty();
    let prism = object([
        ("address!", word()),
        ("port", integer().with("default", 9440)),
        ("insecure", boolean().with("default", false)),
        ("credentialRef", object([("kind! name! namespace", string())])),
        ("additionalTrustBundle", object([("kind! name namespace data", string())])),
    ]);
    let domain =
        object([("name!", word()), ("cluster!", identifier()), ("subnets!", subnets()), ("controlPlane!", boolean())]);
    let cluster = object([
        ("controlPlaneEndpoint", endpoint()),
        ("prismCentral", prism),
        ("failureDomains", keyed(&["name"], domain)),
        ("controlPlaneFailureDomains", keyed(&["name"], object([("name!", word())]))),
    ]);
    let machine = object([
        ("providerID bootType", string()),
        ("vcpusPerSocket! vcpuSockets!", integer().with("minimum", 1)),
        ("memorySize! systemDiskSize!", integer_or_string()),
        ("image cluster project", identifier()),
        ("subnet", list(identifier())),
        ("additionalCategories", list(object([("key value", string())]))),
        ("gpus", list(object([("type! name", word()), ("deviceID", integer())]))),
        ("dataDisks", list(opaque())),
        ("imageLookup bootstrapRef", opaque()),
    ]);
    let failure_domain = object([("prismElementCluster!", identifier()), ("subnets!", subnets())]);
    vec![
        crd(INFRASTRUCTURE, "NutanixClusterTemplate", template(cluster.clone())),
        crd(INFRASTRUCTURE, "NutanixCluster", cluster),
        // Unlike vSphere's, this template can be edited in place.
        crd(INFRASTRUCTURE, "NutanixMachineTemplate", template(machine)),
        crd(INFRASTRUCTURE, "NutanixFailureDomain", failure_domain.immutable()),
    ]
}

fn vsphere() -> Vec<Value> {
    let cluster = object([
        ("server thumbprint", string()),
        ("controlPlaneEndpoint", endpoint()),
        ("identityRef", object([("kind! name!", word())])),
        ("clusterModules", list(opaque())),
        ("disableClusterModule", boolean()),
        ("failureDomainSelector", selector()),
    ]);
    let machine = object([
        ("template!", word()),
        ("server thumbprint datacenter datastore folder resourcePool storagePolicyName cloneMode snapshot", string()),
        ("os hardwareVersion providerID failureDomain guestSoftPowerOffTimeout", string()),
        ("powerOffMode", string().with("default", "hard")),
        ("numCPUs numCoresPerSocket memoryMiB diskGiB", integer()),
        ("network!", object([("devices! routes", list(opaque())), ("preferredAPIServerCidr", string())])),
        ("tagIDs", list(string())),
        ("additionalDisksGiB", list(integer())),
        ("dataDisks", keyed(&["name"], object([("name! provisioningMode", word()), ("sizeGiB!", integer())]))),
        ("pciDevices", list(opaque())),
        ("customVMXKeys", string_map()),
        ("resources namingStrategy", opaque()),
    ]);
    let tag = object([("name! type! tagCategory!", word()), ("autoConfigure", boolean())]);
    let topology = object([("datacenter! computeCluster datastore", string()), ("networks", list(string()))]).open();
    let failure_domain = object([("region! zone!", tag), ("topology!", topology)]);
    let zone = object([
        ("server failureDomain", string()),
        ("controlPlane", boolean()),
        ("placementConstraint!", object([("folder resourcePool", string())])),
    ]);
    vec![
        crd(INFRASTRUCTURE, "VSphereClusterTemplate", template(cluster.clone().immutable())),
        crd(INFRASTRUCTURE, "VSphereCluster", cluster),
        crd(INFRASTRUCTURE, "VSphereMachineTemplate", template(machine.immutable())),
        cluster_scoped(crd(INFRASTRUCTURE, "VSphereFailureDomain", failure_domain.immutable())),
        cluster_scoped(crd(INFRASTRUCTURE, "VSphereDeploymentZone", zone)),
    ]
}

fn eks_anywhere() -> Vec<Value> {
    let etcd_config = object([
        ("format cipherSuites", string()),
        ("etcdadmBuiltin", boolean()),
        ("preEtcdadmCommands postEtcdadmCommands etcdadmInstallCommands", list(string())),
        ("users files certBundles", list(opaque())),
        ("bottlerocketConfig cloudInitConfig ntp proxy registryMirror", opaque()),
    ]);
    let etcd = object([
        ("replicas", integer().rule("self % 2 == 1", "replicas must be odd")),
        ("infrastructureTemplate!", object([("apiVersion kind name namespace", string())])),
        ("etcdadmConfigSpec", etcd_config),
    ]);
    let cluster = object([
        ("kubernetesVersion eksaVersion licenseToken", string()),
        ("bundlesRef clusterNetwork controlPlaneConfiguration datacenterRef externalEtcdConfiguration", opaque()),
        ("gitOpsRef machineHealthCheck managementCluster packages podIamConfig", opaque()),
        ("proxyConfiguration registryMirrorConfiguration", opaque()),
        ("etcdEncryption identityProviderRefs workerNodeGroupConfigurations", list(opaque())),
    ]);
    let bundles = object([
        ("cliMinVersion cliMaxVersion", string()),
        ("number", integer()),
        ("versionsBundles!", list(opaque())),
    ]);
    let release = object([("version bundleManifestUrl gitCommit releaseDate", string()), ("bundlesRef!", opaque())]);
    let distro = object([("channel buildRepoCommit", string()), ("number", integer())]);
    vec![
        crd("etcdcluster.cluster.x-k8s.io/v1beta1", "EtcdadmCluster", etcd),
        crd(EKS_ANYWHERE, "Cluster", cluster),
        crd(EKS_ANYWHERE, "Bundles", bundles),
        crd(EKS_ANYWHERE, "EKSARelease", release),
        without_subresources(crd("distro.eks.amazonaws.com/v1alpha1", "Release", distro)),
    ]
}
