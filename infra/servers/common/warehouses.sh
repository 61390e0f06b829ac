# shellcheck shell=bash
# What the servers that come from PyPI share: one virtual environment, and the scripts that start them.

SCRIPTS=$INFRA/servers/warehouses

ensure_warehouse_packages() {
  ensure_python_packages "$CACHE/warehouses" "$SCRIPTS/requirements.txt"
}

# serve_script NAME ARGUMENT...
serve_script() {
  exec "$CACHE/warehouses/bin/python" "$SCRIPTS/$1.py" "${@:2}"
}
