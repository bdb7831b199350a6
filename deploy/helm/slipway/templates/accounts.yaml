{{- $namespace := quote .Release.Namespace }}
{{- $subjects := include "slipway.subjects" . | trim }}
{{- range $name, $_ := include "slipway.daemons" . | fromYaml }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "slipway.metadata" (list $ $name) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway:{{ $name }}
rules: {{- $.Files.Get (printf "files/rules/%s.yaml" $name) | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway:{{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "slipway:{{ $name }}"}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $namespace }}}
{{- end }}
---
# A provider outside Cluster API's own groups brings a ClusterRole with this label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway:providers
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {cluster.x-k8s.io/aggregate-to-manager: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway:providers
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "slipway:providers"}
subjects:
  - {kind: ServiceAccount, name: machine-reconciler, namespace: {{ $namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway:candidate
  namespace: {{ $namespace }}
rules:
  - apiGroups: [slipway.dev]
    resources: [elections]
    resourceNames: [machine-reconciler]
    verbs: [get, update]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slipway:candidate
  namespace: {{ $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "slipway:candidate"}
subjects:
  - {kind: ServiceAccount, name: machine-reconciler, namespace: {{ $namespace }}}
---
# Every daemon has the API server authenticate and authorize its callers.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway:auth-delegator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects: {{- $subjects | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slipway:authentication-reader
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: {{- $subjects | nindent 2 }}
---
# Every daemon reads or issues its certificate, and publishes the authority.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway:certificates
  namespace: {{ $namespace }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "slipway.secret" . | quote }}]
    verbs: [get{{ if not .Values.tls.secretName }}, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slipway:certificates
  namespace: {{ $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "slipway:certificates"}
subjects: {{- $subjects | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway:directory-writer
  namespace: kube-public
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [slipway-endpoints]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slipway:directory-writer
  namespace: kube-public
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "slipway:directory-writer"}
subjects: {{- $subjects | nindent 2 }}
---
# RBAC cannot say this. Other ConfigMaps decide whom the daemons and the API server trust.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: slipway-lock-service
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: by-lock-service
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:lock-service'
  validations:
    - expression: >-
        has(request.name) && (request.name.endsWith('-lock')
        || request.namespace == 'kube-public' && request.name == 'slipway-endpoints')
      message: lock-service writes only init locks
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: slipway-lock-service
spec:
  policyName: slipway-lock-service
  validationActions: [Deny]
