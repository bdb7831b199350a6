//! Builds what real machines boot from, without root and without a registry:
//!
//! - `usr/`: the distribution's packages that the host lacks, to be laid over the host's `/usr`;
//! - `images/`: the container images of every machine, under the names that kubeadm asks for;
//! - `<version>/bin/`: kubeadm, the kubelet and the other programs for `/opt/bin`;
//! - `<version>/images/`: the control plane's images.

mod distribution;

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use container::Container;
use tokio::process::Command;
use tools::{COREDNS, Draft, ETCD, KUBECTL, Package};

use crate::distribution::Usr;

struct Release {
    version: &'static str,
    server: Package,
    node: Package,
}

static RELEASES: [Release; 2] = [
    Release {
        version: tools::KUBERNETES_VERSION_1_33,
        server: tools::KUBERNETES_SERVER_1_33,
        node: tools::KUBERNETES_NODE_1_33,
    },
    Release {
        version: tools::KUBERNETES_VERSION,
        server: tools::KUBERNETES_SERVER,
        node: tools::KUBERNETES_NODE,
    },
];
const SYSTEMCTL: &str = include_str!("../scripts/systemctl");
const KUBE_PROXY: &str = include_str!("../scripts/kube-proxy");
const COREDNS_WRAPPER: &str = include_str!("../scripts/coredns");
/// Any change to how the image is made gives it another place in the cache.
const RECIPE: [&str; 10] = [
    include_str!("lib.rs"),
    include_str!("../../container/src/lib.rs"),
    include_str!("distribution.rs"),
    SYSTEMCTL,
    KUBE_PROXY,
    COREDNS_WRAPPER,
    RELEASES[0].node.file,
    RELEASES[1].node.file,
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
        let packages = RELEASES.iter().flat_map(|release| [&release.server, &release.node]);
        let packages: Vec<_> = packages.chain([&KUBECTL, &ETCD, &COREDNS]).collect();
        let ((), usr) =
            tokio::try_join!(tools::fetch(&packages), Usr::complete(&image, draft.path()))?;
        eprintln!("building the machines' image");
        for release in &RELEASES {
            programs(&image.join(release.version).join("bin"), release, &usr)?;
        }
        containers(&image, &usr).await?;
        draft.publish("image", &folder)?;
    }
    Ok(folder)
}

fn programs(bin: &Path, release: &Release, usr: &Usr) -> anyhow::Result<()> {
    fs::create_dir_all(bin)?;
    for (package, name) in [
        (&release.node, "kubeadm"),
        (&release.node, "kubelet"),
        (&KUBECTL, "kubectl"),
        (&ETCD, "etcdctl"),
    ] {
        fs::hard_link(package.program(name), bin.join(name))?;
    }
    fs::write(bin.join("systemctl"), SYSTEMCTL)?;
    fs::set_permissions(bin.join("systemctl"), Permissions::from_mode(0o755))?;
    let iptables = usr.in_machine(&usr.find(&distribution::IPTABLES)?);
    IPTABLES.iter().try_for_each(|name| symlink(&iptables, bin.join(name)))?;
    Ok(symlink(usr.in_machine(&usr.find(&distribution::CNI_PLUGINS)?), bin.join("cni"))?)
}

/// During an upgrade, a machine runs the other release's kube-proxy and CoreDNS too.
async fn containers(folder: &Path, usr: &Usr) -> anyhow::Result<()> {
    let mut archives = BTreeMap::<_, (Container, Vec<String>)>::new();
    for release @ Release { version, node, .. } in &RELEASES {
        let mut kubeadm = Command::new(node.program("kubeadm"));
        kubeadm.args(["config", "images", "list", "--kubernetes-version", version]);
        for reference in tools::output(&mut kubeadm).await?.lines() {
            let name = reference.rsplit('/').next().and_then(|last| last.split(':').next());
            let name = name.context("an image without a name")?;
            let path = folder.join(match name {
                "pause" | "coredns" => format!("images/{name}"),
                "kube-proxy" => format!("images/{name}-{version}"),
                _ => format!("{version}/images/{name}"),
            });
            let image = container(name, release, usr).await?;
            archives.entry(path).or_insert((image, Vec::new())).1.push(reference.into());
            if name == "pause" {
                fs::write(folder.join(version).join("sandbox"), reference)?;
            }
        }
    }
    for (path, (image, references)) in archives {
        path.parent().map(fs::create_dir_all).transpose()?;
        image.save(&references, &path)?;
    }
    Ok(())
}

async fn container(name: &str, release: &Release, usr: &Usr) -> anyhow::Result<Container> {
    let mut image = Container::new(usr.libraries());
    match name {
        "pause" => {
            image.program(Path::new("/bin/sleep")).await?;
            image.config["Entrypoint"] = ["/bin/sleep", "infinity"].into();
        }
        "coredns" => {
            image.program(&COREDNS.program(name)).await?;
            image.script("coredns", COREDNS_WRAPPER).await?;
            image.config["Entrypoint"] = ["/coredns"].into();
        }
        "kube-proxy" => kube_proxy(&mut image, release, usr).await?,
        "etcd" => {
            image.program(&ETCD.program("etcd")).await?;
            image.program(&ETCD.program("etcdctl")).await?;
        }
        "kube-apiserver" | "kube-controller-manager" | "kube-scheduler" => {
            image.program(&release.server.program(name)).await?;
        }
        _ => bail!("kubeadm wants an image that the test bed cannot make: {name}"),
    }
    Ok(image)
}

async fn kube_proxy(image: &mut Container, release: &Release, usr: &Usr) -> anyhow::Result<()> {
    image.program(&release.node.program("kube-proxy")).await?;
    image.script("usr/local/bin/kube-proxy", KUBE_PROXY).await?;
    image.program(&usr.find(&distribution::IPTABLES)?).await?;
    IPTABLES.iter().for_each(|name| image.link(&format!("bin/{name}"), "xtables-nft-multi"));
    for extension in fs::read_dir(usr.find(&distribution::IPTABLES_EXTENSIONS)?)? {
        image.executable("lib/xtables", &extension?.path()).await?;
    }
    image.variable("XTABLES_LIBDIR=/lib/xtables");
    image.text("etc/protocols", "tcp 6 TCP\nudp 17 UDP\nsctp 132 SCTP\n");
    Ok(())
}
