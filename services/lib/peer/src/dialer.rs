//! The way to a daemon, whose replicas may come and go.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Error};

use crate::{Credentials, Peer, Replicas, replicas::Replica};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Ends with the response's headers, so it does not bound a stream.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const KEEPALIVE: Duration = Duration::from_secs(20);

/// Nothing is dialled before the first call.
#[derive(Clone)]
pub struct Dialer {
    replicas: Replicas,
    credentials: Credentials,
}

/// Tells a [`Dialer`], and all that was made from it, which replicas there are.
pub struct Roster {
    replicas: watch::Sender<Vec<Arc<Replica>>>,
    tls: ClientTlsConfig,
    ca: Vec<u8>,
}

/// A URL with the deadlines that all calls to a daemon have.
pub fn endpoint(url: String) -> Result<Endpoint, Error> {
    Ok(Endpoint::from_shared(url)?
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(CALL_TIMEOUT)
        .http2_keep_alive_interval(KEEPALIVE))
}

impl Dialer {
    /// `addresses` are `host:port`, separated by commas.
    pub fn new(addresses: &str, ca: &[u8], credentials: Credentials) -> Result<Self, Error> {
        let (dialer, mut roster) = Self::following(None, credentials);
        roster.set(addresses.split(','), ca)?;
        Ok(dialer)
    }

    /// One that has no replica yet. Their certificates are for `name`, or else for their addresses.
    pub fn following(name: Option<&str>, credentials: Credentials) -> (Self, Roster) {
        let mut tls = name.into_iter().fold(ClientTlsConfig::new(), ClientTlsConfig::domain_name);
        if let Credentials::Certificate(identity) = &credentials {
            tls = tls.identity(identity.clone());
        }
        let (replicas, current) = watch::channel(Vec::new());
        let roster = Roster { replicas, tls, ca: Vec::new() };
        (Self { replicas: Replicas::new(current), credentials }, roster)
    }

    /// Spreads calls over the replicas.
    pub fn any(&self) -> Peer {
        Peer::new(self.replicas.clone(), self.credentials.clone())
    }

    /// A new connection to one replica. Counting up goes round them all.
    pub fn replica(&self, number: usize) -> Peer {
        Peer::new(self.replicas.only(number), self.credentials.clone())
    }
}

impl Roster {
    /// A replica that stays keeps its connection, and one that goes finishes its calls.
    pub fn set<'a>(
        &mut self,
        addresses: impl Iterator<Item = &'a str>,
        ca: &[u8],
    ) -> Result<(), Error> {
        let known = if self.ca == ca { self.replicas.borrow().clone() } else { Vec::new() };
        let tls = self.tls.clone().ca_certificate(Certificate::from_pem(ca));
        let replica = |address: &str| {
            let endpoint = endpoint(format!("https://{}", address.trim()))?;
            match known.iter().find(|replica| replica.endpoint.uri() == endpoint.uri()) {
                Some(replica) => Ok(replica.clone()),
                None => Ok(Replica::new(endpoint.tls_config(tls.clone())?)),
            }
        };
        self.replicas.send_replace(addresses.map(replica).collect::<Result<_, Error>>()?);
        self.ca = ca.into();
        Ok(())
    }
}
