# gunicorn's workers finish the request that they have, but connections that still wait in the
# listen queue are lost when it stops. The signal is therefore held until that queue is empty.
# The end-to-end tests run this file with Debian's gunicorn.
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata:
  name: gunicorn
spec:
  containers:
  - name: web
    reserve: 30s # gunicorn's own graceful_timeout.
    steps:
    - name: quiet
      awaitQuiet: {port: http, max: 60s}
    # No stop is needed: the kubelet's SIGTERM is gunicorn's graceful signal.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gunicorn
spec:
  replicas: 2
  selector:
    matchLabels: {app: gunicorn}
  template:
    metadata:
      labels:
        app: gunicorn
        postlude.dev/policy: gunicorn
    spec:
      terminationGracePeriodSeconds: 90
      containers:
      - name: web
        image: example.com/your/app
        command: [gunicorn, --bind, ":8080", --chdir, /app, "app:app"]
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          tcpSocket: {port: http}
          periodSeconds: 2
