# shellcheck shell=bash
# What the PostgreSQL servers share. Each data directory has its own port, and offers TLS on it.

# A fast shutdown: TERM would wait for every client to disconnect.
export STOP_SIGNAL=INT

# PostgreSQL and PgBouncer refuse to run as root.
unprivileged=()
((EUID != 0)) || unprivileged=(setpriv --reuid nobody --regid nogroup --clear-groups)

# find_program NAME: prints the path of a program of Debian's PostgreSQL.
find_program() {
  printf '%s\n' /usr/lib/postgresql/*/bin/"$1" | sort -V | tail -n 1
}

install_debian_postgres() {
  [[ -n $(find_program initdb) ]] || ensure_debian_packages postgresql
}

# create_data_directory DIRECTORY PORT
create_data_directory() {
  echo "$PASSWORD" >password
  mkdir -p "$1"
  cp "$TLS/server.key" "$TLS/server.pem" .
  ((EUID != 0)) || chown nobody "$1" password server.key server.pem
  "${unprivileged[@]}" "$(find_program initdb)" --pgdata "$1" --username postgres --pwfile password \
    --auth scram-sha-256 --encoding UTF8 --locale C.UTF-8 --no-sync
  cat >>"$1/postgresql.conf" <<END
listen_addresses = '127.0.0.1'
port = $2
unix_socket_directories = ''
max_connections = 500
timezone = 'UTC'
ssl = on
ssl_cert_file = '$SERVER_DIRECTORY/server.pem'
ssl_key_file = '$SERVER_DIRECTORY/server.key'
END
}

# serve_data_directory DIRECTORY
serve_data_directory() {
  # After a kill, this lock names a process that may not have been reaped yet.
  rm -f "$1/postmaster.pid"
  exec "${unprivileged[@]}" "$(find_program postgres)" -D "$SERVER_DIRECTORY/$1"
}

# accepts_connections PORT
accepts_connections() {
  "$(find_program pg_isready)" --host 127.0.0.1 --port "$1" --username postgres
}

# format_url PORT
format_url() {
  echo "postgres://postgres:$PASSWORD@127.0.0.1:$1/postgres"
}
