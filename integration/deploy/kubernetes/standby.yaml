# A leader, a standby and workers, on one PostgreSQL ledger and one bucket. See docs/standby.md.
#
# Bring the image, the database, the bucket, a default storage class, and these secrets:
#   tieout          TIEOUT_LEDGER (postgres://...), SHOP_URL, ALERT_URL, JOB_TOKEN, METRICS_TOKEN, ONCALL_TOKEN
#   tieout-workers  TIEOUT_WORKER_TOKEN
#   tieout-aws      AWS_REGION, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY; or give the ServiceAccount an identity
#   tieout-tls      tls.crt and tls.key for the names `tieout`, `tieout-0.tieout-pods` and `tieout-1.tieout-pods`, and ca.crt
#
# A client that takes one address, such as a browser or an Ingress, uses the Service `tieout`, which reaches only the leader.
# One that takes several can go straight to grpc+tls://tieout-0.tieout-pods:7470,grpc+tls://tieout-1.tieout-pods:7470.
# Prometheus scrapes each pod of `tieout-pods`.
#
# To do without workers, leave out the last part of this file, and the two TIEOUT_WORKER variables of the StatefulSet.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tieout
data:
  tieout.yaml: |
    access:
      tokens:
        job: { token: "${JOB_TOKEN}", role: ingest }
        prometheus: { token: "${METRICS_TOKEN}", role: investigator }
        oncall: { token: "${ONCALL_TOKEN}", role: admin }
      tls: { certificate: tls.crt, key: tls.key }
    alerts:
      webhook: "${ALERT_URL}"
      # Each alert links here. Give the address at which people's browsers reach port 7471 of the Service `tieout`.
      external_url: https://tieout:7471
    connections:
      shop: { type: postgres, url: "${SHOP_URL}" }
      lake: { type: paimon, warehouse: s3://lake/warehouse }
    checks:
      payments:
        owner: payments-oncall
        window: 5m
        deadline: 2m
        key: [order_id]
        compare: [amount, status]
        totals: [amount]
        dimensions: [channel]
        mask: [phone]
        source: { connection: shop, table: orders, time: paid_at, version: updated_at }
        target: { connection: lake, table: dwd.orders, time: paid_at, version: updated_at,
                  partition: "dt = '{window_start:%Y-%m-%d}'" }
---
# Only to carry a cloud identity, which the workers need too. tieout never calls the Kubernetes API.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tieout
automountServiceAccountToken: false
---
# Gives each pod its name, from the moment that it starts.
apiVersion: v1
kind: Service
metadata:
  name: tieout-pods
spec:
  clusterIP: None
  selector: { app: tieout, component: serve }
  publishNotReadyAddresses: true
  ports:
    - { name: flight, port: 7470, targetPort: flight }
    - { name: https, port: 7471, targetPort: https }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tieout
spec:
  # The proxy's configuration names each replica.
  replicas: 2
  serviceName: tieout-pods
  # So that a pod that cannot start does not keep the other from being made. An update still takes one at a time.
  podManagementPolicy: Parallel
  # A new pod must stay up for this long before an update stops the other.
  minReadySeconds: 30
  selector:
    matchLabels: { app: tieout, component: serve }
  template:
    metadata:
      labels: { app: tieout, component: serve }
    spec:
      serviceAccountName: tieout
      # Or Kubernetes would add TIEOUT_ variables of its own.
      enableServiceLinks: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app: tieout, component: serve }
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        # The image's own command. SIGTERM hands the lease over, so there is no preStop hook to delay it.
        - name: tieout
          image: tieout:0.2.0
          ports:
            - { name: flight, containerPort: 7470 }
            - { name: https, containerPort: 7471 }
          env:
            - { name: TIEOUT_STORAGE, value: s3://tieout/production }
            - { name: TIEOUT_WORKERS, value: tieout-workers:7472 }
            - name: TIEOUT_WORKER_TOKEN
              valueFrom:
                secretKeyRef: { name: tieout-workers, key: TIEOUT_WORKER_TOKEN }
          envFrom:
            - secretRef: { name: tieout }
            - secretRef: { name: tieout-aws, optional: true }
          # tieout keeps its runs and queries to half of the limit.
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          # No probe asks /-/ready, which a standby never passes. An update would wait for ever for the first pod that it
          # replaced, and the budget would never let the leader's node be drained.
          startupProbe:
            httpGet: { scheme: HTTPS, port: https, path: /-/healthy }
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /-/healthy }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /-/healthy }
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            # With no subPath, so that an edit of the ConfigMap reaches the running service.
            - { name: config, mountPath: /etc/tieout, readOnly: true }
            - { name: data, mountPath: /var/lib/tieout }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          projected:
            sources:
              - configMap: { name: tieout }
              - secret: { name: tieout-tls }
        # All that it holds can be rebuilt, so it ends with the pod, and ties the next one to no zone. It is not an
        # emptyDir, since tieout sizes its spill by the disk that it sees, which would be the node's.
        - name: data
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests: { storage: 50Gi }
        - { name: tmp, emptyDir: {} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tieout
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: tieout, component: serve }
---
# The way to the leader. Both pods are ready, so a Service cannot choose between them, and a proxy does it by /-/ready.
apiVersion: v1
kind: Service
metadata:
  name: tieout
