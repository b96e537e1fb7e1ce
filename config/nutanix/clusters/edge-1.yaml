apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: Cluster
metadata:
  name: edge-1
  labels:
    env: dev
    cni: default
spec:
  kubernetesVersion: "1.33"
  datacenterRef:
    kind: NutanixDatacenterConfig
    name: edge-1
  clusterNetwork:
    pods:
      cidrBlocks: [192.168.0.0/16]
    services:
      cidrBlocks: [10.96.0.0/12]
  controlPlaneConfiguration:
    count: 3
    endpoint:
      host: 192.0.2.10 # an unused address in the machines' network, outside its DHCP range
    machineGroupRef:
      kind: NutanixMachineConfig
      name: edge-1-control-plane
  workerNodeGroupConfigurations:
    - name: md-0
      count: 3
      machineGroupRef:
        kind: NutanixMachineConfig
        name: edge-1-workers
---
apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: NutanixDatacenterConfig
metadata:
  name: edge-1
spec:
  endpoint: prism.example.com
  port: 9440
  credentialRef:
    kind: Secret
    name: nutanix-credentials
---
apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: NutanixMachineConfig
metadata:
  name: edge-1-control-plane
spec:
  osFamily: ubuntu
  vcpusPerSocket: 1
  vcpuSockets: 2
  memorySize: 8Gi
  systemDiskSize: 40Gi
  image:
    type: name
    name: ubuntu-2404-kube-v1.33.5
  cluster:
    type: name
    name: prism-element-1
  subnet:
    type: name
    name: vlan-10
  users:
    - name: ops
      sshAuthorizedKeys:
        - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5ReplaceWithYourOwnPublicKey0
---
apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: NutanixMachineConfig
metadata:
  name: edge-1-workers
spec:
  osFamily: ubuntu
  vcpusPerSocket: 1
  vcpuSockets: 4
  memorySize: 16Gi
  systemDiskSize: 40Gi
  image:
    type: name
    name: ubuntu-2404-kube-v1.33.5
  cluster:
    type: name
    name: prism-element-1
  subnet:
    type: name
    name: vlan-10
  users:
    - name: ops
      sshAuthorizedKeys:
        - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5ReplaceWithYourOwnPublicKey0
