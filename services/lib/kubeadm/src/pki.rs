//! Certificate authorities, and the certificates that they issue.

use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};
use k8s_openapi::api::core::v1::Secret;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, PKCS_RSA_SHA256,
    PublicKeyData, RsaKeySize,
};
use slipway_api::{
    kubeadm::{ClusterConfiguration, KeyAlgorithm},
    secret::{self, Purpose},
};

const DAY: Duration = Duration::from_secs(24 * 3600);
pub const YEAR: Duration = DAY.saturating_mul(365);
/// So that a host whose clock is behind ours accepts a new certificate.
const BACKDATE: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("unusable key or certificate")]
    Crypto(#[from] rcgen::Error),
    #[error("no certificate in PEM form")]
    NoCertificate,
    #[error("no private key in PEM form")]
    NoKey,
    #[error("the key is not the certificate's")]
    Mismatch,
    #[error("the key {0} is missing")]
    Missing(&'static str),
}

/// A private key and its public half, both in PEM. It is not `Debug`, to stay out of logs.
#[derive(Clone, PartialEq)]
pub struct KeyPair {
    /// A certificate; for the service-account key, a bare public key.
    pub certificate: String,
    pub key: String,
}

/// Whom a certificate is for.
pub struct Subject<'a> {
    pub name: &'a str,
    pub group: Option<&'a str>,
    /// The names and addresses under which it serves. A mere client has none.
    pub hosts: &'a [&'a str],
    pub valid_for: Duration,
}

impl KeyPair {
    /// One of a cluster's shared key pairs. With RSA, it takes from tens of milliseconds to
    /// seconds of CPU.
    pub fn generate(
        purpose: Purpose,
        settings: &ClusterConfiguration,
        now: SystemTime,
    ) -> Result<Self, Error> {
        let rsa = |size| rcgen::KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, size);
        let key = match settings.encryption_algorithm.unwrap_or_default() {
            KeyAlgorithm::EcdsaP256 => rcgen::KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256),
            KeyAlgorithm::EcdsaP384 => rcgen::KeyPair::generate_for(&PKCS_ECDSA_P384_SHA384),
            KeyAlgorithm::Rsa2048 => rsa(RsaKeySize::_2048),
            KeyAlgorithm::Rsa3072 => rsa(RsaKeySize::_3072),
            KeyAlgorithm::Rsa4096 => rsa(RsaKeySize::_4096),
        }?;
        if purpose == Purpose::Sa {
            return Ok(Self { certificate: key.public_key_pem(), key: key.serialize_pem() });
        }
        let days = settings.ca_certificate_validity_period_days;
        let valid_for = days.map_or(10 * YEAR, |days| DAY * days.unsigned_abs());
        Self::self_signed(&key, "kubernetes", valid_for, now)
    }

    /// An authority that is no cluster's, with an ECDSA key.
    pub fn authority(name: &str, valid_for: Duration, now: SystemTime) -> Result<Self, Error> {
        Self::self_signed(&rcgen::KeyPair::generate()?, name, valid_for, now)
    }

    fn self_signed(
        key: &rcgen::KeyPair,
        name: &str,
        valid_for: Duration,
        now: SystemTime,
    ) -> Result<Self, Error> {
        let mut params = Subject { name, group: None, hosts: &[], valid_for }.params(now)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages.extend([KeyUsagePurpose::KeyEncipherment, KeyUsagePurpose::KeyCertSign]);
        Ok(Self { certificate: params.self_signed(key)?.pem(), key: key.serialize_pem() })
    }

    pub fn from_secret(secret: &Secret) -> Result<Self, Error> {
        let text = |key| secret::text(secret, key).map(str::to_owned).ok_or(Error::Missing(key));
        Ok(Self { certificate: text(secret::CERTIFICATE)?, key: text(secret::KEY)? })
    }

    pub fn into_secret(self) -> Secret {
        secret::holding([(secret::CERTIFICATE, self.certificate), (secret::KEY, self.key)])
    }

    /// When the certificate ends. Of a chain, that is the first.
    pub fn expiry(&self) -> Result<SystemTime, Error> {
        let read = || {
            let block = pem::parse(&self.certificate).ok()?;
            let (_, certificate) = x509_parser::parse_x509_certificate(block.contents()).ok()?;
            Some(certificate.validity().not_after.to_datetime().into())
        };
        read().ok_or(Error::NoCertificate)
    }

    /// Fails unless the key can be read and belongs to the certificate, if there is one.
    pub fn check(&self) -> Result<(), Error> {
        self.signing_key().map(drop)
    }

    fn signing_key(&self) -> Result<rcgen::KeyPair, Error> {
        // `openssl ecparam -genkey` puts a block of parameters before the key.
        let blocks = pem::parse_many(&self.key).unwrap_or_default();
        let block = blocks.iter().find(|block| block.tag().ends_with("PRIVATE KEY"));
        let key = rcgen::KeyPair::from_pem(&pem::encode(block.ok_or(Error::NoKey)?))?;
        match public_keys(&self.certificate).first() {
            Some(public) if *public != key.subject_public_key_info() => Err(Error::Mismatch),
            _ => Ok(key),
        }
    }

    /// A certificate from this authority, for a new ECDSA key.
    pub fn issue(&self, subject: &Subject, now: SystemTime) -> Result<Self, Error> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, self.signing_key()?)?;
        let key = rcgen::KeyPair::generate()?;
        let mut params = subject.params(now)?;
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        if !subject.hosts.is_empty() {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        Ok(Self { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
    }
}

impl Subject<'_> {
    fn params(&self, now: SystemTime) -> Result<CertificateParams, Error> {
        let hosts: Vec<_> = self.hosts.iter().map(|&host| host.to_owned()).collect();
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name = DistinguishedName::new();
        if let Some(group) = self.group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        params.distinguished_name.push(DnType::CommonName, self.name);
        params.not_before = (now - BACKDATE).into();
        params.not_after = (now + self.valid_for).into();
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        Ok(params)
    }
}

