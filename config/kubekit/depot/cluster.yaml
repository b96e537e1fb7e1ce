# A KubeKit cluster on vSphere. plumbline creates its VMs with OpenTofu.
version: "1.1"
kind: cluster
name: depot
metadata:
  labels:
    env: staging
platforms:
  vsphere:
    datacenter: dc-1
    datastore: datastore-1
    resource_pool: compute/Resources
    vsphere_net: VM Network
    folder: kubernetes
    domain: example.com
    dns_servers: [192.0.2.53]
    public_key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA ops@example.com
    kube_api_ssl_port: 6443
    default_node_pool:
      template_name: kubekit-os-1 # A change replaces the VMs.
      cpus: 4 # A change of cpus, memory or public_key reboots them.
      memory: 16384
      root_vol_size: 200
    node_pools:
      master:
        count: 1
        ip_netmask: 24
        ip_gateway: 192.0.2.1
        address_pool:
          - ip: 192.0.2.10
      worker:
        count: 2
