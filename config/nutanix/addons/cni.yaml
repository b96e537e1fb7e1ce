# Nodes become ready only once their cluster has a CNI. Cluster API applies the ConfigMap's manifests to every
# cluster with the label `cni: default`.
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata:
  name: cni
  namespace: eksa-system
spec:
  strategy: Reconcile
  clusterSelector:
    matchLabels:
      cni: default
  resources:
    - kind: ConfigMap
      name: cni
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: cni
  namespace: eksa-system
data:
  cni.yaml: |
    # Put your CNI's manifests here, such as the output of `helm template`.
