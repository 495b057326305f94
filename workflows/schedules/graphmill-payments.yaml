# Set the image, and the claim that holds the config's folder.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: graphmill-payments
spec:
  schedule: 30 2 * * *
  timeZone: Europe/Berlin
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 43200
      backoffLimit: 1
      template:
        metadata:
          labels:
            graphmill-client: 'true'
        spec:
          restartPolicy: Never
          containers:
          - name: retrain
            image: graphmill:latest
            command:
            - graphmill
            - retrain
            - /srv/payments/payments.yaml
            volumeMounts:
            - name: data
              mountPath: /srv/payments
          volumes:
          - name: data
            persistentVolumeClaim:
              claimName: graphmill
