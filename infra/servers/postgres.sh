# shellcheck shell=bash
# Debian's PostgreSQL.
# shellcheck source=infra/servers/common/postgres.sh
source "$INFRA/servers/common/postgres.sh"

install_packages() {
  install_debian_postgres
}

prepare() {
  create_data_directory data "$PORT"
}

serve() {
  serve_data_directory data
}

is_ready() {
  accepts_connections "$PORT"
}

export_addresses() {
  export_address URL "$(format_url "$PORT")"
}
