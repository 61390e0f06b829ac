#!/usr/bin/env bash
# Installs what is missing, starts private servers on loopback, runs every test and stops the servers.
#
#   infra/test.sh [CARGO TEST ARGUMENTS...] [-- TEST ARGUMENTS...]
#   infra/test.sh --serve NAME,NAME COMMAND...    run a command with those servers, and their addresses exported
set -euo pipefail
shopt -s nullglob
# shellcheck source=infra/packages.sh
source "$(dirname "$0")/packages.sh"

names=()
if [[ ${1:-} == --serve ]]; then
  (($# >= 3)) || fail "usage: $0 --serve NAME,NAME COMMAND..."
  IFS=, read -ra names <<<"$2"
  command=("${@:3}")
else
  cd "$INFRA/.."
  command -v cargo >/dev/null || fail "cargo is not on PATH: install Rust with rustup"
  ensure_debian_packages build-essential faketime sqlite3
  ensure_python_packages "$VENV" "$INFRA/requirements.txt"
  "$INFRA/servers.sh" install
  command=(cargo test --workspace --no-fail-fast "$@")
  [[ " $* " == *" -- "* ]] || command+=(--)
  command+=(--include-ignored)
fi

servers=$(mktemp -d -t sqlstamp-test.XXXXXX)
stop_servers() {
  # A test that was interrupted leaves its own servers behind.
  for directory in "$servers"/private-* "$servers"; do
    "$INFRA/servers.sh" kill "$directory" || true
  done
  rm -rf "$servers"
}
trap stop_servers EXIT

"$INFRA/servers.sh" start "$servers" "${names[@]}"
# shellcheck source=/dev/null
source "$servers/env"
"${command[@]}"
