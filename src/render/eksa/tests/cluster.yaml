# A cluster that uses every field. `Provider` stands for the provider's part of a kind.
apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: Cluster
metadata: {name: edge, labels: {env: prod}}
spec:
  kubernetesVersion: "1.32"
  eksaVersion: v0.26.0
  managementCluster: {name: hub}
  datacenterRef: {kind: ProviderDatacenterConfig, name: site}
  clusterNetwork:
    pods: {cidrBlocks: [192.168.0.0/16]}
    services: {cidrBlocks: [10.96.0.0/12]}
    nodes: {cidrMaskSize: 25}
    dns: {resolvConf: {path: /etc/resolv.k8s}}
  controlPlaneConfiguration:
    count: 3
    endpoint: {host: 192.0.2.10}
    machineGroupRef: {kind: ProviderMachineConfig, name: small}
    taints: [{key: example.com/system, value: "true", effect: NoSchedule}]
    labels: {zone: a, zone-group: north}
    certSans: [edge.example.com]
    apiServerExtraArgs: {event-ttl: 2h, service-account-issuer: "https://old.example.com"}
    auditPolicyContent: "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata}]} # 1"
    skipAdmissionForSystemResources: true
    kubeletConfiguration: {apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, maxPods: 60}
    upgradeRolloutStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0}}
    machineHealthCheck: {maxUnhealthy: 1}
  workerNodeGroupConfigurations:
    - name: md-0
      count: 5
      machineGroupRef: {kind: ProviderMachineConfig, name: large}
      upgradeRolloutStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 2, maxUnavailable: 1}}
    - name: batch
      autoscalingConfiguration: {minCount: 1, maxCount: 9}
      machineGroupRef: {kind: ProviderMachineConfig, name: small}
      kubernetesVersion: "1.31"
      taints: [{key: batch, effect: NoExecute}]
      labels: {batch: ""}
      kubeletConfiguration: {kind: KubeletConfiguration, cpuCFSQuota: false, shutdownGracePeriod: 90s}
      machineHealthCheck: {unhealthyMachineTimeout: 90s}
  externalEtcdConfiguration:
    count: 3
    machineGroupRef: {kind: ProviderMachineConfig, name: small}
  identityProviderRefs: [{kind: OIDCConfig, name: login}, {kind: AWSIamConfig, name: login}]
  podIamConfig: {serviceAccountIssuer: "https://issuer.example.com"}
  proxyConfiguration:
    httpProxy: http://proxy.example.com:3128
    httpsProxy: proxy.example.com:3129
    noProxy: [.example.com]
  registryMirrorConfiguration:
    endpoint: mirror.example.com
    port: 5000
    ociNamespaces: [{registry: public.ecr.aws, namespace: eks}, {registry: docker.io, namespace: hub}]
    caCertContent: "-----BEGIN CERTIFICATE-----\nbWlycm9y\n-----END CERTIFICATE-----\n"
    authenticate: true
    insecureSkipVerify: true
  etcdEncryption:
    - resources: [secrets]
      providers: [{kms: {name: kms, socketListenAddress: "unix:///var/run/kmsplugin/kms.sock", cachesize: 9, timeout: 90s}}]
  machineHealthCheck: {nodeStartupTimeout: 15m}
---
apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: OIDCConfig
metadata: {name: login}
spec:
  clientId: kubernetes
  issuerUrl: https://login.example.com
  groupsClaim: groups
  groupsPrefix: "group:"
  usernameClaim: email
  usernamePrefix: "user:"
  requiredClaims: [{claim: tenant, value: blue}]
---
apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: AWSIamConfig
metadata: {name: login}
spec: {awsRegion: eu-west-1, backendMode: [CRD]}
---
apiVersion: plumbline.dev/v1alpha1
kind: ClusterPatch
metadata: {name: motd}
spec:
  selector: {matchLabels: {env: prod}}
  target: {kind: KubeadmConfigTemplate, pool: md-0}
  merge: {spec: {template: {spec: {files: [{path: /etc/motd, content: welcome}]}}}}
---
apiVersion: plumbline.dev/v1alpha1
kind: ClusterPatch
metadata: {name: drain}
spec:
  clusterName: edge
  target: {kind: KubeadmControlPlane}
  json:
    - {op: add, path: /spec/machineTemplate/spec/deletion, value: {nodeDrainTimeoutSeconds: 600}}
    - {op: add, path: /spec/kubeadmConfigSpec/preKubeadmCommands/-, value: sync}
