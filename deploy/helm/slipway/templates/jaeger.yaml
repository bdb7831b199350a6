{{- if .Values.jaeger.enabled }}
{{- $metadata := include "slipway.metadata" (list $ "jaeger") }}
{{- $selector := include "slipway.selector" "jaeger" }}
apiVersion: v1
kind: Service
metadata: {{- $metadata | nindent 2 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: otlp, port: 4317}
    - {name: ui, port: 16686}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- $metadata | nindent 2 }}
spec:
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "securityContext" }}
      {{- with get $.Values.pod $field }}{{ dict $field . | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      containers:
        - name: jaeger
          image: {{ quote .Values.jaeger.image }}
          env:
            - {name: JAEGER_LISTEN_HOST, value: {{ quote .Values.listenAddress }}}
          ports:
            - {name: otlp, containerPort: 4317}
            - {name: ui, containerPort: 16686}
          readinessProbe:
            tcpSocket: {port: ui}
            periodSeconds: 2
          resources: {{- toYaml .Values.jaeger.resources | nindent 12 }}
          securityContext: {{- include "slipway.containerSecurity" $ | nindent 12 }}
{{- end }}
