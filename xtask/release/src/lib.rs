//! What users install: the image, the chart and the binaries, from the running build.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use container::Container;
use flate2::{Compression, write::GzEncoder};
use pem::Pem;
use serde_json::json;
use testbed::{DAEMONS, built, workspace};
use tokio::process::Command;
use tools::HELM;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The chart's default.
pub const IMAGE: &str = concat!("localhost/slipway:", env!("CARGO_PKG_VERSION"));
pub const USER: &str = "65532:65532";

fn programs() -> impl Iterator<Item = &'static str> {
    DAEMONS.into_iter().chain(["slipctl"])
}

/// The programs, the libraries that they link to, and the authorities that this host trusts.
pub async fn image() -> anyhow::Result<Container> {
    let mut image = Container::new(PathBuf::new());
    for program in programs() {
        image.program(&built(program)).await?;
    }
    let authorities = rustls_native_certs::load_native_certs().certs;
    anyhow::ensure!(!authorities.is_empty(), "this host trusts no certificate authority");
    let bundle: Vec<_> =
        authorities.iter().map(|it| Pem::new("CERTIFICATE", it.to_vec())).collect();
    image.text("etc/ssl/certs/ca-certificates.crt", &pem::encode_many(&bundle));
    image.variable("HOME=/");
    image.config["User"] = USER.into();
    image.config["Cmd"] = ["/bin/slipctl", "--help"].into();
    Ok(image)
}

/// Returns the package.
pub async fn package(chart: &Path, folder: &Path) -> anyhow::Result<PathBuf> {
    tools::fetch(&[&HELM]).await?;
    let mut helm = Command::new(HELM.program("helm"));
    tools::output(helm.arg("package").arg(chart).arg("--destination").arg(folder)).await?;
    Ok(folder.join(format!("slipway-{VERSION}.tgz")))
}

/// Returns the archive.
pub fn binaries(folder: &Path) -> anyhow::Result<PathBuf> {
    let name = format!("slipway-{VERSION}-linux-x86_64");
    let path = folder.join(format!("{name}.tar.gz"));
    let mut archive =
        tar::Builder::new(GzEncoder::new(File::create(&path)?, Compression::default()));
    archive.mode(tar::HeaderMode::Deterministic);
    for program in programs() {
        archive.append_path_with_name(built(program), format!("{name}/{program}"))?;
    }
    archive.append_path_with_name(workspace().join("LICENSE"), format!("{name}/LICENSE"))?;
    archive.into_inner()?.finish()?;
    Ok(path)
}

/// Replaces the CRDs in a chart with those that the kinds give now.
pub fn write_crds(chart: &Path) -> anyhow::Result<()> {
    let folder = chart.join("files/crds");
    fs::remove_dir_all(&folder).ok();
    fs::create_dir_all(&folder)?;
    for crd in slipway_api::crds::all() {
        fs::write(
            folder.join(format!("{}.json", crd.spec.names.plural)),
            format!("{:#}\n", json!(crd)),
        )?;
    }
    Ok(())
}
