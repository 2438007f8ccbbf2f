# The workers of one category. It needs the image, the secret, the volume claims, KEDA and Prometheus:
# see docs/deployment.md. As it stands, a sandbox has Landlock alone, and needs REPRIEVE_SANDBOX__NETWORK
# set to true or false. namespaces.patch has what a pod must be allowed for the full sandbox.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reprieve-shell
spec:
  # There is no `replicas`, since the scaler sets it.
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: reprieve
      app.kubernetes.io/component: shell
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 100%
  template:
    metadata:
      labels: *labels
    spec:
      # Longer than drain, grace and redis_timeout together, with time to save workspaces.
      # Whatever removes nodes may have a shorter limit of its own.
      terminationGracePeriodSeconds: 3900
      # Commands run with the worker's rights.
      automountServiceAccountToken: false
      # A service called `reprieve` would otherwise add REPRIEVE_* variables, which are read as settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: worker
          image: reprieve:0.3.0
          command: [reprieve, worker, --category, shell]
          env:
            - name: REPRIEVE_WORKSPACE_ROOTS
              value: '["/workspace"]'
            # The claims are ReadWriteMany, which not every kind of mount shows.
            - name: REPRIEVE_SHARED_FOLDERS
              value: '["/workspace", "/var/lib/reprieve"]'
            # If a pod serves every category, this may be an emptyDir that is not in the shared folders.
            - name: REPRIEVE_WORKSPACES__FOLDER
              value: /var/lib/reprieve/work
            # Or s3://bucket/reprieve, which clients outside the cluster can reach too.
            - name: REPRIEVE_WORKSPACES__STORE
              value: /var/lib/reprieve/store
            # For each run. Keep what the runs hold together below the container's limit, at which the kernel
            # kills the worker and all its jobs, unless the kubelet has singleProcessOOMKill.
            - name: REPRIEVE_RESOURCES__MEMORY
              value: 2GB
          envFrom:
            - secretRef:
                name: reprieve-redis
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
          # A replaced pod loses the logs of long outputs, unless REPRIEVE_OUTPUT_FOLDER is on a volume too.
          volumeMounts:
            - {name: workspace, mountPath: /workspace}
            - {name: state, mountPath: /var/lib/reprieve}
          # A pod is not ready until this passes, so a rollout waits for the new worker.
          startupProbe:
            exec: &health
              command: [reprieve, health]
            periodSeconds: 5
            timeoutSeconds: 20
            failureThreshold: 36
            terminationGracePeriodSeconds: 30
          # A restart ends every job, so it comes well after lost_after. An outage of Redis does not fail it.
          livenessProbe:
            exec: *health
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 4
            # A frozen worker cannot drain, so its restart need not wait out the pod's grace period.
            terminationGracePeriodSeconds: 30
      volumes:
        - name: workspace
          persistentVolumeClaim:
            claimName: reprieve-workspace
        - name: state
          persistentVolumeClaim:
            claimName: reprieve-state
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: reprieve-shell
spec:
  scaleTargetRef:
    name: reprieve-shell
  minReplicaCount: 1
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus:9090
        query: max(reprieve:workers_wanted{category="shell"})
        threshold: "1"
        # While Redis or the exporter is away there is no figure, which must not be read as zero.
        ignoreNullValues: "false"
