# nginx loses no request in a rollout, and its pod goes as soon as the last download has ended.
# The end-to-end tests run this file with Debian's nginx.
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata:
  name: nginx
spec:
  containers:
  - name: nginx
    steps:
    # Clients keep arriving until every node has heard that the pod is going,
    # and keep-alive clients stay until they next reconnect.
    - name: quiet
      awaitQuiet: {port: http}
    # On SIGQUIT nginx finishes its requests. On SIGTERM it drops them.
    stop: {signal: SIGQUIT}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nginx
spec:
  replicas: 2
  selector:
    matchLabels: {app: nginx}
  template:
    metadata:
      labels:
        app: nginx
        postlude.dev/policy: nginx
    spec:
      terminationGracePeriodSeconds: 300 # The longest download. None of it is spent idle.
      containers:
      - name: nginx
        image: nginx:1.28
        ports:
        - {name: http, containerPort: 80}
        readinessProbe:
          httpGet: {port: http}
          periodSeconds: 1
---
apiVersion: v1
kind: Service
metadata:
  name: nginx
spec:
  selector: {app: nginx}
  ports:
  - {port: 80, targetPort: http}
