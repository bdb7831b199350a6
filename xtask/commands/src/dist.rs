//! Puts what users install into `target/dist`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use release::{IMAGE, VERSION};

pub async fn image(unpack: Option<&Path>) -> anyhow::Result<()> {
    let image = release::image().await?;
    if let Some(root) = unpack {
        return Ok(tar::Archive::new(&*image.layer()?).unpack(root)?);
    }
    let archive = folder()?.join(format!("slipway-{VERSION}.oci.tar"));
    image.save(&[IMAGE.into()], &archive)?;
    Ok(show(&archive)?)
}

pub async fn dist() -> anyhow::Result<()> {
    show(&release::package(&testbed::chart(), &folder()?).await?)?;
    Ok(show(&release::binaries(&folder()?)?)?)
}

fn folder() -> io::Result<PathBuf> {
    let folder = testbed::workspace().join("target/dist");
    fs::create_dir_all(&folder).map(|()| folder)
}

fn show(file: &Path) -> io::Result<()> {
    println!("{} ({:.1} MB)", file.display(), file.metadata()?.len() as f64 / 1e6);
    Ok(())
}
