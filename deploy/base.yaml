# What Slipway needs in the management cluster beside its CRDs.
apiVersion: v1
kind: Namespace
metadata:
  name: slipway-system
---
# With its Lease in place, a first start does not have to wait one out.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: machine-reconciler
  namespace: slipway-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lock-service
  namespace: slipway-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: leader-coordinator
  namespace: slipway-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: etcd-proxy
  namespace: slipway-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: machine-reconciler
  namespace: slipway-system
---
# Every daemon has the API server authenticate and authorize its callers.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway:auth-delegator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
  - {kind: ServiceAccount, name: lock-service, namespace: slipway-system}
  - {kind: ServiceAccount, name: leader-coordinator, namespace: slipway-system}
  - {kind: ServiceAccount, name: etcd-proxy, namespace: slipway-system}
  - {kind: ServiceAccount, name: machine-reconciler, namespace: slipway-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slipway:authentication-reader
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, name: lock-service, namespace: slipway-system}
  - {kind: ServiceAccount, name: leader-coordinator, namespace: slipway-system}
  - {kind: ServiceAccount, name: etcd-proxy, namespace: slipway-system}
  - {kind: ServiceAccount, name: machine-reconciler, namespace: slipway-system}
---
# slipctl reads the daemons' addresses and their CA.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway:directory-reader
  namespace: slipway-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [slipway-endpoints]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slipway:directory-reader
  namespace: slipway-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "slipway:directory-reader"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway:lock-service
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway:lock-service
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "slipway:lock-service"}
subjects:
  - {kind: ServiceAccount, name: lock-service, namespace: slipway-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway:leader-coordinator
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway:leader-coordinator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "slipway:leader-coordinator"}
subjects:
  - {kind: ServiceAccount, name: leader-coordinator, namespace: slipway-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway:etcd-proxy
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway:etcd-proxy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "slipway:etcd-proxy"}
subjects:
  - {kind: ServiceAccount, name: etcd-proxy, namespace: slipway-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway:machine-reconciler
rules:
  - apiGroups: [cluster.x-k8s.io, addons.cluster.x-k8s.io, bootstrap.cluster.x-k8s.io, controlplane.cluster.x-k8s.io, infrastructure.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, patch]
  - apiGroups: [slipway.dev]
    resources: [initlocks]
    verbs: [get, update]
  - apiGroups: [slipway.dev]
    resources: [etcdmembers]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway:machine-reconciler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "slipway:machine-reconciler"}
subjects:
  - {kind: ServiceAccount, name: machine-reconciler, namespace: slipway-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway:candidate
  namespace: slipway-system
rules:
  - apiGroups: [slipway.dev]
    resources: [elections]
    resourceNames: [machine-reconciler]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slipway:candidate
  namespace: slipway-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "slipway:candidate"}
subjects:
  - {kind: ServiceAccount, name: machine-reconciler, namespace: slipway-system}
