{{- /* They are templates, as Helm never upgrades what is in a chart's crds folder. */}}
{{- if .Values.crds.install }}
{{- /* Deleting one would delete its objects, and so their machines. */}}
{{- $keep := dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Prune=false,Delete=false"
  "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- range $path, $file := .Files.Glob "files/crds/*.json" }}
{{- if or $.Values.openstack.enabled (not (base $path | hasPrefix "openstack")) }}
{{- $crd := toString $file | fromJson }}
{{- $_ := merge $crd.metadata (dict "annotations" $keep) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
