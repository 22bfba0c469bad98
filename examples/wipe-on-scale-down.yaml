# A member that leaves for good has its claim wiped, so that scaling up later
# does not bring stale data back. A restart, a rollout, a drain, scaling to zero,
# a reason of Unknown and a scale-down that is undone at once all leave the data alone.
# Where a member must first hand its data over, see etcd.yaml.
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata: {name: store}
spec:
  cleanup:
  - name: wipe
    when: {reasons: [ScaleDown]}
    # A member must not come back to half its data, so a failure waits for a person.
    onFailure: Hold
    job:
      podVolumes: [data]
      podTemplate:
        spec:
          containers:
          - name: wipe
            image: busybox
            command: [find, /data, -mindepth, "1", -maxdepth, "1", -exec, rm, -rf, "{}", +]
            volumeMounts: [{name: data, mountPath: /data}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store}
spec:
  replicas: 2
  selector: {matchLabels: {app: store}}
  template:
    metadata:
      labels: {app: store, postlude.dev/policy: store}
    spec:
      containers:
      - name: store
        image: busybox
        command: [sh, -c, 'trap exit TERM; echo started >>/data/history; sleep 1d & wait']
        volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: 1Gi}}
