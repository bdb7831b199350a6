//! An etcd client over mutual TLS over a port-forward, as one value.

use std::{io, time::Duration};

use hyper_util::rt::TokioIo;
use slipway_workload::Tunnel;
use tokio::io::{copy_bidirectional, duplex};
use tonic::transport::Endpoint;

use crate::cluster::{Cluster, POD_PREFIX};

const PORT: u16 = 2379;
const BUFFER_BYTES: usize = 16 * 1024;
/// For dialling a member and asking it, together.
const PATIENCE: Duration = Duration::from_secs(8);

/// Dials the member on `node`, and lends the client to `work`.
///
/// The tunnel belongs to this future and to no task of tonic's, so it closes when the future ends
/// or is dropped, at whatever stage. When the tunnel fails, so does `work`, with the tunnel's
/// cause.
pub async fn with_member<T>(
    cluster: &Cluster,
    node: &str,
    work: impl AsyncFnOnce(etcd_client::Client) -> Result<T, etcd_client::Error>,
) -> anyhow::Result<T> {
    let connected = async {
        let mut tunnel = Tunnel::open(&cluster.pods, &format!("{POD_PREFIX}{node}"), PORT).await?;
        let (near, mut far) = duplex(BUFFER_BYTES);
        let mut near = Some(TokioIo::new(near));
        // tonic would quietly dial again, and a stream must not outlive its connection.
        let connector = tower::service_fn(move |_| {
            std::future::ready(near.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        let asking = async {
            // kubeadm puts `localhost` in every member's certificate.
            let channel = Endpoint::from_static("https://localhost")
                .tls_config(cluster.tls.clone())?
                .connect_with_connector_lazy(connector);
            let client =
                etcd_client::Client::from_channel(etcd_client::Channel::Tonic(channel), None)
                    .await?;
            work(client).await.map_err(|error| match error {
                etcd_client::Error::GRpcStatus(status) => anyhow::anyhow!("{}", status.message()),
                other => other.into(),
            })
        };
        tokio::select! {
            biased;
            Err(error) = copy_bidirectional(&mut tunnel, &mut far) => Err(error.into()),
            answer = asking => answer,
        }
    };
    let answer = tokio::time::timeout(PATIENCE, connected).await;
    answer.unwrap_or_else(|_| Err(anyhow::anyhow!("no answer within {PATIENCE:?}")))
}
