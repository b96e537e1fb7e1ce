apiVersion: v1
kind: Namespace
metadata:
  name: plumbline-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: plumbline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plumbline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plumbline}
subjects:
  - {kind: ServiceAccount, name: plumbline}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: plumbline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plumbline}
subjects:
  - {kind: ServiceAccount, name: plumbline}