spec:
  selector: { app: tieout, component: proxy }
  ports:
    - { name: flight, port: 7470, targetPort: flight }
    - { name: https, port: 7471, targetPort: https }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tieout-proxy
data:
  haproxy.cfg: |
    global
      maxconn 4096
      log stdout format raw local0 notice

    resolvers cluster
      parse-resolv-conf

    defaults
      # TLS passes through, so the proxy holds no key and sees no token.
      mode tcp
      log global
      timeout connect 2s
      # The gate can wait for a day.
      timeout client 25h
      timeout server 25h
      timeout check 2s
      option httpchk GET /-/ready
      default-server check port 7471 inter 1s fall 3 rise 1 resolvers cluster init-addr none
      default-server check-ssl verify required ca-file /etc/tieout/ca.crt verifyhost tieout
      # A client would otherwise stay connected to a pod that no longer leads.
      default-server on-marked-down shutdown-sessions

    # HAProxy needs whole names. Change cluster.local if your cluster has another domain.
    listen flight
      bind :7470
      server tieout-0 "tieout-0.tieout-pods.${NAMESPACE}.svc.cluster.local:7470"
      server tieout-1 "tieout-1.tieout-pods.${NAMESPACE}.svc.cluster.local:7470"

    listen https
      bind :7471
      server tieout-0 "tieout-0.tieout-pods.${NAMESPACE}.svc.cluster.local:7471"
      server tieout-1 "tieout-1.tieout-pods.${NAMESPACE}.svc.cluster.local:7471"

    frontend health
      mode http
      bind :8404
      monitor-uri /healthy
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tieout-proxy
spec:
  replicas: 2
  selector:
    matchLabels: { app: tieout, component: proxy }
  template:
    metadata:
      labels: { app: tieout, component: proxy }
    spec:
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: tieout, component: proxy }
      # The user of HAProxy's image.
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        runAsGroup: 99
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: haproxy
          image: haproxy:3.2
          ports:
            - { name: flight, containerPort: 7470 }
            - { name: https, containerPort: 7471 }
            - { name: health, containerPort: 8404 }
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 256Mi }
          # Until its first checks, HAProxy takes both pods for leaders.
          readinessProbe:
            httpGet: { port: health, path: /healthy }
            initialDelaySeconds: 10
          livenessProbe:
            httpGet: { port: health, path: /healthy }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /usr/local/etc/haproxy, readOnly: true }
            - { name: authority, mountPath: /etc/tieout, readOnly: true }
      volumes:
        - { name: config, configMap: { name: tieout-proxy } }
        - name: authority
          secret: { secretName: tieout-tls, items: [{ key: ca.crt, path: ca.crt }] }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tieout-proxy
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: tieout, component: proxy }
---
# The workers. With no address of its own, this name stands for every worker that is ready.
apiVersion: v1
kind: Service
metadata:
  name: tieout-workers
spec:
  clusterIP: None
  selector: { app: tieout, component: worker }
  ports:
    - { name: worker, port: 7472, targetPort: worker }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tieout-workers
spec:
  replicas: 3
  selector:
    matchLabels: { app: tieout, component: worker }
  template:
    metadata:
      labels: { app: tieout, component: worker }
    spec:
      serviceAccountName: tieout
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          # Always the StatefulSet's image.
          image: tieout:0.2.0
          args: [worker, --listen, "0.0.0.0:7472", --memory-limit, 2GiB, --spill, /var/lib/tieout]
          ports:
            - { name: worker, containerPort: 7472 }
          env:
            - name: TIEOUT_WORKER_TOKEN
              valueFrom:
                secretKeyRef: { name: tieout-workers, key: TIEOUT_WORKER_TOKEN }
          envFrom:
            - secretRef: { name: tieout-aws, optional: true }
          # Twice --memory-limit.
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { memory: 4Gi }
          readinessProbe:
            grpc: { port: 7472 }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            grpc: { port: 7472 }
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: spill, mountPath: /var/lib/tieout }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: spill
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests: { storage: 50Gi }
        - { name: tmp, emptyDir: {} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tieout-workers
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: tieout, component: worker }
---
# Only the leader and the other workers call a worker.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tieout-workers
spec:
  podSelector:
    matchLabels: { app: tieout, component: worker }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: tieout, component: serve }
        - podSelector:
            matchLabels: { app: tieout, component: worker }
      ports:
        - { port: 7472 }
