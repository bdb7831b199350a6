//! Bootstrap tokens, with which a machine joins its cluster.

use std::time::SystemTime;

use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use rand::seq::IndexedRandom;

const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";
const ID_LENGTH: usize = 6;
const SECRET_LENGTH: usize = 16;

/// `<id>.<secret>`. It is neither `Debug` nor `Display`, to stay out of logs.
pub struct Token {
    id: String,
    secret: String,
}

impl Token {
    pub fn random() -> Self {
        let mut rng = rand::rng();
        let mut text = |length| {
            (0..length).filter_map(|_| ALPHABET.choose(&mut rng)).map(|&c| char::from(c)).collect()
        };
        Self { id: text(ID_LENGTH), secret: text(SECRET_LENGTH) }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (id, secret) = text.split_once('.')?;
        let valid = |part: &str, length| {
            part.len() == length && part.bytes().all(|c| ALPHABET.contains(&c))
        };
        (valid(id, ID_LENGTH) && valid(secret, SECRET_LENGTH))
            .then(|| Self { id: id.into(), secret: secret.into() })
    }

    pub fn reveal(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }

    /// The Secret that makes a cluster accept the token until `expiry`.
    pub fn secret(&self, expiry: SystemTime) -> Secret {
        let data = [
            ("token-id", self.id.clone()),
            ("token-secret", self.secret.clone()),
            ("expiration", humantime::format_rfc3339_seconds(expiry).to_string()),
            ("usage-bootstrap-signing", "true".into()),
            ("usage-bootstrap-authentication", "true".into()),
            ("auth-extra-groups", "system:bootstrappers:kubeadm:default-node-token".into()),
            ("description", "Lets one machine join. Kept by Slipway until it has.".into()),
        ];
        Secret {
            metadata: ObjectMeta {
                namespace: Some("kube-system".into()),
                name: Some(format!("bootstrap-token-{}", self.id)),
                ..ObjectMeta::default()
            },
            type_: Some("bootstrap.kubernetes.io/token".into()),
            ..slipway_api::secret::holding(data)
        }
    }
}
