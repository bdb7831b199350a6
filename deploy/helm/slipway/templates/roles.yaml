{{- $namespace := quote .Release.Namespace }}
{{- define "slipway.viewing" -}}
- apiGroups: [cluster.x-k8s.io, addons.cluster.x-k8s.io, controlplane.cluster.x-k8s.io, infrastructure.cluster.x-k8s.io]
  resources: ["*"]
  verbs: [get, list, watch]
# A KubeadmConfig holds a join token, with which anyone could add a Node.
- apiGroups: [bootstrap.cluster.x-k8s.io]
  resources: [kubeadmconfigtemplates]
  verbs: [get, list, watch]
- apiGroups: ["", events.k8s.io]
  resources: [events]
  verbs: [get, list, watch]
- apiGroups: [slipway.dev]
  resources: [initlocks, elections, etcdmembers]
  verbs: [get, list]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway:viewer
rules: {{- include "slipway.viewing" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway:operator
rules: {{- include "slipway.viewing" . | nindent 2 }}
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [delete]
  - apiGroups: [cluster.x-k8s.io, controlplane.cluster.x-k8s.io]
    resources: [machinedeployments/scale, kubeadmcontrolplanes/scale]
    verbs: [patch, update]
  - apiGroups: [slipway.dev]
    resources: [etcdmembers]
    verbs: [update]
  - apiGroups: [slipway.dev]
    resources: [initlocks]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway:etcd-data
rules:
  - apiGroups: [slipway.dev]
    resources: [etcdmembers]
    verbs: [get]
  - apiGroups: [slipway.dev]
    resources: [etcddata]
    verbs: [get, create]
---
# slipctl's way to the daemons. It is no part of the roles above, which would give it for all Pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway:caller
  namespace: {{ $namespace }}
rules:
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
---
# Anyone who is logged in may learn where the daemons are, and whether they are ready.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway:directory-reader
  namespace: kube-public
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [slipway-endpoints]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway:directory-reader
  namespace: {{ $namespace }}
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
{{- range list "kube-public" $namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slipway:directory-reader
  namespace: {{ . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "slipway:directory-reader"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- end }}
