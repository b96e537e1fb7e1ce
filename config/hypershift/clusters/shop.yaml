# A hosted cluster on AWS. `hcp create cluster aws --render` prints one with the ids and roles of your account.
apiVersion: v1
kind: Namespace
metadata:
  name: clusters
---
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata:
  name: shop
  namespace: clusters
  labels:
    env: staging
spec:
  release:
    image: quay.io/openshift-release-dev/ocp-release:4.20.3-multi # The control plane is updated before the pools.
  pullSecret:
    name: pull-secret # Another name here replaces the nodes of every pool.
  dns:
    baseDomain: example.com
  networking:
    clusterNetwork: [{cidr: 10.132.0.0/14}]
    serviceNetwork: [{cidr: 172.31.0.0/16}]
    machineNetwork: [{cidr: 10.0.0.0/16}]
  platform:
    type: AWS
    aws:
      region: eu-west-1
      endpointAccess: Public
      resourceTags:
        - {key: team, value: shop}
      rolesRef:
        controlPlaneOperatorARN: arn:aws:iam::111122223333:role/shop-control-plane-operator
        imageRegistryARN: arn:aws:iam::111122223333:role/shop-image-registry
        ingressARN: arn:aws:iam::111122223333:role/shop-ingress
        kubeCloudControllerARN: arn:aws:iam::111122223333:role/shop-cloud-controller
        networkARN: arn:aws:iam::111122223333:role/shop-network
        nodePoolManagementARN: arn:aws:iam::111122223333:role/shop-node-pool
        storageARN: arn:aws:iam::111122223333:role/shop-storage
  services:
    - {service: APIServer, servicePublishingStrategy: {type: LoadBalancer}}
    - {service: Ignition, servicePublishingStrategy: {type: Route}}
    - {service: Konnectivity, servicePublishingStrategy: {type: Route}}
    - {service: OAuthServer, servicePublishingStrategy: {type: Route}}
---
apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata:
  name: shop-workers
  namespace: clusters
spec:
  clusterName: shop
  replicas: 3
  release:
    image: quay.io/openshift-release-dev/ocp-release:4.20.3-multi
  management:
    upgradeType: Replace
  platform:
    type: AWS
    aws:
      instanceType: m6i.large
      instanceProfile: shop-worker
      subnet:
        id: subnet-0123456789abcdef0
