# A service with one replica loses no request when its node is drained: its
# successor starts elsewhere first, and the pod goes once that is available.
# It needs no PodDisruptionBudget. A drain also gets past one with minAvailable: 1,
# but autoscalers never pick a node whose budget allows no disruption.
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata:
  name: web
spec:
  prepare:
  - name: surge
    when: {reasons: [Eviction]}
    awaitReplacement: {}
    # With no room for a successor, the pod goes after this long.
    # Leave time for an autoscaler to add a node.
    timeout: 10m
  containers:
  - name: "*"
    steps:
    # Clients keep arriving until every node has heard that the pod is going.
    - name: quiet
      awaitQuiet: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 1
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels:
        app: web
        postlude.dev/policy: web
    spec:
      containers:
      - name: web
        image: example.com/your/web
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe: # This is what says that the successor can take over.
          httpGet: {port: http}
          periodSeconds: 1
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
  - {port: 80, targetPort: http}
