//! Snapshots and tunnels. Each has a connection of its own, as a slow reader stalls all of one.

use slipway_daemon::Outlet;
use slipway_proto::etcd::{SnapshotResponse, TunnelRequest, TunnelResponse};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::{Code, Status, Streaming};

use crate::{
    cluster::{Cluster, within},
    connection::Connection,
    route::unavailable,
    survey::Depth,
};

const CHUNK_BYTES: usize = 32 * 1024;
/// Passing on etcd's small parts one by one would wake the caller for each.
const PART_BYTES: usize = 8 * CHUNK_BYTES;

impl Cluster {
    pub async fn snapshot(&self, parts: Outlet<SnapshotResponse>) -> Result<(), Status> {
        let dial = |node: String| async move {
            Connection::dial(&self.route, &node, self.connections.take()?).await
        };
        let copy = async move |mut etcd: etcd_client::Client| {
            let mut snapshot = etcd.snapshot().await?;
            let mut data = Vec::new();
            while let Some(part) = snapshot.message().await? {
                let remaining_bytes = part.remaining_bytes();
                data.extend(part.blob());
                if data.len() >= PART_BYTES || remaining_bytes == 0 {
                    let data = std::mem::replace(&mut data, Vec::with_capacity(PART_BYTES));
                    parts.send(SnapshotResponse { data, remaining_bytes }).await;
                }
            }
            Ok(())
        };
        self.dial_any(dial).await?.call(copy).await
    }

    pub async fn tunnel(
        &self,
        first: Vec<u8>,
        mut requests: Streaming<TunnelRequest>,
        responses: Outlet<TunnelResponse>,
    ) -> Result<(), Status> {
        let dial = |node: String| async move {
            Ok((self.connections.take()?, self.route.dial(&node).await?))
        };
        let (_place, session) = self.dial_any(dial).await?;
        responses.send(TunnelResponse::default()).await;
        let (mut from_etcd, mut to_etcd) = tokio::io::split(session);
        // A port-forward has no half-close, so the tunnel ends when the caller has no more to say.
        let up = async {
            let mut next = Some(first);
            while let Some(data) = next {
                to_etcd.write_all(&data).await.map_err(unavailable)?;
                to_etcd.flush().await.map_err(unavailable)?;
                next = requests.message().await?.map(|request| request.data);
            }
            Ok(())
        };
        let down = async {
            loop {
                let mut data = Vec::with_capacity(CHUNK_BYTES);
                if from_etcd.read_buf(&mut data).await.map_err(unavailable)? == 0 {
                    return Err(Status::unavailable("the member closed the connection"));
                }
                responses.send(TunnelResponse { data }).await;
            }
        };
        tokio::select! {
            ended = up => ended,
            ended = down => ended,
        }
    }

    /// The leader has the newest data. Without one, any member that answers is better than none.
    async fn dial_any<T, F>(&self, dial: impl Fn(String) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let mut members = self.survey(Depth::Brief).await?;
        members.retain(|member| !member.learner && !member.version.is_empty());
        members.sort_by_key(|member| (!member.voting, !member.leader));
        let mut causes = String::from("no member could be dialled");
        for member in members {
            match within(self.timeouts.member, Box::pin(dial(member.node.clone()))).await {
                Err(cause) if cause.code() == Code::Unavailable => {
                    causes += &format!("; {}: {}", member.node, cause.message())
                }
                outcome => return outcome,
            }
        }
        Err(Status::unavailable(causes))
    }
}
