# shellcheck shell=bash
# Debian's MariaDB.
# shellcheck source=infra/servers/common/mysql.sh
source "$INFRA/servers/common/mysql.sh"

install_packages() {
  ensure_debian_packages mariadb-server mariadb-client
}

prepare() {
  write_settings
  mariadb-install-db --defaults-file="$SERVER_DIRECTORY/my.cnf" --skip-test-db --skip-name-resolve
}

serve() {
  serve_with mariadbd
}
