//! The files that a host is given beside kubeadm's configuration.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use slipway_api::{
    host::{ContentFormat, Encoding, File},
    secret::{CERTIFICATE, KEY, Purpose},
};

use crate::{Bootstrap, Error, kubeconfig, pki::KeyPair, template};

pub fn root_file(path: &str, permissions: &str, content: &str) -> Value {
    json!({"path": path, "owner": "root:root", "permissions": permissions, "content": content})
}

impl Bootstrap<'_> {
    /// The keys that control-plane machines share.
    pub(crate) fn key_files(&self) -> Result<Vec<Value>, Error> {
        let mut files = Vec::new();
        for purpose in self.spec.shared_keys() {
            let (secret, (public_path, key_path)) = (self.own(purpose), self.key_paths(purpose));
            let certificate = self.text(&secret, CERTIFICATE)?;
            files.push(root_file(&public_path, "0640", certificate));
            if let Some(path) = key_path {
                let key = self.text(&secret, KEY)?;
                files.push(root_file(&path, "0600", key));
                let pair = KeyPair { certificate: certificate.into(), key: key.into() };
                pair.check().map_err(|source| Error::KeyPair { secret, source })?;
            }
        }
        Ok(files)
    }

    /// The key of an external etcd's CA stays with its owner, even if the Secret has it.
    fn key_paths(&self, purpose: Purpose) -> (String, Option<String>) {
        let (stem, public) = match (purpose, self.spec.external_etcd()) {
            (Purpose::Etcd, Some(etcd)) => return (etcd.ca_file.clone(), None),
            (Purpose::ApiserverEtcdClient, Some(etcd)) => {
                return (etcd.cert_file.clone(), Some(etcd.key_file.clone()));
            }
            (Purpose::Etcd, None) => ("etcd/ca", "crt"),
            (Purpose::Proxy, _) => ("front-proxy-ca", "crt"),
            (Purpose::Sa, _) => ("sa", "pub"),
            _ => ("ca", "crt"),
        };
        let configuration = self.spec.cluster_configuration.as_ref();
        let folder = configuration.and_then(|it| it.certificates_dir.as_deref());
        let folder = folder.unwrap_or("/etc/kubernetes/pki");
        (format!("{folder}/{stem}.{public}"), Some(format!("{folder}/{stem}.key")))
    }

    pub(crate) fn users_file(&self, file: &File) -> Result<Value, Error> {
        let bytes = match &file.content_from {
            Some(source) => self.entry(&source.secret.name, &source.secret.key)?,
            None => file.content.as_deref().unwrap_or_default().as_bytes(),
        };
        let problem = |problem| Error::Template { path: file.path.clone(), problem };
        let (content, encoding) = match (str::from_utf8(bytes), file.content_format) {
            (Ok(text), Some(ContentFormat::Template)) => {
                (template::file(text, self.control_plane_version).map_err(problem)?, file.encoding)
            }
            (Err(_), Some(ContentFormat::Template)) => return Err(problem("is not text".into())),
            (Ok(text), _) => (text.into(), file.encoding),
            (Err(_), _) => {
                let is_packed =
                    matches!(file.encoding, Some(Encoding::Gzip | Encoding::GzipBase64));
                let encoding = if is_packed { Encoding::GzipBase64 } else { Encoding::Base64 };
                (BASE64_STANDARD.encode(bytes), Some(encoding))
            }
        };
        let File { path, owner, permissions, append, .. } = file;
        Ok(json!({
            "path": path,
            "owner": owner,
            "permissions": permissions,
            "encoding": encoding,
            "append": append,
            "content": content,
        }))
    }

    pub(crate) fn discovery_file(&self) -> Result<Option<Value>, Error> {
        let file = self.spec.discovery().and_then(|discovery| discovery.file.as_ref());
        let Some((file, given)) = file.and_then(|it| Some((it, it.kube_config.as_ref()?))) else {
            return Ok(None);
        };
        let ca = self.text(&self.own(Purpose::Ca), CERTIFICATE)?;
        let endpoint = self.cluster.endpoint().unwrap_or_default();
        let content = kubeconfig::for_discovery(given, &endpoint, ca);
        Ok(Some(root_file(&file.kube_config_path, "0640", &content)))
    }

    fn own(&self, purpose: Purpose) -> String {
        purpose.name(self.cluster.metadata.name.as_deref().unwrap_or_default())
    }
}
