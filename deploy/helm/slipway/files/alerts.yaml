# docs/operating.md has a runbook under each alert's name.
groups:
  - name: slipway
    rules:
      - alert: SlipwayDaemonDown
        expr: |
          sum by (daemon) (slipway_ready) == 0
          or absent(slipway_ready{daemon="lock-service"})
          or absent(slipway_ready{daemon="leader-coordinator"})
          or absent(slipway_ready{daemon="etcd-proxy"})
          or absent(slipway_ready{daemon="machine-reconciler"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.daemon }} is ready.
      - alert: SlipwayShardsUnowned
        expr: sum(slipway_shards) < 256
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Some clusters have no reconciler.
      - alert: SlipwayClusterUnreachable
        expr: max(slipway_longest_wait_seconds{reason="WorkloadUnreachable"}) > 600
        labels: {severity: critical}
        annotations:
          summary: A workload cluster has been out of sight for 10 minutes.
      - alert: SlipwayEtcdUnhealthy
        expr: max(slipway_longest_wait_seconds{reason=~"WaitingForEtcd|UnsafeToRemove"}) > 600
        labels: {severity: critical}
        annotations:
          summary: A control plane has been waiting for its etcd for 10 minutes.
      - alert: SlipwayObjectStuck
        # A group may rightly wait for hours, while its Machines take their turns.
        expr: |
          max by (kind, reason) (
            slipway_longest_wait_seconds{reason!~"Paused|RollingOut"}
            unless slipway_longest_wait_seconds{
              kind=~"Cluster|MachineDeployment|MachineSet", reason=~"WaitingFor(Object|Replicas|Workers|Deletion)"
            }
          ) > 1800
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.kind }} has been held up by {{ $labels.reason }} for 30 minutes.
      - alert: SlipwayCallsRefused
        expr: |
          sum by (method, code) (
            rate(slipway_grpc_call_seconds_count{code=~"Unauthenticated|PermissionDenied|ResourceExhausted"}[5m])
          ) > 0.02
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls of {{ $labels.method }} keep ending in {{ $labels.code }}.
      - alert: SlipwayCertificateExpiring
        expr: min(slipway_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A daemon's certificate ends within a week.
