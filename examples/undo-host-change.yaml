# An init container leaves a directory on the node. Cleanup removes it once the
# pod has stopped, however that came about, from an image of its own.
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata: {name: spooler}
spec:
  cleanup:
  - name: remove-spool
    job:
      placement: SameNode
      podVolumes: [spool]
      podTemplate:
        spec:
          containers:
          - name: remove
            image: busybox
            command: [sh, -c, 'rm -rf "/spool/${KUBE_DELETE_NAME:?}" && echo "removed the spool of $KUBE_DELETE_NAME"']
            volumeMounts: [{name: spool, mountPath: /spool}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: spooler}
spec:
  selector: {matchLabels: {app: spooler}}
  template:
    metadata:
      labels: {app: spooler, postlude.dev/policy: spooler}
    spec:
      volumes:
      - name: spool
        hostPath: {path: /var/lib/spooler, type: DirectoryOrCreate}
      initContainers:
      - name: prepare
        image: busybox
        command: [sh, -c, 'mkdir -p "/spool/$HOSTNAME"']
        volumeMounts: [{name: spool, mountPath: /spool}]
      containers:
      - name: app
        image: busybox
        command: [sh, -c, 'trap exit TERM; sleep 1d & wait']
