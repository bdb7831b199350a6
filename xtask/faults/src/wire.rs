//! A TCP connection that can be cut, or made to swallow everything.

use std::{future::pending, io, net::SocketAddr};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

/// Forwards a port of its own to a server. Dropping it closes the port and its connections.
pub struct Wire {
    pub address: SocketAddr,
    state: watch::Sender<State>,
    _task: JoinSet<io::Result<()>>,
}

#[derive(Clone, Copy, Default)]
struct State {
    cuts: u32,
    silences: u32,
    blocked: bool,
}

impl Wire {
    /// It listens on the server's own host, so that the server's certificate is right for it.
    pub async fn to(server: SocketAddr) -> io::Result<Self> {
        let (listener, state) =
            (TcpListener::bind((server.ip(), 0)).await?, watch::Sender::<State>::default());
        let (address, changes) = (listener.local_addr()?, state.subscribe());
        let accept = async move {
            let mut connections = JoinSet::new();
            loop {
                connections.spawn(carry(listener.accept().await?.0, server, changes.clone()));
                while connections.try_join_next().is_some() {}
            }
        };
        Ok(Self { address, state, _task: JoinSet::from_iter([accept]) })
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cuts += 1);
    }

    /// The connections that are open now stay open, and carry nothing more.
    pub fn silence(&self) {
        self.state.send_modify(|state| state.silences += 1);
    }

    /// While it is blocked, new connections are silent from the start.
    pub fn block(&self, blocked: bool) {
        self.state.send_modify(|state| state.blocked = blocked);
    }
}

async fn carry(
    mut client: TcpStream,
    server: SocketAddr,
    mut changes: watch::Receiver<State>,
) -> io::Result<()> {
    let (start, mut later) = (*changes.borrow(), changes.clone());
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let carrying = async {
        tokio::select! {
            biased;
            _ = changes.wait_for(|now| start.blocked || now.silences != start.silences) => {}
            copied = copy_bidirectional(&mut client, &mut server) => return copied.map(drop),
        }
        pending().await
    };
    tokio::select! {
        carried = carrying => carried,
        _ = later.wait_for(|now| now.cuts != start.cuts) => Ok(()),
    }
}
