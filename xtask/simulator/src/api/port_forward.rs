//! Port-forward over a WebSocket. Each message starts with its channel: data, or errors.

use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use http::{StatusCode, header::*};
use http_body_util::{BodyExt, Empty};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        handshake::derive_accept_key,
        protocol::{Role, WebSocketConfig},
    },
};
use tokio_util::task::TaskTracker;

use super::{Call, Failure, Response};
use crate::{cluster::Cluster, etcd};

const PROTOCOL: &str = "v4.channel.k8s.io";
const DATA: u8 = 0;
const ERRORS: u8 = 1;
const ETCD_PORT: u16 = 2379;
/// Nothing but the handshake is simulated there.
const API_SERVER_PORT: u16 = 6443;
const BUFFER_BYTES: usize = 8192;

impl Call {
    pub(super) fn forward_port(mut self, tunnels: &TaskTracker) -> Result<Response, Failure> {
        if !self.header(SEC_WEBSOCKET_PROTOCOL).contains(PROTOCOL) {
            return Err(Failure::bad_request(format!(
                "only a WebSocket with {PROTOCOL} is simulated"
            )));
        }
        let port = self
            .parameter("ports")
            .parse()
            .map_err(|_| Failure::bad_request("exactly one port is simulated"))?;
        let member = {
            let state = self.cluster.state();
            let pod = state.objects.value(&self.key).ok_or_else(|| self.not_found())?;
            if pod["status"]["conditions"][0]["status"] == "False" {
                return Err(Failure(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "InternalError",
                    "error dialing backend: no route to host".into(),
                ));
            }
            let mut listening =
                state.etcd.members.iter().filter(|member| member.running && port == ETCD_PORT);
            listening.find(|member| pod["spec"]["nodeName"] == member.node).map(|member| member.id)
        };
        let response = http::Response::builder()
            .status(StatusCode::SWITCHING_PROTOCOLS)
            .header(CONNECTION, "Upgrade")
            .header(UPGRADE, "websocket")
            .header(SEC_WEBSOCKET_PROTOCOL, PROTOCOL)
            .header(
                SEC_WEBSOCKET_ACCEPT,
                derive_accept_key(self.header(SEC_WEBSOCKET_KEY).as_bytes()),
            );
        tunnels.spawn(tunnel(hyper::upgrade::on(&mut self.request), self.cluster, port, member));
        response.body(Empty::new().boxed_unsync()).map_err(Failure::bad_request)
    }
}

/// As with a real kubelet, it opens even if nothing listens on the port.
async fn tunnel(
    upgrade: OnUpgrade,
    cluster: Arc<Cluster>,
    port: u16,
    member: Option<u64>,
) -> anyhow::Result<()> {
    let config = WebSocketConfig::default().read_buffer_size(BUFFER_BYTES).write_buffer_size(0);
    let socket =
        WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await?), Role::Server, Some(config))
            .await;
    let (mut outgoing, mut incoming) = socket.split();
    let message = |channel, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    for channel in [DATA, ERRORS] {
        outgoing.feed(message(channel, &port.to_le_bytes())).await?;
    }
    outgoing.flush().await?;
    if member.is_none() && port != API_SERVER_PORT {
        let complaint = format!("error forwarding port {port}: connect: connection refused");
        outgoing.send(message(ERRORS, complaint.as_bytes())).await?;
        return Ok(outgoing.close().await?);
    }

    let (near, far) = duplex(BUFFER_BYTES);
    let (mut from_etcd, mut to_etcd) = tokio::io::split(near);
    let up = async {
        while let Some(message) = incoming.next().await {
            if let Message::Binary(bytes) = message?
                && let [DATA, data @ ..] = &bytes[..]
            {
                to_etcd.write_all(data).await?;
            }
        }
        anyhow::Ok(())
    };
    let down = async {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let length @ 1.. = from_etcd.read(&mut buffer).await? {
            outgoing.send(message(DATA, &buffer[..length])).await?;
        }
        anyhow::Ok(outgoing.close().await?)
    };
    let serve = async {
        match member {
            Some(member) => drop(etcd::grpc::serve(cluster, member, far).await),
            None => drop(cluster.api_tls.accept(far).await),
        }
    };
    tokio::select! {
        ended = up => ended,
        ((), ended) = async { tokio::join!(serve, down) } => ended,
    }
}
