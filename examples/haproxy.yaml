# HAProxy stops softly: it finishes the requests in flight, and nothing harsher follows before the deadline.
# The end-to-end tests run this file with Debian's HAProxy.
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata:
  name: haproxy
spec:
  containers:
  - name: haproxy
    steps:
    # Behind a cloud load balancer, set min to the time that it takes to drop a target.
    - name: quiet
      awaitQuiet: {port: http, min: 2s, max: 30s}
    # SIGUSR1 goes to the master, which tells its workers. Under a shell or an
    # init that does not pass it on, use target: Program.
    stop: {signal: SIGUSR1, target: Main}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: haproxy
data:
  haproxy.cfg: |
    global
      maxconn 1000
    defaults
      mode http
      # Close a keep-alive connection after its next answer, not under a client that is about to use it.
      option idle-close-on-response
      timeout connect 5s
      timeout client 60s
      timeout server 60s
      timeout http-keep-alive 5s
    listen web
      bind :8080
      server app app:80
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: haproxy
spec:
  replicas: 2
  selector:
    matchLabels: {app: haproxy}
  template:
    metadata:
      labels:
        app: haproxy
        postlude.dev/policy: haproxy
    spec:
      terminationGracePeriodSeconds: 300
      containers:
      - name: haproxy
        image: haproxy:3.0
        command: [haproxy, -W, -db, -f, /config/haproxy.cfg]
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          tcpSocket: {port: http}
          periodSeconds: 1
        volumeMounts:
        - {name: config, mountPath: /config}
      volumes:
      - name: config
        configMap: {name: haproxy}
