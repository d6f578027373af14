# Saltern on one host. docs/deployment.md says how to start it, and what of this file has been run.
name: saltern

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}
  ulimits: {core: 0}  # A core dump of a gateway would hold salts.

x-saltern: &saltern
  <<: *confined
  build: .
  init: true

x-health: &health {interval: 10s, timeout: 10s, retries: 3, start_period: 120s}
x-fresh-file: &fresh-file {<<: *health, test: [CMD, saltern, probe, /tmp/ready]}
x-common-file: &common-file {path: deploy/settings/common.env, required: false}
x-authority: &authority authority-secrets:/secrets/authority:ro
x-own-authorities: &own-authorities ./deploy/ca:/etc/saltern/ca:ro
x-after-secrets: &after-secrets {secrets: {condition: service_completed_successfully}}
x-after-setup: &after-setup {setup: {condition: service_completed_successfully}}

# Each *_FILE is found in the service's working_dir, which is its own volume of secrets.
x-vault-address: &vault-address
  SALTERN_VAULT_URL: https://vault:8200
  SALTERN_VAULT_CA: /secrets/authority/ca.pem

x-vault-login: &vault-login
  <<: *vault-address
  SALTERN_VAULT_ROLE_ID_FILE: role_id
  SALTERN_VAULT_SECRET_ID_FILE: secret_id

x-portal-settings: &portal-settings
  SALTERN_MODE: production
  SALTERN_PORTAL_URL: https://${SALTERN_HOST:?Put SALTERN_HOST=the.public.name in a file called .env}:${SALTERN_PORTAL_PORT:-443}
  SALTERN_GATEWAY_URLS: https://${SALTERN_HOST}:${SALTERN_GATEWAY_PORT:-8443}
  SALTERN_PLAINTEXT_HOSTS: prometheus-private,${SALTERN_PLAINTEXT_HOSTS:-}
  SALTERN_SECRET_KEY_FILE: secret_key
  SALTERN_DATABASE_URL_FILE: database_url
  SALTERN_BROKER_URL_FILE: broker_url

x-serving-settings: &serving-settings
  <<: [*portal-settings, *vault-login]
  SALTERN_PROMETHEUS_URL: http://prometheus-private:9090

x-gateway-settings: &gateway-settings
  <<: *vault-login
  SALTERN_PORTAL_URL: http://web:8400
  SALTERN_PLAINTEXT_HOSTS: web
  SALTERN_GATEWAY_TOKEN_FILE: token
  SALTERN_LIMITS_URL_FILE: limits_url
  SALTERN_GATEWAY_STATE: /var/lib/saltern
  SALTERN_GATEWAY_LISTEN: 0.0.0.0:8401
  # The edge, wherever Docker's default pools put it. The gateways publish no port.
  SALTERN_GATEWAY_TRUSTED_PROXIES: 172.16.0.0/12,192.168.0.0/16

x-worker: &worker
  <<: *saltern
  working_dir: /secrets/worker
  env_file: [*common-file, {path: deploy/settings/worker.env, required: false}]
  environment:
    <<: *serving-settings
    SALTERN_LIMITS_URL_FILE: limits_url
    SALTERN_GATEWAY_CA: /secrets/authority/edge.pem
  volumes: ["worker-secrets:/secrets/worker:ro", *authority, *own-authorities]
  networks: [database, broker, limits, vault, monitoring, vllm]
  depends_on: *after-setup
  healthcheck: *fresh-file
  stop_grace_period: 30s

x-gateway: &gateway
  <<: *saltern
  command: [gateway]
  working_dir: /secrets/gateway
  env_file: [*common-file]
  # Not on the portal: a gateway starts from its saved config without it.
  depends_on: {<<: *after-setup, limits: {condition: service_healthy}}
  stop_grace_period: 35s

x-valkey: &valkey
  <<: *confined
  image: valkey/valkey:9.1.0
  user: valkey
  group_add: ["10001"]
  depends_on: *after-secrets
  healthcheck:
    <<: *health
    # Healthy means that it answers over TLS, and asks for a password.
    test: [CMD-SHELL, "valkey-cli -u rediss://127.0.0.1:6379 --cacert /secrets/authority/ca.pem ping | grep -q NOAUTH"]

