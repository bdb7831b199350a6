# The daemons fill in these three, so that rendering the chart gives the same each time.
#
# With its Lease in place, a first start does not have to wait one out.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {{- include "slipway.metadata" (list $ "machine-reconciler") | nindent 2 }}
---
# slipctl learns from this where the daemons are. They add the authority of their certificates.
apiVersion: v1
kind: ConfigMap
metadata:
  name: slipway-endpoints
  namespace: kube-public
data:
  namespace: {{ .Release.Namespace | quote }}
  {{- range $name, $_ := include "slipway.daemons" . | fromYaml }}
  {{ $name }}: {{ $name }}.{{ $.Release.Namespace }}.svc:7443
  {{- end }}
{{- if not .Values.tls.secretName }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "slipway.metadata" (list $ (include "slipway.secret" $)) | nindent 2 }}
{{- end }}
