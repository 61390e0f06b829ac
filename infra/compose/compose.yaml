# RabbitMQ, PostgreSQL, a scheduler and any number of workers: see docs/deploying.md.
name: sqlstamp

x-broker-url: &broker-url amqp://sqlstamp:${RABBITMQ_PASSWORD:?see docs/deploying.md}@rabbitmq:5672/%2f

x-sqlstamp: &sqlstamp
  build:
    context: ../..
    dockerfile: infra/Dockerfile
  volumes:
    - ./sqlstamp.toml:/project/sqlstamp.toml:ro
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    postgres: { condition: service_healthy }
    rabbitmq: { condition: service_healthy }

services:
  scheduler:
    <<: *sqlstamp
    command: [scheduler, --listen, "0.0.0.0:8080"]
    environment:
      BROKER_URL: *broker-url
      STORE_URL: postgres://sqlstamp:${POSTGRES_PASSWORD:?see docs/deploying.md}@postgres:5432/sqlstamp
      SQLSTAMP_TOKEN: ${SQLSTAMP_TOKEN:?see docs/deploying.md}
    ports: ["127.0.0.1:8080:8080"]

  worker:
    <<: *sqlstamp
    command: [worker, --listen, "0.0.0.0:8080", --grace, 25s]
    # Longer than --grace, so that a worker has time to cancel its queries and requeue its runs.
    stop_grace_period: 40s
    environment:
      BROKER_URL: *broker-url
      WAREHOUSE_URL: postgres://sqlstamp:${POSTGRES_PASSWORD}@postgres:5432/warehouse
    deploy:
      replicas: 2

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: sqlstamp
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./warehouse.sql:/docker-entrypoint-initdb.d/warehouse.sql:ro
    healthcheck:
      # Over TCP, which the image opens only once its first-time scripts have run.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, sqlstamp]
      interval: 2s
      retries: 60
    restart: unless-stopped

  rabbitmq:
    image: rabbitmq:4.2
    # RabbitMQ finds its data under the host's name, which would otherwise change with each container.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: sqlstamp
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD}
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      # Not as root, who could write the Erlang cookie first and lock the server out of it.
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, --quiet, check_port_connectivity]
      interval: 10s
      start_period: 60s
    restart: unless-stopped

volumes:
  postgres:
  rabbitmq:
