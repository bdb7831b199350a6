//! Builds what real machines boot from, without root and without a registry:
//!
//! - `usr/`: the distribution's packages that the host lacks, to be laid over the host's `/usr`;
//! - `bin/`: kubeadm, the kubelet and the other programs for `/opt/bin`;
//! - `images/{all,control-plane}/`: container images, under the names that kubeadm asks for.

mod container;
mod distribution;

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use tokio::process::Command;
use tools::{
    COREDNS, Draft, ETCD, KUBECTL, KUBERNETES_NODE, KUBERNETES_SERVER, KUBERNETES_VERSION,
};

use crate::{container::Container, distribution::Usr};

const SYSTEMCTL: &str = include_str!("../scripts/systemctl");
const KUBE_PROXY: &str = include_str!("../scripts/kube-proxy");
const COREDNS_WRAPPER: &str = include_str!("../scripts/coredns");
/// Any change to how the image is made gives it another place in the cache.
const RECIPE: [&str; 9] = [
    include_str!("lib.rs"),
    include_str!("container.rs"),
    include_str!("distribution.rs"),
    SYSTEMCTL,
    KUBE_PROXY,
    COREDNS_WRAPPER,
    KUBERNETES_NODE.file,
    ETCD.file,
    COREDNS.file,
];
const IPTABLES: [&str; 6] = [
    "iptables",
    "iptables-save",
    "iptables-restore",
    "ip6tables",
    "ip6tables-save",
    "ip6tables-restore",
];

/// Returns the image's folder in the cache, building it first if it is not there.
pub async fn build() -> anyhow::Result<PathBuf> {
    let folder =
        tools::cache().join(format!("node-{:.12}", tools::sha256(RECIPE.concat().as_bytes())));
    if !folder.exists() {
        let draft = Draft::new()?;
        let image = draft.path().join("image");
        let packages =
            tools::fetch(&[&KUBERNETES_SERVER, &KUBERNETES_NODE, &KUBECTL, &ETCD, &COREDNS]);
        let ((), usr) = tokio::try_join!(packages, Usr::complete(&image, draft.path()))?;
        eprintln!("building the machines' image");
        programs(&image.join("bin"), &usr)?;
        containers(&image.join("images"), &usr).await?;
        draft.publish("image", &folder)?;
    }
    Ok(folder)
}

fn programs(bin: &Path, usr: &Usr) -> anyhow::Result<()> {
    fs::create_dir(bin)?;
    for (package, name) in [
        (KUBERNETES_NODE, "kubeadm"),
        (KUBERNETES_NODE, "kubelet"),
        (KUBECTL, "kubectl"),
        (ETCD, "etcdctl"),
    ] {
        fs::hard_link(package.program(name), bin.join(name))?;
    }
    fs::write(bin.join("systemctl"), SYSTEMCTL)?;
    fs::set_permissions(bin.join("systemctl"), Permissions::from_mode(0o755))?;
    let iptables = usr.in_machine(&usr.find(&distribution::IPTABLES)?);
    IPTABLES.iter().try_for_each(|name| symlink(&iptables, bin.join(name)))?;
    Ok(symlink(usr.in_machine(&usr.find(&distribution::CNI_PLUGINS)?), bin.join("cni"))?)
}

async fn containers(folder: &Path, usr: &Usr) -> anyhow::Result<()> {
    let mut kubeadm = Command::new(KUBERNETES_NODE.program("kubeadm"));
    let wanted = tools::output(kubeadm.args([
        "config",
        "images",
        "list",
        "--kubernetes-version",
        KUBERNETES_VERSION,
    ]))
    .await?;
    for reference in wanted.lines() {
        let name = reference
            .rsplit('/')
            .next()
            .and_then(|last| last.split(':').next())
            .context("an image without a name")?;
        let mut image = Container::new(usr);
        let mut role = "all";
        match name {
            "pause" => {
                image.program(Path::new("/bin/sleep")).await?;
                image.entrypoint = vec!["/bin/sleep", "infinity"];
            }
            "coredns" => {
                image.program(&COREDNS.program(name)).await?;
                image.script("coredns", COREDNS_WRAPPER).await?;
                image.entrypoint = vec!["/coredns"];
            }
            "kube-proxy" => kube_proxy(&mut image, usr).await?,
            "etcd" => {
                role = "control-plane";
                image.program(&ETCD.program("etcd")).await?;
                image.program(&ETCD.program("etcdctl")).await?;
            }
            "kube-apiserver" | "kube-controller-manager" | "kube-scheduler" => {
                role = "control-plane";
                image.program(&KUBERNETES_SERVER.program(name)).await?;
            }
            _ => bail!("kubeadm wants an image that the test bed cannot make: {reference}"),
        }
        fs::create_dir_all(folder.join(role))?;
        image.save(reference, &folder.join(role).join(name))?;
        if name == "pause" {
            fs::write(folder.join("sandbox"), reference)?;
        }
    }
    Ok(())
}

async fn kube_proxy(image: &mut Container<'_>, usr: &Usr) -> anyhow::Result<()> {
    image.program(&KUBERNETES_NODE.program("kube-proxy")).await?;
    image.script("usr/local/bin/kube-proxy", KUBE_PROXY).await?;
    image.program(&usr.find(&distribution::IPTABLES)?).await?;
    IPTABLES.iter().for_each(|name| image.link(&format!("bin/{name}"), "xtables-nft-multi"));
    for extension in fs::read_dir(usr.find(&distribution::IPTABLES_EXTENSIONS)?)? {
        image.executable("lib/xtables", &extension?.path()).await?;
    }
    image.text("etc/protocols", "tcp 6 TCP\nudp 17 UDP\nsctp 132 SCTP\n");
    Ok(())
}
