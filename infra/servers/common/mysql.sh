# shellcheck shell=bash
# What MariaDB and MySQL share. TLS is offered on the same port.

write_settings() {
  cat >init.sql <<END
CREATE DATABASE IF NOT EXISTS test;
CREATE USER IF NOT EXISTS 'admin'@'%' IDENTIFIED BY '$PASSWORD';
GRANT ALL ON *.* TO 'admin'@'%' WITH GRANT OPTION;
ALTER USER 'root'@'localhost' ACCOUNT LOCK;
END
  mkdir -p tmp
  cat >my.cnf <<END
[mysqld]
user = $(id -un)
datadir = $SERVER_DIRECTORY/data
tmpdir = $SERVER_DIRECTORY/tmp
socket = $SERVER_DIRECTORY/socket
pid-file = $SERVER_DIRECTORY/mysqld.pid
bind-address = 127.0.0.1
port = $PORT
skip-name-resolve
max-connections = 500
character-set-server = utf8mb4
ssl-ca = $TLS/ca.pem
ssl-cert = $TLS/server.pem
ssl-key = $TLS/server.key
END
}

serve_with() {
  rm -f socket.lock
  exec "$1" --defaults-file="$SERVER_DIRECTORY/my.cnf" --init-file="$SERVER_DIRECTORY/init.sql"
}

is_ready() {
  mariadb-admin --no-defaults --host 127.0.0.1 --port "$PORT" --user admin --password="$PASSWORD" \
    --ssl-ca "$TLS/ca.pem" status
}

export_addresses() {
  export_address URL "mysql://admin:$PASSWORD@127.0.0.1:$PORT/test"
}
