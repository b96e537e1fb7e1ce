# What the daemon may do in its own namespace only.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plumbline
rules:
  - apiGroups: [plumbline.dev]
    resources: [clustersyncs, fleetsyncs]
    verbs: [create, update, patch, delete]
  - apiGroups: [plumbline.dev]
    resources: [clustersyncs/status, fleetsyncs/status]
    verbs: [get, update, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # Leadership, and the locks on OpenTofu's states.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
  # OpenTofu replaces its state's Secret as a whole.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [update]
