{{- $image := .Values.image }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "plumbline.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "plumbline.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "plumbline.selector" . | nindent 8 }}
      annotations:
        checksum/settings: {{ toYaml .Values.settings | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "plumbline.name" . }}
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "plumbline.selector" . | nindent 14 }}
      containers:
        - name: plumbline
          {{- if $image.digest }}
          image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
          {{- else }}
          image: {{ printf "%s:%s" $image.repository (default .Chart.AppVersion $image.tag) | quote }}
          {{- end }}
          imagePullPolicy: {{ $image.pullPolicy }}
          args:
            - run
            - --config=/etc/plumbline/settings/plumbline.yaml
            - --namespace=$(POD_NAMESPACE)
            - --cache-dir=/var/cache/plumbline
            - --metrics-addr={{ .Values.bindAddress }}:8080
            {{- if .Values.secrets.git }}
            - --git-credentials-dir=/etc/plumbline/git
            {{- end }}
            {{- if .Values.secrets.webhook }}
            - --webhook-addr={{ .Values.bindAddress }}:9292
            - --webhook-secret-file=/etc/plumbline/webhook/token
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: HOME, value: /tmp}
            {{- if .Values.secrets.keys }}
            - {name: SOPS_AGE_KEY_FILE, value: /etc/plumbline/keys/age.agekey}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            {{- if .Values.secrets.webhook }}
            - {name: webhook, containerPort: 9292}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: settings, mountPath: /etc/plumbline/settings, readOnly: true}
            - {name: cache, mountPath: /var/cache/plumbline}
            - {name: tmp, mountPath: /tmp}
            {{- range $use, $secret := .Values.secrets }}
            {{- if $secret }}
            - {name: {{ $use }}, mountPath: /etc/plumbline/{{ $use }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: {{ include "plumbline.name" . }}}
        - name: cache
          emptyDir: {sizeLimit: {{ .Values.cacheSize }}}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 256Mi}
        {{- range $use, $secret := .Values.secrets }}
        {{- if $secret }}
        - name: {{ $use }}
          secret: {secretName: {{ $secret | quote }}}
        {{- end }}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "plumbline.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "plumbline.selector" . | nindent 6 }}
