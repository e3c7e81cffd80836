# A scheduler, workers and JupyterLab on one machine: docker compose -f deploy/compose.yaml up
name: ppca-dask

x-common: &common
  image: ppca-dask:local
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # The same path everywhere, since the workers open the store themselves.
  volumes: ["${PPCA_DATA:-data}:/data"]

x-after-scheduler: &after-scheduler
  scheduler:
    condition: service_healthy

services:
  scheduler:
    <<: *common
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    pull_policy: build
    command: dask scheduler --host 0.0.0.0 --port 8786 --dashboard-address 0.0.0.0:8787
    # The dashboard only. Whoever can reach port 8786 can run code on the cluster.
    ports: ["127.0.0.1:8787:8787"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import http.client as h; c = h.HTTPConnection('127.0.0.1:8787'); c.request('GET', '/health'); assert c.getresponse().status == 200
      interval: 3s
      start_period: 60s

  worker:
    <<: *common
    command: >-
      dask worker tcp://scheduler:8786
      --nthreads ${PPCA_THREADS:-2} --memory-limit ${PPCA_MEMORY:-4GB}
    depends_on: *after-scheduler
    environment:
      # Where glibc settles by itself. The threshold that Dask would set doubles the time of EM.
      MALLOC_MMAP_THRESHOLD_: "33554432"
      MALLOC_TRIM_THRESHOLD_: "67108864"
    deploy:
      replicas: ${PPCA_WORKERS:-2}
      resources:
        limits:
          memory: ${PPCA_MEMORY:-4GB}

  jupyter:
    <<: *common
    command: jupyter lab --ip 0.0.0.0 --port 8888 --no-browser
    depends_on: *after-scheduler
    ports: ["127.0.0.1:8888:8888"]
    environment:
      # So that a bare Client() finds the cluster.
      DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
      # When this is empty, Jupyter makes a random token and prints a link that holds it.
      JUPYTER_TOKEN: ${JUPYTER_TOKEN:-}

volumes:
  data:
