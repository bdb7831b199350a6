//! Scenarios for the fault harness. The tests of this crate run the daemons against real parts.

mod create_and_delete;
pub mod example;
pub mod handovers;
pub mod promises;
pub mod scheduler;
pub mod singletons;

use anyhow::ensure;
use faults::{Proxy, Selection, kubernetes};
use testbed::{Bed, DAEMONS, PROVIDER, Plane};

/// A proxy for the plane's API server.
pub fn proxy(plane: &Plane) -> anyhow::Result<Proxy> {
    Proxy::new(
        format!("https://{}", plane.api_server()),
        &plane.authority()?.certificate,
        kubernetes::dialect,
    )
}

/// Sweeps the example's creation and deletion, on a simulated plane of its own.
pub async fn sweep_create_and_delete(selection: Selection) -> anyhow::Result<()> {
    let mut bed = Bed::simulated("sweep").await?;
    let mut proxy = proxy(&bed)?;
    for caller in DAEMONS.into_iter().rev().chain([PROVIDER]) {
        bed.detour(caller, proxy.listen(caller).await?).await?;
    }
    let report =
        faults::sweep(&proxy, &create_and_delete::CreateAndDelete(&bed), selection).await?;
    println!(
        "\n{} writes, {} cases, {} failed",
        report.writes,
        report.cases,
        report.failures.len()
    );
    let failures: Vec<_> = report.failures.iter().map(ToString::to_string).collect();
    ensure!(
        failures.is_empty(),
        "`cargo xtask sweep --seed N` repeats one of these:\n{}",
        failures.join("\n")
    );
    Ok(())
}
