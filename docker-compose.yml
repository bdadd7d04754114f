# PostgreSQL, Temporal, its UI, and Perdure's workers and web server. See docs/operating/deployment.md.
# Temporal and its UI have no login, and nothing here has TLS, so ports are published on 127.0.0.1 only.
name: perdure

x-admin: &admin
  image: temporalio/admin-tools:1.31.0
  entrypoint: ["/bin/sh"]
  restart: on-failure:5
  volumes: ["./deploy:/deploy:ro"]

services:
  postgres:
    image: pgvector/pgvector:pg16
    restart: unless-stopped
    environment:
      POSTGRES_USER: perdure
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-perdure}
      POSTGRES_DB: perdure
    command: ["postgres", "-c", "max_connections=300"]
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "perdure"]
      interval: 2s
      retries: 60

  temporal-schema:
    <<: *admin
    command: ["/deploy/schema.sh"]
    environment:
      SQL_PASSWORD: ${POSTGRES_PASSWORD:-perdure}
    depends_on:
      postgres: { condition: service_healthy }

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: perdure
      POSTGRES_PWD: ${POSTGRES_PASSWORD:-perdure}
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /deploy/dynamic-config.yaml
    ports: ["127.0.0.1:7233:7233"]
    volumes: ["./deploy:/deploy:ro"]
    depends_on:
      temporal-schema: { condition: service_completed_successfully }
    healthcheck:
      test: ["CMD", "nc", "-z", "localhost", "7233"]
      interval: 2s
      retries: 60

  temporal-namespace:
    <<: *admin
    command: ["/deploy/namespace.sh"]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    depends_on:
      temporal: { condition: service_healthy }

  ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports: ["127.0.0.1:8233:8080"]
    depends_on:
      temporal: { condition: service_healthy }

  worker:
    build: .
    restart: unless-stopped
    init: true
    user: ${WORKER_USER:-1000:1000}
    # A call with an effect may finish after SIGTERM, so this must exceed the longest timeout of such a tool.
    stop_grace_period: ${WORKER_STOP_GRACE:-330s}
    # Keys, under whatever names the agent and its tools use. What is set below wins.
    env_file: [{ path: .env, required: false }]
    environment:
      PERDURE_HOME: /data
      TEMPORAL_ADDRESS: temporal:7233
      PERDURE_STORE: postgresql://perdure:${POSTGRES_PASSWORD:-perdure}@postgres/perdure
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
      OPENAI_BASE_URL:
      PERDURE_MODEL:
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes:
      - ${AGENT_FOLDER:-./examples/question}:/agent
      # Shared, so that any of the workers can attach to a command that another began.
      - home:/data
    depends_on:
      temporal-namespace: { condition: service_completed_successfully }

  # It gets no keys and no files: it needs only the store and Temporal.
  web:
    build: .
    command: ["web", "--host", "0.0.0.0", "--port", "8400"]
    restart: unless-stopped
    init: true
    env_file: [{ path: hooks.env, required: false }]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      PERDURE_STORE: postgresql://perdure:${POSTGRES_PASSWORD:-perdure}@postgres/perdure
      PERDURE_UI_URL: ${PERDURE_UI_URL:-http://127.0.0.1:8233}
      PERDURE_WEB_URL: ${PERDURE_WEB_URL:-http://127.0.0.1:8400}
    ports: ["127.0.0.1:8400:8400"]
    depends_on:
      temporal-namespace: { condition: service_completed_successfully }
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8400/healthz')"]
      interval: 10s
      start_period: 30s

volumes:
  home:
  postgres:
