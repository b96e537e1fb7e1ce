//! The `Infrastructure` object of a HyperShift guest, derived as HyperShift's own operator derives it. It belongs in
//! the guest, and never in the management cluster.

use serde_json::{Value, json};

use crate::kinds::HYPERSHIFT;
use crate::model::ObjectKey;

pub const INFRASTRUCTURE_API_VERSION: &str = "config.openshift.io/v1";
pub const INFRASTRUCTURE_KIND: &str = "Infrastructure";
pub const INFRASTRUCTURE_NAME: &str = "cluster";

pub fn has_guest(key: &ObjectKey) -> bool {
    key.is(HYPERSHIFT, "HostedCluster") || key.is(HYPERSHIFT, "HostedControlPlane")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// From a HostedCluster or HostedControlPlane with its `status`. `None` until it has an endpoint.
pub fn derive(hosted: &Value) -> Option<Value> {
    let (name, spec) = (text(&hosted["metadata"]["name"]), &hosted["spec"]);
    let endpoint = &hosted["status"]["controlPlaneEndpoint"];
    let host = Some(text(&endpoint["host"])).filter(|host| !host.is_empty())?;
    let port = endpoint["port"].as_u64().unwrap_or_default();
    let url = |host: &str| match host.contains(':') {
        true => format!("https://[{host}]:{port}"),
        false => format!("https://{host}:{port}"),
    };
    let platform = &spec["platform"];
    let platform_type = match text(&platform["type"]) {
        "Agent" => "None",
        other => other,
    };
    let public = Some(text(&spec["kubeAPIServerDNSName"])).filter(|name| !name.is_empty()).unwrap_or(host);
    let internal = if is_private(platform) { format!("api.{name}.hypershift.local") } else { host.to_owned() };
    let base_domain = text(&spec["dns"]["baseDomain"]);
    let domain = match spec["dns"]["baseDomainPrefix"].as_str().unwrap_or(name) {
        "" => base_domain.to_owned(),
        prefix => format!("{prefix}.{base_domain}"),
    };
    let highly_available = spec["infrastructureAvailabilityPolicy"] == "HighlyAvailable";
    let mut infrastructure = json!({
        "apiVersion": INFRASTRUCTURE_API_VERSION,
        "kind": INFRASTRUCTURE_KIND,
        "metadata": {"name": INFRASTRUCTURE_NAME},
        "spec": {"platformSpec": {"type": platform_type}},
        "status": {
            "apiServerURL": url(public),
            "apiServerInternalURI": url(&internal),
            "etcdDiscoveryDomain": domain,
            "controlPlaneTopology": "External",
            "infrastructureTopology": if highly_available { "HighlyAvailable" } else { "SingleReplica" },
            "platform": platform_type,
            "platformStatus": {"type": platform_type},
        },
    });
    // Where git gives none, HyperShift makes one up, so it is known only from the live object.
    if !text(&spec["infraID"]).is_empty() {
        infrastructure["status"]["infrastructureName"] = spec["infraID"].clone();
    }
    json_patch::merge(&mut infrastructure, &platform_fields(platform));
    Some(infrastructure)
}

fn is_private(platform: &Value) -> bool {
    let azure = &platform["azure"];
    let access = match text(&platform["type"]) {
        "AWS" => &platform["aws"]["endpointAccess"],
        "GCP" => &platform["gcp"]["endpointAccess"],
        "Azure" if text(&azure["topology"]).is_empty() => return azure["private"]["type"] == "Swift",
        "Azure" => &azure["topology"],
        _ => return false,
    };
    matches!(text(access), "Private" | "PublicAndPrivate")
}

/// A merge patch, so a null leaves its field out.
fn platform_fields(platform: &Value) -> Value {
    let key = text(&platform["type"]).to_lowercase();
    let own = &platform[&key];
    let (spec, status) = match key.as_str() {
        "aws" => (
            json!({"platformSpec": {"aws": {}}}),
            json!({"region": text(&own["region"]), "resourceTags": tags(&own["resourceTags"], "kubernetes.io")}),
        ),
        "azure" => {
            let cloud = Some(text(&own["cloud"])).filter(|cloud| !cloud.is_empty()).unwrap_or("AzurePublicCloud");
            let status = json!({"cloudName": cloud, "resourceGroupName": text(&own["resourceGroup"])});
            (json!({"cloudConfig": {"name": "cloud.conf"}}), status)
        }
        "powervs" => {
            let fields = ["region", "zone", "cisInstanceCRN", "resourceGroup"].map(|field| (field, text(&own[field])));
            // The guest refuses an empty resource group.
            (json!({}), fields.into_iter().filter(|(_, value)| !value.is_empty()).collect())
        }
        "openstack" => (
            json!({"platformSpec": {"openstack": {}}, "cloudConfig": {"name": "cloud-provider-config", "key": "cloud.conf"}}),
            json!({"cloudName": "openstack", "loadBalancer": {"type": "UserManaged"}, "apiServerInternalIPs": [], "ingressIPs": []}),
        ),
        "gcp" => {
            let (project, region) = (text(&own["project"]), text(&own["region"]));
            let labels = tags(&own["resourceLabels"], "kubernetes-io");
            (json!({}), json!({"projectID": project, "region": region, "resourceLabels": labels}))
        }
        _ => return json!({}),
    };
    json!({"spec": spec, "status": {"platformStatus": {key: status}}})
}

fn tags(all: &Value, reserved: &str) -> Option<Vec<Value>> {
    let free = all.as_array()?.iter().filter(|tag| !text(&tag["key"]).starts_with(reserved));
    let tags: Vec<_> = free.map(|tag| json!({"key": text(&tag["key"]), "value": text(&tag["value"])})).collect();
    (!tags.is_empty()).then_some(tags)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn derived(spec: Value, host: &str) -> Option<Value> {
        let mut hosted = json!({"metadata": {"name": "shop"},
            "spec": {"infraID": "shop-x1", "dns": {"baseDomain": "example.com"}, "platform": {"type": "None"}},
            "status": {"controlPlaneEndpoint": {"host": host, "port": 6443}}});
        json_patch::merge(&mut hosted["spec"], &spec);
        derive(&hosted)
    }

    #[test]
    fn nothing_is_derived_before_the_endpoint_is_known() {
        assert_eq!(derived(json!({}), ""), None);
    }

    #[test]
    fn the_common_fields() {
        let expected = json!({"apiVersion": "config.openshift.io/v1", "kind": "Infrastructure",
            "metadata": {"name": "cluster"}, "spec": {"platformSpec": {"type": "None"}},
            "status": {"apiServerURL": "https://[2001:db8::1]:6443", "apiServerInternalURI": "https://[2001:db8::1]:6443",
                "etcdDiscoveryDomain": "shop.example.com", "infrastructureName": "shop-x1", "platform": "None",
                "controlPlaneTopology": "External", "infrastructureTopology": "SingleReplica",
                "platformStatus": {"type": "None"}}});
        assert_eq!(derived(json!({"platform": {"type": "Agent"}}), "2001:db8::1"), Some(expected));
    }

    #[test]
    fn each_input_reaches_its_field() {
        let on = |kind: &str, own: Value| json!({"platform": {"type": kind, kind.to_lowercase(): own}});
        let (public, private) = (json!("https://lb.test:6443"), json!("https://api.shop.hypershift.local:6443"));
        let internal = "/status/apiServerInternalURI";
        let tags = json!([{"key": "kubernetes.io/cluster/x", "value": "owned"}, {"key": "team", "value": "a", "x": 1}]);
        let labels = json!([{"key": "kubernetes-io-x", "value": "y"}, {"key": "team"}]);
        for (spec, pointer, expected) in [
            (json!({"kubeAPIServerDNSName": "api.test"}), "/status/apiServerURL", json!("https://api.test:6443")),
            (json!({"kubeAPIServerDNSName": "api.test"}), internal, public.clone()),
            (json!({"dns": {"baseDomainPrefix": ""}}), "/status/etcdDiscoveryDomain", json!("example.com")),
            (json!({"dns": {"baseDomainPrefix": "p"}}), "/status/etcdDiscoveryDomain", json!("p.example.com")),
            (json!({"infraID": null}), "/status/infrastructureName", Value::Null),
            (
                json!({"infrastructureAvailabilityPolicy": "HighlyAvailable"}),
                "/status/infrastructureTopology",
                json!("HighlyAvailable"),
            ),
            (on("AWS", json!({"endpointAccess": "Public"})), internal, public.clone()),
            (on("AWS", json!({"endpointAccess": "PublicAndPrivate"})), internal, private.clone()),
            (on("AWS", json!({"endpointAccess": "Private"})), "/status/apiServerURL", public.clone()),
            (on("GCP", json!({"endpointAccess": "Private"})), internal, private.clone()),
            (on("Azure", json!({"topology": "Private"})), internal, private.clone()),
            (on("Azure", json!({"private": {"type": "Swift"}})), internal, private),
            (on("Azure", json!({"topology": "Public", "private": {"type": "Swift"}})), internal, public),
            (on("AWS", json!({})), "/spec/platformSpec", json!({"type": "AWS", "aws": {}})),
            (on("AWS", json!({"region": "r"})), "/status/platformStatus/aws", json!({"region": "r"})),
            (
                on("AWS", json!({"resourceTags": tags})),
                "/status/platformStatus/aws/resourceTags",
                json!([{"key": "team", "value": "a"}]),
            ),
            (
                on("GCP", json!({"project": "p", "region": "r", "resourceLabels": labels})),
                "/status/platformStatus/gcp",
                json!({"projectID": "p", "region": "r", "resourceLabels": [{"key": "team", "value": ""}]}),
            ),
            (
                on("Azure", json!({"resourceGroup": "g"})),
                "/status/platformStatus/azure",
                json!({"cloudName": "AzurePublicCloud", "resourceGroupName": "g"}),
            ),
            (on("Azure", json!({})), "/spec/cloudConfig", json!({"name": "cloud.conf"})),
            (
                on("PowerVS", json!({"region": "r", "zone": "z", "cisInstanceCRN": "c", "resourceGroup": "g", "x": 1})),
                "/status/platformStatus/powervs",
                json!({"region": "r", "zone": "z", "cisInstanceCRN": "c", "resourceGroup": "g"}),
            ),
            (on("OpenStack", json!({})), "/status/platformStatus/openstack/loadBalancer/type", json!("UserManaged")),
            (on("OpenStack", json!({})), "/spec/cloudConfig/name", json!("cloud-provider-config")),
            (on("KubeVirt", json!({})), "/status/platformStatus", json!({"type": "KubeVirt"})),
        ] {
            let infrastructure = derived(spec.clone(), "lb.test").unwrap();
            assert_eq!(infrastructure.pointer(pointer).unwrap_or(&Value::Null), &expected, "{spec} {pointer}");
        }
    }
}
