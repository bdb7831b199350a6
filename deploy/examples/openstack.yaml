# Three control-plane machines behind a load balancer, and one worker, on OpenStack.
# The credentials, the flavor and the image are those of the test bed's cloud.
apiVersion: v1
kind: Secret
metadata:
  name: demo-cloud-config
  labels:
    clusterctl.cluster.x-k8s.io/move: "true"
stringData:
  clouds.yaml: |
    clouds:
      demo:
        region_name: RegionOne
        auth:
          auth_url: http://keystone.test/v3
          username: demo
          password: test-cloud-password
          project_name: demo
          user_domain_name: Default
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: demo
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [10.244.0.0/16]
    services:
      cidrBlocks: [10.96.0.0/16]
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: OpenStackCluster
    name: demo
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: demo-control-plane
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OpenStackCluster
metadata:
  name: demo
spec:
  identityRef:
    name: demo-cloud-config
    cloudName: demo
  managedSubnets:
    - cidr: 10.6.0.0/24
  managedSecurityGroups:
    allowAllInClusterTraffic: true
  apiServer:
    managedLoadBalancer:
      enabled: true
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: demo-control-plane
spec:
  replicas: 3
  version: v1.34.3
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: OpenStackMachineTemplate
        name: demo-control-plane
  kubeadmConfigSpec:
    initConfiguration:
      nodeRegistration:
        name: "{{ local_hostname }}"
        kubeletExtraArgs:
          - name: provider-id
            value: "openstack:///{{ instance_id }}"
    joinConfiguration:
      nodeRegistration:
        name: "{{ local_hostname }}"
        kubeletExtraArgs:
          - name: provider-id
            value: "openstack:///{{ instance_id }}"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OpenStackMachineTemplate
metadata:
  name: demo-control-plane
spec:
  template:
    spec:
      flavor:
        filter:
          name: m1.medium
      image:
        filter:
          name: kubernetes
      rootVolume:
        sizeGiB: 20
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: demo-md-0
spec:
  clusterName: demo
  replicas: 1
  template:
    spec:
      clusterName: demo
      version: v1.34.3
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: demo-md-0
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: OpenStackMachineTemplate
        name: demo-md-0
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: demo-md-0
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ local_hostname }}"
          kubeletExtraArgs:
            - name: provider-id
              value: "openstack:///{{ instance_id }}"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OpenStackMachineTemplate
metadata:
  name: demo-md-0
spec:
  template:
    spec:
      flavor:
        filter:
          name: m1.medium
      image:
        filter:
          name: kubernetes
      rootVolume:
        sizeGiB: 20
