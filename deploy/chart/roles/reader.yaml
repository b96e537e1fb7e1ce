# For `plumbline status`. Bind it in plumbline's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plumbline-reader
rules:
  - apiGroups: [plumbline.dev]
    resources: [clustersyncs, fleetsyncs]
    verbs: [get, list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [get, list, watch]
