# A member that is scaled away leaves the cluster, and only then is its disk wiped. Scaling up adds
# it again as a new member. A restart, a rollout, a drain and scaling to zero do neither.
#
# etcd refuses a leave that would cost it the quorum. The member then keeps its disk, and its record
# is Failed with the wipe Missed. Scale back up, and it returns with its data.
# The end-to-end tests run this file with Debian's etcd.
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata: {name: etcd}
spec:
  containers:
  - name: etcd
    steps:
    # Clients keep arriving until every node has heard that the pod is going.
    - {name: unlisted, sleep: 2s}
    - name: leave
      when: {reasons: [ScaleDown]}
      retries: 10 # etcd also refuses for some seconds after a member has started.
      exec: {command: [sh, /scripts/leave]}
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
    trap 'kill $! 2>/dev/null; wait; exit 0' TERM
    ordinal=${HOSTNAME##*-}
    peer=http://$HOSTNAME.etcd:2380
    state=new cluster=$HOSTNAME=$peer

    # Each member joins through the one before it, so they join one at a time.
    ask() { etcdctl --endpoints "etcd-$((ordinal > 0 ? ordinal - 1 : 1)).etcd:2379" "$@"; }

    # A member with data knows its cluster. Without any, etcd-0 founds one unless there is one.
    if [ ! -d /data/member/wal ] && { [ "$ordinal" -gt 0 ] || ask member list; }; then
      until members=$(ask member list) && echo "$members" | grep -qF "$peer"; do
        ask member add "$HOSTNAME" --peer-urls "$peer" || sleep 1
      done
      state=existing
      cluster=$(echo "$members" | sed -E 's|.*(http://([^.]+)\.etcd:2380).*|\2=\1|' | paste -sd, -)
    fi

    etcd --name "$HOSTNAME" --data-dir /data --pre-vote \
      --initial-cluster "$cluster" --initial-cluster-state "$state" \
      --listen-peer-urls http://0.0.0.0:2380 --initial-advertise-peer-urls "$peer" \
      --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls "http://$HOSTNAME.etcd:2379" &
    wait

    # etcd exits once it is removed. The container stays, so that the step can end and be reported.
    if [ -e /tmp/leaving ]; then sleep 3600 & wait; fi

    # A member that was removed but not wiped cannot use its data. It sets that aside, and joins anew.
    if members=$(ask member list) && ! echo "$members" | grep -qF "$peer"; then
      mv /data/member "/data/removed-$(date +%s)"
    fi
    exit 1
  leave: |
    set -e
    touch /tmp/leaving
    # This Service leads only to members that are healthy and stay.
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
      terminationGracePeriodSeconds: 90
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
