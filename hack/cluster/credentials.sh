# shellcheck shell=bash
# The cluster's certificates, and a token and kubeconfig for each of its parts.

make_credentials() {
  make_certificates
  identity kubeconfig admin system:masters "https://127.0.0.1:$PORT"
  identity controllers.conf system:kube-controller-manager system:authenticated
  identity scheduler.conf system:kube-scheduler system:authenticated
  identity proxy.conf system:kube-proxy system:authenticated
  identity dns.conf coredns system:masters
  local node
  for node in "${MAIN_NODES[@]}" "${SPARE_NODES[@]}"; do identity "$node.conf" "system:node:$node" system:nodes; done
}

make_certificates() (
  cd "$DIR/pki" || exit
  local key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365)
  openssl req -x509 "${key[@]}" -subj /CN=postlude-test-ca -keyout ca.key -out ca.crt
  openssl req -x509 "${key[@]}" -CA ca.crt -CAkey ca.key -subj /O=system:masters/CN=apiserver \
    -addext basicConstraints=CA:FALSE -keyout api.key -out api.crt \
    -addext "subjectAltName=IP:127.0.0.1,IP:$NET.1,IP:10.79.0.1,DNS:kubernetes.default.svc"
  openssl genrsa -out sa.key 2048
) 2>>"$DIR/log/openssl.log"

# identity FILE USER GROUP [SERVER]
identity() (
  umask 077
  local token
  token=$(openssl rand -hex 16)
  echo "$token,$2,$1,$3" >>"$DIR/pki/tokens.csv"
  cat >"$DIR/$1" <<YAML
apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: "${4:-https://$NET.1:6443}", certificate-authority: $DIR/pki/ca.crt}}]
users: [{name: test, user: {token: "$token"}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
YAML
)
