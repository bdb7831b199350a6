{{- /* They are templates, as Helm never upgrades what is in a chart's crds folder. */}}
{{- if .Values.crds.install }}
{{- range $path, $file := .Files.Glob "files/crds/*.json" }}
{{- if or $.Values.openstack.enabled (not (base $path | hasPrefix "openstack")) }}
{{- $crd := toString $file | fromJson }}
{{- $_ := merge $crd.metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
