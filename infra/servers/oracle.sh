# shellcheck shell=bash
# An emulator of Oracle's protocol and SQL (seerdb's Mirror) on a PostgreSQL of its own, with TLS on a second port.
# shellcheck source=infra/servers/common/warehouses.sh
source "$INFRA/servers/common/warehouses.sh"

export STOP_SIGNAL=KILL

# run_backend FUNCTION: runs a function of postgres.sh, on another port.
run_backend() (
  # shellcheck source=/dev/null
  source "$INFRA/servers/postgres.sh"
  PORT=$(get_port backend) "$1"
)

install_packages() {
  ensure_debian_packages postgresql postgresql-15-orafce
  ensure_warehouse_packages
}

prepare() {
  run_backend prepare
  mkdir -p wallet
  cp "$TLS/ca.pem" wallet/ewallet.pem
}

serve() {
  run_backend serve &
  until run_backend is_ready; do sleep 0.2; done
  TZ=UTC serve_script oracle_emulator "$PORT" "$(get_port tls)" "$TLS" "$(get_port backend)"
}

export_addresses() {
  export_address URL "oracle://system:$PASSWORD@127.0.0.1:$PORT/FREEPDB1"
  export_address TLS_URL "oracle://system:$PASSWORD@localhost:$(get_port tls)/FREEPDB1"
  export_address WALLET "$SERVER_DIRECTORY/wallet"
}
