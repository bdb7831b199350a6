use std::time::{Instant, SystemTime};

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use slipway_api::{
    Cluster, Machine,
    names::{annotation, label, manager},
    secret::{self, Purpose},
};
use slipway_controller::Key;
use slipway_kubeadm::{
    Bootstrap, Token,
    pki::{self, KeyPair},
};
use slipway_proto::lock::{AcquireRequest, CommitRequest, Holder, Lock};

use super::{Memory, Observed, TOKEN_LIFETIME, plan::Step};
use crate::{factory::controlled_by, peers::answer, stages::Typed, world::World};

pub async fn act(
    world: &World,
    o: &Observed,
    step: Step,
    memory: &mut Memory,
) -> anyhow::Result<()> {
    let (Some(cluster), Some(machine)) = (o.cluster.as_deref(), o.machine.as_deref()) else {
        unreachable!("no step is planned without a Cluster and a Machine");
    };
    let render = |data: fn(&Bootstrap) -> String| {
        let keys = if machine.is_control_plane() { keys(o)? } else { Vec::new() };
        anyhow::Ok(data(&Bootstrap { cluster, machine, spec: &o.config.spec, keys: &keys }))
    };
    match step {
        Step::AttemptInit => {
            // Rendered first, so that a Machine whose data cannot be made never holds the lock.
            let data = render(|bootstrap| bootstrap.init())?;
            match take_lock(world, cluster, machine).await? {
                Ok(()) => {
                    store(world, o, machine, data).await?;
                    tracing::info!(object = %Key::of(machine), "wrote init data");
                }
                Err(lock) => memory.lock_refused = Some((Instant::now(), lock.to_string())),
            }
        }
        Step::RecordDiscovery { endpoint } => record_discovery(world, o, endpoint).await?,
        Step::RenewToken => {
            let token = o
                .config
                .token_discovery()
                .and_then(|discovery| Token::parse(discovery.token.as_deref()?));
            let secret = token
                .context("the join token is malformed")?
                .secret(SystemTime::now() + TOKEN_LIFETIME);
            let secrets =
                Api::<Secret>::namespaced(world.workloads.observed(cluster)?.client, "kube-system");
            let params = PatchParams::apply(manager::PATCH).force();
            secrets.patch(&secret.name_any(), &params, &Patch::Apply(&secret)).await?;
            memory.token_renewed = Some(Instant::now());
        }
        Step::WriteJoinData => {
            store(world, o, machine, render(|bootstrap| bootstrap.join())?).await?
        }
    }
    Ok(())
}

fn keys(o: &Observed) -> anyhow::Result<Vec<(Purpose, KeyPair)>> {
    let present =
        o.keys.iter().filter_map(|(purpose, secret)| Some((*purpose, secret.as_deref()?)));
    present
        .map(|(purpose, secret)| {
            Ok((purpose, KeyPair::from_secret(secret).with_context(|| secret.title())?))
        })
        .collect()
}

/// Acquires and commits the init lock, or returns it as it stands in the way.
async fn take_lock(
    world: &World,
    cluster: &Cluster,
    machine: &Machine,
) -> anyhow::Result<Result<(), Lock>> {
    world.confirm_term().await?;
    let (namespace, cluster) = (cluster.namespace().unwrap_or_default(), cluster.name_any());
    let machine = Some(Holder {
        name: machine.name_any(),
        uid: machine.uid().unwrap_or_default(),
        id: machine.id().unwrap_or_default().into(),
    });
    let request = AcquireRequest {
        namespace: namespace.clone(),
        cluster: cluster.clone(),
        machine: machine.clone(),
    };
    let acquired = answer("lock-service", world.peers.lock().acquire(request).await)?;
    let lock = acquired.lock.unwrap_or_default();
    if !acquired.granted {
        return Ok(Err(lock));
    }
    let request = CommitRequest { namespace, cluster, machine, token: lock.token };
    let commit = answer("lock-service", world.peers.lock().commit(request).await)?;
    Ok(if commit.committed { Ok(()) } else { Err(commit.lock.unwrap_or_default()) })
}

/// Fills in what the user left out. The token is recorded before it is created, so it is made once.
async fn record_discovery(world: &World, o: &Observed, endpoint: String) -> anyhow::Result<()> {
    let mut discovery = o.config.token_discovery().cloned().unwrap_or_default();
    let mut patch = json!({});
    if discovery.token.is_none() {
        discovery.token = Some(Token::random().reveal());
        patch["metadata"] = json!({"annotations": {annotation::GENERATED_TOKEN: ""}});
    }
    discovery.api_server_endpoint.get_or_insert(endpoint);
    if discovery.ca_cert_hashes.is_empty() {
        let ca = o
            .keys
            .iter()
            .find(|(purpose, _)| *purpose == Purpose::Ca)
            .and_then(|(_, ca)| ca.as_deref());
        let bundle = ca.and_then(|ca| secret::text(ca, secret::CERTIFICATE)).unwrap_or_default();
        discovery.ca_cert_hashes = pki::pins(bundle).context("the cluster's CA")?;
    }
    patch["spec"] = json!({"joinConfiguration": {"discovery": {"bootstrapToken": discovery}}});
    Ok(world.configs.patch(&o.config, patch).await?)
}

async fn store(world: &World, o: &Observed, machine: &Machine, data: String) -> anyhow::Result<()> {
    let mut secret = secret::holding([(secret::VALUE, data), ("format", "cloud-config".into())]);
    secret.metadata = controlled_by(&*o.config, &o.config.name_any());
    secret.labels_mut().insert(label::CLUSTER_NAME.into(), machine.spec.cluster_name.clone());
    secret
        .annotations_mut()
        .insert(annotation::MACHINE_ID.into(), machine.id().unwrap_or_default().into());
    secret.annotations_mut().insert(annotation::MACHINE_NAME.into(), machine.name_any());
    world.create_secret(&secret).await
}
