# For `plumbline approve`, `suspend` and `resume`. Bind it in plumbline's namespace.
# A record's status, which holds the plan that is approved, stays the daemon's alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plumbline-approver
rules:
  - apiGroups: [plumbline.dev]
    resources: [clustersyncs, fleetsyncs]
    verbs: [get, list, watch, patch]
