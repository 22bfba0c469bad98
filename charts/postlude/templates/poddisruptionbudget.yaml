{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: postlude
  namespace: {{ .Release.Namespace }}
  labels: {{- include "postlude.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "postlude.selector" . | nindent 6 }}
{{- end }}
