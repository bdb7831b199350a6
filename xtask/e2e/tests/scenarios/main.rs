//! The same scenarios on simulated and on real machines, which is what keeps the simulator honest.

mod etcd;
mod failures;
mod founding;
mod installation;
mod interrupted;
mod life;
mod workload_api;

use testbed::{Bed, Options};

macro_rules! scenarios {
    (both: [$($both:tt)*], real: [$($real:tt)*] $(,)?) => {
        scenarios!(@ simulated, true, $($both)*);
        scenarios!(@ real, false, $($both)* $($real)*);
    };
    (@ $backend:ident, $simulated:literal, $($module:ident::$scenario:ident,)*) => {
        mod $backend {
            $(#[tokio::test]
            async fn $scenario() {
                let bed = super::bed(concat!(stringify!($backend), "-", stringify!($scenario)), $simulated).await;
                let workload = testbed::Workload::new(&bed, "scenario").await.unwrap();
                super::$module::$scenario(&workload).await.unwrap();
                super::leaves_nothing(&workload).await.unwrap();
            })*

            #[tokio::test]
            async fn a_demo_that_is_interrupted_or_killed_leaves_nothing() {
                super::interrupted::leaves_nothing($simulated).await.unwrap();
            }
        }
    };
}

scenarios!(
    both: [
        failures::a_cluster_survives_one_dead_control_plane_machine_and_not_two,
        failures::a_wrong_token_or_ca_hash_fails_the_join,
        founding::three_machines_created_at_once_make_one_cluster_of_three,
        life::no_acknowledged_write_is_lost_through_scaling_an_upgrade_a_repair_and_a_drain,
        workload_api::the_workload_api_follows_the_protocols,
    ],
    real: [etcd::etcd_can_be_read_saved_and_shrunk_and_no_use_leaks,
 installation::the_chart_builds_a_cluster_while_it_is_disturbed_and_can_be_installed_again,],
);

async fn bed(name: &str, simulated: bool) -> Bed {
    Bed::up(name, Options { simulated, ..Options::default() }).await.unwrap()
}

async fn leaves_nothing(workload: &testbed::Workload) -> anyhow::Result<()> {
    use hosts::Backend;

    workload.delete().await?;
    workload.only(&[]).await?;
    let backend = workload.plane.backend();
    assert_eq!(backend.record(&workload.id()).await?.inits.len(), 1);
    let left = backend.footprint().await?;
    assert!(left.values().all(|&count| count == 0), "{left:?}");
    Ok(())
}
