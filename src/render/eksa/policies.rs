//! plumbline's default audit policy and admission exclusions. An adopted cluster keeps the ones that it came with.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::render::data::{data, list, yaml};

/// Records who changed what, never a credential, and little of the control plane's own chatter. The first rule that
/// matches decides.
pub static AUDIT_POLICY: LazyLock<String> = LazyLock::new(|| {
    let resources = |group: &str, names: &[&str]| json!({ "group": group, "resources": names });
    let leases = [resources("coordination.k8s.io", &["leases"])];
    let reads = ["get", "list", "watch"];
    let components = ["system:apiserver", "system:kube-controller-manager", "system:kube-scheduler"];
    let confidential = [
        resources("", &["secrets", "configmaps", "serviceaccounts/token"]),
        resources("authentication.k8s.io", &["tokenreviews"]),
    ];
    yaml(&json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "omitManagedFields": true,
        "rules": [
            { "level": "Metadata", "resources": confidential },
            { "level": "None", "nonResourceURLs": ["/healthz*", "/livez*", "/readyz*", "/version"] },
            { "level": "None", "resources": [resources("", &["events"]), resources("events.k8s.io", &["events"])] },
            { "level": "None", "verbs": ["get", "update"], "resources": leases },
            { "level": "None", "verbs": reads, "users": components },
            { "level": "None", "verbs": reads, "userGroups": ["system:nodes"] },
            { "level": "Metadata", "userGroups": ["system:nodes"] },
            { "level": "Request", "verbs": ["create", "update", "patch", "delete", "deletecollection"] },
            { "level": "Metadata" },
        ],
    }))
});

/// The writes that bypass admission webhooks, so that a broken webhook cannot keep the control plane from starting
/// or make nodes look dead. The format is that of EKS Distro's API server.
pub static ADMISSION_EXCLUSIONS: LazyLock<String> = LazyLock::new(|| {
    let rule = |group: &str, kind: &str, namespace: &str, name: &str, user: &str| {
        let scope = if namespace.is_empty() { "Cluster" } else { "Namespaced" };
        let mut rule = data! {
            "apiVersion": "v1", "kind": kind, "scope": scope, "namespace": namespace, "name": [name], "username": user,
        };
        rule["apiGroup"] = group.into();
        rule
    };
    let (manager, leases) = ("system:kube-controller-manager", "coordination.k8s.io");
    let rules = [
        rule(leases, "Lease", "kube-node-lease", "*", "*"),
        rule(leases, "Lease", "kube-system", "kube-controller-manager", manager),
        rule(leases, "Lease", "kube-system", "kube-scheduler", "system:kube-scheduler"),
        // kube-vip holds the control plane's address only while it holds this.
        rule(leases, "Lease", "kube-system", "plndr-cp-lock", "*"),
        rule("", "ServiceAccount", "kube-system", "*", manager),
        rule("", "TokenRequest", "kube-system", "*", manager),
    ];
    // What the API server itself must write before it reports ready.
    let own = [
        (leases, "Lease", "kube-system"),
        ("apiregistration.k8s.io", "APIService", ""),
        ("flowcontrol.apiserver.k8s.io", "FlowSchema", ""),
        ("flowcontrol.apiserver.k8s.io", "PriorityLevelConfiguration", ""),
        ("rbac.authorization.k8s.io", "ClusterRole", ""),
        ("rbac.authorization.k8s.io", "ClusterRoleBinding", ""),
        ("rbac.authorization.k8s.io", "Role", "kube-system"),
        ("rbac.authorization.k8s.io", "RoleBinding", "kube-system"),
    ];
    let own = own.map(|(group, kind, namespace)| rule(group, kind, namespace, "*", "system:apiserver"));
    let rules: Value = list(rules.into_iter().chain(own));
    format!("{rules:#}\n")
});
