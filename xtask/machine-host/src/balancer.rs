//! A cluster's endpoint: one loopback port that leads to its API servers.
//!
//! The same port is open on the host and inside each machine, so one address works everywhere and
//! the host needs no route into the cluster's network.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use crate::namespace::Namespace;

pub const API_SERVER_PORT: u16 = 6443;
/// A machine's own API server takes that port on all addresses. An endpoint that has it too is
/// served on this one instead, and the machine redirects to it.
pub const DETOUR: u16 = 6444;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Balancer {
    pub address: SocketAddr,
    pool: Arc<Pool>,
    _on_host: Listener,
}

/// Dropping it closes the port and its connections.
pub type Listener = AbortOnDropHandle<()>;

struct Pool {
    hub: Arc<Namespace>,
    /// Oldest first, which keeps clients off an API server that is still joining.
    servers: Mutex<Vec<SocketAddr>>,
}

impl Balancer {
    pub fn start(listener: std::net::TcpListener, hub: Arc<Namespace>) -> io::Result<Self> {
        let pool = Arc::new(Pool { hub, servers: Mutex::default() });
        Ok(Self { address: listener.local_addr()?, _on_host: pool.clone().serve(listener)?, pool })
    }

    pub fn listen_in(&self, machine: &Namespace) -> io::Result<Listener> {
        let port = Some(self.address.port()).filter(|&it| it != API_SERVER_PORT).unwrap_or(DETOUR);
        self.listen_at(machine, (Ipv4Addr::LOCALHOST, port).into())
    }

    pub fn listen_at(&self, namespace: &Namespace, address: SocketAddr) -> io::Result<Listener> {
        self.pool.clone().serve(namespace.enter(|| std::net::TcpListener::bind(address))?)
    }

    pub fn add(&self, server: SocketAddr) {
        self.pool.servers.lock().push(server);
    }

    pub fn remove(&self, address: Ipv4Addr) {
        self.pool.servers.lock().retain(|server| server.ip() != address);
    }
}

impl Pool {
    fn serve(self: Arc<Self>, listener: std::net::TcpListener) -> io::Result<Listener> {
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        Ok(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    Ok((client, _)) = listener.accept() => drop(connections.spawn(self.clone().forward(client))),
                    Some(_) = connections.join_next() => {}
                    else => tokio::time::sleep(CONNECT_TIMEOUT).await,
                }
            }
        })))
    }

    async fn forward(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        let servers = self.servers.lock().clone();
        for server in servers {
            let socket = self.hub.enter(TcpSocket::new_v4)?;
            if let Ok(Ok(mut server)) = timeout(CONNECT_TIMEOUT, socket.connect(server)).await {
                client.set_nodelay(true)?;
                server.set_nodelay(true)?;
                return copy_bidirectional(&mut client, &mut server).await.map(drop);
            }
        }
        Ok(())
    }
}
