# shellcheck shell=bash
# What the cluster needs of this machine.

CGROUP_CONTROLLERS=(cpu cpuacct cpuset memory devices freezer blkio pids)
DEBIAN_PACKAGES=(runc containernetworking-plugins etcd-server iptables iproute2 conntrack procps socat jq
  openssl tini busybox-static nginx-light haproxy gunicorn python3-pkg-resources etcd-client
  celery python3-redis redis-server php-fpm ruby-sidekiq tzdata)

cannot_run() {
  die "cannot run here: $1.
To use a cluster of your own, set POSTLUDE_KUBECONFIG and POSTLUDE_IMAGE; see docs/development.md."
}

check_machine() {
  [[ $(uname -s) == Linux ]] || cannot_run "it needs Linux"
  ((EUID == 0)) || cannot_run "it needs root, to make network namespaces and run kubelets"
  [[ -e /etc/debian_version ]] || cannot_run "it needs Debian, whose packages supply containerd, etcd and the test images"
  local controller
  for controller in "${CGROUP_CONTROLLERS[@]}"; do
    grep -q "^[0-9]*:$controller:" /proc/self/cgroup ||
      cannot_run "it needs cgroup v1 with each controller mounted on its own, and '$controller' is not"
  done
  [[ -x $KUBERNETES/bin/kubelet ]] || command -v micromamba >/dev/null ||
    cannot_run "it needs micromamba on the PATH, to install Kubernetes from conda-forge"
}

install_programs() {
  if ! dpkg -s "${DEBIAN_PACKAGES[@]}" >/dev/null 2>&1; then
    say "installing from Debian: ${DEBIAN_PACKAGES[*]}"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${DEBIAN_PACKAGES[@]}" >/dev/null
  fi
  once "$KUBERNETES/bin/kubelet" conda_install "$KUBERNETES" kubernetes-{server,node,client}="$VERSION" coredns
}
