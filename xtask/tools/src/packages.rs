//! The pinned packages.

use crate::Package;

pub const KUBERNETES_VERSION: &str = "v1.34.3";

/// kube-apiserver, kube-controller-manager and kube-scheduler.
pub const KUBERNETES_SERVER: Package = Package {
    file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
    sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
};
/// kubeadm, kubelet and kube-proxy.
pub const KUBERNETES_NODE: Package = Package {
    file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
    sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
};
/// The minor version before, for clusters to be upgraded from.
pub const KUBERNETES_VERSION_1_33: &str = "v1.33.4";
pub const KUBERNETES_SERVER_1_33: Package = Package {
    file: "kubernetes-server-1.33.4-hc050d84_0.conda",
    sha256: "a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9",
};
pub const KUBERNETES_NODE_1_33: Package = Package {
    file: "kubernetes-node-1.33.4-hc050d84_0.conda",
    sha256: "9b18045f00f969cfd1691a7744bdd536e531c80b01178b73fadfc3fc181cb8aa",
};
/// The last release whose kubeadm reads nothing newer than v1beta3.
pub const KUBERNETES_NODE_1_30: Package = Package {
    file: "kubernetes-node-1.30.3-haa56f51_0.conda",
    sha256: "f68ae0e802d5db2bdbdb46b512a7b64fcf3eac339c10330ce77e48ec2581595e",
};
pub const KUBECTL: Package = Package {
    file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
    sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
};
/// etcd and etcdctl.
pub const ETCD: Package = Package {
    file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
};
pub const HELM: Package = Package {
    file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
    sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
};
pub const JAEGER: Package = Package {
    file: "jaeger-all-in-one-1.31.0-ha770c72_0.tar.bz2",
    sha256: "2023dd489e901052100a6ca47fd29d7f569db9493332460eb2e0ea6cd9ca95ac",
};
pub const COREDNS: Package = Package {
    file: "coredns-1.8.4-ha8f183a_0.tar.bz2",
    sha256: "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e",
};
pub const BUF: Package = Package {
    file: "buf-1.66.0-ha8f183a_0.conda",
    sha256: "7c6ee35d348ab57625507cb136b87a224730d93d9aa86d3387d29532a243418f",
};
pub const SHELLCHECK: Package = Package {
    file: "shellcheck-0.11.0-ha770c72_1.conda",
    sha256: "09335c4ce927c3c47ffbe4f13c18b21cc0bf7b661dba8f7caba699f9e9f26bf3",
};
/// Installs Python packages.
pub const UV: Package = Package {
    file: "uv-0.12.21-h841d291_0.conda",
    sha256: "89dae92f8e08497e363634fb3906c62a2b09c8831845ad724a1d1e7a13acfdde",
};
