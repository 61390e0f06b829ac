# shellcheck shell=bash
# Debian's ClickHouse 18.16: old SQL, but the real HTTP interface.

install_packages() {
  ensure_debian_packages clickhouse-server
}

prepare() {
  cat >config.xml <<END
<yandex>
  <logger><level>warning</level><console>1</console></logger>
  <listen_host>127.0.0.1</listen_host>
  <http_port>$PORT</http_port>
  <path>$SERVER_DIRECTORY/data/</path>
  <timezone>UTC</timezone>
  <mark_cache_size>5368709120</mark_cache_size>
  <users_config>config.xml</users_config>
  <profiles><default/><reader><readonly>1</readonly></reader></profiles>
  <quotas><default/></quotas>
  <users>
    <default>$(format_account default)</default>
    <reader>$(format_account reader)</reader>
  </users>
</yandex>
END
}

# format_account PROFILE
format_account() {
  echo "<password>$PASSWORD</password><profile>$1</profile><quota>default</quota><networks><ip>127.0.0.1</ip></networks>"
}

serve() {
  exec clickhouse-server --config-file="$SERVER_DIRECTORY/config.xml"
}

export_addresses() {
  export_address URL "clickhouse://default:$PASSWORD@127.0.0.1:$PORT/default"
}
