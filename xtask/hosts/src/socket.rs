//! One JSON request and one answer per connection.

use std::{
    fs::{self, File, Permissions},
    io,
    net::Ipv4Addr,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt, chown},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

use crate::{Backend, Faults, Footprint, LinkFaults, Machine, Order, Record};

const SOCKET: &str = "hosts.sock";

#[derive(Serialize, Deserialize)]
enum Request {
    CreateNetwork(String),
    ShareNetwork(String, String),
    DeleteNetwork(String),
    CreateMachine(Order),
    Machine(String),
    DeleteMachine(String),
    SetFaults(String, Faults),
    SetLinkFaults(String, LinkFaults),
    Record(String),
    Footprint,
    Stop,
}

/// A socket's path is limited to 107 bytes, and a state folder's is not.
fn short_path(folder: &File) -> String {
    format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd())
}

/// Serves the owner of `folder` until that asks it to stop, or SIGTERM arrives.
pub async fn serve(folder: &Path, backend: Arc<impl Backend>) -> anyhow::Result<()> {
    let handle = File::open(folder)?;
    let path = short_path(&handle);
    fs::remove_file(&path).ok();
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    chown(&path, Some(handle.metadata()?.uid()), None)?;
    let (mut terminate, mut calls) = (signal(SignalKind::terminate())?, JoinSet::new());
    loop {
        tokio::select! {
            accepted = listener.accept() => drop(calls.spawn(answer(accepted?.0, backend.clone()))),
            Some(ended) = calls.join_next() => match ended? {
                Ok(true) => break,
                Ok(false) => {}
                Err(error) => tracing::warn!(%error, "a call broke off"),
            },
            _ = terminate.recv() => break,
        }
    }
    calls.shutdown().await;
    Ok(fs::remove_file(path)?)
}

/// Returns whether to stop.
async fn answer(mut stream: UnixStream, backend: Arc<impl Backend>) -> io::Result<bool> {
    let request = receive(&mut stream).await?;
    let stop = matches!(request, Request::Stop);
    let result = match request {
        Request::CreateNetwork(cluster) => {
            backend.create_network(&cluster).await.map(|port| json!(port))
        }
        Request::ShareNetwork(cluster, manager) => {
            backend.share_network(&cluster, &manager).await.map(|address| json!(address))
        }
        Request::DeleteNetwork(cluster) => {
            backend.delete_network(&cluster).await.map(|()| Value::Null)
        }
        Request::CreateMachine(order) => {
            backend.create_machine(order).await.map(|machine| json!(machine))
        }
        Request::Machine(id) => backend.machine(&id).await.map(|machine| json!(machine)),
        Request::DeleteMachine(id) => backend.delete_machine(&id).await.map(|()| Value::Null),
        Request::SetFaults(id, faults) => {
            backend.set_faults(&id, faults).await.map(|()| Value::Null)
        }
        Request::SetLinkFaults(id, faults) => {
            backend.set_link_faults(&id, faults).await.map(|()| Value::Null)
        }
        Request::Record(cluster) => backend.record(&cluster).await.map(|record| json!(record)),
        Request::Footprint => backend.footprint().await.map(|footprint| json!(footprint)),
        Request::Stop => Ok(Value::Null),
    };
    send(&mut stream, &result.map_err(|error| format!("{error:#}"))).await?;
    Ok(stop)
}

async fn send(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&serde_json::to_vec(message)?).await?;
    stream.shutdown().await
}

async fn receive<T: DeserializeOwned>(stream: &mut UnixStream) -> io::Result<T> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).await?;
    Ok(serde_json::from_slice(&bytes)?)
}

/// The back end that serves this folder.
#[derive(Clone)]
pub struct Client(pub PathBuf);

impl Client {
    pub async fn stop(&self) -> anyhow::Result<()> {
        self.call(Request::Stop).await
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> anyhow::Result<T> {
        let exchange = async {
            let folder = File::open(&self.0)?;
            let mut stream = UnixStream::connect(short_path(&folder)).await?;
            send(&mut stream, &request).await?;
            receive::<Result<T, String>>(&mut stream).await
        };
        exchange
            .await
            .context("cannot reach the machines' back end")?
            .map_err(|cause| anyhow!(cause))
    }
}

impl Backend for Client {
    async fn create_network(&self, cluster: &str) -> anyhow::Result<u16> {
        self.call(Request::CreateNetwork(cluster.into())).await
    }

    async fn share_network(&self, cluster: &str, manager: &str) -> anyhow::Result<Ipv4Addr> {
        self.call(Request::ShareNetwork(cluster.into(), manager.into())).await
    }

    async fn delete_network(&self, cluster: &str) -> anyhow::Result<()> {
        self.call(Request::DeleteNetwork(cluster.into())).await
    }

    async fn create_machine(&self, order: Order) -> anyhow::Result<Machine> {
        self.call(Request::CreateMachine(order)).await
    }

    async fn machine(&self, id: &str) -> anyhow::Result<Option<Machine>> {
        self.call(Request::Machine(id.into())).await
    }

    async fn delete_machine(&self, id: &str) -> anyhow::Result<()> {
        self.call(Request::DeleteMachine(id.into())).await
    }

    async fn set_faults(&self, id: &str, faults: Faults) -> anyhow::Result<()> {
        self.call(Request::SetFaults(id.into(), faults)).await
    }

    async fn set_link_faults(&self, cluster: &str, faults: LinkFaults) -> anyhow::Result<()> {
        self.call(Request::SetLinkFaults(cluster.into(), faults)).await
    }

    async fn record(&self, cluster: &str) -> anyhow::Result<Record> {
        self.call(Request::Record(cluster.into())).await
    }

    async fn footprint(&self) -> anyhow::Result<Footprint> {
        self.call(Request::Footprint).await
    }
}
