# A member that is scaled away leaves the cluster while it still serves. Only then is its pod deleted and its
# disk wiped. Scaling up adds it again as a new member. A restart, a rollout, a drain and scaling to zero do neither.
#
# Members leave one at a time. etcd refuses a leave that would cost it the quorum, and the member stays meanwhile. If that
# lasts for minutes, its record is Held: mend the cluster, and run `kubectl postlude retry`.
# The end-to-end tests run this file with Debian's etcd.
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata: {name: etcd}
spec:
  prepare:
  - name: leave
    when: {reasons: [ScaleDown]}
    timeout: 10m
    retries: 10 # etcd also refuses for some seconds after a member has started.
    job:
      podTemplate:
        spec:
          containers:
          - name: leave
            image: example.com/your/etcd
            command: [sh, /scripts/leave]
            volumeMounts: [{name: scripts, mountPath: /scripts}]
          volumes:
          - {name: scripts, configMap: {name: etcd}}
  containers:
  - name: etcd
    # In a rollout or a drain, clients keep arriving until every node has heard that the pod is going.
    steps: [{name: unlisted, when: {exceptReasons: [ScaleDown]}, sleep: 2s}]
  cleanup:
  # The wipe needs the leave, since both name reasons. It has no onFailure: Hold, because a pod that
  # is held keeps its successor from starting, and the quorum may depend on that member's return.
  - name: wipe
    when: {reasons: [ScaleDown]}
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
apiVersion: v1
kind: ConfigMap
metadata: {name: etcd}
data:
  start: |
    trap exit TERM
    ordinal=${HOSTNAME##*-}
    peer=http://$HOSTNAME.etcd:2380
    state=new cluster=$HOSTNAME=$peer

    # Each member joins through the one before it, so they join one at a time.
    ask() { etcdctl --endpoints "etcd-$((ordinal > 0 ? ordinal - 1 : 1)).etcd:2379" "$@"; }

    # A member that was removed but not wiped cannot use its data. Its next pod sets that aside, and joins anew.
    # The pod that has left must not, though its container restarts until it is deleted. /dev/shm lasts as long as a pod.
    if mkdir /dev/shm/started 2>/dev/null && [ -d /data/member/wal ] &&
      members=$(ask member list) && ! echo "$members" | grep -qF "$peer"; then
      mv /data/member "/data/removed-$(date +%s)"
    fi

    # A member with data knows its cluster. Without any, etcd-0 founds one unless there is one.
    if [ ! -d /data/member/wal ] && { [ "$ordinal" -gt 0 ] || ask member list; }; then
      until members=$(ask member list) && echo "$members" | grep -qF "$peer"; do
        ask member add "$HOSTNAME" --peer-urls "$peer" || sleep 1
      done
      state=existing
      cluster=$(echo "$members" | sed -E 's|.*(http://([^.]+)\.etcd:2380).*|\2=\1|' | paste -sd, -)
    fi

    exec etcd --name "$HOSTNAME" --data-dir /data --pre-vote \
      --initial-cluster "$cluster" --initial-cluster-state "$state" \
      --listen-peer-urls http://0.0.0.0:2380 --initial-advertise-peer-urls "$peer" \
      --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls "http://$HOSTNAME.etcd:2379"
  leave: |
    set -e
    # This Service leads only to members that are healthy, so a dead one can be removed too.
    export ETCDCTL_ENDPOINTS=etcd-client:2379
    members=$(etcdctl member list)
    id=$(echo "$members" | grep -F "http://$KUBE_DELETE_NAME.etcd:2380" | cut -d, -f1)
    # An earlier attempt may have removed the member and lost the answer.
    [ -z "$id" ] || etcdctl member remove "$id"
---
apiVersion: v1
kind: Service
metadata: {name: etcd}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # Members must find each other before they have a quorum.
  selector: {app: etcd}
  ports: [{name: peer, port: 2380}]
---
apiVersion: v1
kind: Service
metadata: {name: etcd-client}
spec:
  selector: {app: etcd}
  ports: [{name: client, port: 2379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: etcd}
spec:
  replicas: 3
  serviceName: etcd
  # Without a quorum no member is ready, and OrderedReady would never start those that restore it.
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: etcd}}
  template:
    metadata:
      labels: {app: etcd, postlude.dev/policy: etcd}
    spec:
      enableServiceLinks: false # etcd takes every ETCD_ variable for a setting.
      containers:
      - name: etcd
        image: example.com/your/etcd # It needs etcd and etcdctl 3.4 or later, and a shell.
        command: [sh, /scripts/start]
        readinessProbe:
          httpGet: {port: 2379, path: /health}
          periodSeconds: 2
          timeoutSeconds: 2
        volumeMounts: [{name: scripts, mountPath: /scripts}, {name: data, mountPath: /data}]
      volumes:
      - {name: scripts, configMap: {name: etcd}}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: 1Gi}}
