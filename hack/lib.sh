# shellcheck shell=bash
# What the scripts under hack/ have in common.

# Tools and test images are kept by version, so every checkout shares them.
CACHE=${POSTLUDE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/postlude}

say() { echo "${0##*/}: $*" >&2; }
die() { say "$@"; exit 1; }

# once FILE COMMAND...: run the command that makes FILE, unless FILE is there. Other checkouts wait their turn.
once() {
  local file=$1; shift
  [[ -e $file ]] && return
  mkdir -p "$CACHE"
  (
    flock 9
    [[ -e $file ]] && exit
    say "preparing ${file#"$CACHE"/}"
    "$@" >&2
  ) 9>"$CACHE/${file##*/}.lock"
}

# conda_install PREFIX PACKAGE...
conda_install() {
  local prefix=$1; shift
  command -v micromamba >/dev/null || die "micromamba is not on the PATH, and it is needed to install $* from conda-forge"
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
}
