//! The node tools that come from the host, or else from its distribution's packages.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::Context;

/// Something under `/usr`: where distributions put it, and Debian's package that has it.
pub struct Tool {
    paths: &'static [&'static str],
    package: &'static str,
}

pub const IPTABLES: Tool =
    Tool { paths: &["sbin/xtables-nft-multi", "bin/xtables-nft-multi"], package: "iptables" };
pub const IPTABLES_EXTENSIONS: Tool = Tool {
    paths: &["lib/x86_64-linux-gnu/xtables", "lib64/xtables", "lib/xtables"],
    package: "iptables",
};
pub const CNI_PLUGINS: Tool =
    Tool { paths: &["lib/cni", "libexec/cni"], package: "containernetworking-plugins" };
const CONTAINERD: Tool = Tool {
    paths: &["bin/containerd", "sbin/containerd", "local/bin/containerd"],
    package: "containerd",
};
const RUNC: Tool = Tool { paths: &["sbin/runc", "bin/runc", "local/sbin/runc"], package: "runc" };
const IP: Tool = Tool { paths: &["bin/ip", "sbin/ip"], package: "iproute2" };

/// The machines' `/usr`: unpacked packages over the host's own.
pub struct Usr {
    unpacked: PathBuf,
}

impl Usr {
    /// Unpacks into `image/usr` what the host lacks. Nothing is installed on the host.
    pub async fn complete(image: &Path, scratch: &Path) -> anyhow::Result<Self> {
        let usr = Self { unpacked: image.join("usr") };
        // Older packages put some files outside /usr, where a merged system has links.
        for folder in ["bin", "sbin", "lib"] {
            fs::create_dir_all(usr.unpacked.join(folder))?;
            symlink(Path::new("usr").join(folder), image.join(folder))?;
        }
        let tools = [IPTABLES, CNI_PLUGINS, CONTAINERD, RUNC, IP];
        let missing: Vec<_> =
            tools.iter().filter(|tool| usr.find(tool).is_err()).map(|tool| tool.package).collect();
        if !missing.is_empty() {
            let names = missing.join(", ");
            eprintln!("fetching the distribution's {names}");
            let advice =
                || format!("real machines need {names}: install them, as apt could not fetch them");
            tools::apt::unpack(&missing, image, &scratch.join("apt")).await.with_context(advice)?;
        }
        for folder in ["bin", "sbin", "lib"] {
            fs::remove_file(image.join(folder))?;
            // An empty folder would hide the host's link of that name, such as sbin -> bin.
            fs::remove_dir(usr.unpacked.join(folder)).ok();
        }
        Ok(usr)
    }

    pub fn find(&self, tool: &Tool) -> anyhow::Result<PathBuf> {
        let layers = |path| [self.unpacked.join(path), Path::new("/usr").join(path)];
        tool.paths
            .iter()
            .flat_map(layers)
            .find(|path| path.exists())
            .with_context(|| format!("no {} in /usr", tool.paths[0]))
    }

    /// The path that a found file has inside a machine.
    pub fn in_machine(&self, found: &Path) -> PathBuf {
        found
            .strip_prefix(&self.unpacked)
            .map_or(found.into(), |relative| Path::new("/usr").join(relative))
    }

    pub fn libraries(&self) -> PathBuf {
        self.unpacked.join("lib/x86_64-linux-gnu")
    }
}
