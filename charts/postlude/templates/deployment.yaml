apiVersion: apps/v1
kind: Deployment
metadata:
  name: postlude
  namespace: {{ .Release.Namespace }}
  labels: {{- include "postlude.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "postlude.selector" . | nindent 6 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
  template:
    metadata:
      {{- /* The webhooks' paths are signed only while every replica has this label. */}}
      {{- $signed := dict "postlude.dev/signed-paths" "true" }}
      labels: {{- mustMerge $signed (include "postlude.selector" . | fromYaml) (include "postlude.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: postlude
      {{- include "postlude.podSettings" . | nindent 6 }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{- include "postlude.selector" . | nindent 12 }}
      containers:
      - name: postlude
        {{- include "postlude.containerSettings" . | nindent 8 }}
        args:
        {{- include "postlude.sharedArgs" . | nindent 8 }}
        - --agent-image={{ include "postlude.image" . }}
        - --agent-pull-policy={{ .Values.image.pullPolicy }}
        - --agent-delivery={{ .Values.agent.delivery | default "Auto" }}
        {{- range .Values.imagePullSecrets }}
        - --pull-secrets={{ .name }}
        {{- end }}
        {{- range .Values.agent.imagePullSecrets }}
        - --agent-pull-secrets={{ .name }}
        {{- end }}
        - --agent-memory-allowance={{ dig "memoryAllowance" "10Mi" .Values.agent }}
        - --max-jobs={{ int .Values.hooks.maxJobs }}
        - --max-records={{ int .Values.records.maxPerNamespace }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - name: GOMEMLIMIT
          valueFrom:
            resourceFieldRef: {resource: limits.memory, divisor: "1"}
        ports:
        - {name: webhooks, containerPort: 9443}
        - {name: notices, containerPort: 8443}
        - {name: metrics, containerPort: 8080}
        - {name: health, containerPort: 8081}
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          periodSeconds: 1
          timeoutSeconds: 3
          failureThreshold: 5
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          timeoutSeconds: 5
          failureThreshold: 6
