# shellcheck shell=bash
# MySQL 9, from conda-forge.
# shellcheck source=infra/servers/common/mysql.sh
source "$INFRA/servers/common/mysql.sh"

mysqld=$CACHE/conda/mysql-server-9/bin/mysqld

install_packages() {
  ensure_debian_packages mariadb-client
  ensure_conda_packages mysql-server-9 mysql-server=9
}

prepare() {
  write_settings
  # The X protocol would listen on a fixed port of every interface.
  echo 'loose-mysqlx = OFF' >>my.cnf
  "$mysqld" --defaults-file="$SERVER_DIRECTORY/my.cnf" --initialize-insecure
}

serve() {
  serve_with "$mysqld"
}
