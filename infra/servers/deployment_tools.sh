# shellcheck shell=bash
# Not a server: the tools that check the deployment files.
export ON_DEMAND=1

install_packages() {
  ensure_conda_packages deployment opentofu=1.11 terraform-provider-aws=6 docker-compose=5 kustomize=5 actionlint=1.7
}
