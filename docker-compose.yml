# Needs REPRIEVE_REDIS_PASSWORD and REPRIEVE_FLOWER__PASSWORD in .env: see docs/deployment.md.
name: reprieve

x-redis-login: &redis-login
  REPRIEVE_REDIS_URL: redis://redis:6379/0
  REPRIEVE_REDIS_PASSWORD: ${REPRIEVE_REDIS_PASSWORD:?set it in .env}

x-reprieve: &reprieve
  build:
    context: .
    args:
      APT_PACKAGES: ${APT_PACKAGES:-}
      PIP_PACKAGES: ${PIP_PACKAGES:-}
  init: true
  restart: unless-stopped
  environment: *redis-login
  depends_on:
    redis:
      condition: service_healthy

x-worker: &worker
  <<: *reprieve
  environment:
    <<: *redis-login
    REPRIEVE_SANDBOX__HOMES: /var/tmp
    REPRIEVE_OUTPUT_FOLDER: /var/tmp/reprieve-logs
    REPRIEVE_WORKSPACES__FOLDER: /var/lib/reprieve/work
    REPRIEVE_WORKSPACES__STORE: /var/lib/reprieve/store
    # Each is passed on only if .env has it. A sandbox needs either deploy/namespaces.yml or a choice of network.
    REPRIEVE_SANDBOX__ENABLED:
    REPRIEVE_SANDBOX__NETWORK:
    REPRIEVE_SANDBOX__ALLOW_HOSTS:
    REPRIEVE_WEBHOOK__URL:
    REPRIEVE_WEBHOOK__SECRET:
  volumes:
    - ./deploy/settings:/etc/reprieve:ro
    - workspace:/workspace
    - homes:/var/tmp
    - work:/var/lib/reprieve/work
    - store:/var/lib/reprieve/store
  # Longer than drain, grace and redis_timeout together, with time to save workspaces.
  stop_grace_period: 3900s
  healthcheck:
    test: [CMD, reprieve, health]
    interval: 30s
    start_period: 90s

services:
  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    command:
      - redis-server
      - --requirepass
      - ${REPRIEVE_REDIS_PASSWORD:?set it in .env}
      - --appendonly
      - "yes"
      - --appendfsync
      - always # Each write is on disk before Redis answers.
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REPRIEVE_REDIS_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:6379:6379"]
    networks: [default, monitoring]
    volumes: [redis:/data]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 30

  file:
    <<: *worker
    command: [reprieve, worker, --category, file]
  search:
    <<: *worker
    command: [reprieve, worker, --category, search]
  edit:
    <<: *worker
    command: [reprieve, worker, --category, edit]
  lsp:
    <<: *worker
    command: [reprieve, worker, --category, lsp]
  web:
    <<: *worker
    command: [reprieve, worker, --category, web]
  mcp:
    <<: *worker
    command: [reprieve, worker, --category, mcp]
  git:
    <<: *worker
    command: [reprieve, worker, --category, git]
  browser:
    <<: *worker
    command: [reprieve, worker, --category, browser]
  shell:
    <<: *worker
    command: [reprieve, worker, --category, shell]
  default:
    <<: *worker
    command: [reprieve, worker, --category, default]

  flower:
    <<: *reprieve
    command: [reprieve, flower, --address, 0.0.0.0, --port, "5555"]
    environment:
      <<: *redis-login
      REPRIEVE_FLOWER__PASSWORD: ${REPRIEVE_FLOWER__PASSWORD:?set it in .env}
    volumes: ["./deploy/settings:/etc/reprieve:ro"]
    ports: ["127.0.0.1:5555:5555"]
    networks: [monitoring]
    healthcheck:
      test: [CMD, python, -c, "import httpx2; httpx2.get('http://127.0.0.1:5555/healthcheck').raise_for_status()"]

  metrics:
    <<: *reprieve
    command: [reprieve, metrics, --address, 0.0.0.0, --port, "9464"]
    networks: [monitoring]
    healthcheck:
      test: [CMD, python, -c, "import httpx2; httpx2.get('http://127.0.0.1:9464/metrics').raise_for_status()"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    # Under Docker Desktop, commands reach this port through host.docker.internal. Take it out if they must not.
    ports: ["127.0.0.1:9090:9090"]
    networks: [monitoring]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, promtool, check, healthy]

# Workers are on `default` alone, so that commands reach nothing of ours but Redis, which has a password.
networks:
  monitoring:

volumes:
  redis:
  workspace:
  homes:
  work:
  store:
  prometheus:
