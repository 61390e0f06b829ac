# shellcheck shell=bash
# PostgreSQL 18, from conda-forge: a primary, and a streaming standby that a test may promote.
# shellcheck source=infra/servers/common/postgres.sh
source "$INFRA/servers/common/postgres.sh"

export ON_DEMAND=1

# `nobody` cannot enter root's home directory.
installation=$CACHE
((EUID != 0)) || installation=/var/cache/sqlstamp-test

find_program() {
  echo "$installation/conda/postgresql-18/bin/$1"
}

install_packages() {
  mkdir -p "$installation"
  CACHE=$installation ensure_conda_packages postgresql-18 postgresql=18
}

prepare() {
  create_data_directory primary "$PORT"
  # A copy of a cleanly stopped server is a base backup.
  cp -a primary standby
  cp -a password standby/standby.signal
  cat >>standby/postgresql.conf <<END
port = $(get_port standby)
primary_conninfo = 'host=127.0.0.1 port=$PORT user=postgres password=$PASSWORD'
wal_retrieve_retry_interval = 100ms
END
  # A promotion loses no commit only if replication is synchronous.
  echo "synchronous_standby_names = '*'" >>primary/postgresql.conf
}

serve() {
  serve_data_directory standby &
  serve_data_directory primary
}

is_ready() {
  "$(find_program psql)" "$(format_url "$PORT")" -Atc 'select sync_state from pg_stat_replication' | grep -qx sync &&
    accepts_connections "$(get_port standby)"
}

export_addresses() {
  export_address URL "$(format_url "$PORT")"
  export_address STANDBY_URL "$(format_url "$(get_port standby)")"
}
