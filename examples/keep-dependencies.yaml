# A pod that needs its identity, its configuration and its Service while it stops.
# `helm uninstall` deletes them all at once; here they stay until the pod is gone.
#
# Keeping a Role and a RoleBinding needs both kinds in the chart's extraKinds.
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata: {name: shop}
spec:
  containers:
  - name: shop
    steps:
    - {name: finish-orders, sleep: 20s}
    - name: say-goodbye
      exec: {command: [wget, -qO-, 'http://shop:8080/hostname']}
  keep:
  - {kind: Service, name: shop}
  - {kind: ConfigMap, name: shop}
  - {kind: ServiceAccount, name: shop}
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, name: shop}
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, name: shop}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: shop}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: shop}
rules: [{apiGroups: [""], resources: [configmaps], verbs: [get, patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: shop}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shop}
subjects: [{kind: ServiceAccount, name: shop}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: shop}
data: {currency: EUR}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec:
  selector: {app: shop}
  ports: [{port: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata:
      labels: {app: shop, postlude.dev/policy: shop}
    spec:
      serviceAccountName: shop
      terminationGracePeriodSeconds: 45
      containers:
      - name: shop
        image: busybox
        command: [sh, -c, "trap 'exit 0' TERM; httpd -p 8080 -h /etc; sleep 365d & wait"]
