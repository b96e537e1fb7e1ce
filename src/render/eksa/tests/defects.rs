//! Faults of EKS Anywhere's own generator that must not come back. Those of its controller are the planner's.

use super::*;

const SITE: &str = "NutanixDatacenterConfig/site";

fn over_three_domains() -> Repository {
    let domain = |name: &str| {
        let identifier = json!({"type": "name", "name": name});
        json!({"name": name, "cluster": identifier, "subnets": [identifier], "workerMachineGroups": ["md-0"]})
    };
    Repository::nutanix().set(SITE, "/spec/failureDomains", json!([domain("a"), domain("b"), domain("c")]))
}

fn per_domain(rendered: &Rendered, pointer: &str) -> Value {
    ["a", "b", "c"].map(|domain| rendered.at(&format!("MachineDeployment/edge-md-0-{domain}"), pointer).clone()).into()
}

#[test]
fn defect_3_a_domains_template_has_a_counter_of_its_own() {
    let rendered = Repository::nutanix().render();
    for stem in ["edge-md-0-fd-1", "edge-md-0-fd-2"] {
        assert_eq!(rendered.get(&format!("NutanixMachineTemplate/{stem}-1")).template_stem.as_deref(), Some(stem));
    }
}

#[test]
fn defect_4_a_domains_template_keeps_gpus_and_categories() {
    let rendered = Repository::nutanix().render();
    let machine = rendered.at("NutanixMachineTemplate/edge-md-0-fd-2-1", "/spec/template/spec");
    assert_eq!(machine["gpus"], json!([{"type": "deviceID", "deviceID": 8757}, {"type": "name", "name": "L40S"}]));
    assert_eq!(machine["additionalCategories"], json!([{"key": "team", "value": "vision"}]));
    assert_eq!(machine["cluster"], json!({"type": "uuid", "uuid": "0000000a-0000-4000-8000-000000000002"}));
}

#[test]
fn defect_5_counts_and_autoscaler_bounds_are_shared_out_evenly() {
    for (count, shares) in [(0, [0, 0, 0]), (2, [1, 1, 0]), (8, [3, 3, 2])] {
        let rendered = over_three_domains().set(CLUSTER, &format!("{GROUP}/count"), count).render();
        assert_eq!(per_domain(&rendered, "/spec/replicas"), json!(shares));
    }
    let bounds = json!({"minCount": 2, "maxCount": 10});
    let rendered = over_three_domains().set(CLUSTER, &format!("{GROUP}/autoscalingConfiguration"), bounds).render();
    let bound =
        |which| format!("/metadata/annotations/cluster.x-k8s.io~1cluster-api-autoscaler-node-group-{which}-size");
    assert_eq!(per_domain(&rendered, &bound("min")), json!(["1", "1", "0"]));
    assert_eq!(per_domain(&rendered, &bound("max")), json!(["4", "3", "3"]));
    assert_eq!(per_domain(&rendered, "/spec/replicas"), json!([null, null, null]));
}

#[test]
fn defect_6_domains_list_groups_by_the_groups_name_whatever_their_count() {
    let listing = |name| Repository::nutanix().set(SITE, "/spec/failureDomains/1/workerMachineGroups/0", name);
    assert_eq!(listing("md-0").render().names("MachineDeployment"), ["edge-md-0-fd-1", "edge-md-0-fd-2", "edge-batch"]);
    assert!(listing("large").warnings().contains("has no effect: it names a machine config; the group is \"md-0\""));
    assert!(listing("md-1").errors().contains("names no worker group; did you mean \"md-0\"?"));
}

#[test]
fn defect_7_every_deployment_has_a_health_check_that_leaves_with_its_group() {
    let rendered = Repository::nutanix().render();
    for name in rendered.names("MachineDeployment") {
        let check = rendered.get(&format!("MachineHealthCheck/{name}-worker-unhealthy"));
        assert_eq!(check.body["spec"]["selector"]["matchLabels"], json!({"cluster.x-k8s.io/deployment-name": name}));
        assert_eq!(check.pool, rendered.get(&format!("MachineDeployment/{name}")).pool);
    }
    assert_eq!(rendered.names("MachineHealthCheck").len(), 4);
}

#[test]
fn defect_8_an_added_domain_uses_the_groups_one_bootstrap_template() {
    let (before, after) = (Repository::nutanix().render(), over_three_domains().render());
    let name = "edge-md-0-1";
    assert_eq!(per_domain(&after, "/spec/template/spec/bootstrap/configRef/name"), json!([name, name, name]));
    assert_eq!(before.at("KubeadmConfigTemplate/edge-md-0-1", ""), after.at("KubeadmConfigTemplate/edge-md-0-1", ""));
}

