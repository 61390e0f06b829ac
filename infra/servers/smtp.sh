# shellcheck shell=bash
# aiosmtpd on three ports: with STARTTLS, with TLS from the start, and with neither.

install_packages() {
  ensure_debian_packages python3-aiosmtpd
}

serve() {
  exec /usr/bin/python3 "$INFRA/servers/common/smtp.py" "$TLS" "$SERVER_DIRECTORY/inbox" \
    "$(get_port plain)" "$(get_port tls)" "$PORT"
}

export_addresses() {
  export_address URL "smtp://localhost:$PORT"
  export_address TLS_URL "smtps://localhost:$(get_port tls)"
  export_address PLAIN_URL "smtp://localhost:$(get_port plain)"
  export_address INBOX "$SERVER_DIRECTORY/inbox"
}
