# POSTGRES_PASSWORD=... MODEL_API_KEY=... docker compose -f deploy/compose.yaml up --build
name: rewake

x-environment: &environment
  DATABASE_URL: postgres://rewake:${POSTGRES_PASSWORD:?choose one of letters and digits}@postgres:5432/rewake
  REWAKE_LOG_FORMAT: json

x-service: &service
  image: rewake
  pull_policy: never
  environment: *environment
  volumes: [./rewake.toml:/etc/rewake/rewake.toml:ro]
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  restart: unless-stopped
  stop_grace_period: 90s
  depends_on:
    migrate: { condition: service_completed_successfully }

services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: rewake
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose one of letters and digits}
    volumes: [postgres:/var/lib/postgresql]
    restart: unless-stopped
    healthcheck:
      # Over TCP, because the server that runs during initialisation listens on its socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=rewake]
      interval: 2s
      retries: 30

  migrate:
    <<: *service
    build: { context: .., dockerfile: deploy/Dockerfile }
    pull_policy: build
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  admission:
    <<: *service
    command:
      - admission
      - --config=/etc/rewake/rewake.toml
      - --listen=0.0.0.0:7400
      - --metrics-listen=0.0.0.0:9090
    ports: ["127.0.0.1:7400:7400"]

  # Each runner needs an address of its own. For more, copy this service under another name.
  runner:
    <<: *service
    command:
      - runner
      - --config=/etc/rewake/rewake.toml
      - --listen=0.0.0.0:7401
      - --metrics-listen=0.0.0.0:9090
      - --advertise=http://runner:7401
    environment:
      <<: *environment
      MODEL_API_KEY: ${MODEL_API_KEY:?the key of the provider in rewake.toml}

  recovery:
    <<: *service
    command:
      - recovery
      - --config=/etc/rewake/rewake.toml
      - --listen=0.0.0.0:7402
      - --metrics-listen=0.0.0.0:9090
    ports: ["127.0.0.1:7402:7402"]

  # It needs neither the database nor the configuration.
  console:
    <<: *service
    command:
      - console
      - --listen=0.0.0.0:7403
      - --url=http://admission:7400
      - --recovery-url=http://recovery:7402
    environment: { REWAKE_LOG_FORMAT: json }
    volumes: []
    ports: ["127.0.0.1:7403:7403"]

volumes:
  postgres:
