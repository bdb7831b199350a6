//! Creates and deletes a cluster on OpenStack with each fault at each call to the cloud.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Context, Result, ensure};
use faults::{Call, Case, Fault, Proxy, Scenario, Selection, openstack::describe};
use parking_lot::Mutex;
use serde_json::json;
use testbed::Plane;
use tokio::sync::Notify;

use crate::tenant::{Tenant, balanced, cluster, machine, machine_spec};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Layout {
    /// A load balancer, security groups, and a machine with a root volume and a trunk
    Balanced,
    /// A floating IP on the machine, and a bastion
    Direct,
}

/// Its project, and what tells it that it has been called off.
type Run = (Arc<Tenant>, Arc<Notify>);

struct Sweep<'a> {
    layout: Layout,
    skip_reads: bool,
    plane: &'a Plane,
    url: &'a str,
    /// Projects with their bystanders, which a run has left as it found them.
    idle: &'a Mutex<Vec<Arc<Tenant>>>,
    runs: Mutex<HashMap<String, Run>>,
}

/// It kills the plane's reconciler many times.
pub async fn sweep(
    plane: &Plane,
    layouts: &[Layout],
    skip_reads: bool,
    selection: Selection,
) -> Result<()> {
    let mut proxy = Proxy::for_openstack(plane.cloud().context("the plane has no cloud")?.0)?;
    let (url, idle) = (proxy.listen("machine-reconciler").await?, Mutex::default());
    let mut failures = Vec::new();
    for &layout in layouts {
        let scenario =
            Sweep { layout, skip_reads, plane, url: &url, idle: &idle, runs: Mutex::default() };
        let report = faults::sweep(&proxy, &scenario, selection.clone()).await?;
        failures.extend(report.summarize(layout));
    }
    ensure!(
        failures.is_empty(),
        "`cargo xtask sweep-cloud LAYOUT --seed N` repeats one of these:\n{}",
        failures.join("\n")
    );
    Ok(())
}

impl Sweep<'_> {
    fn run_of(&self, scope: &str) -> Run {
        self.runs.lock()[scope].clone()
    }

    /// One part follows the other, so that the calls come in one order.
    async fn build(&self, tenant: &Tenant) -> Result<()> {
        let expected = if self.layout == Layout::Balanced {
            tenant.site().await?;
            tenant
                .apply([machine("cp", json!({"rootVolume": {"sizeGiB": 1}, "trunk": true}))])
                .await?;
            tenant.server("cp").await?;
            [
                ("servers", 1),
                ("volumes", 1),
                ("ports \"cp", 1),
                ("floatingips", 1),
                ("loadbalancers", 1),
            ]
        } else {
            tenant.site().await?;
            tenant.apply([machine("cp", json!({}))]).await?;
            tenant.server("cp").await?;
            tenant.site().await?;
            [
                ("servers", 2),
                ("volumes", 0),
                ("ports \"cp", 1),
                ("floatingips", 2),
                ("loadbalancers", 0),
            ]
        };
        let made = tenant.made("").await?;
        for (start, count) in expected.into_iter().chain([("networks", 1), ("routers", 1)]) {
            let found = made.iter().filter(|it| it.starts_with(start)).count();
            ensure!(found == count, "there are {found} {start} instead of {count}: {made:?}");
        }
        Ok(())
    }
}

impl Scenario for Sweep<'_> {
    const CLEAN_RUNS: usize = 1;

    fn includes(&self, Case { fault, write }: &Case) -> bool {
        match fault {
            _ if self.skip_reads && write.sort.starts_with("GET") => false,
            Fault::Refuse | Fault::LoseReply | Fault::KillCaller => true,
            Fault::CallOff => {
                !["GET", "DELETE"].iter().any(|it| write.sort.starts_with(it))
                    && !write.sort.contains("remove")
            }
            _ => false,
        }
    }

    /// Reads are most of the calls, and one that has failed leaves nothing behind for the next.
    fn company(&self, case: &Case) -> usize {
        if case.write.sort.starts_with("GET") { 8 } else { 1 }
    }

    async fn prepare(&self, scope: &str) -> Result<()> {
        static PROJECTS: AtomicUsize = AtomicUsize::new(0);
        let idle = self.idle.lock().pop();
        let tenant = match idle {
            Some(tenant) => tenant,
            None => {
                let name = format!(
                    "swept-{}-{}",
                    std::process::id(),
                    PROJECTS.fetch_add(1, Ordering::Relaxed)
                );
                let mut tenant = Tenant::new(self.plane, &name).await?;
                tenant.add_bystanders().await.map(|()| Arc::new(tenant))?
            }
        };
        tenant.detour(self.url, scope).await?;
        self.runs.lock().insert(scope.into(), (tenant, Arc::default()));
        Ok(())
    }

    async fn run(&self, scope: &str) -> Result<()> {
        let (tenant, called_off) = self.run_of(scope);
        let changes = match self.layout {
            Layout::Balanced => balanced(),
            Layout::Direct => {
                json!({"bastion": {"spec": machine_spec(json!({}))}, "tags": ["swept"]})
            }
        };
        tenant.apply([cluster(changes)]).await?;
        tokio::select! {
            built = self.build(&tenant) => built?,
            () = called_off.notified() => {}
        }
        tenant.finish().await
    }

    async fn call_off(&self, scope: &str) -> Result<()> {
        self.run_of(scope).1.notify_one();
        Ok(())
    }

    async fn inspect(&self, scope: &str) -> Result<()> {
        let tenant = self.run_of(scope).0;
        tenant.workload.only(&["Secret cloud-config", "Secret user-data"]).await
    }

    async fn clear(&self, scope: &str) -> Result<()> {
        self.idle.lock().extend(self.runs.lock().remove(scope).map(|(tenant, _)| tenant));
        Ok(())
    }

    fn judge(&self, history: &[Call]) -> Result<()> {
        let mut ports = HashSet::new();
        for call in history.iter().filter(|it| describe(it) == "POST servers") {
            let port = call.json()["server"]["networks"][0]["port"].to_string();
            let was_refused = call.status.is_some_and(|status| status.is_client_error());
            ensure!(was_refused || ports.insert(port), "two servers were asked for on one port");
        }
        Ok(())
    }

    async fn restart(&self, caller: &str) -> Result<()> {
        self.plane.process(&format!("{caller}-0")).kill().await?;
        self.plane.start_daemon(caller, 0).await
    }
}
