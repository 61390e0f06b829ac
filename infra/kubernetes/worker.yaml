apiVersion: apps/v1
kind: Deployment
metadata:
  name: sqlstamp-worker
spec:
  # No `replicas`: autoscaling.yaml owns the number.
  selector:
    matchLabels: { app.kubernetes.io/name: sqlstamp, app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: sqlstamp, app.kubernetes.io/component: worker }
    spec:
      # Longer than --grace, so that a worker has time to cancel its queries and requeue its runs.
      terminationGracePeriodSeconds: 630
      containers:
        - name: sqlstamp
          # The autoscaler does not see runs in progress, so it removes busy workers too. Let them finish.
          args: [worker, --listen, "0.0.0.0:8080", --concurrency, "8", --grace, 10m]
          envFrom:
            - secretRef: { name: sqlstamp-broker }
            - secretRef: { name: sqlstamp-worker }
