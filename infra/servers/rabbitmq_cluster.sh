# shellcheck shell=bash
# A cluster of three RabbitMQ 4 nodes. The node named node1@localhost has its process id in PID_DIRECTORY/node1.pid.
export ON_DEMAND=1
# shellcheck source=infra/servers/rabbitmq4.sh
source "$INFRA/servers/rabbitmq4.sh"

nodes=(node1 node2 node3)

prepare() {
  local node index
  for node in "${nodes[@]}"; do
    {
      echo "listeners.tcp.1 = 127.0.0.1:$(get_port "$node")"
      printf 'default_user = admin\ndefault_pass = %s\n' "$PASSWORD"
      echo 'cluster_formation.peer_discovery_backend = classic_config'
      for index in "${!nodes[@]}"; do
        echo "cluster_formation.classic_config.nodes.$((index + 1)) = ${nodes[index]}@localhost"
      done
    } >"$node.conf"
  done
  # Nodes that start together would each create a cookie.
  (umask 077 && echo -n "$PASSWORD" >.erlang.cookie)
  write_environment "${nodes[0]}"
}

serve() {
  local node
  start_epmd
  for node in "${nodes[@]}"; do
    RABBITMQ_NODENAME=$node@localhost RABBITMQ_DIST_PORT=$(get_port "$node-distribution") \
      RABBITMQ_CONFIG_FILE=$SERVER_DIRECTORY/$node.conf RABBITMQ_PID_FILE=$SERVER_DIRECTORY/$node.pid \
      "$scripts/rabbitmq-server" &
  done
  wait
}

is_ready() {
  local node
  for node in "${nodes[@]}"; do is_listening "$(get_port "$node")" || return; done
}

export_addresses() {
  local node hosts=()
  for node in "${nodes[@]}"; do hosts+=("127.0.0.1:$(get_port "$node")"); done
  export_address URL "amqp://admin:$PASSWORD@$(IFS=, && echo "${hosts[*]}")/%2f"
  export_address CTL "$SERVER_DIRECTORY/rabbitmqctl"
  export_address PID_DIRECTORY "$SERVER_DIRECTORY"
}
