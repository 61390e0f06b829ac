# shellcheck shell=bash
# librdkafka's mock cluster, since no Apache broker is packaged. It picks its own port on 127.0.0.1.

install_packages() {
  ensure_debian_packages kcat
}

serve() {
  exec kcat -C -b unused -X test.mock.num.brokers=3 -t idle >/dev/null 2>cluster
}

list_brokers() {
  sed -n 's/.*Mock cluster enabled.*replaced with //p' cluster
}

is_ready() {
  [[ -n $(list_brokers) ]] && kcat -L -b "$(list_brokers)" -m 2
}

export_addresses() {
  export_address URL "kafka://$(list_brokers)"
}
