//! HostedClusters and NodePools: what rolls nodes, what cannot change, and when a rollout is done.

use serde_json::Value;

use super::progress::{condition, condition_is};
use super::roles::{below_spec, fixed_once_set};
use super::{Effect, HYPERSHIFT, Progress, Reach, count};
use crate::diff::{Treatment, is_empty};
use crate::model::{Change, Desired, FieldPath, ObjectKey};

/// The operator fills these in when git leaves them empty, and they cannot be removed afterwards.
pub(super) fn treatment(desired: &Desired, path: &FieldPath) -> Treatment {
    if desired.key.group != HYPERSHIFT || !path.is_under(&["spec"]) {
        return Treatment::Plain;
    }
    let is_filled_in = matches!(
        below_spec(path).as_slice(),
        ["infraID" | "clusterID" | "secretEncryption" | "services"] | ["release", "image"] | ["dns", "baseDomain"]
    );
    if is_filled_in && path.get(&desired.body).is_none_or(is_empty) { Treatment::Ignored } else { Treatment::Plain }
}

pub(super) fn is_paused(object: &Value) -> bool {
    object["spec"]["pausedUntil"] == "true" || condition_is(object, "ReconciliationActive", "False")
}

pub(super) fn effect(key: &ObjectKey, change: &Change) -> Effect {
    let path = below_spec(&change.path);
    if key.kind == "NodePool" {
        return match path.as_slice() {
            ["clusterName" | "arch"]
            | ["platform", "type"]
            | ["management", "upgradeType"]
            | ["platform", "azure", "subnetID"] => fixed_once_set(change),
            ["platform", "aws", "resourceTags", ..] => Effect::None,
            ["release" | "config" | "tuningConfig" | "platform", ..] => Effect::Replaces(Reach::Own),
            _ => Effect::None,
        };
    }
    match path.as_slice() {
        ["fips" | "issuerURL" | "controllerAvailabilityPolicy" | "olmCatalogPlacement" | "capabilities", ..]
        | ["infraID" | "clusterID"]
        | ["dns", "baseDomain" | "baseDomainPrefix" | "publicZoneID" | "privateZoneID"]
        | ["platform", "type"]
        | ["platform", "aws", "region"]
        | ["networking", "clusterNetwork" | "serviceNetwork" | "machineNetwork" | "networkType", ..]
        | ["etcd", "managementType"] => fixed_once_set(change),
        ["release", ..] | ["releaseImage" | "controlPlaneRelease", ..] => Effect::Replaces(Reach::Own),
        ["pullSecret" | "additionalTrustBundle" | "imageContentSources" | "configuration"]
        | ["pullSecret" | "additionalTrustBundle" | "imageContentSources", ..]
        | ["configuration", "proxy" | "image", ..]
        | ["configuration", "apiServer", "tlsSecurityProfile", ..] => Effect::Replaces(Reach::AllPools),
        _ => Effect::None,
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
        progress.rolling = any_true(&updating);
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
        progress.rolling = !newest.is_null() && !(is_wanted && newest["state"] == "Completed");
        progress.done = progress.current
            && !newest.is_null()
            && !progress.rolling
            && any_true(&["Available"])
            && !any_true(&["Degraded", "ClusterVersionProgressing"]);
    }
}
