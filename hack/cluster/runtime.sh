# shellcheck shell=bash
# The two versions of containerd, and which of them the nodes run.

NEW_CONTAINERD=${CONTAINERD_VERSION:-2.1.9}
OLD_CONTAINERD=1.6.20 # It cannot mount image volumes.

# Kubernetes has image volumes from 1.31. Before that, the cluster runs the old containerd.
has_image_volumes() { dpkg --compare-versions "$VERSION" ge 1.31; }

install_runtimes() {
  once "$CACHE/containerd-$OLD_CONTAINERD" unpack_containerd "$OLD_CONTAINERD" bookworm
  if has_image_volumes; then once "$CACHE/containerd-$NEW_CONTAINERD" unpack_containerd "$NEW_CONTAINERD" forky; fi
}

# unpack_containerd VERSION SUITE: take the programs out of that Debian suite's package. apt gets a source list and a
# state of its own, so this machine's packages stay as they are.
unpack_containerd() (
  local wanted=$1 suite=$2 mirror work apt offered
  # shellcheck disable=SC2016 # apt expands it.
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $(debian_codename)" | sed -n 1p)
  [[ -n $mirror ]] || die "cannot get containerd $wanted: apt has no source for Debian $(debian_codename) to take a mirror from"
  work=$(mktemp -d "$CACHE/containerd.XXXX")
  trap 'rm -rf "$work"' EXIT
  cd "$work" || exit
  mkdir -p lists/partial
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $mirror $suite main" >sources.list
  apt=(-qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$work/lists"
    -o Dir::State::status=/dev/null -o "Dir::Cache=$work" -o APT::Sandbox::User=root)
  apt-get "${apt[@]}" update --error-on any || die "cannot get containerd $wanted: Debian's suite $suite cannot be read from $mirror"
  offered=$(apt-cache "${apt[@]}" madison containerd | awk 'NR == 1 {print $3}')
  [[ $offered == "$wanted"[+~-]* ]] ||
    die "cannot get containerd $wanted: Debian's suite $suite has ${offered:-none}.
Change the pin in hack/cluster/runtime.sh, or set CONTAINERD_VERSION to try another in place of $NEW_CONTAINERD."
  apt-get "${apt[@]}" download "containerd=$offered" || die "cannot download containerd $offered from $mirror"
  dpkg --extract containerd_*.deb package
  package/usr/bin/containerd --version >/dev/null || die "containerd $offered from Debian's suite $suite does not run on this machine"
  mv package/usr/bin "$CACHE/containerd-$wanted"
)

debian_codename() { sed -n 's/^VERSION_CODENAME=//p' /etc/os-release; }

# choose_runtime records which containerd nodes get unless they ask for the old one, for as long as the cluster lasts.
choose_runtime() {
  local wanted=$OLD_CONTAINERD
  if has_image_volumes; then wanted=$NEW_CONTAINERD; fi
  ln -s "$CACHE/containerd-$wanted" "$DIR/runtime"
  say "starting Kubernetes $VERSION with containerd $wanted"
}
