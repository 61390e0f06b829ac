# shellcheck shell=bash
# RabbitMQ 4.2, from conda-forge.
scripts=$CACHE/conda/rabbitmq-server-4.2/lib/rabbitmq/sbin
erlang=$CACHE/conda/rabbitmq-server-4.2/bin
# shellcheck source=infra/servers/common/rabbitmq.sh
source "$INFRA/servers/common/rabbitmq.sh"

install_packages() {
  ensure_conda_packages rabbitmq-server-4.2 rabbitmq-server=4.2
}
