# shellcheck shell=bash
# Debian's RabbitMQ: 3.10 on Debian 12.
scripts=/usr/lib/rabbitmq/bin
erlang=/usr/bin
# shellcheck source=infra/servers/common/rabbitmq.sh
source "$INFRA/servers/common/rabbitmq.sh"

install_packages() {
  ensure_debian_packages rabbitmq-server
}
