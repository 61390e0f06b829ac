# shellcheck shell=bash
# moto, an emulator of SQS and the rest of AWS. It keeps nothing across a restart.

install_packages() {
  ensure_python_packages "$VENV" "$INFRA/requirements.txt"
}

serve() {
  exec "$VENV/bin/moto_server" --host 127.0.0.1 --port "$PORT"
}

export_addresses() {
  export_address URL "http://127.0.0.1:$PORT"
  echo "export AWS_ENDPOINT_URL=http://127.0.0.1:$PORT AWS_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true"
  echo "export AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test"
  echo "unset AWS_PROFILE AWS_SESSION_TOKEN AWS_ENDPOINT_URL_SQS AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"
}
