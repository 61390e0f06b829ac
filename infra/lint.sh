#!/usr/bin/env bash
# Formatting and static checks of every tracked Rust, shell and Python file. Name some to run only those:
#
#   infra/lint.sh [rust] [shell] [python]
set -euo pipefail
# shellcheck source=infra/packages.sh
source "$(dirname "$0")/packages.sh"
cd "$INFRA/.."

lint_rust() {
  ensure_debian_packages build-essential
  cargo fmt --all --check
  cargo clippy --workspace --all-targets --locked -- -D warnings
}

lint_shell() {
  ensure_debian_packages shellcheck
  { git ls-files '*.sh' && git grep -lE '^#!.*\b(ba)?sh$' -- ':!*.rs' ':!*.md'; } | sort -u |
    xargs -d '\n' shellcheck --external-sources
}

lint_python() {
  ensure_python_packages "$VENV" "$INFRA/requirements.txt"
  git ls-files -z '*.py' | xargs -0 -r "$VENV/bin/ruff" check --no-cache
  # One directory at a time: scripts in different directorys may share a name.
  local directory
  git ls-files '*.py' ':!tests/' ':!*/tests/*' | xargs -d '\n' -r dirname | sort -u | while read -r directory; do
    "$VENV/bin/mypy" --cache-dir "$CACHE/mypy" --disallow-untyped-defs --ignore-missing-imports "$directory"/*.py
  done
}

(($#)) || set -- shell python rust
for language; do
  "lint_$language"
done
