apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata: {name: db}
spec:
  containers:
  - name: db
    steps:
    - name: say-why
      exec: {command: [sh, -c, 'echo "$KUBE_DELETE_REASON, $KUBE_DELETE_INTENTION${KUBE_DELETE_MESSAGE:+: $KUBE_DELETE_MESSAGE}"']}
    - name: leave-ring
      when: {reasons: [ScaleDown]}
      exec: {command: [echo, leaving the ring for good]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 3
  selector: {matchLabels: {app: db}}
  template:
    metadata:
      labels: {app: db, postlude.dev/policy: db}
    spec:
      containers:
      - name: db
        image: postlude.test/busybox:1
        command: [sh, -c, "trap 'exit 0' TERM; sleep 1d & wait"]
