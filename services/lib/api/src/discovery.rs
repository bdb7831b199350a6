//! How a joining host finds and trusts its cluster.

use std::collections::BTreeMap;

use macro_rules_attribute::apply;

use crate::model;

#[apply(model)]
pub struct Discovery {
    /// Discovery with a shared token and a pinned CA.
    pub bootstrap_token: Option<TokenDiscovery>,
    /// The token with which the kubelet asks for its certificate, if another one.
    pub tls_bootstrap_token: Option<String>,
    /// Discovery with a kubeconfig. No token is made then.
    pub file: Option<FileDiscovery>,
}

#[apply(model)]
pub struct TokenDiscovery {
    /// The bootstrap token.
    pub token: Option<String>,
    /// The API server to ask, as `host:port`.
    pub api_server_endpoint: Option<String>,
    /// Hashes of the CA's public keys, each as `sha256:<hex>`.
    pub ca_cert_hashes: Vec<String>,
    /// Trusts whichever CA answers.
    #[serde(rename = "unsafeSkipCAVerification")]
    pub unsafe_skip_ca_verification: Option<bool>,
}

#[apply(model)]
pub struct FileDiscovery {
    /// A path on the host, or an HTTPS URL.
    pub kube_config_path: String,
    /// A kubeconfig to write to that path.
    pub kube_config: Option<Kubeconfig>,
}

#[apply(model)]
pub struct Kubeconfig {
    /// The API server. Its address and CA are the Cluster's unless they are set.
    pub cluster: Option<Server>,
    /// How the host gets its credentials.
    pub user: Credentials,
}

#[apply(model)]
pub struct Server {
    /// The API server's URL.
    pub server: Option<String>,
    /// The name to expect in its certificate.
    pub tls_server_name: Option<String>,
    /// Trusts any certificate.
    #[serde(rename = "insecureSkipTLSVerify")]
    pub insecure_skip_tls_verify: Option<bool>,
    /// The CA in PEM, in base64.
    #[schemars(extend("format" = "byte"))]
    pub certificate_authority_data: Option<String>,
    /// A proxy to go through.
    #[serde(rename = "proxyURL")]
    pub proxy_url: Option<String>,
}

#[apply(model)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.exec) != has(self.authProvider)",
    "message": "exactly one of exec and authProvider must be set",
}]))]
pub struct Credentials {
    /// A plugin that is built into the client.
    pub auth_provider: Option<AuthProvider>,
    /// A command on the host that prints credentials.
    pub exec: Option<Exec>,
}

#[apply(model)]
pub struct AuthProvider {
    /// The plugin's name.
    pub name: String,
    /// Its settings.
    pub config: BTreeMap<String, String>,
}

#[apply(model)]
pub struct Exec {
    /// The program.
    pub command: String,
    /// Its arguments.
    pub args: Vec<String>,
    /// More environment variables.
    pub env: Vec<Variable>,
    /// The version of ExecCredential. The default is client.authentication.k8s.io/v1.
    pub api_version: Option<String>,
    /// Tells the command about the cluster, in KUBERNETES_EXEC_INFO.
    pub provide_cluster_info: Option<bool>,
}

#[apply(model)]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// Its value.
    pub value: String,
}
