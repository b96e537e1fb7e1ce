//! HostedClusters and NodePools: what rolls nodes, what cannot change, and when a rollout is done.

use serde_json::Value;

use super::progress::{condition, condition_is};
use super::roles::below_spec;
use super::{Effect, HYPERSHIFT, Progress, Reach, count, waits_for_deletion};
use crate::diff::{Treatment, is_empty};
use crate::model::{Change, Desired, Digest, FieldPath, ObjectKey, Segment};

// Fields are named by their path below `spec`.

/// The operator fills these in when git leaves them empty, and they cannot be removed afterwards.
const FILLED_IN: &[&str] = &[
    "infraID",
    "clusterID",
    "secretEncryption",
    "services",
    "release/image",
    "dns/baseDomain",
    "networking/allocateNodeCIDRs",
    "platform/kubevirt/generateID",
];
const FIXED_IN_POOL: &[&str] =
    &["clusterName", "arch", "platform/type", "management/upgradeType", "platform/azure/subnetID"];
/// Once they have a value. The server does not refuse a new AWS region or network type, but nothing can carry it out.
const FIXED_IN_CLUSTER: &[&str] = &[
    "fips",
    "issuerURL",
    "controllerAvailabilityPolicy",
    "olmCatalogPlacement",
    "capabilities",
    "infraID",
    "clusterID",
    "dns/baseDomain",
    "dns/baseDomainPrefix",
    "dns/publicZoneID",
    "dns/privateZoneID",
    "networking/clusterNetwork",
    "networking/serviceNetwork",
    "networking/machineNetwork",
    "networking/networkType",
    "networking/allocateNodeCIDRs",
    "networking/apiServer/port",
    "networking/apiServer/advertiseAddress",
    "etcd/managementType",
    "etcd/managed/storage/persistentVolume",
    "etcd/managed/storage/restoreSnapshotURL",
    "platform/type",
    "platform/aws/region",
    "platform/azure/location",
    "platform/azure/resourceGroup",
    "platform/azure/subscriptionID",
    "platform/azure/vnetID",
    "platform/azure/subnetID",
    "platform/azure/securityGroupID",
    "platform/kubevirt/generateID",
    "platform/kubevirt/baseDomainPassthrough",
    "platform/kubevirt/credentials",
    "platform/kubevirt/storageDriver",
];
const ROLLS_POOL: &[&str] = &["release", "config", "tuningConfig", "platform"];
const ROLLS_CONTROL_PLANE: &[&str] = &["release", "releaseImage", "controlPlaneRelease"];
/// The TLS profile does so from OpenShift 4.23, and is counted for every version.
const ROLLS_EVERY_POOL: &[&str] = &[
    "pullSecret",
    "additionalTrustBundle",
    "imageContentSources",
    "configuration/proxy",
    "configuration/image",
    "configuration/apiServer/tlsSecurityProfile",
];

pub(super) fn treatment(desired: &Desired, path: &FieldPath) -> Treatment {
    if desired.key.group != HYPERSHIFT || !path.is_under(&["spec"]) {
        return Treatment::Plain;
    }
    let is_ownership_tag = matches!(path.0.last(), Some(Segment::Entry(tag))
        if tag.get("key").and_then(Value::as_str).is_some_and(|key| key.starts_with("kubernetes.io/cluster/")));
    let is_filled_in = is_ownership_tag || FILLED_IN.contains(&below_spec(path).join("/").as_str());
    if is_filled_in && path.get(&desired.body).is_none_or(is_empty) { Treatment::Ignored } else { Treatment::Plain }
}

pub(super) fn is_paused(object: &Value) -> bool {
    object["spec"]["pausedUntil"] == "true" || condition_is(object, "ReconciliationActive", "False")
}