#[test]
fn defect_9_values_stay_text() {
    let text = r#"a"b\c 'd' $(reboot) `id` #e: %h"#;
    let password = format!("{text}\n---\n{{{{ x }}}}\u{85}");
    let rendered = Repository::nutanix()
        .set(CLUSTER, &format!("{PLANE}/apiServerExtraArgs/event-ttl"), text)
        .set(CLUSTER, "/spec/proxyConfiguration/noProxy/0", text)
        .set("NutanixMachineConfig/small", "/spec/users/0/sshAuthorizedKeys/0", format!("ssh-rsa AAAA {text}\n"))
        .render_on(&Live::with_password(&password))
        .unwrap();
    assert_eq!(rendered.flag("apiServer", "event-ttl"), [text]);
    assert_eq!(rendered.kubeadm("/users/0/sshAuthorizedKeys/0"), &format!("ssh-rsa AAAA {text}"));
    assert_eq!(rendered.kubeadm("/joinConfiguration/nodeRegistration/taints/0/value"), "true");
    assert!(rendered.file("http-proxy.conf").contains(r#",a\"b\\c 'd' $(reboot) `id` #e: %%h,"#));
    assert_eq!(rendered.kubeadm("/preKubeadmCommands"), Repository::nutanix().render().kubeadm("/preKubeadmCommands"));

    let secret = parsed(&decoded(rendered.at("Secret/edge-nutanix-ccm-secret", "/data/nutanix-ccm-secret.yaml")));
    let credentials: Value = serde_json::from_str(secret["stringData"]["credentials"].as_str().unwrap()).unwrap();
    assert_eq!(credentials[0]["data"]["prismCentral"]["password"], password);
    let hosts: Value = toml::from_str(&rendered.file("docker.io/hosts.toml")).unwrap();
    let header = &hosts["host"]["https://mirror.example.com:5000/v2/hub"]["header"]["authorization"];
    assert_eq!(header, &format!("Basic {}", STANDARD.encode(format!("admin:{password}"))));
}

#[test]
fn defect_10_nutanix_passes_on_the_node_mask() {
    assert_eq!(Repository::nutanix().render().flag("controllerManager", "node-cidr-mask-size"), ["25"]);
}

#[test]
fn defect_11_a_resource_set_lists_only_what_is_generated() {
    let rendered = Repository::nutanix().render();
    let resources = rendered.at("ClusterResourceSet/edge-nutanix-ccm-crs", "/spec/resources");
    let own = json!([
        {"kind": "ConfigMap", "name": "edge-nutanix-ccm"},
        {"kind": "Secret", "name": "edge-nutanix-ccm-secret"},
    ]);
    assert_eq!(resources, &own);
    assert!(rendered.at("ConfigMap/edge-nutanix-ccm", "/data/nutanix-ccm.yaml").as_str().unwrap().contains("cHJpc20="));
}

#[test]
fn defect_12_a_rolling_update_without_settings_gets_the_default_surge() {
    let strategy = json!({"type": "RollingUpdate"});
    let rendered = Repository::vsphere().set(CLUSTER, &format!("{PLANE}/upgradeRolloutStrategy"), strategy).render();
    let strategy = rendered.at("KubeadmControlPlane/edge", "/spec/rollout/strategy");
    assert_eq!(strategy, &json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}}));
}

#[test]
fn defect_13_shared_credentials_are_read_and_never_written() {
    for rendered in [Repository::nutanix().render(), Repository::vsphere().render()] {
        assert!(rendered.file("docker.io/hosts.toml").contains("Basic "));
        assert!(rendered.names("Secret").iter().all(|name| name.contains("edge")));
    }
}

#[test]
fn defect_14_excluded_addresses_have_a_limit() {
    let excluding = |entries: Value| Repository::nutanix().set(SITE, "/spec/ccmExcludeNodeIPs", entries).errors();
    assert_eq!(excluding(json!(["10.0.0.0/18"])), "");
    for entries in [json!(["10.0.0.0/18", "10.1.0.1"]), json!(["0.0.0.0/0"]), json!(["::/0"]), json!(["::1-ffff::"])] {
        assert_eq!(excluding(entries), "spec.ccmExcludeNodeIPs may cover at most 16384 addresses\n");
    }
}

#[test]
fn defect_15_a_flag_appears_once() {
    let flags = json!({"audit-log-maxage": "7", "profiling": "true", "feature-gates": "Other=true"});
    let rendered = Repository::vsphere().set(CLUSTER, &format!("{PLANE}/apiServerExtraArgs"), flags).render();
    assert_eq!(rendered.flag("apiServer", "audit-log-maxage"), ["7"]);
    assert_eq!(rendered.flag("apiServer", "profiling"), ["true"]);
    assert_eq!(rendered.flag("apiServer", "feature-gates"), ["Other=true,KMSv1=true"]);
}

#[test]
fn defect_17_an_empty_list_of_taints_removes_the_default_one() {
    for repository in [Repository::nutanix(), Repository::vsphere()] {
        let taints = |given: Value| {
            let rendered = repository.clone().set(CLUSTER, &format!("{PLANE}/taints"), given).render();
            ["init", "join"]
                .map(|step| rendered.kubeadm(&format!("/{step}Configuration/nodeRegistration/taints")).clone())
        };
        assert_eq!(taints(json!([])), [json!([]), json!([])]);
        assert!(!taints(Value::Null).contains(&json!([])));
    }
}
