# Kafka, Redis and workers:   docker compose up --scale worker=3
# With the console, too:      STREAM_NB_TOKEN=... docker compose --profile console up
# Commands on the host reach these servers with the default settings.
name: stream-nb

x-stream-nb: &stream-nb
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 60s
  depends_on:
    kafka: { condition: service_healthy }
    redis: { condition: service_healthy }

x-servers: &servers
  STREAM_NB_BROKERS: kafka:19092
  STREAM_NB_REDIS_URL: redis://redis:6379/0

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 20s
      retries: 12

  redis:
    image: redis:7.4.6-alpine
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --rdbcompression, "no", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      retries: 24

  worker:
    <<: *stream-nb
    restart: unless-stopped
    command: [worker]
    environment:
      <<: *servers
      STREAM_NB_METRICS_HOST: 0.0.0.0
      STREAM_NB_METRICS_PORT: 9100
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9100/readyz')"]
      interval: 10s
      start_period: 60s

  console:
    <<: *stream-nb
    profiles: [console]
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    environment:
      <<: *servers
      # From your environment; without it `serve` refuses to start. `${...:?}` would stop the other services too.
      STREAM_NB_TOKEN:

volumes:
  kafka:
  redis:
