# make .env                                  writes fresh secrets, once
# docker compose up                          on the real API, with ANTHROPIC_API_KEY
# docker compose --profile simulated up      on the simulated model
name: turnkeeper

x-image: &image
  build: .
  init: true
  restart: unless-stopped

x-service: &service
  <<: *image
  working_dir: /config
  volumes: ["${CONFIG_FOLDER:-./config}:/config:ro"]
  # Variables for your tools, MCP servers and routes.
  env_file: [{ path: services.env, required: false }]
  # Longer than limits.drain_seconds.
  stop_grace_period: 30s

x-environment: &environment
  TURNKEEPER_SECRET: ${TURNKEEPER_SECRET:?run make .env first}
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4317
  # Jaeger takes only traces.
  OTEL_METRICS_EXPORTER: none

x-checks: &checks
  interval: 10s
  timeout: 5s
  start_period: 30s

x-agent: &agent
  <<: *service
  command: [turnkeeper, agent-service, --listen, "0.0.0.0:7452"]
  healthcheck:
    <<: *checks
    test: [CMD, turnkeeper, health, --server, "127.0.0.1:7452"]

services:
  session:
    <<: *service
    # Docker sets HOSTNAME to a name by which other containers reach this one.
    command:
      - sh
      - -c
      - exec turnkeeper session-service --listen 0.0.0.0:7451 --advertise "$$HOSTNAME:7451"
    environment:
      <<: *environment
      TURNKEEPER_AGENT: dns:///agent:7452
      TURNKEEPER_STORE: postgresql://turnkeeper:${POSTGRES_PASSWORD:?run make .env first}@postgres:5432/turnkeeper
      TURNKEEPER_TOKENS: ${TURNKEEPER_TOKENS:?run make .env first}
    # Each replica needs a port: SESSION_PORTS=7461-7469 docker compose up --scale session=3
    ports: ["127.0.0.1:${SESSION_PORTS:-7451}:7451"]
    healthcheck:
      <<: *checks
      test: [CMD, turnkeeper, health, --server, "127.0.0.1:7451"]
    depends_on:
      postgres: { condition: service_healthy }

  agent:
    <<: *agent
    # The empty name is the profile in force when none is asked for.
    profiles: ["", anthropic]
    environment:
      <<: *environment
      ANTHROPIC_API_KEY:
      ANTHROPIC_AUTH_TOKEN:
      ANTHROPIC_BASE_URL:

  simulated-agent:
    <<: *agent
    profiles: [simulated]
    environment:
      <<: *environment
      ANTHROPIC_API_KEY: simulated
      ANTHROPIC_BASE_URL: http://simulated-model:7453
    networks:
      default: { aliases: [agent] }
    depends_on:
      simulated-model: { condition: service_healthy }

  simulated-model:
    <<: *image
    profiles: [simulated]
    command: [python, -m, turnkeeper.testing, --listen, "0.0.0.0:7453"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 7453))"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: turnkeeper
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make .env first}
    volumes: [sessions:/var/lib/postgresql/data]
    healthcheck:
      <<: *checks
      # Over TCP, because the server that runs during the first set-up has only a socket file.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, turnkeeper]

  jaeger:
    image: jaegertracing/jaeger:2.23.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:16686/"]

volumes:
  sessions:
