{{- range $name, $key := include "slipway.daemons" . | fromYaml }}
{{- $daemon := get $.Values $key }}
{{- $pod := deepCopy $.Values.pod }}
{{- range $field, $value := $daemon.pod }}{{ $_ := set $pod $field $value }}{{ end }}
{{- $config := include "slipway.config" (list $ $name $daemon) }}
{{- $metadata := include "slipway.metadata" (list $ $name) }}
{{- $selector := include "slipway.selector" $name }}
---
# Headless, as callers spread their calls over the Pods themselves.
apiVersion: v1
kind: Service
metadata: {{- $metadata | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: grpc, port: 7443}
    - {name: admin, port: 7080}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- $metadata | nindent 2 }}
spec:
  {{- if not $daemon.autoscaling.enabled }}
  replicas: {{ $daemon.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- merge (fromYaml $selector) $pod.labels | toYaml | nindent 8 }}
      # Each Pod carries its configuration, so that a bad one reaches no Pod of the last release.
      annotations: {{- merge (dict "slipway.dev/config" $config) $pod.annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "affinity" "tolerations" "securityContext" }}
      {{- with get $pod $field }}{{ dict $field . | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      {{- with $pod.spreadOver }}
      topologySpreadConstraints:
        {{- range . }}
        - topologyKey: {{ quote . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: {{ $name }}
          image: {{ printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [/bin/{{ $name }}, --config, /etc/slipway/config.toml]
          {{- with $pod.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 7443}
            - {name: admin, containerPort: 7080}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          # A daemon's last line says why it has exited.
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml $daemon.resources | nindent 12 }}
          securityContext: {{- include "slipway.containerSecurity" $ | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/slipway, readOnly: true}
            {{- if eq $name "machine-reconciler" }}
            - {name: token, mountPath: /var/run/secrets/slipway.dev, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: config.toml
                fieldRef: {fieldPath: "metadata.annotations['slipway.dev/config']"}
        {{- if eq $name "machine-reconciler" }}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: slipway.dev}
        {{- end }}
{{- if $daemon.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- $metadata | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $daemon.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
{{- if $daemon.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- $metadata | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ $daemon.autoscaling.minReplicas }}
  maxReplicas: {{ $daemon.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: {{ quote $daemon.autoscaling.targetCPU }}}
{{- end }}
{{- end }}
