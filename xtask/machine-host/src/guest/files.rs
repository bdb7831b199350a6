//! A new machine's disk.

use std::{fs, io, os::unix::fs::symlink, path::Path};

use serde_json::json;

use super::Spec;
use crate::network::{GATEWAY, pod_range};

pub fn write(spec: &Spec) -> io::Result<()> {
    let root = Path::new("root");
    let (hostname, address) = (&spec.order.hostname, spec.address);
    let sandbox = fs::read_to_string("release/sandbox")?;
    // Without CAP_SYS_RESOURCE, containerd could not lower a score.
    let containerd = format!(
        r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "/opt/bin/cni", conf_dir = "/etc/cni/net.d" }}
"#
    );
    // The hub routes each machine's range to it, so no Pod has to set the network up.
    let cni = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{
        "type": "ptp",
        "ipam": {
            "type": "host-local",
            "ranges": [[{"subnet": pod_range(address)}]],
            "routes": [{"dst": "0.0.0.0/0"}],
        },
    }]});
    let files = [
        ("etc/containerd/config.toml", containerd),
        ("etc/cni/net.d/10-pods.conflist", cni.to_string()),
        ("etc/passwd", "root:x:0:0::/root:/bin/sh\n".into()),
        ("etc/group", "root:x:0:\n".into()),
        ("etc/hosts", format!("127.0.0.1 localhost\n{address} {hostname}\n")),
        // Nothing answers there, but CoreDNS wants an upstream.
        ("etc/resolv.conf", format!("nameserver {GATEWAY}\n")),
        ("etc/machine-id", format!("{:032x}\n", rand::random::<u128>())),
        ("etc/os-release", "PRETTY_NAME=\"Slipway local machine\"\n".into()),
    ];
    for (path, content) in files {
        let path = root.join(path);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, content)?;
    }
    for folder in ["root", "tmp", "var/log", "var/lib"] {
        fs::create_dir_all(root.join(folder))?;
    }
    for folder in ["bin", "sbin", "lib", "lib64"] {
        symlink(Path::new("usr").join(folder), root.join(folder))?;
    }
    symlink("../run", root.join("var/run"))
}
