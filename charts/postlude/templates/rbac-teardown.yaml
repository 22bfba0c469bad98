apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: postlude-teardown
  labels: {{- include "postlude.labels" . | nindent 4 }}
rules:
# The marker that each target owns, which shows the cascade of a delete that Postlude did not see.
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [get, list, watch, create, delete]}
# Without the verb escalate, Postlude can write there only rights that it has already.
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [postlude-held-kinds], verbs: [get, update]}
---
# The controller writes the rules: its rights on those of extraKinds that it uses. When an entry is removed, they
# last until that kind is rid of Postlude's finalizers. With no rules here, Helm, kubectl and GitOps tools leave them alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: postlude-held-kinds
  labels: {{- include "postlude.labels" . | nindent 4 }}
{{- range $name := list "postlude-teardown" "postlude-held-kinds" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "postlude.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: postlude, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
