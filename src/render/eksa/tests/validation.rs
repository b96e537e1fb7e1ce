//! What a spec is refused or warned for.

use super::*;
use crate::model::Offline;

/// Each line is `Kind/name pointer value => words of the message`; a pointer starts below `/spec`.
fn check(repository: &Repository, messages: fn(&Repository) -> String, table: &str) {
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (edit, expected) = line.split_once(" => ").unwrap();
        let [document, pointer, value] = edit.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let document = repository.0.iter().map(name_of).find(|name| name.ends_with(document)).unwrap();
        let pointer =
            pointer.replace("PLANE", "controlPlaneConfiguration").replace("GROUPS", "workerNodeGroupConfigurations");
        let found = messages(&repository.clone().set(&document, &format!("/spec/{pointer}"), parsed(value)));
        assert!(found.contains(expected) && !messages(repository).contains(expected), "{line}\nfound: {found}");
    }
}

#[test]
fn a_cluster_is_refused_for_each_broken_rule() {
    let table = "
        edge datacenterRef/kind TinkerbellDatacenterConfig => Tinkerbell clusters are not supported
        edge datacenterRef/kind DockerDatacenterConfig => Docker clusters are not supported
        edge datacenterRef/kind NutanixDataCenterConfig => did you mean \"NutanixDatacenterConfig\"?
        edge kubernetesVersion 1.32.4 => must be a minor version
        edge kubernetesVersion '1.33' => Bundles bundles-7 has only 1.31, 1.32
        edge eksaVersion latest => must be a version such as
        edge bundlesRef {name: bundles-7} => cannot be given together with eksaVersion
        edge clusterNetwork/pods/cidrBlocks [10.0.0.0/16, 10.1.0.0/16] => exactly one CIDR block
        edge clusterNetwork/nodes/cidrMaskSize 16 => must be 1 to 16 bits longer
        edge clusterNetwork/cniConfig {kindnetd: {}} => is for Docker clusters only
        edge PLANE/count 0 => count must be at least 1
        edge PLANE/endpoint/host edge.example.com => must be an IP address
        edge PLANE/machineGroupRef/name large => gpus are for worker machines only
        edge PLANE/machineGroupRef/name smal => did you mean \"small\"?
        edge PLANE/machineGroupRef null => machineGroupRef.name is required
        edge PLANE/labels/zone a,b=c => labels[\"zone\"] is not valid
        edge PLANE/taints/0/effect Never => must be one of NoSchedule
        edge PLANE/certSans ['https://a'] => certSans[0] must be a host name
        edge PLANE/apiServerExtraArgs {--v: 2} => without the leading dashes
        edge PLANE/apiServerExtraArgs {oidc-client-id: a} => together with an OIDCConfig
        edge PLANE/apiServerExtraArgs {v: '{{ a }}'} => cloud-init would run as a template
        edge PLANE/auditPolicyContent 'rules: [' => must be an audit policy
        edge PLANE/kubeletConfiguration/maxPod 1 => is not a kubelet setting; did you mean \"maxPods\"?
        edge PLANE/kubeletConfiguration/maxPods many => must be a number
        edge PLANE/kubeletConfiguration/providerID a => is set by the cloud controller
        edge PLANE/upgradeRolloutStrategy/rollingUpdate/maxSurge 2 => must be 0 or 1
        edge PLANE/upgradeRolloutStrategy {type: InPlace} => cannot be InPlace with this provider
        edge GROUPS [] => must have at least one group
        edge GROUPS/1/name md-0 => [1] repeats an earlier entry
        edge GROUPS/1/name null => [1].name is required
        edge GROUPS/1/name Batch => must be lower-case
        edge GROUPS/1/name control-plane => gives a second NutanixMachineTemplate eksa-system/edge-control-plane-1
        edge GROUPS/1/name md-0-fd-1 => gives a second MachineDeployment
        edge GROUPS/1/name aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa => more than 63 characters
        edge GROUPS/1/count 10 => must be from minCount to maxCount
        edge GROUPS/1/kubernetesVersion '1.33' => is newer than the control plane's 1.32
        edge GROUPS/1/kubernetesVersion '1.29' => more than two minor versions behind
        edge GROUPS/1/failureDomains [fd-1] => is for vSphere
        edge GROUPS/0/upgradeRolloutStrategy/rollingUpdate null => must have a maxSurge or a maxUnavailable
        edge externalEtcdConfiguration/count 2 => must be an odd number
        edge identityProviderRefs/0/kind LDAP => must be one of OIDCConfig, AWSIamConfig
        edge machineHealthCheck/nodeStartupTimeout 10 => must be a duration
        edge machineHealthCheck/maxUnhealthy half => or a percentage
        edge proxyConfiguration/httpProxy http://proxy => must be a host and port
        edge registryMirrorConfiguration/port https => must be a port number
        edge registryMirrorConfiguration/ociNamespaces/0/registry ../../etc => without '..'
        edge registryMirrorConfiguration/caCertContent text => must be certificates in PEM form
        edge etcdEncryption [] => must have exactly one entry
        edge etcdEncryption/0/providers/0/kms/socketListenAddress tcp://a => must be a unix:// address
        OIDCConfig/login issuerUrl http://a => must be an https URL
        AWSIamConfig/login backendMode [MountedFile] => cannot be MountedFile
        site port null => port is required
        site endpoint https://prism => without scheme or port
        site credentialRef {kind: Secret, name: capx-edge} => a Secret that is generated for this cluster
        site ccmExcludeNodeIPs [10.0.0.9-10.0.0.1] => an ascending range
        small memorySize 3Gi => must be a size of at least 4Gi
        small memorySize 8GB => must be a size of at least 4Gi
        small osFamily bottlerocket => must be ubuntu or redhat
        small image/type name => image.name is required
        small image/uuid 42 => must be a UUID
        small users null => sshAuthorizedKeys[0] is required
        large gpus/0/deviceID null => deviceID is required";
    check(&Repository::nutanix(), Repository::errors, table);
    check(
        &Repository::nutanix().plain(),
        Repository::errors,
        "
        edge PLANE/count 2 => must be odd, unless etcd is external
        edge kubernetesVersion '1.34' => no Release in git gives Kubernetes 1.34
        Release/1.33 cloudControllers/nutanix null => needs an image in cloudControllers.nutanix",
    );
}

#[test]
fn a_vsphere_cluster_is_refused_for_each_broken_rule() {
    check(
        &Repository::vsphere(),
        Repository::errors,
        "
        edge GROUPS/0/failureDomains [fd-2] => names no failure domain of the datacenter; did you mean \"fd-1\"?
        edge PLANE/upgradeRolloutStrategy {type: InPlace} => cannot be InPlace with external etcd
        edge externalEtcdConfiguration/machineGroupRef/name large => must have the control plane's osFamily
        site network /other/network/a => must be a path under /dc/network/
        small template null => template is required
        small users/0/sshAuthorizedKeys [ssh-rsa AAAA...] => must be an SSH public key
        small hostOSConfiguration/bottlerocketConfiguration {} => needs osFamily: bottlerocket
        large networks [a, b, c] => at most two entries",
    );
    check(
        &Repository::bottlerocket(),
        Repository::errors,
        "
        edge PLANE/kubeletConfiguration/failSwapOn false => is not among the kubelet settings that Bottlerocket has
        small users/0/name capv => must start with ec2-user",
    );
}

#[test]
fn an_accepted_field_without_effect_is_named() {
    check(
        &Repository::nutanix().plain(),
        Repository::warnings,
        "
        edge clusterNetwork/cniConfig {cilium: {}} => cniConfig has no effect
        edge clusterNetwork/cni cilium => cni has no effect
        edge gitOpsRef {kind: FluxConfig, name: flux} => gitOpsRef has no effect
        edge packages {disable: true} => packages has no effect
        edge licenseToken abc => licenseToken has no effect
        edge PLANE/skipLoadBalancerDeployment true => skipLoadBalancerDeployment has no effect
        edge PLANE/apiServerExtraArgs {v: ''} => a flag without a value is left out
        small users/0/sshAuthorizedKeys [a, b] => only the first key is used
        small image {type: name, name: ubuntu-1-32} => does not mention Kubernetes 1.33",
    );
    check(
        &Repository::vsphere().plain(),
        Repository::warnings,
        "
        edge PLANE/apiServerExtraArgs {tls-cipher-suites: a} => the cipher suite is fixed
        small networks [a] => networks has no effect
        small memoryMiB 1024 => is raised to 2048",
    );
}

const TYPED: &str = "\
apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: Cluster
metadata: {name: edge}
spec:
  kubernetesVersion: 1.30
  datacenterRef: {kind: NutanixDatacenterConfig, name: site}
  clusterNetwork:
    pods: {cidrBlocks: [192.168.0.0/16]}
    services: {CIDRBlocks: [10.96.0.0/12]}
  controlPlaneConfiguration:
    count: 3
    endpoint: {host: 192.0.2.10}
    machineGroupRef: &small {kind: NutanixMachineConfig, name: small}
    certSANs: [edge.example.com]
    labels: {gpu: no, tier: 1.10}
  workerNodeGroupConfigurations:
    - {machineGroupRef: *small}
---
";

fn render_text(edit: impl Fn(String) -> String) -> Result<Rendered, Vec<Problem>> {
    let catalog = catalog(edit(format!("{TYPED}{}---\n{}", include_str!("nutanix.yaml"), release("1.30"))));
    render(&catalog.unit(&UnitId::cluster("eksa-system", "edge")).unwrap(), &Offline)
}

#[test]
fn y1_a_spec_as_people_type_it_reads_like_a_clean_one() {
    let rendered = render_text(|text| format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!(rendered.at("KubeadmControlPlane/edge", "/spec/version"), "v1.30.5");
    assert_eq!(rendered.kubeadm("/clusterConfiguration/apiServer/certSANs/3"), "edge.example.com");
    assert_eq!(rendered.kubeadm("/joinConfiguration/nodeRegistration/kubeletExtraArgs/2/value"), "gpu=no,tier=1.10");
}

#[test]
fn every_problem_is_found_in_one_pass_and_placed() {
    let broken = |text: String| {
        text.replace("count: 3", "count: 2")
            .replace("192.0.2.10", "edge")
            .replace("port: 9440", "prot: 9440")
            .replace("8192Mi", "1Gi")
    };
    let problems: Vec<_> = render_text(broken).unwrap_err().iter().map(Problem::to_string).collect();
    let expected = [
        "edge.yaml:11:12: spec.controlPlaneConfiguration.count must be odd, unless etcd is external",
        "edge.yaml:12:22: spec.controlPlaneConfiguration.endpoint.host must be an IP address",
        "edge.yaml:24:3: unknown field \"prot\" in \"spec\"; did you mean \"port\"?",
        "edge.yaml:41:15: spec.memorySize must be a size of at least 4Gi",
    ];
    assert_eq!(problems, expected);
}