services:
  # These two run to their end at each `up`. No other service sees the keys, or a secret that is not its own.
  secrets:
    <<: *saltern
    restart: "no"
    command: >-
      setup secrets --folder /secrets --host ${SALTERN_HOST}
      --postgres postgres:5432 --broker broker:6379 --limits limits:6379 --vault vault:8200
    network_mode: none
    volumes: &all-secrets
      - keys:/secrets/keys
      - authority-secrets:/secrets/authority
      - postgres-secrets:/secrets/postgres
      - broker-secrets:/secrets/broker
      - limits-secrets:/secrets/limits
      - vault-secrets:/secrets/vault
      - unsealer-secrets:/secrets/unsealer
      - web-secrets:/secrets/web
      - worker-secrets:/secrets/worker
      - beat-secrets:/secrets/beat
      - gateway-secrets:/secrets/gateway
      - prometheus-secrets:/secrets/prometheus
      - edge-secrets:/secrets/edge

  setup:
    <<: *saltern
    restart: "no"
    command: setup stores --folder /secrets
    working_dir: /secrets/web
    environment: {<<: [*portal-settings, *vault-address]}
    volumes: *all-secrets
    networks: [database, broker, vault]
    depends_on:
      postgres: {condition: service_healthy}
      broker: {condition: service_healthy}
      vault: {condition: service_started}

  edge:
    <<: *confined
    image: nginx:1.31.1
    user: "10001:10001"
    entrypoint: [nginx]
    command: -e stderr -c /etc/saltern/edge.conf
    tmpfs: ["/tmp:size=512m"]
    ports: ["${SALTERN_PORTAL_PORT:-443}:8443", "${SALTERN_GATEWAY_PORT:-8443}:8444"]
    volumes: ["edge-secrets:/secrets/edge:ro", "./deploy/compose/edge.conf:/etc/saltern/edge.conf:ro"]
    networks: [public, front]
    depends_on: *after-secrets
    healthcheck: {<<: *health, test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8080/"]}
    stop_grace_period: 35s

  web:
    <<: *saltern
    command: web --listen 0.0.0.0:8400 --processes 2
    working_dir: /secrets/web
    env_file: [*common-file, {path: deploy/settings/web.env, required: false}]
    environment:
      <<: *serving-settings
      SALTERN_ALLOWED_HOSTS: web
      SALTERN_PORTAL_CA: /secrets/authority/edge.pem
    volumes: ["web-secrets:/secrets/web:ro", *authority, *own-authorities]
    networks: [front, database, broker, vault, monitoring, vllm]
    depends_on: *after-setup
    healthcheck: {<<: *health, test: [CMD, saltern, probe, "http://127.0.0.1:8400/readyz"]}

  worker:
    <<: *worker
    command: worker --ready-file /tmp/ready
    deploy: {replicas: 2}

  slow-worker:
    <<: *worker
    command: worker --slow --ready-file /tmp/ready

  beat:
    <<: *saltern
    command: beat --ready-file /tmp/ready
    working_dir: /secrets/beat
    env_file: [*common-file]
    environment: *portal-settings
    volumes: ["beat-secrets:/secrets/beat:ro", *authority, *own-authorities]
    networks: [broker]
    depends_on: *after-setup
    healthcheck: *fresh-file

  # A *-private name exists on the monitoring network alone, so what listens at it cannot be reached from any other.
  gateway-1:
    <<: *gateway
    environment:
      <<: *gateway-settings
      SALTERN_GATEWAY_REPLICA: gateway-1
      SALTERN_GATEWAY_URL: http://gateway-1:8401
      SALTERN_GATEWAY_INTERNAL: gateway-1-private:9401
    volumes: ["gateway-1:/var/lib/saltern", "gateway-secrets:/secrets/gateway:ro", *authority, *own-authorities]
    networks: {front: {}, limits: {}, vault: {}, vllm: {}, monitoring: {aliases: [gateway-1-private]}}
    healthcheck: {<<: *health, test: [CMD, saltern, probe, "http://gateway-1-private:9401/health"]}

  gateway-2:
    <<: *gateway
    environment:
      <<: *gateway-settings
      SALTERN_GATEWAY_REPLICA: gateway-2
      SALTERN_GATEWAY_URL: http://gateway-2:8401
      SALTERN_GATEWAY_INTERNAL: gateway-2-private:9401
    volumes: ["gateway-2:/var/lib/saltern", "gateway-secrets:/secrets/gateway:ro", *authority, *own-authorities]
    networks: {front: {}, limits: {}, vault: {}, vllm: {}, monitoring: {aliases: [gateway-2-private]}}
    healthcheck: {<<: *health, test: [CMD, saltern, probe, "http://gateway-2-private:9401/health"]}

  postgres:
    <<: *confined
    image: postgres:18.6
    user: "10001:10001"  # It uses no key but its own user's.
    command: >-
      postgres -c max_connections=200
      -c ssl=on -c ssl_cert_file=/secrets/postgres/tls.pem -c ssl_key_file=/secrets/postgres/tls.pem
    environment: {POSTGRES_PASSWORD_FILE: /secrets/postgres/superuser_password}
    tmpfs: [/tmp, "/run/postgresql:mode=1777"]
    shm_size: 256m
    volumes:
      - postgres:/var/lib/postgresql
      - postgres-secrets:/secrets/postgres:ro
      - ./deploy/compose/postgres.sql:/docker-entrypoint-initdb.d/saltern.sql:ro
    networks: [database]
    depends_on: *after-secrets
    healthcheck: {<<: *health, test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]}

  # A message only wakes a job whose state is in PostgreSQL, so the broker keeps nothing.
  broker:
    <<: *valkey
    command: >-
      valkey-server --bind 0.0.0.0 --port 0 --tls-port 6379 --tls-auth-clients no
      --tls-cert-file /secrets/broker/tls.pem --tls-key-file /secrets/broker/tls.pem
      --aclfile /secrets/broker/users.acl --save ""
    volumes: ["broker-secrets:/secrets/broker:ro", *authority]
    networks: [broker]

  limits:
    <<: *valkey
    command: >-
      valkey-server --bind 0.0.0.0 --port 0 --tls-port 6379 --tls-auth-clients no
      --tls-cert-file /secrets/limits/tls.pem --tls-key-file /secrets/limits/tls.pem
      --aclfile /secrets/limits/users.acl --save "" --dir /data --appendonly yes --maxmemory-policy noeviction
    volumes: ["limits:/data", "limits-secrets:/secrets/limits:ro", *authority]
    networks: [limits]

  vault:
    <<: *confined
    image: hashicorp/vault:2.0.1
    user: vault
    group_add: ["10001"]
    cap_add: [IPC_LOCK]  # This release's program does not start without it.
    entrypoint: [vault]
    command: server -config /etc/saltern/vault.hcl -log-format json
    environment: {VAULT_ADDR: "https://127.0.0.1:8200", VAULT_CACERT: /secrets/authority/ca.pem}
    volumes:
      - vault:/vault/file
      - vault-secrets:/secrets/vault:ro
      - ./deploy/compose/vault.hcl:/etc/saltern/vault.hcl:ro
      - *authority
    networks: [vault]
    depends_on: *after-secrets
    healthcheck: {<<: *health, test: [CMD, vault, status]}

  # It has the unseal key and no token, so it can read nothing.
  unsealer:
    <<: *saltern
    command: setup unseal --ready-file /tmp/ready
    working_dir: /secrets/unsealer
    environment: {<<: *vault-address, SALTERN_VAULT_UNSEAL_KEY_FILE: unseal_key}
    volumes: ["unsealer-secrets:/secrets/unsealer:ro", *authority]
    networks: [vault]
    depends_on: *after-setup
    healthcheck: *fresh-file

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    user: nobody
    group_add: ["10001"]
    entrypoint: [prometheus]
    command: >-
      --config.file /etc/saltern/prometheus.yml --web.listen-address prometheus-private:9090
      --storage.tsdb.path /prometheus --storage.tsdb.retention.time 35d --log.format json
    volumes:
      - prometheus:/prometheus
      - prometheus-secrets:/secrets/prometheus:ro
      - ./deploy/compose/prometheus.yml:/etc/saltern/prometheus.yml:ro
      - ./deploy/prometheus/rules.yml:/etc/saltern/rules.yml:ro
      - *own-authorities
    networks: {vllm: {}, monitoring: {aliases: [prometheus-private]}}
    depends_on: {web: {condition: service_healthy}}
    healthcheck: {<<: *health, test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://prometheus-private:9090/-/ready"]}

networks:
  # Tenants reach the edge, and the edge reaches only the portal and the gateways.
  public: {}
  front: {internal: true}
  database: {internal: true}
  broker: {internal: true}
  limits: {internal: true}
  vault: {internal: true}
  monitoring: {internal: true}
  # The way out, to vLLM, the sign-in provider and mail. A vLLM on this host joins it and publishes no port.
  vllm: {}

volumes:
  postgres:
  vault:
  limits:
  prometheus:
  gateway-1:
  gateway-2:
  keys:
  authority-secrets:
  postgres-secrets:
  broker-secrets:
  limits-secrets:
  vault-secrets:
  unsealer-secrets:
  web-secrets:
  worker-secrets:
  beat-secrets:
  gateway-secrets:
  prometheus-secrets:
  edge-secrets:
