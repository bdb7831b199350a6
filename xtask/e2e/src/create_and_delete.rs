//! The example cluster is built, and deleted.

use anyhow::ensure;
use faults::{Call, Scenario};
use hosts::Backend;
use testbed::{DAEMONS, Plane, Workload};

use crate::promises;

const MACHINES: usize = 4;
/// It has the cluster's label and a name like its Secrets', and is not the cluster's.
const BYSTANDER: &str = "
apiVersion: v1
kind: Secret
metadata: {name: demo-bystander, labels: {cluster.x-k8s.io/cluster-name: demo}}
";

pub struct CreateAndDelete<'a>(pub &'a Plane);

impl Scenario for CreateAndDelete<'_> {
    async fn run(&self, scope: &str) -> anyhow::Result<()> {
        let workload = Workload::new(self.0, scope).await?;
        workload.apply(BYSTANDER).await?;
        workload.apply(&Workload::example()?).await?;
        workload.built().await?;
        let nodes = workload.ready_nodes().await?.len();
        ensure!(nodes == MACHINES, "{nodes} Nodes are ready");
        workload.delete().await
    }

    async fn inspect(&self, scope: &str) -> anyhow::Result<()> {
        let (workload, backend) = (Workload::new(self.0, scope).await?, self.0.backend());
        workload.only(&["Secret demo-bystander"]).await?;
        let record = backend.record(&workload.id()).await?;
        ensure!(record.inits.len() == 1, "P1: kubeadm init ran on {:?}", record.inits);
        ensure!(
            record.abandoned_connections == 0,
            "P2, P3: {} connections outlived the cluster",
            record.abandoned_connections
        );
        ensure!(record.boots.len() == MACHINES, "these machines were booted: {:?}", record.boots);
        for id in &record.boots {
            ensure!(backend.machine(id).await?.is_none(), "P4: the machine {id} is still running");
        }
        Ok(())
    }

    fn judge(&self, history: &[Call]) -> anyhow::Result<()> {
        promises::one_init(history)?;
        promises::at_most(history, "machines", MACHINES)?;
        promises::at_most(history, "machinesets", 1)?;
        promises::deletes_only_what_it_read(history)
    }

    async fn restart(&self, caller: &str) -> anyhow::Result<()> {
        for daemon in DAEMONS {
            ensure!(
                self.0.process(&format!("{daemon}-0")).pid().is_some(),
                "P5: {daemon} has exited"
            );
        }
        self.0.process(&format!("{caller}-0")).kill().await?;
        self.0.start_daemon(caller, 0).await
    }
}
