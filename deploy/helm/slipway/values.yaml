image:
  # `cargo xtask image` builds it under this name. Push it to where your nodes pull from.
  repository: localhost/slipway
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent

crds:
  # They are upgraded with the release, and stay when it is uninstalled.
  install: true

openstack:
  # Switch it off if another provider runs the OpenStack kinds.
  enabled: true

tls:
  # A Secret with tls.crt, tls.key and ca.crt, for `<daemon>.<namespace>.svc` of all four daemons.
  # Without one, the daemons issue their own certificates.
  secretName: ""

log:
  level: info
  format: json

traces:
  # An OTLP collector's gRPC URL, such as http://collector.tracing:4317.
  endpoint: ""

jaeger:
  # For trying things out: it keeps traces in memory, and asks nobody who they are.
  enabled: false
  image: jaegertracing/jaeger:2.14.0
  resources:
    requests: {cpu: 10m, memory: 128Mi}
    limits: {memory: 1Gi}

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: false
  alerts: false
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false
  # For all three, so that your Prometheus selects them.
  labels: {}

networkPolicy:
  # Lets in machine-reconciler's calls, slipctl's port-forwards, and the peers below.
  enabled: false
  grpcFrom: []
  metricsFrom: []

# "[::]" in an IPv6 cluster.
listenAddress: 0.0.0.0

# For the Pods of all daemons.
pod:
  labels: {}
  annotations: {}
  env: []
  imagePullSecrets: []
  priorityClassName: ""
  nodeSelector: {}
  affinity: {}
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
  # A daemon's replicas are spread over these, as far as that is possible.
  spreadOver: [kubernetes.io/hostname, topology.kubernetes.io/zone]
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}

lockService:
  replicas: 2
  # Takes the place of `replicas`. It needs the cluster's metrics API.
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 6, targetCPU: 500m}
  disruptionBudget: {enabled: true, maxUnavailable: 1}
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 512Mi}
  # Each key replaces that of `pod` above.
  pod: {}
  # Sections of the daemon's configuration: see docs/configuration.md.
  config: {}

leaderCoordinator:
  replicas: 2
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 6, targetCPU: 500m}
  disruptionBudget: {enabled: true, maxUnavailable: 1}
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 512Mi}
  pod: {}
  config: {}

etcdProxy:
  replicas: 2
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 6, targetCPU: 500m}
  disruptionBudget: {enabled: true, maxUnavailable: 1}
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 1Gi}
  pod: {}
  config: {}

machineReconciler:
  replicas: 2
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 6, targetCPU: 500m}
  disruptionBudget: {enabled: true, maxUnavailable: 1}
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 2Gi}
  pod: {}
  config: {}
