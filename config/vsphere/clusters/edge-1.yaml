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
    kind: VSphereDatacenterConfig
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
      kind: VSphereMachineConfig
      name: edge-1-control-plane
  workerNodeGroupConfigurations:
    - name: md-0
      count: 3
      machineGroupRef:
        kind: VSphereMachineConfig
        name: edge-1-workers
---
apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: VSphereDatacenterConfig
metadata:
  name: edge-1
spec:
  server: vcenter.example.com
  datacenter: dc1
  network: /dc1/network/vlan-10
  thumbprint: "" # the SHA-1 thumbprint of vCenter's certificate, unless a public authority signed it
  insecure: false
---
apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: VSphereMachineConfig
metadata:
  name: edge-1-control-plane
spec:
  osFamily: ubuntu
  numCPUs: 2
  memoryMiB: 8192
  diskGiB: 40
  cloneMode: fullClone
  template: /dc1/vm/templates/ubuntu-2404-kube-v1.33.5
  datastore: /dc1/datastore/datastore1
  folder: /dc1/vm/kubernetes
  resourcePool: /dc1/host/cluster1/Resources
  users:
    - name: ops
      sshAuthorizedKeys:
        - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5ReplaceWithYourOwnPublicKey0
---
apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: VSphereMachineConfig
metadata:
  name: edge-1-workers
spec:
  osFamily: ubuntu
  numCPUs: 4
  memoryMiB: 16384
  diskGiB: 40
  cloneMode: fullClone
  template: /dc1/vm/templates/ubuntu-2404-kube-v1.33.5
  datastore: /dc1/datastore/datastore1
  folder: /dc1/vm/kubernetes
  resourcePool: /dc1/host/cluster1/Resources
  users:
    - name: ops
      sshAuthorizedKeys:
        - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5ReplaceWithYourOwnPublicKey0
