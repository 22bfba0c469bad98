# A build leaves its result in an emptyDir. Only if it succeeds is that packed and pushed as an image.
# The build's own image needs no registry client and no credentials.
# The end-to-end tests run this file against a registry in the cluster.
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata:
  name: build
spec:
  deferContainers:
  - name: pack
    when: {reasons: [Completion]}
    timeout: 30s
    container:
      image: busybox:1.37
      command: [tar, -cf, /work/layer.tar, -C, /work/out, .]
      volumeMounts:
      - {name: work, mountPath: /work}
  # The push needs the pack, since both name reasons. So half an archive is never pushed.
  - name: push
    when: {reasons: [Completion]}
    timeout: 60s
    container:
      image: gcr.io/go-containerregistry/crane:latest
      command: [/ko-app/crane, append, --insecure, --new_layer, /work/layer.tar, --new_tag, "registry:5000/site:latest"]
      volumeMounts:
      - {name: work, mountPath: /work, readOnly: true}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: build
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        postlude.dev/policy: build
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120 # Deferred containers run within it.
      containers:
      - name: build
        image: busybox:1.37
        command: [sh, -c, "mkdir /work/out && echo hello >/work/out/index.html"]
        volumeMounts:
        - {name: work, mountPath: /work}
      volumes:
      - name: work
        emptyDir: {}
