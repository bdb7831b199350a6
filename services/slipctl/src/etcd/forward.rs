//! Serves etcd on a private Unix socket, with a tunnel for each connection.

use std::{
    convert::Infallible,
    fs::{self, Permissions},
    future::ready,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::Context;
use futures::{Stream, StreamExt, stream};
use slipway_proto::etcd::{TunnelRequest, TunnelResponse};
use tempfile::TempPath;
use tokio::{
    io::AsyncWriteExt,
    net::{UnixListener, UnixStream},
    task::JoinSet,
};
use tokio_util::io::ReaderStream;
use tonic::Streaming;

use super::{DAEMON, Proxy, folder_of};
use crate::daemons::failed;

const CHUNK_BYTES: usize = 64 * 1024;

pub async fn serve(
    proxy: Proxy,
    opening: TunnelRequest,
    path: &Path,
) -> anyhow::Result<Infallible> {
    // So that a wrong name or a missing permission is reported now, and not to etcdctl.
    open(proxy.clone(), opening.clone(), stream::empty()).await?;
    let (listener, _file) =
        listen(path).with_context(|| format!("cannot listen on {}", path.display()))?;
    eprintln!(
        "Forwarding until interrupted. Try: etcdctl --endpoints unix://{} member list",
        path.display()
    );
    let mut tunnels = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                tunnels.spawn(carry(proxy.clone(), opening.clone(), accepted?.0));
            }
            Some(ended) = tunnels.join_next() => {
                ended?.unwrap_or_else(|error| eprintln!("slipctl: a connection ended: {error:#}"));
            }
        }
    }
}

/// It is bound in a private folder and then linked, so that it is never open to others and never
/// replaces a file.
fn listen(path: &Path) -> std::io::Result<(UnixListener, TempPath)> {
    let private = Permissions::from_mode(0o700);
    let folder =
        tempfile::Builder::new().prefix(".").permissions(private).tempdir_in(folder_of(path))?;
    let draft = folder.path().join("s");
    let listener = UnixListener::bind(&draft)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o600))?;
    fs::hard_link(&draft, path)?;
    Ok((listener, TempPath::try_from_path(path)?))
}

async fn open(
    mut proxy: Proxy,
    opening: TunnelRequest,
    data: impl Stream<Item = Vec<u8>> + Send + 'static,
) -> anyhow::Result<Streaming<TunnelResponse>> {
    let data = data.map(|data| TunnelRequest { data, ..TunnelRequest::default() });
    let opened = proxy.tunnel(stream::iter([opening]).chain(data)).await;
    let mut responses = opened.map_err(failed(DAEMON))?.into_inner();
    responses.message().await.map_err(failed(DAEMON))?;
    Ok(responses)
}

async fn carry(proxy: Proxy, opening: TunnelRequest, client: UnixStream) -> anyhow::Result<()> {
    let (from_client, mut to_client) = client.into_split();
    let reads = ReaderStream::with_capacity(from_client, CHUNK_BYTES);
    let mut responses =
        open(proxy, opening, reads.filter_map(|read| ready(read.ok().map(Vec::from)))).await?;
    while let Some(response) = responses.message().await.map_err(failed(DAEMON))? {
        if to_client.write_all(&response.data).await.is_err() {
            break;
        }
    }
    Ok(())
}