/// The hashes by which `kubeadm join` recognizes the authorities in a PEM bundle.
pub fn pins(bundle: &str) -> Result<Vec<String>, Error> {
    let pin = |key: &Vec<u8>| format!("sha256:{}", hex::encode(digest(&SHA256, key)));
    let pins: Vec<_> = public_keys(bundle).iter().map(pin).collect();
    if pins.is_empty() { Err(Error::NoCertificate) } else { Ok(pins) }
}

/// The SubjectPublicKeyInfo of each certificate in a PEM bundle.
fn public_keys(bundle: &str) -> Vec<Vec<u8>> {
    let key = |block: &pem::Pem| {
        Some(x509_parser::parse_x509_certificate(block.contents()).ok()?.1.public_key().raw.into())
    };
    pem::parse_many(bundle).unwrap_or_default().iter().filter_map(key).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate(purpose: Purpose) -> KeyPair {
        KeyPair::generate(purpose, &Default::default(), SystemTime::now()).unwrap()
    }

    #[test]
    fn the_key_of_another_authority_is_refused() {
        let mixed = KeyPair { key: generate(Purpose::Ca).key, ..generate(Purpose::Ca) };
        assert!(matches!(mixed.check(), Err(Error::Mismatch)));
    }

    #[test]
    fn the_service_account_pair_holds_a_public_key_and_no_certificate() {
        let pair = generate(Purpose::Sa);
        assert_eq!(pem::parse(&pair.certificate).unwrap().tag(), "PUBLIC KEY");
        assert!(pins(&pair.certificate).is_err());
    }

    #[test]
    fn each_authority_in_a_bundle_is_pinned() {
        let [old, new] = [(); 2].map(|()| generate(Purpose::Ca));
        let both = pins(&format!("{}{}", old.certificate, new.certificate)).unwrap();
        assert_eq!(
            both,
            [pins(&old.certificate).unwrap(), pins(&new.certificate).unwrap()].concat()
        );
        assert_ne!(both[0], both[1]);
    }
}
