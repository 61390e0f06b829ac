#!/usr/bin/env bash
# Private test servers on loopback.
#
#   infra/servers.sh start|stop|kill|restart DIR [NAME...]
#   infra/servers.sh install [NAME...]
#
# DIR keeps each server's port, data and log; DIR/env exports their addresses. Without names, `start` starts every
# server that is not on demand, and the other actions take all of those in DIR.
#
# A server is a file, infra/servers/NAME.sh, that runs in $SERVER_DIRECTORY with a free $PORT and defines:
#   install_packages   install what is missing: ensure_debian_packages, ensure_conda_packages, ensure_python_packages
#   prepare            (optional) create data and settings, once
#   serve              run in the foreground, on 127.0.0.1
#   is_ready           (optional) succeed once the server accepts requests; by default, once $PORT is listening
#   export_addresses   print `export` lines with `export_address`
# and may export:
#   STOP_SIGNAL        the signal for a clean shutdown; by default TERM
#   ON_DEMAND=1        only the tests that need it start it; a file that just installs tools has this too
set -euo pipefail
shopt -s nullglob
# shellcheck source=infra/packages.sh
source "$(dirname "$0")/packages.sh"

export PASSWORD=test-Pw-7f3a
STOP_SIGNAL=TERM

# get_port LABEL: prints a free port that this server keeps across restarts. It is below the kernel's ephemeral range,
# so that no outgoing connection takes it while the server is down.
get_port() (
  # `serve` and `is_ready` may request the same port concurrently.
  flock 9
  local file=$SERVER_DIRECTORY/$1.port candidate
  until [[ -s $file ]]; do
    candidate=$((10000 + SRANDOM % 10000))
    [[ -n $(ss -Htan "sport = :$candidate") ]] || grep -qsx "$candidate" "$DIR"/*/*.port /dev/null ||
      echo "$candidate" >"$file"
  done
  cat "$file"
) 9>"$DIR/ports.lock"

is_listening() {
  [[ -n $(ss -Htln "sport = :$1") ]]
}

# export_address KEY VALUE: exports SQLSTAMP_TEST_<NAME>_<KEY>.
export_address() {
  printf "export SQLSTAMP_TEST_%s_%s='%s'\n" "${NAME^^}" "$1" "$2"
}

prepare() { :; }
is_ready() { is_listening "$PORT"; }

create_certificates() (
  [[ ! -e $TLS/server.pem ]] || exit 0
  mkdir -p "$TLS" && cd "$TLS"
  local request=(req -x509 -newkey rsa:2048 -nodes -days 365)
  openssl "${request[@]}" -subj '/CN=sqlstamp test CA' -keyout ca.key -out ca.pem
  openssl "${request[@]}" -subj /CN=localhost -CA ca.pem -CAkey ca.key -keyout server.key -out server.pem \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1
) 2>"$DIR/openssl.log"

# A process is identified by its id and start time, so that a stale file never matches a reused id.
get_process_identity() {
  local fields
  read -ra fields < <(sed 's/.*) //' "/proc/$1/stat" 2>/dev/null) && [[ ${fields[0]} != Z ]] && echo "$1 ${fields[19]}"
}

is_running() {
  local file=$SERVER_DIRECTORY/process
  [[ -s $file ]] && read -r PID _ <"$file" && [[ $(get_process_identity "$PID") == "$(<"$file")" ]]
}

list_process_tree() {
  local child
  echo "$1"
  for child in $(pgrep -P "$1"); do list_process_tree "$child"; done
}

server_install() {
  install_packages
}

server_serve() {
  get_process_identity $$ >"$SERVER_DIRECTORY/process"
  serve
}

server_start() {
  install_packages
  if [[ ! -e prepared ]]; then
    prepare >>log 2>&1
    touch prepared
  fi
  if ! is_running; then
    rm -f process
    setsid --fork "$INFRA/servers.sh" serve "$DIR" "$NAME" </dev/null >>log 2>&1
  fi
  local deadline=$((SECONDS + 300))
  until is_ready >/dev/null 2>&1; do
    [[ ! -s process ]] || is_running || fail "$NAME stopped while starting"
    ((SECONDS < deadline)) || fail "$NAME was not ready within 5 minutes"
    sleep 0.2
  done
  export_addresses >exports
}

# stop_with_signal SIGNAL: signals the server, waits up to 60 s for it to exit, then kills its remaining processes.
stop_with_signal() {
  is_running || return 0
  local process_ids process_id deadline=$((SECONDS + 60))
  mapfile -t process_ids < <(list_process_tree "$PID")
  if [[ $1 != KILL ]]; then
    kill "-$1" "$PID"
    while is_running && ((SECONDS < deadline)); do sleep 0.1; done
  fi
  kill -KILL -- "-$PID" "${process_ids[@]}" 2>/dev/null || true
  for process_id in "${process_ids[@]}"; do
    while get_process_identity "$process_id" >/dev/null; do sleep 0.05; done
  done
  while is_listening "$PORT" && ((SECONDS < deadline)); do sleep 0.05; done
}

server_stop() { stop_with_signal "$STOP_SIGNAL"; }
server_kill() { stop_with_signal KILL; }
server_restart() { server_stop && server_start; }

load_server() {
  NAME=$1
  [[ -f $INFRA/servers/$NAME.sh ]] || fail "no server is named $NAME: see $INFRA/servers"
  if [[ -n $DIR ]]; then
    SERVER_DIRECTORY=$DIR/$NAME
    mkdir -p "$SERVER_DIRECTORY" && cd "$SERVER_DIRECTORY"
    PORT=$(get_port main)
  fi
  # shellcheck source=/dev/null
  source "$INFRA/servers/$NAME.sh"
}

list_default_servers() {
  local file name
  for file in "$INFRA"/servers/*.sh; do
    name=$(basename "$file" .sh)
    case $action in
      install) echo "$name" ;;
      start) grep -qE '^(export )?ON_DEMAND=1' "$file" || echo "$name" ;;
      *) [[ ! -d $DIR/$name ]] || echo "$name" ;;
    esac
  done
}

write_env() {
  {
    echo "export SQLSTAMP_TEST_DIR='$DIR'"
    echo "export SQLSTAMP_TEST_CA='$TLS/ca.pem'"
    echo "export SQLSTAMP_TEST_PYTHON='$VENV/bin/python'"
    echo "export SQLSTAMP_TEST_CACHE='$CACHE'"
    cat "$DIR"/*/exports /dev/null
  } >"$DIR/env.$$"
  mv "$DIR/env.$$" "$DIR/env"
}

