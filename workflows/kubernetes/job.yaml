# Submits one run. First:  kubectl create configmap graphmill --from-file=job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: graphmill-run
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {graphmill-client: "true"}
    spec:
      restartPolicy: Never
      containers:
        - name: run
          image: graphmill:latest
          args: [graphmill, run, /config/job.yaml, "cluster.address=tcp://graphmill-scheduler:8786"]
          volumeMounts:
            - {name: config, mountPath: /config}
      volumes:
        - name: config
          configMap: {name: graphmill}
