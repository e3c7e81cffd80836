# A cluster for the Dask operator: kubectl apply -f deploy/kubernetes.yaml
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: ppca-dask
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: scheduler
          # Built from deploy/Dockerfile. Change it to wherever you pushed that image.
          image: &image ppca-dask:local
          imagePullPolicy: IfNotPresent
          command: [dask, scheduler]
          args: [--host, 0.0.0.0, --port, "8786", --dashboard-address, "0.0.0.0:8787"]
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          # The operator looks these ports up by name.
          ports:
            - {name: tcp-comm, containerPort: 8786}
            - {name: http-dashboard, containerPort: 8787}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
            periodSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
    service:
      # Never a NodePort or LoadBalancer: whoever can reach the scheduler can run code on it.
      type: ClusterIP
      selector:
        dask.org/cluster-name: ppca-dask
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard}
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      securityContext: *pod-security
      containers:
        - name: worker
          image: *image
          imagePullPolicy: IfNotPresent
          # The operator sets DASK_WORKER_NAME and DASK_SCHEDULER_ADDRESS.
          command: [dask, worker]
          args: [--name, $(DASK_WORKER_NAME), --nthreads, "2", --memory-limit, 4GiB]
          securityContext: *container-security
          env:
            # Where glibc settles by itself. The threshold that Dask would set doubles the time of EM.
            - {name: MALLOC_MMAP_THRESHOLD_, value: "33554432"}
            - {name: MALLOC_TRIM_THRESHOLD_, value: "67108864"}
          envFrom:
            # Credentials for the object store, such as AWS_ACCESS_KEY_ID.
            - secretRef: {name: ppca-dask-storage, optional: true}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
