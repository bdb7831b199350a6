//! A cluster's network: a bridge in a namespace that has no way out.

use std::{
    fs, io,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;

use crate::{
    balancer::{Balancer, Listener},
    namespace::Namespace,
};

/// Every cluster uses the same addresses, each in its own namespace.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);

/// The addresses of the Pods on the machine at `address`.
pub fn pod_range(address: Ipv4Addr) -> String {
    format!("10.244.{}.0/24", address.octets()[3])
}

pub struct Network {
    pub balancer: Balancer,
    hub: Arc<Namespace>,
    /// The endpoint on this gateway and on another, once it is shared.
    shared: Vec<Listener>,
    image: PathBuf,
    /// In the order in which they are handed out, so that an address is reused as late as possible.
    free: Vec<u8>,
}

impl Network {
    pub fn create(cluster: &str, image: &Path) -> anyhow::Result<Self> {
        let hub = Arc::new(Namespace::create()?);
        hub.ip(
            image,
            &format!(
                "link add bridge0 type bridge
             address add {GATEWAY}/24 dev bridge0
             link set bridge0 up"
            ),
        )?;
        hub.enter(|| fs::write("/proc/sys/net/ipv4/ip_forward", "1"))?;
        Ok(Self {
            balancer: Balancer::start(hosts::endpoint(cluster)?, hub.clone())?,
            hub,
            shared: Vec::new(),
            image: image.into(),
            free: (11..=254).collect(),
        })
    }

    /// A Pod has a loopback of its own, so it needs the endpoint on its network's gateway.
    pub fn share_with(&mut self, other: &Self) -> io::Result<Ipv4Addr> {
        if self.shared.is_empty() {
            let address = (GATEWAY, self.balancer.address.port()).into();
            let listeners =
                [&self.hub, &other.hub].map(|hub| self.balancer.listen_at(hub, address));
            self.shared = listeners.into_iter().collect::<io::Result<_>>()?;
        }
        Ok(GATEWAY)
    }

    /// Gives a machine's namespace its `eth0`, and returns the address.
    pub fn attach(&mut self, machine: &Namespace) -> anyhow::Result<Ipv4Addr> {
        let number = *self.free.first().context("the cluster's network is full")?;
        self.free.remove(0);
        let address = Ipv4Addr::from_bits(GATEWAY.to_bits() & !0xff | u32::from(number));
        self.hub.ip(
            &self.image,
            &format!(
                "link add machine{number} type veth peer name eth0 netns {}
             link set machine{number} master bridge0 up
             route replace {} via {address}",
                machine.path(),
                pod_range(address),
            ),
        )?;
        machine.ip(
            &self.image,
            &format!(
                "link set lo up
             address add {address}/24 dev eth0
             link set eth0 up
             route add default via {GATEWAY}"
            ),
        )?;
        Ok(address)
    }

    pub fn detach(&mut self, address: Ipv4Addr) {
        let number = address.octets()[3];
        self.balancer.remove(address);
        // A dead machine's closing sockets can keep its namespace, and so the link, for minutes.
        self.hub.ip(&self.image, &format!("link delete machine{number}")).ok();
        self.free.push(number);
    }
}
