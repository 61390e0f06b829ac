# shellcheck shell=bash
# Installs what the tests need, if it is missing. Everything but Debian's packages goes under $CACHE, unless a
# server's file names another directory.

INFRA=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/sqlstamp-test
VENV=$CACHE/venv
export INFRA VENV PATH=$PATH:/usr/sbin
mkdir -p "$CACHE"

fail() {
  echo "error: $*" >&2
  exit 1
}

run_as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# run_with_install_lock COMMAND...: serializes the installations of tests that start servers concurrently.
run_with_install_lock() (
  flock 9
  "$@" >&2 9>&-
) 9>"$CACHE/install.lock"

# ensure_debian_packages PACKAGE...
ensure_debian_packages() {
  command -v dpkg-query >/dev/null || fail "the test servers are installed from Debian's packages, and this is not Debian"
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} == 0)) || run_with_install_lock install_debian "${missing[@]}"
}

install_debian() {
  echo "installing from Debian: $*"
  ((EUID == 0)) || command -v sudo >/dev/null || fail "run this as root first: apt-get install $*"
  # Debian starts a server when it installs it, some on every interface, unless policy-rc.d forbids it.
  local policy=/usr/sbin/policy-rc.d
  if [[ ! -e $policy ]]; then
    trap 'run_as_root rm -f /usr/sbin/policy-rc.d' EXIT
    printf '#!/bin/sh\nexit 101\n' | run_as_root tee "$policy" >/dev/null
    run_as_root chmod +x "$policy"
  fi
  run_as_root apt-get update -qq
  run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

# ensure_conda_packages NAME SPEC...: conda-forge's packages, in $CACHE/conda/NAME.
ensure_conda_packages() {
  [[ $(cat "$CACHE/conda/$1/.installed" 2>/dev/null) == "${*:2}" ]] || run_with_install_lock install_conda "$@"
}

install_conda() {
  local prefix=$CACHE/conda/$1
  shift
  [[ $(cat "$prefix/.installed" 2>/dev/null) != "$*" ]] || return 0
  command -v micromamba >/dev/null ||
    fail "micromamba is needed to install $* from conda-forge. Put it on PATH (one file: see https://mamba.readthedocs.io) and run this again"
  echo "installing from conda-forge: $*"
  rm -rf "$prefix"
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
  echo "$*" >"$prefix/.installed"
}

# ensure_python_packages DIR REQUIREMENTS: a virtual environment. The common one is $VENV, from infra/requirements.txt.
ensure_python_packages() {
  local venv=$1 requirements=$2
  cmp -s "$requirements" "$venv/.installed" && return
  python3 -c 'import ensurepip' 2>/dev/null || ensure_debian_packages python3-venv
  run_with_install_lock install_python "$venv" "$requirements"
}

install_python() {
  cmp -s "$2" "$1/.installed" && return
  echo "installing from PyPI: $2"
  [[ -x $1/bin/pip ]] || python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$2"
  cp "$2" "$1/.installed"
}
