# Three brokers for development, without TLS or logins: docker compose -f deploy/compose.yml up --build --wait
#
# Each advertises the port that is published for it on the host's loopback, where clients dial it.
# The brokers reach each other by the routes instead.
name: millpond

x-broker: &broker
  build: ..
  restart: on-failure # A decommissioned broker exits 0, and stays down.
  stop_grace_period: 1m
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    test: [CMD, client, cluster, status, --check, --timeout, 3s]
    interval: 5s
    timeout: 5s
    start_period: 30s

x-cluster: &cluster
  MILLPOND_INSECURE: "true"
  MILLPOND_PEERS: 1=127.0.0.1:7420,2=127.0.0.1:7421,3=127.0.0.1:7422
  MILLPOND_ROUTE: 1=broker1:7420,2=broker2:7421,3=broker3:7422

services:
  broker1:
    <<: *broker
    environment:
      <<: *cluster
      MILLPOND_ID: "1"
      MILLPOND_LISTEN: 0.0.0.0:7420
      MILLPOND_KAFKA_LISTEN: 0.0.0.0:9092
      MILLPOND_HTTP_LISTEN: 0.0.0.0:8420
      MILLPOND_BROKERS: 127.0.0.1:7420 # for the health check
    ports: ["127.0.0.1:7420:7420", "127.0.0.1:9092:9092", "127.0.0.1:8420:8420"]
    volumes: ["data1:/data"]

  broker2:
    <<: *broker
    environment:
      <<: *cluster
      MILLPOND_ID: "2"
      MILLPOND_LISTEN: 0.0.0.0:7421
      MILLPOND_KAFKA_LISTEN: 0.0.0.0:9093
      MILLPOND_HTTP_LISTEN: 0.0.0.0:8421
      MILLPOND_BROKERS: 127.0.0.1:7421 # for the health check
    ports: ["127.0.0.1:7421:7421", "127.0.0.1:9093:9093", "127.0.0.1:8421:8421"]
    volumes: ["data2:/data"]

  broker3:
    <<: *broker
    environment:
      <<: *cluster
      MILLPOND_ID: "3"
      MILLPOND_LISTEN: 0.0.0.0:7422
      MILLPOND_KAFKA_LISTEN: 0.0.0.0:9094
      MILLPOND_HTTP_LISTEN: 0.0.0.0:8422
      MILLPOND_BROKERS: 127.0.0.1:7422 # for the health check
    ports: ["127.0.0.1:7422:7422", "127.0.0.1:9094:9094", "127.0.0.1:8422:8422"]
    volumes: ["data3:/data"]

volumes:
  data1:
  data2:
  data3:
