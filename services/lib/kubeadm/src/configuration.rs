//! The configuration files that kubeadm reads.

use k8s_openapi::api::core::v1::Taint;
use serde_json::{Value, json};
use slipway_api::{
    kubeadm::{ApiEndpoint, ClusterConfiguration, JoinControlPlane},
    machine::with_v,
    names::UNINITIALIZED_TAINT,
};

use crate::{Bootstrap, Error, versions, yaml};

impl Bootstrap<'_> {
    pub(crate) fn init_configuration(&self) -> Result<String, Error> {
        let mut cluster = self.spec.cluster_configuration.clone().unwrap_or_default();
        cluster.control_plane_endpoint = cluster.control_plane_endpoint.or(self.cluster.endpoint());
        let network = self.cluster.spec.cluster_network.clone().unwrap_or_default();
        let mut cluster = json!(cluster);
        cluster["clusterName"] = json!(self.cluster.metadata.name);
        cluster["kubernetesVersion"] = json!(self.machine.spec.version.as_deref().map(with_v));
        cluster["networking"] = json!({
            "dnsDomain": network.service_domain,
            "podSubnet": network.pods.map(|ranges| ranges.cidr_blocks.join(",")),
            "serviceSubnet": network.services.map(|ranges| ranges.cidr_blocks.join(",")),
        });

        let mut init = self.spec.init_configuration.clone().unwrap_or_default();
        self.bind_port(&mut init.local_api_endpoint);
        self.file([("ClusterConfiguration", cluster), ("InitConfiguration", json!(init))])
    }

    pub(crate) fn join_configuration(&self) -> Result<String, Error> {
        let mut join = self.spec.join_configuration.clone().unwrap_or_default();
        if self.machine.is_control_plane() {
            let JoinControlPlane { local_api_endpoint } =
                join.control_plane.get_or_insert_default();
            self.bind_port(local_api_endpoint);
        } else {
            join.control_plane = None;
            let taints =
                join.node.node_registration.get_or_insert_default().taints.get_or_insert_default();
            if !taints.iter().any(|taint| taint.key == UNINITIALIZED_TAINT) {
                let (key, effect) = (UNINITIALIZED_TAINT.into(), "NoSchedule".into());
                taints.push(Taint { key, effect, ..Taint::default() });
            }
        }
        // It is written as a file of its own.
        join.discovery.iter_mut().flat_map(|it| &mut it.file).for_each(|it| it.kube_config = None);
        self.file([("JoinConfiguration", json!(join))])
    }

    fn file<const N: usize>(&self, documents: [(&str, Value); N]) -> Result<String, Error> {
        let mut documents = documents.map(|(kind, fields)| document(kind, fields));
        versions::convert(
            &mut documents,
            self.machine.spec.version.as_deref().unwrap_or_default(),
        )?;
        Ok(documents.iter().flat_map(|it| ["---\n".into(), yaml::document(it)]).collect())
    }

    fn bind_port(&self, endpoint: &mut Option<ApiEndpoint>) {
        if let Some(port) =
            self.cluster.spec.cluster_network.as_ref().and_then(|n| n.api_server_port)
        {
            endpoint.get_or_insert_default().bind_port.get_or_insert(port);
        }
    }
}

/// What a joining control-plane machine is to read from `kubeadm-config`, if that is not `stored`.
pub fn updated_cluster_configuration(
    stored: &str,
    wanted: &ClusterConfiguration,
    version: &str,
) -> Result<Option<String>, Error> {
    const FIXED_AT_INIT: [&str; 5] =
        ["clusterName", "networking", "controlPlaneEndpoint", "certificatesDir", "proxy"];
    let stored = serde_saphyr::from_str::<Value>(stored).ok().filter(Value::is_object);
    let stored = stored.ok_or(Error::StoredConfiguration)?;
    let mut new = [document("ClusterConfiguration", json!(wanted))];
    versions::convert(&mut new, version)?;
    let [mut new] = new;
    new["kubernetesVersion"] = with_v(version).into();
    for name in FIXED_AT_INIT
        .into_iter()
        .chain(wanted.image_repository.is_none().then_some("imageRepository"))
    {
        new[name] = stored[name].clone();
    }
    new.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    Ok((new != stored).then(|| serde_saphyr::to_string(&new).expect("JSON is valid YAML")))
}

fn document(kind: &str, mut fields: Value) -> Value {
    spell_durations(&mut fields);
    fields.get_mut("timeouts").map(spell_durations);
    let tokens = fields.get_mut("bootstrapTokens").and_then(Value::as_array_mut);
    tokens.into_iter().flatten().for_each(spell_durations);
    let mut document = json!({"apiVersion": null, "kind": kind});
    for (name, value) in fields.as_object_mut().into_iter().flatten() {
        document[name] = value.take();
    }
    document
}

/// Cluster API's `ttlSeconds: 60` is kubeadm's `ttl: 60s`.
fn spell_durations(object: &mut Value) {
    let spelt = |(name, value): (String, Value)| match (
        name.strip_suffix("Seconds"),
        name.strip_suffix("Days"),
        value.as_i64(),
    ) {
        (Some(name), _, Some(seconds)) => (name.into(), format!("{seconds}s").into()),
        (_, Some(name), Some(days)) => (name.into(), format!("{}h", days * 24).into()),
        _ => (name, value),
    };
    if let Value::Object(fields) = object {
        *fields = std::mem::take(fields).into_iter().map(spelt).collect();
    }
}
