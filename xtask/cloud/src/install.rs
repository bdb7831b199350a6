//! The services' packages and empty databases in the cache, and a folder for them to run in.

use std::{
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
};

use anyhow::Context;
use futures::future::try_join_all;
use tokio::process::Command;
use tools::{Draft, UV, cache, output, sha256};

use crate::{Cloud, KEYSTONE, PASSWORD, SERVICES, Service};

/// Neutron and Octavia find drivers only among installed packages.
const DRIVERS: &str = "
[neutron.ml2.mechanism_drivers]
fake = fake_neutron:Switch
[octavia.network.drivers]
fake = fake_octavia:Network
";

/// The folder with the Python and the settings.
fn sources() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(source: &str) -> std::io::Result<String> {
    fs::read_to_string(sources().join(source))
}

/// A virtual environment.
pub struct Installation(PathBuf);

impl Installation {
    pub async fn fetch() -> anyhow::Result<Self> {
        let version = sha256(read("requirements.txt")?.as_bytes());
        let folder = cache().join(format!("openstack-{version:.12}"));
        if !folder.exists() {
            tools::fetch(&[&UV]).await?;
            eprintln!("fetching OpenStack");
            let draft = Draft::new()?;
            let uv = |arguments: &str| {
                let mut uv = Command::new(UV.program("uv"));
                uv.current_dir(draft.path()).env("UV_CACHE_DIR", draft.path().join("downloads"));
                uv.args(["--no-python-downloads", "--native-tls"]).args(arguments.split(' '));
                uv
            };
            let created = output(&mut uv("venv --relocatable --python >=3.11 venv")).await;
            created.context("OpenStack needs Python 3.11 or later")?;
            let mut install = uv("pip install --python venv --no-deps --requirement");
            output(install.arg(sources().join("requirements.txt"))).await?;
            draft.publish("venv", &folder)?;
        }
        Ok(Self(folder))
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.0.join("bin").join(name)
    }

    /// Fills a new folder with settings and empty databases.
    pub async fn unpack(&self, folder: &Path, cloud: Cloud) -> anyhow::Result<()> {
        let databases = self.databases().await?;
        self.configure(folder, cloud)?;
        output(Command::new("cp").arg("--recursive").arg(databases).arg(folder.join("data")))
            .await
            .map(drop)
    }

    /// The folder must also hold `ca.crt`, `ca.key`, `server.crt` and `server.key`.
    pub fn serve(&self, folder: &Path, cloud: Cloud, service: Service) -> Command {
        let mut python = self.python(folder, "serve");
        python.args([service.name, &cloud.0.to_string(), &service.port.to_string()]);
        python
    }

    /// Creating them takes longer than all the rest of a start.
    async fn databases(&self) -> anyhow::Result<PathBuf> {
        let recipe = read("python/schema.py")? + &read("config/cinder.conf")?;
        let folder = self.0.join(format!("databases-{:.12}", sha256(recipe.as_bytes())));
        if !folder.exists() {
            let draft = Draft::new()?;
            fs::create_dir(draft.path().join("data"))?;
            self.configure(draft.path(), Cloud(Ipv4Addr::LOCALHOST))?;
            let create =
                async |it: Service| output(self.python(draft.path(), "schema").arg(it.name)).await;
            try_join_all(SERVICES.map(create)).await?;
            draft.publish("data", &folder)?;
        }
        Ok(folder)
    }

    fn python(&self, folder: &Path, module: &str) -> Command {
        let mut python = Command::new(self.program("python"));
        python.args(["-u", "-m", module]).current_dir(folder).env_clear();
        python.env("HOME", folder).env("TMPDIR", folder).env("LANG", "C.UTF-8");
        python.env("OS_NOVA_DISABLE_EVENTLET_PATCHING", "1");
        python.env("OS_CINDER_DISABLE_EVENTLET_PATCHING", "1");
        python
    }

    fn configure(&self, folder: &Path, cloud: Cloud) -> anyhow::Result<()> {
        let package = folder.join("fakes-0.dist-info");
        fs::create_dir_all(&package)?;
        fs::write(package.join("METADATA"), "Metadata-Version: 2.1\nName: fakes\nVersion: 0\n")?;
        fs::write(package.join("entry_points.txt"), DRIVERS)?;
        fs::write(folder.join("policy.yaml"), read("config/policy.yaml")?)?;
        for module in fs::read_dir(sources().join("python"))? {
            let module = module?;
            fs::copy(module.path(), folder.join(module.file_name()))?;
        }
        let account = format!(
            "auth_type = password\nauth_url = {}\nusername = service\npassword = {PASSWORD}\n\
             project_name = service\nuser_domain_id = default\nproject_domain_id = default\n\
             region_name = RegionOne",
            cloud.url(KEYSTONE)
        );
        for Service { name, .. } in SERVICES {
            let settings = (read("config/common.conf")? + &read(&format!("config/{name}.conf"))?)
                .replace("@ACCOUNT@", &account)
                .replace("@NAME@", name)
                .replace("@HOST@", &cloud.0.to_string())
                .replace("@HERE@", &folder.to_string_lossy())
                .replace("@VENV@", &self.0.to_string_lossy());
            fs::write(folder.join(format!("{name}.conf")), settings)?;
        }
        // Its API reads no other name.
        Ok(fs::copy(folder.join("glance.conf"), folder.join("glance-api.conf")).map(drop)?)
    }
}
