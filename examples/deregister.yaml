# Each runner registers with a service when it starts. Cleanup takes it off the
# list, also when the kubelet evicted it or its node is gone, and tries again for
# as long as the service refuses. The request's body is the notice, which holds
# the pod's name, labels and annotations.
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata: {name: runner}
spec:
  cleanup:
  - name: deregister
    retries: 20
    timeout: 15m
    http:
      service: {name: registry, port: 80}
      path: /deregister
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: runner}
spec:
  selector: {matchLabels: {app: runner}}
  template:
    metadata:
      labels: {app: runner, postlude.dev/policy: runner}
      annotations: {example.com/pool: linux-small}
    spec:
      containers:
      - name: runner
        image: busybox
        command:
        - sh
        - -c
        - |
          trap exit TERM
          until wget -qO- "http://registry/register?name=$HOSTNAME"; do sleep 1; done
          sleep 1d & wait
        volumeMounts: [{name: work, mountPath: /work}]
      volumes:
      - name: work
        emptyDir: {sizeLimit: 1Gi}
