apiVersion: v1
kind: ServiceAccount
metadata:
  name: postlude
  namespace: {{ .Release.Namespace }}
  labels: {{- include "postlude.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: postlude
  labels: {{- include "postlude.labels" . | nindent 4 }}
rules:
# Policies and records.
- {apiGroups: [postlude.dev], resources: [terminationpolicies, clusterterminationpolicies, teardownpolicies], verbs: [get, list, watch, patch]}
- {apiGroups: [postlude.dev], resources: [terminationpolicies/status, clusterterminationpolicies/status, teardownpolicies/status], verbs: [update]}
- {apiGroups: [postlude.dev], resources: [terminations], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
# A pod's stamp and finalizer, and the evidence for its reason.
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [namespaces, nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [replicationcontrollers], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [list]}
# Whether a new pod has room for the agent's memory allowance.
- {apiGroups: [""], resources: [resourcequotas], verbs: [list]}
# The resources of injected containers.
- {apiGroups: [""], resources: [limitranges], verbs: [list, watch]}
# Killing a hook, replacing a pod whose node cannot give it the agent, and seeing through a removal that was delayed, under the budgets.
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
# Moving a pod between its ReplicaSet and its Deployment, where the cluster checks who writes owner references.
- {apiGroups: [apps], resources: [deployments/finalizers, replicasets/finalizers], verbs: [update]}
# Hooks: their Jobs, their output, and whether their claims are being deleted.
- {apiGroups: [batch], resources: [jobs], verbs: [create]}
- {apiGroups: [""], resources: [pods/log, persistentvolumeclaims], verbs: [get]}
{{- if dig "crashLogs" true .Values.records }}
# Whether a crashed container's log can go into its record: all who may read that must be allowed to read logs.
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings, clusterroles, clusterrolebindings], verbs: [list]}
{{- end }}
# The targets of a teardown, which are also the owners of pods.
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets], verbs: [get, list, watch, patch, delete]}
- {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get, list, watch, patch, delete]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch, patch, delete]}
# Objects that are kept, and the stand-in for a kept Service's slices.
- {apiGroups: [""], resources: [configmaps, serviceaccounts], verbs: [get, list, watch, patch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch, create, patch, delete]}
# OpenShift asks for this of whoever puts a pod's address into a slice.
- {apiGroups: [discovery.k8s.io], resources: [endpointslices/restricted], verbs: [create]}
# Checking an agent's token and a policy's author.
- {nonResourceURLs: [/openid/v1/jwks], verbs: [get]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
# Giving our own webhooks the CA and their signed paths.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [postlude]
  verbs: [get, list, watch, patch]
{{- range .Values.extraKinds }}
- {apiGroups: [{{ .group | default "" | quote }}], resources: [{{ .resource }}], verbs: [get, list, watch, patch, delete]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: postlude
  namespace: {{ .Release.Namespace }}
  labels: {{- include "postlude.labels" . | nindent 4 }}
rules:
# RBAC cannot limit a create to one name.
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [postlude-certs], verbs: [get, update]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [postlude], verbs: [get, update]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
# Trying the agent's delivery on each node, and dry runs that show what the API server accepts in a pod.
- {apiGroups: [""], resources: [pods, podtemplates], verbs: [create]}
# Bookkeeping: stamps, notes of deletes, lists of nodes, and revisions of policies.
- {apiGroups: [""], resources: [configmaps], verbs: [create, update, delete, deletecollection]}
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch, create, delete]}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: postlude
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels: {{- include "postlude.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: postlude}
subjects:
- {kind: ServiceAccount, name: postlude, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
