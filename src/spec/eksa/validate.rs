//! The rules for a `Cluster` that need no other document.

use std::net::IpAddr;

use ipnet::IpNet;

use super::check::{At, is_host, is_port};
use super::*;

const LONGEST_NAME: usize = 35;
const DEFAULT_NODE_MASK: u8 = 24;

pub(super) fn check_name(name: &str, at: At) {
    let is_valid = name.starts_with(|c: char| c.is_ascii_lowercase()) && !name.contains('.') && name.len() > 1;
    if at.name(name) {
        at.must(is_valid, "must start with a letter, and have two or more letters, digits and '-'");
    }
    at.must(name.len() <= LONGEST_NAME, format_args!("may have at most {LONGEST_NAME} characters"));
}

pub(super) fn check_cluster(name: &str, spec: &ClusterSpec, at: At) {
    check_versions(spec, at);
    check_network(&spec.cluster_network, at.field("clusterNetwork"));
    check_control_plane(spec, at.field("controlPlaneConfiguration"));
    check_groups(name, spec, at);
    check_health(&spec.machine_health_check, at.field("machineHealthCheck"));
    if let Some(etcd) = &spec.external_etcd_configuration {
        at.field("externalEtcdConfiguration.count").must(etcd.count % 2 == 1, "must be an odd number");
    }
    at.unique("identityProviderRefs", spec.identity_provider_refs.iter().map(|reference| reference.kind.as_str()));
    at.each("identityProviderRefs", &spec.identity_provider_refs, |reference, at| {
        at.field("kind").one_of(&reference.kind, &[OIDC_CONFIG, AWS_IAM_CONFIG]);
        at.field("name").required(&reference.name);
    });
    if let Some(pod_iam) = &spec.pod_iam_config {
        let at = at.field("podIamConfig.serviceAccountIssuer");
        at.required(&pod_iam.service_account_issuer);
        at.boot_text(&pod_iam.service_account_issuer);
    }
    if let Some(proxy) = &spec.proxy_configuration {
        check_proxy(proxy, at.field("proxyConfiguration"));
    }
    if let Some(mirror) = &spec.registry_mirror_configuration {
        check_mirror(mirror, at.field("registryMirrorConfiguration"));
    }
    if let Some(entries) = &spec.etcd_encryption {
        at.field("etcdEncryption").must(entries.len() == 1, "must have exactly one entry");
        at.each("etcdEncryption", entries, check_encryption);
    }
    at.field("gitOpsRef").no_effect(spec.git_ops_ref.is_some(), "plumbline reads the repository that it is given");
    at.field("packages").no_effect(spec.packages.is_some(), "plumbline installs no curated packages");
    at.field("licenseToken").no_effect(!spec.license_token.is_empty(), "plumbline checks no licence");
}

fn check_versions(spec: &ClusterSpec, at: At) {
    check_minor(&spec.kubernetes_version, at.field("kubernetesVersion"));
    if !spec.eksa_version.is_empty() {
        at.field("eksaVersion").must(eksa_version(&spec.eksa_version).is_some(), "must be a version such as v0.26.1");
    }
    if let Some(bundles) = &spec.bundles_ref {
        at.field("bundlesRef").must(spec.eksa_version.is_empty(), "cannot be given together with eksaVersion");
        at.field("bundlesRef.name").name(&bundles.name);
        if !bundles.namespace.is_empty() {
            at.field("bundlesRef.namespace").name(&bundles.namespace);
        }
    }
}

fn check_minor(text: &str, at: At) -> Option<Minor> {
    let minor = Minor::parse(text);
    at.must(minor.is_some(), "must be a minor version such as \"1.33\"; a Release decides the patch version");
    minor
}

fn check_network(network: &ClusterNetwork, at: At) {
    let block = |field, blocks: &CidrBlocks| {
        let block = match blocks.cidr_blocks.as_slice() {
            [only] => only.parse::<IpNet>().ok(),
            _ => None,
        };
        at.field(field).must(block.is_some(), "must be a list of exactly one CIDR block, such as [10.96.0.0/12]");
        block
    };
    block("services.cidrBlocks", &network.services);
    if let Some(pods) = block("pods.cidrBlocks", &network.pods) {
        let (given, prefix) = (network.nodes.cidr_mask_size, pods.prefix_len());
        let mask = given.unwrap_or(DEFAULT_NODE_MASK);
        at.field(if given.is_some() { "nodes.cidrMaskSize" } else { "pods.cidrBlocks" }).must(
            mask > prefix && mask - prefix <= 16 && mask <= pods.max_prefix_len(),
            format_args!(
                "does not fit: the node mask (/{mask}) must be 1 to 16 bits longer than the pods' (/{prefix})"
            ),
        );
    }
    if let Some(file) = &network.dns.resolv_conf {
        at.field("dns.resolvConf.path").boot_text(&file.path);
    }

    const NO_CNI: &str =
        "plumbline installs no CNI; a new cluster gets one from a ClusterResourceSet or HelmChartProxy";
    if let Some(config) = &network.cni_config {
        at.field("cni").must(network.cni.is_empty(), "cannot be given together with cniConfig");
        at.field("cniConfig.kindnetd").must(config.kindnetd.is_none(), "is for Docker clusters only");
        at.field("cniConfig").no_effect(true, NO_CNI);
    } else if !network.cni.is_empty() && at.field("cni").one_of(&network.cni, &["cilium", "cilium-enterprise"]) {
        at.field("cni").no_effect(true, NO_CNI);
    }
}

