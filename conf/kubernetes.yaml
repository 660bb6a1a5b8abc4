# Three equal nodes on a shared store. docs/containers.md has the steps: make the Secret `nextid`,
# run kubernetes-init.yaml once, and then fill in the store's id and your image here.
apiVersion: v1
kind: ConfigMap
metadata:
  name: nextid
data:
  nextid.toml: |
    [server]
    listen = ["0.0.0.0:6390"]
    http = "0.0.0.0:9390"
    # The default is one for each core of the host, since the pod has no CPU limit.
    threads = 2
    auto_create = []
    # Kubernetes takes a pod out of the Service at the same time as it sends SIGTERM, so the node
    # keeps serving until every proxy has heard. The sum of these two settings must be below
    # terminationGracePeriodSeconds.
    shutdown_delay = "10s"
    shutdown_timeout = "10s"

    # The URL comes from NEXTID_STORE.
    [store]
    # No node starts until this is the id that the init job printed.
    id = "PASTE-THE-ID"
    create = false
    # So that a node that dies with the database's primary needs nobody. See docs/failover-skips.md.
    #trust_failover = true
    #failover_skip = 1_000_000_000

    # These fit the memory limit below: see "Sizing" in docs/production.md.
    [limits]
    connections = 2000
    connection_buffer = "64 MiB"
    total_buffer = "128 MiB"

    [log]
    format = "json"

    [tags.order]

    [tags.message]
    kind = "snowflake"

    [users.admin]
    password_file = "admin.password"
    role = "admin"

    [users.app]
    password_file = "app.password"
    role = "issue"
    tags = ["order*", "message"]

    [users.prometheus]
    password_file = "prometheus.password"
    role = "monitor"
---
# No StatefulSet is needed: a node keeps no files, and the store assigns snowflake worker numbers.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nextid
spec:
  replicas: 3
  # An old node stops only once a new one is ready. So a rollout during an outage of the store
  # waits, and the old nodes keep issuing the IDs that they have reserved.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  minReadySeconds: 5
  selector:
    matchLabels:
      app.kubernetes.io/name: nextid
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nextid
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      # Spread the pods evenly over the eligible hosts, and over zones if possible. Each revision is
      # counted by itself, so that a rollout ends evenly too.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: ["pod-template-hash"]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: nextid
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: ["pod-template-hash"]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: nextid
      containers:
        - name: nextid
          image: registry.example.com/nextid:0.1.0
          args: ["serve", "--config", "/etc/nextid/nextid.toml"]
          env:
            - name: NEXTID_STORE
              valueFrom:
                secretKeyRef:
                  name: nextid
                  key: store.url
          ports:
            - name: resp
              containerPort: 6390
            - name: http
              containerPort: 9390
          # Only readiness depends on the store. A restart doesn't cure an outage, and would throw
          # away the reserved IDs that let the node serve through it.
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          # No CPU limit: a node that is throttled stalls all its clients.
          resources:
            requests:
              cpu: 500m
              memory: 256Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: ["ALL"]
          volumeMounts:
            - name: config
              mountPath: /etc/nextid
              readOnly: true
      volumes:
        # One directory has the config file and each key of the Secret, so relative paths find them.
        - name: config
          projected:
            # 0440, in decimal
            defaultMode: 288
            sources:
              - configMap:
                  name: nextid
              - secret:
                  name: nextid
---
apiVersion: v1
kind: Service
metadata:
  name: nextid
spec:
  selector:
    app.kubernetes.io/name: nextid
  ports:
    - name: resp
      port: 6390
      targetPort: resp
    - name: http
      port: 9390
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nextid
spec:
  maxUnavailable: 1
  # A pod that is not ready serves nobody, and must not hold up the draining of its host.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: nextid
