{{/* A cluster has one Postlude, and pods remember its Service, so names do not depend on the release. */}}

{{- define "postlude.labels" -}}
app.kubernetes.io/name: postlude
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "postlude.selector" -}}
app.kubernetes.io/name: postlude
app.kubernetes.io/component: controller
{{- end }}

{{- define "postlude.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{- define "postlude.sharedArgs" -}}
- --namespace={{ .Release.Namespace }}
- --log-level={{ .Values.logLevel }}
{{- range .Values.extraKinds }}
- --extra-kinds={{ .kind }}{{ with .group }}.{{ . }}{{ end }}
{{- end }}
{{- end }}

{{/* What the controller's pods and the uninstall Job's pod have in common. */}}
{{- define "postlude.podSettings" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with index $.Values $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "postlude.containerSettings" -}}
image: {{ include "postlude.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ toJson .Values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The part of a webhook that says whom to call. Takes (list $ PATH). The controller adds caBundle. */}}
{{- define "postlude.call" -}}
admissionReviewVersions: [v1]
clientConfig:
  service: {namespace: {{ (index . 0).Release.Namespace | quote }}, name: postlude, port: 443, path: {{ index . 1 }}}
{{- end }}

{{- define "postlude.notOurNamespace" -}}
namespaceSelector:
  matchExpressions:
  - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ .Release.Namespace | quote }}]}
{{- end }}

{{- define "postlude.noNamespace" -}}
namespaceSelector:
  matchExpressions:
  - {key: kubernetes.io/metadata.name, operator: DoesNotExist}
{{- end }}

{{/* Match conditions for an update of an object that is deleted and held, unless it changes the finalizers. */}}
{{- define "postlude.staysHeld" -}}
- name: deleted-and-held
  expression: >-
    has(object.metadata.deletionTimestamp) && has(object.metadata.finalizers)
    && object.metadata.finalizers.exists(f, f.startsWith('postlude.dev/'))
- name: not-a-release
  expression: "has(oldObject.metadata.finalizers) && object.metadata.finalizers == oldObject.metadata.finalizers"
{{- end }}

{{/* Webhook rules for the kinds that can be a teardown's target. Takes (list $ OPERATION). */}}
{{- define "postlude.targetRules" -}}
{{- $operation := index . 1 -}}
- {operations: [{{ $operation }}], scope: Namespaced, apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets, replicasets]}
- {operations: [{{ $operation }}], scope: Namespaced, apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs]}
- {operations: [{{ $operation }}], scope: Namespaced, apiGroups: [""], apiVersions: [v1], resources: [services]}
{{- range (index . 0).Values.extraKinds }}
- {operations: [{{ $operation }}], scope: Namespaced, apiGroups: [{{ .group | default "" | quote }}], apiVersions: ["*"], resources: [{{ .resource }}]}
{{- end }}
{{- end }}
