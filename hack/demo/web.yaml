apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata: {name: web}
spec:
  prepare:
  - name: surge
    when: {reasons: [Eviction]}
    awaitReplacement: {}
  containers:
  - name: web
    steps: [{name: quiet, awaitQuiet: {}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web, postlude.dev/policy: web}
    spec:
      containers:
      - name: web
        image: postlude.test/busybox:1
        command: [sh, -c, "trap 'exit 0' TERM; hostname >/tmp/index.html; httpd -f -p 8080 -h /tmp & wait"]
        readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
---
# It logs a line for each request: the name of the pod that answered, or "failed". It begins with the first answer.
apiVersion: v1
kind: Pod
metadata: {name: client}
spec:
  containers:
  - name: client
    image: postlude.test/busybox:1
    command:
    - sh
    - -c
    - |
      trap 'exit 0' TERM
      until timeout 2 wget -qO- http://web/ 2>/dev/null; do sleep 0.2; done
      touch /tmp/answered
      while true; do timeout 5 wget -qO- http://web/ 2>/dev/null || echo failed; sleep 0.05; done
    readinessProbe: {exec: {command: [test, -e, /tmp/answered]}, periodSeconds: 1}