action=${1:-}
DIR=
case $action:$# in
  install:*) shift ;;
  start:1 | stop:1 | kill:1 | restart:1) fail "$action needs a directory" ;;
  start:* | stop:* | kill:* | restart:* | serve:3)
    mkdir -p "$2"
    DIR=$(cd "$2" && pwd)
    TLS=$DIR/tls
    shift 2
    ;;
  *) fail "usage: $0 start|stop|kill|restart DIR [NAME...], or $0 install [NAME...]" ;;
esac

if [[ $action == serve ]]; then
  load_server "$1"
  server_serve
  exit
fi

names=("$@")
((${#names[@]})) || mapfile -t names < <(list_default_servers)
if [[ $action == install || $action == start ]]; then
  ensure_debian_packages iproute2 openssl procps
fi
if [[ $action == start ]]; then
  # Under root, PostgreSQL runs as another user, who must reach its directory.
  chmod a+x "$DIR"
  create_certificates || fail "could not make certificates: $(<"$DIR/openssl.log")"
fi

jobs=()
for name in "${names[@]}"; do
  (
    load_server "$name"
    "server_$action"
  ) &
  jobs+=($!)
done
status=0
for index in "${!jobs[@]}"; do
  wait "${jobs[index]}" && continue
  status=1
  echo "error: could not $action ${names[index]}" >&2
  [[ ! -f $DIR/${names[index]}/log ]] || tail -n 30 "$DIR/${names[index]}/log" >&2
done
[[ $action != start ]] || write_env
((status == 0))
