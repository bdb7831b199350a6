# A KubeadmConfig's spec with each field that kubeadm's v1beta3 has too.
verbosity: 2
format: cloud-config
bootCommands: [echo early]
preKubeadmCommands: ["echo {{ ds.meta_data['hostname'] }} > /etc/name"]
postKubeadmCommands: [echo late]
files:
  - {path: /etc/plain, owner: "root:root", permissions: "0644", append: true, content: text}
  - {path: /etc/encoded, encoding: base64, content: dGV4dA==}
  - {path: /etc/version, contentFormat: Template, content: "{{ .controlPlane.version }}"}
  - {path: /etc/binary, contentFrom: {secret: {name: mine, key: binary}}}
ntp: {enabled: true, servers: [time.example.com]}
users:
  - name: operator
    gecos: "On call: nights"
    groups: docker, adm
    homeDir: /home/operator
    inactive: true
    lockPassword: false
    passwdFrom: {secret: {name: mine, key: hash}}
    primaryGroup: staff
    shell: /bin/bash
    sudo: ALL=(ALL) NOPASSWD:ALL
    sshAuthorizedKeys: [ssh-ed25519 AAAA operator@example.com]
diskSetup:
  partitions:
    - {device: /dev/sdb, layout: true, overwrite: false, tableType: gpt}
    - device: /dev/sdc
      diskLayout: [{percentage: 30}, {percentage: 70, partitionType: LinuxSwap}]
  filesystems:
    - device: /dev/sdb
      filesystem: ext4
      label: etcd
      partition: auto
      overwrite: true
      replaceFS: ntfs
      extraOpts: [-E, lazy_itable_init=1]
mounts:
  - [LABEL=etcd, /var/lib/etcd, ext4, defaults, "0", "2"]
clusterConfiguration:
  certificatesDir: /etc/pki/kubernetes
  imageRepository: images.example.com/kubernetes
  encryptionAlgorithm: ECDSA-P256
  caCertificateValidityPeriodDays: 900
  featureGates: {RootlessControlPlane: false}
  dns: {imageRepository: images.example.com/dns, imageTag: v1.11.1}
  apiServer:
    certSANs: [api.example.com]
    extraArgs: [{name: audit-log-maxage, value: "30"}]
    extraVolumes:
      - {name: audit, hostPath: /var/audit, mountPath: /audit, readOnly: false, pathType: Directory}
  controllerManager:
    extraArgs: [{name: cloud-provider, value: external}]
  scheduler:
    extraArgs: [{name: profiling, value: "false"}]
  etcd:
    local:
      dataDir: /var/lib/etcd/data
      imageTag: 3.5.21-0
      extraArgs: [{name: quota-backend-bytes, value: "8589934592"}]
      serverCertSANs: [etcd.example.com]
      peerCertSANs: [peer.example.com]
initConfiguration:
  bootstrapTokens:
    - token: abcdef.0123456789abcdef
      description: for people
      ttlSeconds: 600
      usages: [signing, authentication]
      groups: ["system:bootstrappers:people"]
  localAPIEndpoint: &endpoint {advertiseAddress: 192.0.2.1, bindPort: 6443}
  nodeRegistration: &registration
    name: "{{ local_hostname }}"
    criSocket: unix:///run/containerd/containerd.sock
    taints: [{key: example.com/new, effect: NoSchedule}]
    kubeletExtraArgs: [{name: provider-id, value: "openstack:///'{{ instance_id }}'"}]
    ignorePreflightErrors: [Swap]
    imagePullPolicy: Never
  patches: {directory: /etc/kubernetes/patches}
  skipPhases: [addon/kube-proxy]
  timeouts: &timeouts {controlPlaneComponentHealthCheckSeconds: 400, tlsBootstrapSeconds: 90}
joinConfiguration:
  caCertPath: /etc/pki/kubernetes/ca.crt
  controlPlane: {localAPIEndpoint: *endpoint}
  discovery:
    tlsBootstrapToken: ghijkl.0123456789abcdef
    bootstrapToken:
      token: abcdef.0123456789abcdef
      apiServerEndpoint: api.example.com:6443
      unsafeSkipCAVerification: true
  nodeRegistration: *registration
  patches: {directory: /etc/kubernetes/patches}
  skipPhases: [preflight]
  timeouts: *timeouts
