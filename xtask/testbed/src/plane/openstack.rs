//! The plane's OpenStack cloud.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

use cloud::{Cloud, DEMO, Installation, KEYSTONE, NOVA, PLACEMENT, SERVICES, Service};
use futures::future::try_join_all;
use serde_json::json;

use super::{Plane, folder::quoted, server};
use crate::built;

/// The cloud's private addresses lead nowhere in it, and on this host might lead to strangers.
const ONLY_LOOPBACK: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: loopback}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: ['*'], resources: [clusters], operations: ['*']}
  validations:
    - expression: object == null || object.spec.?controlPlaneEndpoint.?host.orValue('127.').matches('^127[.0-9]+$')
      message: the test bed allows only endpoints on loopback
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: loopback}
spec: {policyName: loopback, validationActions: [Deny]}
";

impl Plane {
    pub fn cloud(&self) -> Option<Cloud> {
        self.settings.openstack.then_some(Cloud(self.settings.address))
    }

    pub(super) async fn start_cloud(&self) -> anyhow::Result<()> {
        let Some(cloud) = self.cloud() else { return Ok(()) };
        let (installation, folder) = (Installation::fetch().await?, self.state.join("data/cloud"));
        let seeded = folder.join("seeded");
        let is_new = !seeded.exists();
        if is_new {
            installation.unpack(&folder, cloud).await?;
            for file in ["ca.crt", "ca.key", "server.crt", "server.key"] {
                symlink(self.state.join("pki").join(file), folder.join(file))?;
            }
            self.write_client(cloud, &installation)?;
        }
        let start = async |service: Service| {
            let process = self.process(service.name);
            process.ensure(&mut installation.serve(&folder, cloud, service))?;
            let address = self.at(service.port);
            process
                .ready(async || Ok(tokio::net::TcpStream::connect(&address).await.map(drop)?))
                .await
        };
        // Nova logs in and registers its host as it starts.
        let nova = async {
            tokio::try_join!(start(KEYSTONE), start(PLACEMENT))?;
            let administrator = cloud.log_in("admin").await?;
            if is_new {
                administrator.seed_identity().await?;
            }
            start(NOVA).await.map(|()| administrator)
        };
        let others = SERVICES.into_iter().filter(|it| ![KEYSTONE, PLACEMENT, NOVA].contains(it));
        let (administrator, _) = tokio::try_join!(nova, try_join_all(others.map(start)))?;
        if is_new {
            administrator.seed_resources().await?;
            fs::write(seeded, "")?;
        }
        self.process("hypervisor")
            .ensure(server(built("testbed")).arg("hypervisor").arg(&self.state))
    }

    pub(super) async fn confine_endpoints(&self) -> anyhow::Result<()> {
        if self.cloud().is_some() {
            self.apply(None, ONLY_LOOPBACK).await?;
        }
        Ok(())
    }

    fn write_client(&self, cloud: Cloud, installation: &Installation) -> anyhow::Result<()> {
        let (clouds, program) =
            (self.state.join("config/clouds.yaml"), self.state.join("bin/openstack"));
        let entries = json!({DEMO: cloud.credentials(DEMO), "admin": cloud.credentials("admin")});
        fs::write(&clouds, format!("{:#}", json!({"clouds": entries})))?;
        let script = format!(
            "#!/bin/sh\nOS_CLIENT_CONFIG_FILE={} OS_CLOUD={DEMO} no_proxy='*' exec {} \"$@\"\n",
            quoted(&clouds),
            quoted(&installation.program("openstack")),
        );
        fs::write(&program, script)?;
        Ok(fs::set_permissions(program, Permissions::from_mode(0o700))?)
    }
}
