# shellcheck shell=bash
# What both RabbitMQ versions share. $scripts is the directory of rabbitmq-server; $erlang contains erl and epmd.

prepare() {
  cat >rabbitmq.conf <<END
listeners.tcp.1 = 127.0.0.1:$PORT
listeners.ssl.1 = 127.0.0.1:$(get_port tls)
ssl_options.cacertfile = $TLS/ca.pem
ssl_options.certfile = $TLS/server.pem
ssl_options.keyfile = $TLS/server.key
ssl_options.verify = verify_none
ssl_options.fail_if_no_peer_cert = false
default_user = admin
default_pass = $PASSWORD
END
  write_environment "test$PORT"
}

# write_environment NODE: writes erlang.env, and a rabbitmqctl script for the node NODE@localhost.
write_environment() {
  echo '[].' >enabled_plugins
  # Busy waiting is off, so that an idle server costs no CPU.
  local flags='+sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}'
  cat >erlang.env <<END
export HOME='$SERVER_DIRECTORY' PATH='${erlang:?}':\$PATH LANG=C.UTF-8
export ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT=$(get_port epmd) ERL_FLAGS='$flags'
export RABBITMQ_NODENAME=$1@localhost RABBITMQ_DIST_PORT=$(get_port distribution)
export RABBITMQ_CONFIG_FILE='$SERVER_DIRECTORY/rabbitmq.conf'
export RABBITMQ_ADVANCED_CONFIG_FILE='$SERVER_DIRECTORY/advanced.config'
export RABBITMQ_CONF_ENV_FILE='$SERVER_DIRECTORY/rabbitmq-env.conf'
export RABBITMQ_ENABLED_PLUGINS_FILE='$SERVER_DIRECTORY/enabled_plugins'
export RABBITMQ_MNESIA_BASE='$SERVER_DIRECTORY/data' RABBITMQ_LOG_BASE='$SERVER_DIRECTORY' RABBITMQ_LOGS=-
END
  printf '#!/bin/sh\n. "%s/erlang.env"\nexec "%s/rabbitmqctl" "$@"\n' "$SERVER_DIRECTORY" "${scripts:?}" >rabbitmqctl
  chmod +x rabbitmqctl
}

# Exports the environment too.
start_epmd() {
  # shellcheck source=/dev/null
  source ./erlang.env
  # Otherwise Erlang starts epmd as a daemon that outlives the server.
  epmd &
  until is_listening "$ERL_EPMD_PORT"; do sleep 0.05; done
}

serve() {
  start_epmd
  exec "$scripts/rabbitmq-server"
}

is_ready() {
  is_listening "$PORT" && is_listening "$(get_port tls)"
}

export_addresses() {
  export_address URL "amqp://admin:$PASSWORD@127.0.0.1:$PORT/%2f"
  export_address TLS_URL "amqps://admin:$PASSWORD@localhost:$(get_port tls)/%2f"
  export_address CTL "$SERVER_DIRECTORY/rabbitmqctl"
}
