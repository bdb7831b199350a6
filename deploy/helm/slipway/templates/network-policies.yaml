{{- if .Values.networkPolicy.enabled }}
{{- if and .Values.monitoring.serviceMonitor (not .Values.networkPolicy.metricsFrom) }}
{{- fail "networkPolicy.metricsFrom must name your Prometheus, which could not scrape otherwise" }}
{{- end }}
{{- $reconciler := dict "podSelector" (dict "matchLabels" (include "slipway.selector" "machine-reconciler" | fromYaml)) }}
{{- range $name, $_ := include "slipway.daemons" . | fromYaml }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "slipway.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "slipway.selector" $name | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc}]
      from: {{- prepend $.Values.networkPolicy.grpcFrom $reconciler | toYaml | nindent 8 }}
    {{- with $.Values.networkPolicy.metricsFrom }}
    - ports: [{port: admin}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
{{- if .Values.jaeger.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "slipway.metadata" (list $ "jaeger") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "slipway.selector" "jaeger" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: otlp}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: slipway}
{{- end }}
{{- end }}
