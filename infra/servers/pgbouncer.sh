# shellcheck shell=bash
# Debian's PgBouncer in transaction mode, in front of a PostgreSQL of its own. The database `session_mode` is pooled by
# session.
# shellcheck source=infra/servers/common/postgres.sh
source "$INFRA/servers/common/postgres.sh"

install_packages() {
  install_debian_postgres
  ensure_debian_packages pgbouncer
}

prepare() {
  create_data_directory data "$(get_port postgres)"
  # Each test drops a database, which forces a checkpoint.
  echo 'fsync = off' >>data/postgresql.conf
  echo "\"postgres\" \"$PASSWORD\"" >users.txt
  # Round robin gives a client's consecutive transactions different sessions, as a busy pool does.
  cat >pgbouncer.ini <<END
[databases]
session_mode = host=127.0.0.1 port=$(get_port postgres) dbname=postgres pool_mode=session
* = host=127.0.0.1 port=$(get_port postgres) auth_user=postgres

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $PORT
unix_socket_dir =
auth_type = md5
auth_file = $SERVER_DIRECTORY/users.txt
pool_mode = transaction
server_round_robin = 1
default_pool_size = 12
max_client_conn = 500
log_connections = 0
log_disconnections = 0
END
}

serve() {
  serve_data_directory data &
  until accepts_connections "$(get_port postgres)"; do sleep 0.1; done
  exec "${unprivileged[@]}" pgbouncer pgbouncer.ini
}

export_addresses() {
  export_address URL "$(format_url "$PORT")"
  export_address DIRECT_URL "$(format_url "$(get_port postgres)")"
}
