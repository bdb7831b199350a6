{{/* Each daemon's name, with its section of the values. */}}
{{- define "slipway.daemons" -}}
lock-service: lockService
leader-coordinator: leaderCoordinator
etcd-proxy: etcdProxy
machine-reconciler: machineReconciler
{{- end }}

{{/* Takes a component's name. */}}
{{- define "slipway.selector" -}}
app.kubernetes.io/name: slipway
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* The metadata of an object that is named after its component. Takes the root and that name. */}}
{{- define "slipway.metadata" -}}
{{- $root := first . -}}
name: {{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "slipway.selector" (last .) | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
{{- end }}

{{/* All daemons' ServiceAccounts, as the subjects of a binding. */}}
{{- define "slipway.subjects" -}}
{{- range $name, $_ := include "slipway.daemons" . | fromYaml }}
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}

{{- define "slipway.secret" -}}
{{ .Values.tls.secretName | default "slipway-authority" }}
{{- end }}

{{- define "slipway.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* A daemon's configuration file. Takes the root, its name and its values. */}}
{{- define "slipway.config" -}}
{{- $root := first . }}{{ $name := index . 1 }}{{ $values := $root.Values }}
{{- $namespace := $root.Release.Namespace }}
{{- $config := dict
  "grpc" (dict "listen" (printf "%s:7443" $values.listenAddress))
  "admin" (dict "listen" (printf "%s:7080" $values.listenAddress))
  "tls" (dict "namespace" $namespace "secret" (include "slipway.secret" $root))
  "log" (deepCopy $values.log) }}
{{- if not $values.tls.secretName }}
  {{- $_ := set $config.tls "issue_for" (printf "%s.%s.svc" $name $namespace) }}
{{- end }}
{{- if or $values.traces.endpoint $values.jaeger.enabled }}
  {{- $jaeger := printf "http://jaeger.%s.svc:4317" $namespace }}
  {{- $_ := set $config "traces" (dict "endpoint" ($values.traces.endpoint | default $jaeger)) }}
{{- end }}
{{- if eq $name "machine-reconciler" }}
  {{- $peers := dict "token" "/var/run/secrets/slipway.dev/token" }}
  {{- range list "lock-service" "leader-coordinator" "etcd-proxy" }}
    {{- $_ := set $peers (replace "-" "_" .) (printf "%s.%s.svc:7443" . $namespace) }}
  {{- end }}
  {{- $_ := set $config "peers" $peers }}
  {{- $_ := set $config "election" (dict "namespace" $namespace) }}
  {{- $_ := set $config "openstack" (deepCopy $values.openstack) }}
{{- end }}
{{- mustMergeOverwrite $config (deepCopy (last .).config) | toToml }}
{{- end }}