fn check_control_plane(spec: &ClusterSpec, at: At) {
    let plane = &spec.control_plane_configuration;
    let is_stacked = spec.external_etcd_configuration.is_none();
    if at.field("count").must(plane.count > 0, "must be at least 1") {
        at.field("count").must(plane.count % 2 == 1 || !is_stacked, "must be odd, unless etcd is external");
    }
    at.field("endpoint.host").must(plane.endpoint.host.parse::<IpAddr>().is_ok(), "must be an IP address");
    check_nodes(plane.taints.as_deref().unwrap_or_default(), &plane.labels, &plane.machine_health_check, at);
    at.each("certSans", &plane.cert_sans, |name, at| {
        at.must(is_host(name.strip_prefix("*.").unwrap_or(name)), "must be a host name or an IP address");
    });
    check_flags(spec, at.field("apiServerExtraArgs"));
    if !plane.audit_policy_content.is_empty() {
        let policy = serde_saphyr::from_str::<serde_json::Map<_, _>>(plane.audit_policy_content.trim());
        let has_rules = policy.is_ok_and(|policy| policy.get("rules").is_some_and(|rules| rules[0].is_object()));
        at.field("auditPolicyContent").must(has_rules, "must be an audit policy in valid YAML, with at least one rule");
    }
    if let Some(rollout) = &plane.upgrade_rollout_strategy {
        let at = at.field("upgradeRolloutStrategy");
        if rollout.r#type == RolloutType::InPlace {
            at.field("type").must(is_stacked, "cannot be InPlace with external etcd");
            at.field("rollingUpdate").must(rollout.rolling_update.is_none(), "cannot be given with type InPlace");
        } else if let Some(rolling) = &rollout.rolling_update {
            let at = at.field("rollingUpdate.maxSurge");
            at.must(rolling.max_surge <= 1, "must be 0 or 1");
            if rolling.max_surge == 0 && plane.count < 3 {
                at.warn("is 0, which Cluster API refuses for a control plane of fewer than 3 machines");
            }
        }
    }
    at.field("skipLoadBalancerDeployment").no_effect(plane.skip_load_balancer_deployment, "it is for Tinkerbell");
}

fn check_flags(spec: &ClusterSpec, at: At) {
    let has_oidc = spec.identity_provider(OIDC_CONFIG).is_some();
    for (name, value) in &spec.control_plane_configuration.api_server_extra_args {
        let at = at.key(name);
        let is_flag = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        at.must(is_flag, "must be a flag's name, without the leading dashes");
        at.boot_text(value);
        at.no_effect(value.is_empty(), "a flag without a value is left out");
        let is_oidc = Oidc::default().flags().iter().any(|(flag, ..)| flag == name);
        at.must(!(has_oidc && is_oidc), "cannot be given together with an OIDCConfig");
        at.no_effect(name == "encryption-provider-config" && spec.etcd_encryption.is_some(), "etcdEncryption sets it");
    }
}