/// If the change alters `field`, whether that had a value. The change may be to a whole block above it.
fn alters(change: &Change, field: &str) -> Option<bool> {
    let field: Vec<_> = ["spec"].into_iter().chain(field.split('/')).collect();
    let rest = FieldPath::fields(field.get(change.path.0.len()..).unwrap_or_default());
    let [from, to] = [&change.from, &change.to].map(|side| rest.get(side.as_ref()?).filter(|value| !is_empty(value)));
    (change.path.overlaps(&field) && from != to).then_some(from.is_some())
}

pub(super) fn effect(key: &ObjectKey, change: &Change) -> Effect {
    let alters_any = |fields: &[&str]| fields.iter().any(|field| alters(change, field).is_some());
    let is_pool = key.kind == "NodePool";
    let fixed = if is_pool { FIXED_IN_POOL } else { FIXED_IN_CLUSTER };
    if fixed.iter().any(|field| alters(change, field) == Some(true)) {
        Effect::Immutable
    } else if change.path.is_under(&["spec", "platform", "aws", "resourceTags"]) {
        Effect::None
    } else if alters_any(if is_pool { ROLLS_POOL } else { ROLLS_CONTROL_PLANE }) {
        Effect::Replaces(Reach::Own)
    } else if !is_pool && alters_any(ROLLS_EVERY_POOL) {
        Effect::Replaces(Reach::AllPools)
    } else {
        Effect::None
    }
}

/// Such a pool reboots its nodes where another replaces them, and its `platform` reaches only new ones.
pub fn updates_in_place(pool: &Value) -> bool {
    pool["spec"]["management"]["upgradeType"] == "InPlace"
}

/// Where the admin kubeconfig of a HostedCluster's or HostedControlPlane's guest is, in the same namespace.
pub struct GuestAccess {
    pub secret: String,
    pub key: String,
    /// The status names it, so it should exist.
    pub is_published: bool,
}

impl GuestAccess {
    pub fn of(hosted: &Value) -> Self {
        let (reference, usual) = match hosted["kind"].as_str() {
            Some("HostedControlPlane") => (&hosted["status"]["kubeConfig"], "admin-kubeconfig".to_owned()),
            _ => {
                let name = hosted["metadata"]["name"].as_str().unwrap_or_default();
                (&hosted["status"]["kubeconfig"], format!("{name}-admin-kubeconfig"))
            }
        };
        let named = reference["name"].as_str().filter(|name| !name.is_empty());
        let key = reference["key"].as_str().unwrap_or("kubeconfig").to_owned();
        Self { secret: named.map_or(usual, str::to_owned), key, is_published: named.is_some() }
    }
}

/// The ConfigMaps whose content is part of a NodePool's nodes.
pub fn node_config_maps(pool: &Value) -> impl Iterator<Item = &str> {
    let lists = ["config", "tuningConfig"].into_iter().filter_map(|field| pool["spec"][field].as_array());
    lists.flatten().filter_map(|reference| reference["name"].as_str())
}

