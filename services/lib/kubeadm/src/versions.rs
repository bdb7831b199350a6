//! kubeadm's two configuration APIs. Documents are made as `v1beta4`, and taken back to `v1beta3`
//! for a kubeadm that is too old for that.

use serde_json::{Map, Value};

use crate::Error;

pub const OLDEST_MINOR: u64 = 22;
const FIRST_V1BETA4_MINOR: u64 = 31;

const ARGUMENT_LISTS: [&str; 5] = [
    "/apiServer/extraArgs",
    "/controllerManager/extraArgs",
    "/scheduler/extraArgs",
    "/etcd/local/extraArgs",
    "/nodeRegistration/kubeletExtraArgs",
];
const ONLY_IN_V1BETA4: [&str; 10] = [
    "/apiServer/extraEnvs",
    "/controllerManager/extraEnvs",
    "/scheduler/extraEnvs",
    "/etcd/local/extraEnvs",
    "/certificateValidityPeriod",
    "/nodeRegistration/imagePullSerial",
    "/timeouts/kubeletHealthCheck",
    "/timeouts/kubernetesAPICall",
    "/timeouts/etcdAPICall",
    "/timeouts/discovery",
];

pub fn parse_version(version: &str) -> Option<semver::Version> {
    semver::Version::parse(version.trim_start_matches('v')).ok()
}

/// Parses a Kubernetes version, and refuses one whose kubeadm cannot be configured.
pub fn check_version(version: &str) -> Result<semver::Version, Error> {
    match parse_version(version) {
        Some(parsed) if parsed.major == 1 && parsed.minor >= OLDEST_MINOR => Ok(parsed),
        _ => Err(Error::Version(version.into())),
    }
}

/// Gives the documents of one file the API version that the kubeadm of `version` reads.
pub fn convert(documents: &mut [Value], version: &str) -> Result<(), Error> {
    let is_old = check_version(version)?.minor < FIRST_V1BETA4_MINOR;
    let api_version = if is_old { "kubeadm.k8s.io/v1beta3" } else { "kubeadm.k8s.io/v1beta4" };
    documents.iter_mut().for_each(|document| document["apiVersion"] = api_version.into());
    if !is_old {
        return Ok(());
    }
    documents.iter_mut().try_for_each(to_v1beta3)?;
    let timeouts = documents.last_mut().and_then(|own| own.get_mut("timeouts")).map(Value::take);
    match (documents, timeouts) {
        ([cluster, _], Some(timeouts)) => {
            cluster["apiServer"]["timeoutForControlPlane"] =
                timeouts["controlPlaneComponentHealthCheck"].clone()
        }
        ([join], Some(timeouts)) => join["discovery"]["timeout"] = timeouts["tlsBootstrap"].clone(),
        _ => {}
    }
    Ok(())
}

fn to_v1beta3(document: &mut Value) -> Result<(), Error> {
    let field = |pointer: &str| pointer[1..].replace('/', ".");
    if let Some(pointer) = ONLY_IN_V1BETA4.iter().find(|it| document.pointer(it).is_some()) {
        return Err(Error::NeedsV1beta4(field(pointer)));
    }
    // They have had their effect already, on the certificate authorities.
    for pointer in ["/caCertificateValidityPeriod", "/encryptionAlgorithm"] {
        document.pointer_mut(pointer).map(Value::take);
    }
    for pointer in ARGUMENT_LISTS {
        let Some(list) = document.pointer_mut(pointer) else { continue };
        let mut map = Map::new();
        for argument in list.as_array().into_iter().flatten() {
            let name = argument["name"].as_str().unwrap_or_default();
            if map.insert(name.into(), argument["value"].clone()).is_some() {
                return Err(Error::NeedsV1beta4(format!("repeating {name} in {}", field(pointer))));
            }
        }
        *list = map.into();
    }
    Ok(())
}
