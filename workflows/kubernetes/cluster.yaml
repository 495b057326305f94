# A cluster for the Dask operator. Its address is tcp://graphmill-scheduler:8786.
# Set the image, and put the AWS_* variables in the secret `graphmill`.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: graphmill
spec:
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: graphmill:latest
          args: [dask, scheduler, --no-dashboard]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: graphmill
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 4
    spec:
      containers:
        - name: worker
          image: graphmill:latest
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --no-dashboard]
          env:
            - {name: GRAPHMILL_CACHE, value: /cache}
          envFrom:
            - secretRef: {name: graphmill}
          resources:
            limits: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "1"}
          volumeMounts:
            - {name: cache, mountPath: /cache}
      volumes:
        - name: cache
          emptyDir: {}
