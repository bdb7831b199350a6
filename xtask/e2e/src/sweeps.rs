//! The parts of a cluster's life that are swept with faults.

use anyhow::{Result, ensure};
use faults::{Call, Proxy, Scenario, Selection};
use hosts::Backend;
use serde_json::json;
use slipway_api::Machine;
use slipway_controller::Key;
use testbed::{Bed, DAEMONS, PROVIDER, Plane, Workload};
use tools::KUBERNETES_VERSION_1_33;

use crate::{
    example::{Example, health_check, kill_and_see_off, machines, record, settled},
    promises,
};

/// It has the cluster's label and a name like its Secrets', and is not the cluster's.
const BYSTANDER: &str = "
apiVersion: v1
kind: Secret
metadata: {name: demo-bystander, labels: {cluster.x-k8s.io/cluster-name: demo}}
";

/// A simulated etcd never gets a lost quorum back, so a cluster that settles has kept it.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Work {
    /// Build the example cluster, and delete it
    CreateAndDelete,
    /// Upgrade a cluster of one control-plane Machine, which has no member to spare, and a worker
    Upgrade,
    /// Replace a dead etcd leader of three, and a dead worker
    Remediate,
}

struct Sweep<'a> {
    work: Work,
    plane: &'a Plane,
    proxy: &'a Proxy,
}

/// Sweeps on a simulated plane of its own.
pub async fn sweep(works: &[Work], selection: Selection) -> Result<()> {
    let mut bed = Bed::simulated("sweep").await?;
    let mut proxy = crate::proxy(&bed)?;
    for caller in DAEMONS.into_iter().rev().chain([PROVIDER]) {
        bed.detour(caller, proxy.listen(caller).await?).await?;
    }
    let mut failures = Vec::new();
    for &work in works {
        let scenario = Sweep { work, plane: &bed, proxy: &proxy };
        failures.extend(faults::sweep(&proxy, &scenario, selection.clone()).await?.summarize(work));
    }
    ensure!(
        failures.is_empty(),
        "`cargo xtask sweep WORK --seed N` repeats one of these:\n{}",
        failures.join("\n")
    );
    Ok(())
}

impl Work {
    /// How many control-plane Machines there are. There is always one worker.
    fn control_plane(self) -> usize {
        if self == Self::Upgrade { 1 } else { 3 }
    }

    /// How many Machines there are before the work, and how many it makes.
    fn machines(self) -> (usize, usize) {
        let size = self.control_plane() + 1;
        if self == Self::CreateAndDelete { (0, size) } else { (size, 2) }
    }

    fn example(self) -> Result<Example> {
        Ok(Example::sized(self.control_plane().try_into()?, 1)?.with_quick_keys())
    }
}

impl Sweep<'_> {
    async fn is_at_rest(&self, workload: &Workload) -> Result<()> {
        settled(workload, self.work.control_plane(), 1).await?;
        self.proxy.quiet(&workload.namespace).await
    }
}

impl Scenario for Sweep<'_> {
    async fn prepare(&self, scope: &str) -> Result<()> {
        let (workload, mut example) =
            (Workload::new(self.plane, scope).await?, self.work.example()?);
        workload.apply(BYSTANDER).await?;
        match self.work {
            Work::CreateAndDelete => return Ok(()),
            Work::Upgrade => example = example.at_version(KUBERNETES_VERSION_1_33),
            Work::Remediate => example.0.extend(health_check(json!({})).0),
        }
        example.apply(&workload).await?;
        settled(&workload, self.work.control_plane(), 1).await.map(drop)
    }

    async fn run(&self, scope: &str) -> Result<()> {
        let workload = Workload::new(self.plane, scope).await?;
        if self.work == Work::Remediate {
            let all = machines(&workload).await?;
            let founder = &record(&workload).await?.inits[0];
            let is_doomed =
                |it: &&Machine| !it.is_control_plane() || Key::of(*it).to_string() == *founder;
            kill_and_see_off(&workload, all.iter().filter(is_doomed)).await?;
        } else {
            self.work.example()?.apply(&workload).await?;
        }
        self.is_at_rest(&workload).await?;
        if self.work == Work::CreateAndDelete {
            workload.delete().await?;
        }
        Ok(())
    }

    async fn inspect(&self, scope: &str) -> Result<()> {
        let workload = Workload::new(self.plane, scope).await?;
        match self.work {
            Work::CreateAndDelete => workload.only(&["Secret demo-bystander"]).await,
            Work::Upgrade | Work::Remediate => {
                self.proxy.quiet(scope).await?;
                self.is_at_rest(&workload).await?;
                let objects = workload.objects().await?;
                for kind in ["Machine ", "LocalMachine ", "KubeadmConfig "] {
                    let count = objects.iter().filter(|title| title.starts_with(kind)).count();
                    ensure!(count == self.work.machines().0, "P4: the namespace holds {objects:?}");
                }
                Ok(())
            }
        }
    }

    async fn clear(&self, scope: &str) -> Result<()> {
        let (workload, backend) = (Workload::new(self.plane, scope).await?, self.plane.backend());
        if self.work != Work::CreateAndDelete {
            workload.delete().await?;
            workload.only(&["Secret demo-bystander"]).await?;
        }
        let (record, (before, made)) = (record(&workload).await?, self.work.machines());
        ensure!(record.inits.len() == 1, "P1: kubeadm init ran on {:?}", record.inits);
        ensure!(
            record.abandoned_connections == 0,
            "P2, P3: {} connections outlived the cluster",
            record.abandoned_connections
        );
        ensure!(record.boots.len() == before + made, "these were booted: {:?}", record.boots);
        for id in &record.boots {
            ensure!(backend.machine(id).await?.is_none(), "P4: the machine {id} is still running");
        }
        Ok(())
    }

    fn judge(&self, history: &[Call]) -> Result<()> {
        // Otherwise the history begins after the lock's last change.
        if self.work == Work::CreateAndDelete {
            promises::one_init(history)?;
        }
        promises::at_most(history, "machines", self.work.machines().1)?;
        promises::at_most(history, "machinesets", usize::from(self.work != Work::Remediate))?;
        promises::deletes_only_what_it_read(history)
    }

    async fn restart(&self, caller: &str) -> Result<()> {
        for daemon in DAEMONS {
            let process = self.plane.process(&format!("{daemon}-0"));
            ensure!(process.pid().is_some(), "P5: {daemon} has exited");
        }
        self.plane.process(&format!("{caller}-0")).kill().await?;
        self.plane.start_daemon(caller, 0).await
    }
}