pub(super) fn judge(key: &ObjectKey, object: &Value, progress: &mut Progress) {
    let generation = &object["metadata"]["generation"];
    let is_current = |name: &&str| {
        condition(object, name)
            .is_none_or(|c| c["observedGeneration"].is_null() || &c["observedGeneration"] == generation)
    };
    let any_true = |names: &[&str]| names.iter().any(|name| condition_is(object, name, "True"));
    // OpenShift's versions are not the Kubernetes versions that the version rules speak of.
    progress.version = None;
    if key.kind == "NodePool" {
        let updating = ["UpdatingVersion", "UpdatingConfig", "UpdatingPlatformMachineTemplate"];
        let healthy = ["Ready", "AllMachinesReady", "AllNodesHealthy"];
        let wanted = count(&object["spec"]["replicas"]).unwrap_or(progress.machines);
        progress.current = updating.iter().chain(&healthy).all(is_current) && condition(object, "Ready").is_some();
        progress.rolling = any_true(&updating) && !waits_for_deletion(object);
        let is_healthy = wanted == 0 || healthy.iter().all(|name| condition_is(object, name, "True"));
        progress.done = progress.current && !progress.rolling && is_healthy && progress.machines == wanted;
        (progress.ready, progress.up_to_date) = if progress.done { (wanted, wanted) } else { (0, 0) };
    } else {
        let version =
            [&object["status"]["version"], &object["status"]["versionStatus"]].into_iter().find(|v| v.is_object());
        let newest = version.map_or(&Value::Null, |version| &version["history"][0]);
        let wanted = object["spec"]["release"]["image"].as_str().or(object["spec"]["releaseImage"].as_str());
        // The history may name the image by its digest.
        let is_wanted = newest["image"].as_str() == wanted
            || version.is_some_and(|v| {
                v["desired"]["image"].as_str() == wanted && v["desired"]["version"] == newest["version"]
            });
        progress.current = ["Available", "Degraded", "ClusterVersionProgressing"].iter().all(is_current);
        let available = condition(object, "Available").map(|available| &available["status"]);
        let (endpoint, access) = (&object["status"]["controlPlaneEndpoint"], GuestAccess::of(object));
        progress.guest = Digest::of(&(endpoint, access.secret, access.is_published, available));
        let is_complete = is_wanted && newest["state"] == "Completed";
        progress.rolling = !newest.is_null() && !is_complete;
        progress.done = progress.current
            && !newest.is_null()
            && !progress.rolling
            && any_true(&["Available"])
            && !any_true(&["Degraded", "ClusterVersionProgressing"]);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Cause;

    #[test]
    fn a_change_is_judged_by_the_fields_that_it_really_alters() {
        use Effect::{Immutable, Replaces};
        let proxy = json!({"proxy": {"httpProxy": "a"}});
        for (kind, path, from, to, expected) in [
            ("HostedCluster", "configuration", json!(null), json!({"ingress": {"domain": "a"}}), Effect::None),
            ("HostedCluster", "configuration", json!(null), proxy.clone(), Replaces(Reach::AllPools)),
            ("HostedCluster", "configuration", proxy, json!(null), Replaces(Reach::AllPools)),
            ("HostedCluster", "configuration/image/x", json!("a"), json!("b"), Replaces(Reach::AllPools)),
            ("HostedCluster", "release/image", json!("a"), json!("b"), Replaces(Reach::Own)),
            ("HostedCluster", "infraID", json!(""), json!("a"), Effect::None),
            ("HostedCluster", "infraID", json!("a"), json!("b"), Immutable),
            ("HostedCluster", "dns", json!({"baseDomain": "a"}), json!(null), Immutable),
            ("HostedCluster", "platform/azure/vnetID", json!("a"), json!("b"), Immutable),
            ("HostedCluster", "platform/aws/endpointAccess", json!("a"), json!("b"), Effect::None),
            ("NodePool", "platform/aws/rootVolume/size", json!(1), json!(2), Replaces(Reach::Own)),
            ("NodePool", "platform/aws/resourceTags", json!(null), json!([{"key": "a"}]), Effect::None),
            ("NodePool", "tuningConfig", json!(null), json!([{"name": "a"}]), Replaces(Reach::Own)),
            ("NodePool", "management/upgradeType", json!("Replace"), json!("InPlace"), Immutable),
            ("NodePool", "management/autoRepair", json!(false), json!(true), Effect::None),
        ] {
            let fields: Vec<_> = ["spec"].into_iter().chain(path.split('/')).collect();
            let [from, to] = [from, to].map(|side| Some(side).filter(|side| !side.is_null()));
            let change =
                Change { path: FieldPath::fields(&fields), from, to, cause: Cause::Git, manager: None, time: None };
            assert_eq!(effect(&ObjectKey::new(HYPERSHIFT, kind, "n", "a"), &change), expected, "{kind} {path}");
        }
    }
}
