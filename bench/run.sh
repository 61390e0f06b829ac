#!/usr/bin/env bash
# Builds sqlstamp, installs the peers, starts private servers on loopback and runs one benchmark.
#
#   bench/run.sh NAME [ARGUMENTS...]     NAME is a script in this directory, without .py; try --help
#
# SQLSTAMP names a binary to measure in place of a fresh release build.
set -euo pipefail
# shellcheck source=infra/packages.sh
source "$(dirname "$0")/../infra/packages.sh"
cd "$INFRA/.."

[[ -f bench/${1:-}.py ]] || fail "usage: $0 NAME [ARGUMENTS...], where bench/NAME.py is a benchmark"
script=bench/$1.py

if [[ -z ${SQLSTAMP:-} ]]; then
  cargo build --release --locked
  # Measures a copy, as users run: the linker's output is cached in larger pages, which count as resident memory.
  export SQLSTAMP=$CACHE/sqlstamp
  install "${CARGO_TARGET_DIR:-target}/release/sqlstamp" "$SQLSTAMP"
fi

ensure_debian_packages build-essential curl libmariadb-dev pkg-config python3-dev sqlite3 time
ensure_python_packages "$CACHE/bench" bench/requirements.txt
command -v npm >/dev/null || fail "graphile-worker, one of the peers, needs Node.js 26"
export NODE_PEERS=$CACHE/bench-node
if ! cmp -s bench/peers/package.json "$NODE_PEERS/package.json" || [[ ! -d $NODE_PEERS/node_modules ]]; then
  install -D bench/peers/package.json "$NODE_PEERS/package.json"
  npm install --prefix "$NODE_PEERS" --engine-strict --loglevel error --no-audit --no-fund
fi

command=("$CACHE/bench/bin/python" "$script" "${@:2}")
# Each benchmark lists the servers that it needs in a `# servers:` comment.
servers=$(sed -n 's/^# servers: //p' "$script")
[[ -n $servers ]] || exec "${command[@]}"
exec infra/test.sh --serve "$servers" "${command[@]}"