fn check_groups(cluster_name: &str, spec: &ClusterSpec, at: At) {
    const GROUPS: &str = "workerNodeGroupConfigurations";
    at.unique(GROUPS, spec.groups().map(|(name, _)| name));
    let takes_any_pod = |group: &WorkerGroup| group.taints.iter().all(|taint| taint.effect == "PreferNoSchedule");
    if at.field(GROUPS).must(spec.groups().next().is_some(), "must have at least one group") {
        at.field(GROUPS).must(
            spec.management_cluster.name != cluster_name || spec.groups().any(|(_, group)| takes_any_pod(group)),
            "must have a group without NoSchedule and NoExecute taints, where a management cluster's controllers run",
        );
    }
    at.each(GROUPS, spec.groups(), |(name, group), at| {
        at.field("name").name(name);
        check_nodes(&group.taints, &group.labels, &group.machine_health_check, at);
        if let Some(Autoscaling { min_count, max_count }) = group.autoscaling_configuration {
            let bounds = at.field("autoscalingConfiguration.maxCount");
            if bounds.must(min_count <= max_count, "must be at least minCount") {
                at.field("count")
                    .must((min_count..=max_count).contains(&group.count()), "must be from minCount to maxCount");
            }
        }
        if !group.kubernetes_version.is_empty() {
            let at = at.field("kubernetesVersion");
            if let Some((Minor(own), Minor(plane))) =
                check_minor(&group.kubernetes_version, at).zip(Minor::parse(&spec.kubernetes_version))
            {
                at.must(own <= plane, format_args!("is newer than the control plane's 1.{plane}"));
                let is_close = plane.saturating_sub(own) <= 2;
                at.must(is_close, format_args!("is more than two minor versions behind the control plane's 1.{plane}"));
            }
        }
        if let Some(rollout) = &group.upgrade_rollout_strategy {
            let at = at.field("upgradeRolloutStrategy.rollingUpdate");
            match (rollout.r#type, &rollout.rolling_update) {
                (RolloutType::InPlace, rolling) => at.must(rolling.is_none(), "cannot be given with type InPlace"),
                (_, rolling) => at.must(
                    rolling.as_ref().is_some_and(|rolling| rolling.max_surge > 0 || rolling.max_unavailable > 0),
                    "must have a maxSurge or a maxUnavailable above 0",
                ),
            };
        }
    });
}

/// The fields that the control plane and worker groups have in common.
fn check_nodes(taints: &[Taint], labels: &crate::model::Labels, health: &HealthCheck, at: At) {
    at.each("taints", taints, |taint, at| {
        at.label(&taint.key, &taint.value);
        at.field("effect").one_of(&taint.effect, &["NoSchedule", "PreferNoSchedule", "NoExecute"]);
        let is_time = taint.time_added.is_empty() || taint.time_added.parse::<jiff::Timestamp>().is_ok();
        at.field("timeAdded").must(is_time, "must be a time such as 2026-01-31T12:00:00Z");
    });
    at.field("labels").labels(labels);
    check_health(health, at.field("machineHealthCheck"));
}

fn check_health(health: &HealthCheck, at: At) {
    at.field("nodeStartupTimeout").duration(&health.node_startup_timeout);
    at.field("unhealthyMachineTimeout").duration(&health.unhealthy_machine_timeout);
    if let Some(IntOrString::Text(text)) = &health.max_unhealthy {
        let is_percentage = text.strip_suffix('%').is_some_and(|number| number.parse::<u8>().is_ok_and(|n| n <= 100));
        at.field("maxUnhealthy").must(is_percentage, "must be a number without quotes, or a percentage such as 40%");
    }
}

fn check_proxy(proxy: &Proxy, at: At) {
    for (field, address) in [("httpProxy", &proxy.http_proxy), ("httpsProxy", &proxy.https_proxy)] {
        // Not `url`, which forgets a port that is its scheme's default.
        let uri = address.parse::<http::Uri>().ok();
        let has_port = uri.is_some_and(|uri| uri.port_u16().is_some_and(|port| port > 0) && uri.host() != Some(""));
        if at.field(field).boot_text(address) {
            at.field(field).must(has_port, "must be a host and port, such as http://proxy.example.com:3128");
        }
    }
    at.each("noProxy", &proxy.no_proxy, |entry, at| {
        at.boot_text(entry);
    });
}

fn check_mirror(mirror: &RegistryMirror, at: At) {
    // These become paths on a machine.
    let check_path = |text: &str, at: At| {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/".contains(c)) && !text.contains("..");
        at.must(is_plain, "must be letters, digits and '-', '_', '.', ':' or '/', without '..'")
    };
    at.field("endpoint").host(&mirror.endpoint);
    at.field("port").must(is_port(mirror.port()), "must be a port number");
    at.unique("ociNamespaces", mirror.oci_namespaces.iter().map(|entry| entry.registry.as_str()));
    at.each("ociNamespaces", &mirror.oci_namespaces, |entry, at| {
        at.field("registry").required(&entry.registry);
        check_path(&entry.registry, at.field("registry"));
        check_path(&entry.namespace, at.field("namespace"));
    });
    if !mirror.ca_cert_content.is_empty() {
        at.field("caCertContent").certificates(&mirror.ca_cert_content);
    }
}

fn check_encryption(entry: &EtcdEncryption, at: At) {
    at.field("resources").must(!entry.resources.is_empty(), "is required");
    at.field("providers").must(entry.providers.len() == 1, "must have exactly one entry");
    at.each("providers", &entry.providers, |EncryptionProvider { kms }, at| {
        at.field("kms.name").required(&kms.name);
        at.field("kms.socketListenAddress")
            .must(kms.socket_listen_address.starts_with("unix:"), "must be a unix:// address");
        at.field("kms.timeout").duration(&kms.timeout);
    });
}
