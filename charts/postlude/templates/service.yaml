apiVersion: v1
kind: Service
metadata:
  name: postlude
  namespace: {{ .Release.Namespace }}
  labels: {{- include "postlude.labels" . | nindent 4 }}
spec:
  selector: {{- include "postlude.selector" . | nindent 4 }}
  ports:
  - {name: webhooks, port: 443, targetPort: webhooks}
  - {name: notices, port: 8443, targetPort: notices}
  - {name: metrics, port: 8080, targetPort: metrics}
