# What the daemon may do in any namespace. It has no right over roles, bindings, workloads or CRDs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plumbline
rules:
  # Each provider adds kinds of its own to these groups.
  - apiGroups:
      - addons.cluster.x-k8s.io
      - bootstrap.cluster.x-k8s.io
      - cluster.x-k8s.io
      - controlplane.cluster.x-k8s.io
      - etcdcluster.cluster.x-k8s.io
      - hypershift.openshift.io
      - infrastructure.cluster.x-k8s.io
      - ipam.cluster.x-k8s.io
    resources: ["*"]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps, namespaces, secrets]
    verbs: [get, list, watch, create, patch, delete]
  # To recognise the cluster that it runs in.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  # Versions and images, and whether another tool or instance still manages a cluster.
  - apiGroups: [anywhere.eks.amazonaws.com]
    resources: [bundles, clusters, eksareleases]
    verbs: [get, list, watch]
  - apiGroups: [distro.eks.amazonaws.com]
    resources: [releases]
    verbs: [get, list, watch]
  - apiGroups: [kustomize.toolkit.fluxcd.io]
    resources: [kustomizations]
    verbs: [get, list, watch]
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [get, list, watch]
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [get, list, watch]
  - apiGroups: [plumbline.dev]
    resources: [clustersyncs, fleetsyncs]
    verbs: [get, list, watch]
