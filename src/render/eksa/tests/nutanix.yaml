apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: NutanixDatacenterConfig
metadata: {name: site}
spec:
  endpoint: prism.example.com
  port: 9440
  additionalTrustBundle: "-----BEGIN CERTIFICATE-----\ncHJpc20=\n-----END CERTIFICATE-----"
  ccmExcludeNodeIPs: [192.0.2.20, 192.0.2.32/31, 192.0.2.40 - 192.0.2.41]
  failureDomains:
    - {name: fd-1, cluster: {type: name, name: pe-1}, subnets: [{type: name, name: net-1}], workerMachineGroups: [md-0]}
    - name: fd-2
      cluster: {type: uuid, uuid: 0000000a-0000-4000-8000-000000000002}
      subnets: [{type: uuid, uuid: 0000000b-0000-4000-8000-000000000002}]
      workerMachineGroups: [md-0]
---
apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: NutanixMachineConfig
metadata: {name: small}
spec:
  osFamily: ubuntu
  vcpusPerSocket: 1
  vcpuSockets: 2
  memorySize: 8192Mi
  systemDiskSize: 40Gi
  image: {type: uuid, uuid: 0000000c-0000-4000-8000-000000000002}
  cluster: {type: name, name: pe-1}
  subnet: {type: name, name: net-1}
  users: [{name: ops, sshAuthorizedKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAA ops]}]
---
apiVersion: anywhere.eks.amazonaws.com/v1alpha1
kind: NutanixMachineConfig
metadata: {name: large}
spec:
  osFamily: redhat
  vcpusPerSocket: 2
  vcpuSockets: 8
  memorySize: 64Gi
  systemDiskSize: 200Gi
  bootType: uefi
  image: {type: name, name: rhel-kube-1.32}
  cluster: {type: name, name: pe-1}
  subnet: {type: name, name: net-1}
  project: {type: name, name: research}
  additionalCategories: [{key: team, value: vision}]
  gpus: [{type: deviceID, deviceID: 8757}, {type: name, name: L40S}]
  users: [{name: ops, sshAuthorizedKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAA ops]}]
