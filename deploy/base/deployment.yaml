apiVersion: apps/v1
kind: Deployment
metadata:
  name: plumbline
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: plumbline, app.kubernetes.io/instance: plumbline}
  template:
    metadata:
      labels: {app.kubernetes.io/name: plumbline, app.kubernetes.io/instance: plumbline}
    spec:
      serviceAccountName: plumbline
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: plumbline, app.kubernetes.io/instance: plumbline}
      containers:
        - name: plumbline
          image: plumbline:0.1.0
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --config=/etc/plumbline/settings/plumbline.yaml
            - --namespace=$(POD_NAMESPACE)
            - --cache-dir=/var/cache/plumbline
            - --metrics-addr=0.0.0.0:8080
            - --git-credentials-dir=/etc/plumbline/git
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: HOME, value: /tmp}
            - {name: SOPS_AGE_KEY_FILE, value: /etc/plumbline/keys/age.agekey}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: webhook, containerPort: 9292}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: settings, mountPath: /etc/plumbline/settings, readOnly: true}
            - {name: cache, mountPath: /var/cache/plumbline}
            - {name: tmp, mountPath: /tmp}
            - {name: git, mountPath: /etc/plumbline/git, readOnly: true}
            - {name: keys, mountPath: /etc/plumbline/keys, readOnly: true}
            - {name: webhook, mountPath: /etc/plumbline/webhook, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: plumbline}
        - name: cache
          emptyDir: {sizeLimit: 2Gi}
        # In memory, since SSH keys and decrypted inputs of kustomize pass through it.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 256Mi}
        - name: git
          secret: {secretName: plumbline-git, optional: true}
        - name: keys
          secret: {secretName: plumbline-keys, optional: true}
        - name: webhook
          secret: {secretName: plumbline-webhook, optional: true}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plumbline
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: plumbline, app.kubernetes.io/instance: plumbline}
