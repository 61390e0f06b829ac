# shellcheck shell=bash
# Spark's HiveServer2. One JVM listens for SASL PLAIN, for NOSASL and for SASL PLAIN over TLS.
# shellcheck source=infra/servers/common/warehouses.sh
source "$INFRA/servers/common/warehouses.sh"

export STOP_SIGNAL=KILL

install_packages() {
  command -v java >/dev/null || ensure_debian_packages default-jre-headless
  ensure_warehouse_packages
}

prepare() {
  openssl pkcs12 -export -in "$TLS/server.pem" -inkey "$TLS/server.key" -out keystore.p12 -passout env:PASSWORD
}

serve() {
  # The metastore is kept in memory, so the tables' files must not outlive it.
  rm -rf warehouse
  SPARK_LOCAL_IP=127.0.0.1 TZ=UTC LC_ALL=C.UTF-8 \
    serve_script spark_server "$PORT" "$(get_port nosasl)" "$(get_port tls)" "$(get_port direct)"
}

is_ready() {
  is_listening "$(get_port direct)"
}

export_addresses() {
  export_address URL "hive://tester:$PASSWORD@127.0.0.1:$PORT/default"
  export_address NOSASL_URL "hive://127.0.0.1:$(get_port nosasl)/default?auth=nosasl"
  export_address TLS_URL "hive://tester:$PASSWORD@localhost:$(get_port tls)/default"
  export_address DIRECT_URL "http://127.0.0.1:$(get_port direct)"
}
