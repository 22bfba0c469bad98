# A stand-in for a network plugin. It leaves a file and a network device on every
# node, and they must survive restarts and upgrades. Deleting the DaemonSet, with
# whatever tool, removes them from every node that it has ever run on.
apiVersion: v1
kind: ServiceAccount
metadata: {name: demonet}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: demonet}
data:
  install: |
    set -eu
    [ -e /sys/class/net/demonet0 ] || ip link add demonet0 type bridge
    echo 'device = demonet0' >/host/demonet.conf
  uninstall: |
    set -eu
    # A hook runs at least once, so it has to cope with a second time.
    [ ! -e /sys/class/net/demonet0 ] || ip link delete demonet0
    rm -f /host/demonet.conf
    echo "removed the device and the file from $KUBE_DELETE_NODE"
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: demonet}
spec:
  selector: {matchLabels: {app: demonet}}
  updateStrategy: {rollingUpdate: {maxUnavailable: 100%}}
  template:
    metadata:
      labels: {app: demonet}
    spec:
      serviceAccountName: demonet
      hostNetwork: true
      nodeSelector: {kubernetes.io/os: linux}
      initContainers:
      - name: install
        image: busybox
        command: [sh, /scripts/install]
        securityContext: {capabilities: {add: [NET_ADMIN]}}
        volumeMounts: [{name: scripts, mountPath: /scripts}, {name: host, mountPath: /host}]
      containers:
      - name: agent
        image: busybox
        command: [sh, -c, "trap 'exit 0' TERM; sleep 365d & wait"]
        volumeMounts: [{name: host, mountPath: /host}]
      volumes:
      - {name: scripts, configMap: {name: demonet}}
      - {name: host, hostPath: {path: /var/lib/demonet, type: DirectoryOrCreate}}
---
apiVersion: postlude.dev/v1alpha1
kind: TeardownPolicy
metadata: {name: demonet}
spec:
  target: {apiVersion: apps/v1, kind: DaemonSet, name: demonet}
  podsTimeout: 5m
  after:
  - name: uninstall
    job:
      placement: EachNode
      podTemplate:
        spec:
          serviceAccountName: demonet
          hostNetwork: true # The pod network may have gone with the plugin.
          containers:
          - name: uninstall
            image: busybox
            command: [sh, /scripts/uninstall]
            securityContext: {capabilities: {add: [NET_ADMIN]}}
            volumeMounts: [{name: scripts, mountPath: /scripts}, {name: host, mountPath: /host}]
          volumes:
          - {name: scripts, configMap: {name: demonet}}
          - {name: host, hostPath: {path: /var/lib/demonet, type: DirectoryOrCreate}}
  # These are deleted along with the DaemonSet, and the hook needs them.
  keep:
  - {kind: ConfigMap, name: demonet}
  - {kind: ServiceAccount, name: demonet}
