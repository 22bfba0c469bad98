{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: postlude
  namespace: {{ .Release.Namespace }}
  labels: {{- mustMerge (include "postlude.labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 4 }}
spec:
  # This makes the job "postlude", which the alerts and the dashboard select.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "postlude.selector" . | nindent 6 }}
  podMetricsEndpoints:
  - port: metrics
{{- end }}
