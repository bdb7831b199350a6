//! What an upgrade changes inside the workload cluster.

use std::fmt::Debug;

use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::{DaemonSet, Deployment},
        core::v1::ConfigMap,
        rbac::v1::ClusterRoleBinding,
    },
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use slipway_api::{KubeadmControlPlane, kubeadm::Image, machine::with_v, names::annotation};
use slipway_controller::Meta;

use super::blueprint::settings;
use crate::{
    factory::unless_there,
    workloads::{KUBEADM_CONFIG, SYSTEM},
};

const KEY: &str = "ClusterConfiguration";
/// On `kubeadm-config`. Until the first rollout it is left as `kubeadm init` wrote it.
const FOLLOWS_SPEC: &str = "slipway.dev/follows-control-plane";

/// A joining control-plane machine takes the cluster's settings from here, and not from its data.
pub async fn prepare_join(
    client: Client,
    this: &KubeadmControlPlane,
    rolling: bool,
) -> anyhow::Result<()> {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), SYSTEM);
    let map = maps.get(KUBEADM_CONFIG).await?;
    if !rolling && map.annotation(FOLLOWS_SPEC).is_none() {
        return Ok(());
    }
    let stored = map.data.as_ref().and_then(|data| data.get(KEY)).map_or("", String::as_str);
    let wanted = settings(this);
    let Some(text) =
        slipway_kubeadm::updated_cluster_configuration(stored, &wanted, &this.spec.version)?
    else {
        return Ok(());
    };
    // Newer API servers reach the kubelets by this, which only `kubeadm upgrade` would add.
    let binding: ClusterRoleBinding = serde_json::from_value(json!({
        "metadata": {"name": "kubeadm:apiserver-kubelet-client"},
        "roleRef": {
            "apiGroup": "rbac.authorization.k8s.io",
            "kind": "ClusterRole",
            "name": "system:kubelet-api-admin",
        },
        "subjects": [{"kind": "User", "name": "kube-apiserver-kubelet-client"}],
    }))?;
    unless_there(Api::all(client).create(&PostParams::default(), &binding).await.map(drop))?;
    let metadata =
        json!({"resourceVersion": map.resource_version(), "annotations": {FOLLOWS_SPEC: ""}});
    let patch = Patch::Merge(json!({"metadata": metadata, "data": {KEY: text}}));
    Ok(maps.patch(&map.name_any(), &PatchParams::default(), &patch).await.map(drop)?)
}

pub async fn update_add_ons(client: Client, this: &KubeadmControlPlane) -> kube::Result<()> {
    let settings = settings(this);
    if this.annotation(annotation::SKIP_KUBE_PROXY).is_none() {
        let image_tag = Some(with_v(&this.spec.version).replace('+', "_"));
        let image = Image { image_repository: settings.image_repository.clone(), image_tag };
        set_image::<DaemonSet>(&client, "kube-proxy", image).await?;
    }
    let mut dns = settings.dns.unwrap_or_default();
    dns.image_repository = dns.image_repository.or(settings.image_repository);
    if this.annotation(annotation::SKIP_COREDNS).is_none() && dns != Image::default() {
        set_image::<Deployment>(&client, "coredns", dns).await?;
    }
    Ok(())
}

/// The object and its container have the same name. An absent one was replaced on purpose.
async fn set_image<K>(client: &Client, name: &str, wanted: Image) -> kube::Result<()>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned,
{
    let api = Api::<K>::namespaced(client.clone(), SYSTEM);
    let object = json!(api.get_opt(name).await?);
    let mut containers =
        object["spec"]["template"]["spec"]["containers"].as_array().into_iter().flatten();
    let current = containers.find(|it| it["name"] == name).and_then(|it| it["image"].as_str());
    let Some(image) = current.and_then(|current| changed(current, wanted)) else { return Ok(()) };
    let pod = json!({"spec": {"containers": [{"name": name, "image": image}]}});
    api.patch(name, &PatchParams::default(), &Patch::Strategic(json!({"spec": {"template": pod}})))
        .await
        .map(drop)
}

/// An image that is pinned by digest stays.
fn changed(current: &str, Image { image_repository, image_tag }: Image) -> Option<String> {
    let (repository, rest) = current.rsplit_once('/').filter(|_| !current.contains('@'))?;
    let (name, tag) = rest.split_once(':')?;
    let (repository, tag) =
        (image_repository.as_deref().unwrap_or(repository), image_tag.as_deref().unwrap_or(tag));
    let repository = repository.trim_end_matches('/');
    // Only Kubernetes' own registry has CoreDNS in a folder.
    let folder = if name == "coredns" && repository.ends_with(".k8s.io") { "coredns/" } else { "" };
    Some(format!("{repository}/{folder}{name}:{tag}")).filter(|image| image != current)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coredns_is_found_in_a_mirror_and_in_kubernetes_own_registry() {
        let from = |current, repository: &str| {
            changed(current, Image { image_repository: Some(repository.into()), image_tag: None })
        };
        let (own, mirrored) = ("any.k8s.io/coredns/coredns:v1", "mirror.example/coredns:v1");
        assert_eq!(from(own, "any.k8s.io"), None);
        assert_eq!(from(own, "mirror.example/").as_deref(), Some(mirrored));
        assert_eq!(from(mirrored, "any.k8s.io").as_deref(), Some(own));
        assert_eq!(from("any.k8s.io/coredns/coredns:v1@sha256:0", "mirror.example"), None);
    }
}
