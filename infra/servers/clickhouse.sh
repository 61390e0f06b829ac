# shellcheck shell=bash
# The current ClickHouse engine (chDB) behind an emulation of its HTTP interface, with TLS on a second port.
# shellcheck source=infra/servers/common/warehouses.sh
source "$INFRA/servers/common/warehouses.sh"

install_packages() {
  ensure_warehouse_packages
}

serve() {
  TZ=UTC serve_script clickhouse_http "$PORT" "$(get_port tls)" "$TLS"
}

export_addresses() {
  export_address URL "clickhouse://default:$PASSWORD@127.0.0.1:$PORT/default"
  export_address TLS_URL "clickhouse://default:$PASSWORD@localhost:$(get_port tls)/default"
}
