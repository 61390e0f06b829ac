# shellcheck shell=bash
# Debian's Redis, with TLS on a second port.

install_packages() {
  ensure_debian_packages redis-server
}

serve() {
  exec redis-server --bind 127.0.0.1 --port "$PORT" --dir "$SERVER_DIRECTORY" --requirepass "$PASSWORD" \
    --tls-port "$(get_port tls)" --tls-cert-file "$TLS/server.pem" --tls-key-file "$TLS/server.key" --tls-auth-clients no
}

is_ready() {
  [[ $(REDISCLI_AUTH=$PASSWORD redis-cli -h 127.0.0.1 -p "$PORT" ping) == PONG ]]
}

export_addresses() {
  export_address URL "redis://:$PASSWORD@127.0.0.1:$PORT"
  export_address TLS_URL "rediss://:$PASSWORD@localhost:$(get_port tls)"
}
