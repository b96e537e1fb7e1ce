# RBAC cannot limit a patch to some fields. This does, for everyone who may not write a record's status.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: plumbline-approvals
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [plumbline.dev]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [clustersyncs, fleetsyncs]
  matchConditions:
    - name: not-the-daemon
      expression: >-
        !authorizer.group('plumbline.dev').resource(request.resource.resource).subresource('status')
        .namespace(request.namespace).name(request.name).check('patch').allowed()
    - name: not-the-garbage-collector
      expression: "!request.userInfo.username.startsWith('system:serviceaccount:kube-system:')"
  variables:
    - {name: old, expression: "dyn(oldObject)"}
    - {name: new, expression: "dyn(object)"}
  validations:
    - message: only spec.approval and spec.suspension may change
      expression: >-
        variables.new.?spec.?cluster == variables.old.?spec.?cluster &&
        ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(field,
        variables.new.metadata[?field] == variables.old.metadata[?field])
    - message: an approval or a suspension must name the user who gives it
      expression: >-
        ['approval', 'suspension'].all(field,
        variables.new.?spec[?field] == variables.old.?spec[?field] ||
        variables.new.?spec[?field].?by.orValue(request.userInfo.username) == request.userInfo.username)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: plumbline-approvals
spec:
  policyName: plumbline-approvals
  validationActions: [Deny]
