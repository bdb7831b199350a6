- apiGroups:
    - cluster.x-k8s.io
    - addons.cluster.x-k8s.io
    - bootstrap.cluster.x-k8s.io
    - controlplane.cluster.x-k8s.io
    - infrastructure.cluster.x-k8s.io
  resources: ["*"]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, list, watch]
# Where owner references are checked, giving an object an owner takes the right to delete it.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, patch, delete]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
- apiGroups: [slipway.dev]
  resources: [initlocks, etcdmembers]
  verbs: [get, update]
