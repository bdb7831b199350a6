# For `promtool test rules`.
rule_files: [../../../../deploy/helm/slipway/files/alerts.yaml]
tests:
  - name: all is well, during a long rollout
    interval: 1m
    input_series:
      - {series: 'slipway_ready{daemon="lock-service"}', values: 1x20}
      - {series: 'slipway_ready{daemon="leader-coordinator"}', values: 1x20}
      - {series: 'slipway_ready{daemon="etcd-proxy"}', values: 1x20}
      - {series: 'slipway_ready{daemon="machine-reconciler"}', values: 1x20}
      - {series: 'slipway_ready{daemon="etcd-proxy",pod="starting"}', values: 0x20}
      - {series: 'slipway_shards{pod="a"}', values: 128x20}
      - {series: 'slipway_shards{pod="b"}', values: 128x20}
      - {series: 'slipway_longest_wait_seconds{kind="MachineDeployment",reason="WaitingForObject"}', values: 9000x20}
      - {series: 'slipway_longest_wait_seconds{kind="Machine",reason="Paused"}', values: 9000x20}
      - {series: 'slipway_longest_wait_seconds{kind="Machine",reason="WorkloadUnreachable"}', values: 90x20}
      - {series: 'slipway_grpc_call_seconds_count{method="m",code="Ok"}', values: 0+600x20}
      - {series: 'slipway_certificate_expiry_timestamp_seconds', values: 2000000x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
  - name: all is wrong
    interval: 1m
    input_series:
      - {series: 'slipway_ready{daemon="leader-coordinator"}', values: 1x20}
      - {series: 'slipway_ready{daemon="machine-reconciler"}', values: 1x20}
      - {series: 'slipway_ready{daemon="etcd-proxy"}', values: 0x20}
      - {series: 'slipway_shards', values: 128x20}
      - {series: 'slipway_longest_wait_seconds{kind="Machine",reason="DrainingNode"}', values: 2000x20}
      - {series: 'slipway_longest_wait_seconds{kind="Machine",reason="WorkloadUnreachable"}', values: 700x20}
      - {series: 'slipway_longest_wait_seconds{kind="KubeadmControlPlane",reason="WaitingForEtcd"}', values: 700x20}
      - {series: 'slipway_grpc_call_seconds_count{method="m",code="PermissionDenied"}', values: 0+6x20}
      - {series: 'slipway_certificate_expiry_timestamp_seconds', values: 90000x20}
    alert_rule_test:
      - alertname: SlipwayDaemonDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, daemon: etcd-proxy}
            exp_annotations: {summary: "No replica of etcd-proxy is ready."}
          - exp_labels: {severity: critical, daemon: lock-service}
            exp_annotations: {summary: "No replica of lock-service is ready."}
      - alertname: SlipwayShardsUnowned
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Some clusters have no reconciler."}
      - alertname: SlipwayClusterUnreachable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "A workload cluster has been out of sight for 10 minutes."}
      - alertname: SlipwayEtcdUnhealthy
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "A control plane has been waiting for its etcd for 10 minutes."}
      - alertname: SlipwayObjectStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, kind: Machine, reason: DrainingNode}
            exp_annotations: {summary: "A Machine has been held up by DrainingNode for 30 minutes."}
      - alertname: SlipwayCallsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, method: m, code: PermissionDenied}
            exp_annotations: {summary: "Calls of m keep ending in PermissionDenied."}
      - alertname: SlipwayCertificateExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A daemon's certificate ends within a week."}
