apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: VSphereDatacenterConfig
metadata: {name: site}
spec:
  server: vcenter.example.com
  datacenter: dc
  network: net-1
  thumbprint: "01:02:03"
  insecure: false
  failureDomains:
    - {name: fd-1, computeCluster: hosts, resourcePool: pool, datastore: disks, folder: vms, network: /dc/network/net-2}
---
apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: VSphereMachineConfig
metadata: {name: small}
spec:
  osFamily: ubuntu
  template: /dc/vm/kube-small
  datastore: disks
  folder: vms
  resourcePool: "*/Resources"
  users: [{name: ec2-user, sshAuthorizedKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAA ops]}]
  hostOSConfiguration: {ntpConfiguration: {servers: [time.example.com]}}
---
apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: VSphereMachineConfig
metadata: {name: large}
spec:
  osFamily: redhat
  numCPUs: 16
  memoryMiB: 65536
  diskGiB: 200
  cloneMode: fullClone
  template: /dc/vm/kube-large
  datastore: /dc/datastore/fast
  resourcePool: /dc/host/hosts/Resources
  storagePolicyName: gold
  tags: ["urn:vmomi:InventoryServiceTag:1:GLOBAL"]
  networks: [/dc/network/net-1, /dc/network/storage]
  users: [{name: ec2-user, sshAuthorizedKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAA ops]}]
  hostOSConfiguration: {}
