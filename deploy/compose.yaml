# A scheduler, two workers and one job, over TLS, with no port published. From the repository's root:
#
#   deploy/tls.sh deploy/tls /etc/dask
#   export DKSELECT_DATA=/folder/holding/data.zarr DKSELECT_USER="$(id -u):$(id -g)"
#   docker compose -f deploy/compose.yaml build job
#   docker compose -f deploy/compose.yaml run --rm job select /data/data.zarr --out /data/run --scheduler tls://scheduler:8786
#   docker compose -f deploy/compose.yaml down
name: dkselect

x-common: &common
  image: dkselect:local
  pull_policy: never
  # Must be able to read the key and write the data folder.
  user: ${DKSELECT_USER:-1000:1000}
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [cluster]

x-mounts:
  - &tls {type: bind, source: ./tls, target: /etc/dask, read_only: true}
  - &data {type: bind, source: "${DKSELECT_DATA:-./data}", target: /data}
  # On disk and not a tmpfs: workers spill here, and the job parses a CSV into it.
  - &scratch {type: volume, target: /tmp}

services:
  scheduler:
    <<: *common
    entrypoint: [dask, scheduler]
    command: [--host, scheduler, --port, "8786", --protocol, tls, --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
    volumes: [*tls, *scratch]
    deploy:
      resources:
        limits: {cpus: "1", memory: 4G}

  worker:
    <<: *common
    entrypoint: [dask, worker]
    # Dask takes its threads and memory from the container's limits.
    command: ["tls://scheduler:8786", --interface, eth0, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    volumes: [*tls, *data, *scratch]
    depends_on: [scheduler]
    restart: on-failure
    deploy:
      replicas: 2
      resources:
        limits: {cpus: "2", memory: 4G}

  job:
    <<: *common
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [select, /data/data.zarr, --out, /data/run, --scheduler, "tls://scheduler:8786"]
    volumes: [*tls, *data, *scratch]
    depends_on: [scheduler, worker]
    deploy:
      resources:
        limits: {cpus: "1", memory: 2G}

networks:
  cluster:
    # No route out. Remove this line to reach an object store.
    internal: true
