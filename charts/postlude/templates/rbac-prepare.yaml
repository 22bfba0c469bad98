apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: postlude-prepare
  labels: {{- include "postlude.labels" . | nindent 4 }}
rules:
# Seeing through a removal that Postlude has delayed, under the budgets.
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
# Moving a pod between its ReplicaSet and its Deployment, where the cluster checks who writes owner references.
- {apiGroups: [apps], resources: [deployments/finalizers, replicasets/finalizers], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: postlude-prepare
  labels: {{- include "postlude.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: postlude-prepare}
subjects:
- {kind: ServiceAccount, name: postlude, namespace: {{ .Release.Namespace | quote }}}
