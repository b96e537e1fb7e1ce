//! Which well-known kinds have no namespace.

use super::CAPI_INFRASTRUCTURE;

/// Without a server to ask, any other kind is taken to be namespaced.
pub fn is_cluster_scoped(group: &str, kind: &str) -> bool {
    match group {
        "" => matches!(kind, "Namespace" | "Node" | "PersistentVolume"),
        "admissionregistration.k8s.io"
        | "apiextensions.k8s.io"
        | "apiregistration.k8s.io"
        | "config.openshift.io"
        | "flowcontrol.apiserver.k8s.io"
        | "node.k8s.io" => true,
        "certificates.k8s.io" => matches!(kind, "CertificateSigningRequest" | "ClusterTrustBundle"),
        "networking.k8s.io" => matches!(kind, "IngressClass" | "IPAddress" | "ServiceCIDR"),
        "rbac.authorization.k8s.io" => matches!(kind, "ClusterRole" | "ClusterRoleBinding"),
        "resource.k8s.io" => matches!(kind, "DeviceClass" | "ResourceSlice"),
        "scheduling.k8s.io" => kind == "PriorityClass",
        "storage.k8s.io" => kind != "CSIStorageCapacity",
        "snapshot.storage.k8s.io" => matches!(kind, "VolumeSnapshotClass" | "VolumeSnapshotContent"),
        "gateway.networking.k8s.io" => kind == "GatewayClass",
        "cert-manager.io" => kind == "ClusterIssuer",
        "external-secrets.io" | "kyverno.io" => kind.starts_with("Cluster"),
        "ipam.cluster.x-k8s.io" => kind == "GlobalInClusterIPPool",
        "runtime.cluster.x-k8s.io" => kind == "ExtensionConfig",
        CAPI_INFRASTRUCTURE => matches!(
            kind,
            "VSphereClusterIdentity"
                | "VSphereDeploymentZone"
                | "VSphereFailureDomain"
                | "AWSClusterControllerIdentity"
                | "AWSClusterRoleIdentity"
                | "AWSClusterStaticIdentity"
                | "OpenStackClusterIdentity"
        ),
        _ => false,
    }
}
