# shellcheck shell=bash
# Not a server: the browser and the API checker that test the console.
export ON_DEMAND=1

install_packages() {
  ensure_debian_packages chromium fonts-dejavu-core
  ensure_python_packages "$CACHE/console" "$INFRA/../tests/e2e/console/requirements.txt"
}
