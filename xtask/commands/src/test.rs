//! Every check of the project, in tiers, with a summary that hides none.

use std::{env, ffi::OsStr, path::PathBuf, time::Instant};

use anyhow::ensure;
use cloud::Installation;
use testbed::{Guard, Plane, workspace};
use tokio::process::Command;
use tools::{BUF, CloudInit, HELM, SHELLCHECK};

const SCRIPTS: [&str; 5] = [
    ".ci/run",
    "proto/protoc/run",
    "xtask/node-image/scripts/coredns",
    "xtask/node-image/scripts/kube-proxy",
    "xtask/node-image/scripts/systemctl",
];

struct Tier {
    name: &'static str,
    /// What to run, or why that cannot be done on this host.
    commands: Result<Vec<Command>, String>,
}

pub async fn test() -> anyhow::Result<()> {
    tools::fetch(&[&BUF, &HELM, &SHELLCHECK]).await?;
    let (mut summary, mut failed, mut left_out) = (String::new(), 0, 0);
    for Tier { name, commands } in tiers().await? {
        println!("\n== {name}");
        let start = Instant::now();
        let verdict = match commands {
            Ok(commands) => {
                let passed = passes(commands).await?;
                failed += usize::from(!passed);
                if passed { "ok" } else { "FAILED" }.into()
            }
            Err(reason) => {
                left_out += 1;
                format!("*** NOT RUN *** {reason}")
            }
        };
        summary += &format!("{name:28} {:6.1}s  {verdict}\n", start.elapsed().as_secs_f32());
    }
    println!("\n== Summary\n{summary}");
    ensure!(failed == 0, "{failed} of the tiers failed");
    ensure!(left_out == 0 || env::var_os("CI").is_none(), "in CI, no tier may be left out");
    Ok(())
}

async fn passes(commands: Vec<Command>) -> anyhow::Result<bool> {
    let mut passed = true;
    for mut command in commands {
        // Backtraces would push what failed out of the end of a CI log.
        command.env("RUST_BACKTRACE", "0");
        passed &= command.current_dir(workspace()).status().await?.success();
    }
    Ok(passed)
}

async fn tiers() -> anyhow::Result<Vec<Tier>> {
    let tier = |name, commands| Tier { name, commands };
    // Always the whole workspace: another selection has other features, and is built again.
    let tests = |selection: &str| cargo(&format!("test --workspace --no-fail-fast {selection}"));
    let own = |arguments: &str| command(testbed::built("testbed"), arguments.split(' '));
    let given = |folder: PathBuf, mut command: Command| {
        command.env("CLUSTER_API_FILES", folder);
        command
    };
    let checkers = match CloudInit::fetch().await {
        Ok(_) => Ok(vec![tests("--test bootstrap_data")]),
        Err(error) => Err(format!("apt cannot fetch cloud-init: {error:#}")),
    };
    let alerts = match tools::apt::fetch("prometheus").await {
        Ok(_) => Ok(vec![tests("--test api_server alerts::")]),
        Err(error) => Err(format!("apt cannot fetch promtool: {error:#}")),
    };
    let python = Installation::fetch().await.map_err(|error| format!("{error:#}"));
    let python_checks = python.as_ref().map_err(String::clone).map(|python| {
        let check = |program, arguments: &str| {
            command(python.program(program), arguments.split(' ').chain(["xtask/cloud/python"]))
        };
        vec![
            check("ruff", "format --check --no-cache"),
            check("ruff", "check --no-cache"),
            check("mypy", "--config-file xtask/cloud/pyproject.toml --cache-dir /dev/null"),
        ]
    });
    let (cloud, real) = (python.and(upstream()), real_machines().await?);
    Ok(vec![
        tier(
            "format",
            Ok(vec![
                cargo("fmt --all --check"),
                command(BUF.program("buf"), ["format", "--diff", "--exit-code", "proto"]),
            ]),
        ),
        tier(
            "lint",
            Ok(vec![
                cargo("clippy --workspace --all-targets --locked -- --deny warnings"),
                command(BUF.program("buf"), ["lint", "proto"]),
                command(HELM.program("helm"), ["lint", "--strict", "deploy/helm/slipway"]),
                command(SHELLCHECK.program("shellcheck"), SCRIPTS),
            ]),
        ),
        tier("the test cloud's Python", python_checks),
        tier("unit tests", Ok(vec![tests("--lib --bins --quiet")])),
        tier(
            "against upstream's files",
            upstream().map(|it| vec![given(it, tests("--test upstream"))]),
        ),
        tier("real kubeadm and cloud-init", checkers),
        tier("alerts and dashboard", alerts),
        // Most of these wait more than they work.
        tier(
            "real API server",
            Ok(vec![tests("--test api_server -- --test-threads=4 --skip alerts::")]),
        ),
        tier(
            "simulated machines",
            Ok(vec![own("demo --simulated"), tests("--test scenarios simulated::")]),
        ),
        tier("model check", Ok(vec![tests("--test model")])),
        tier("election soak (short)", Ok(vec![own("soak --handovers 50")])),
        tier("lock races (short)", Ok(vec![own("race --races 40")])),
        tier(
            "fault sweep (a sample)",
            Ok(vec![
                own("sweep create-and-delete --sample 3"),
                own("sweep upgrade remediate --sample 1"),
            ]),
        ),
        tier("turnover (short)", Ok(vec![own("turnover --clusters 80")])),
        tier(
            "real OpenStack",
            cloud.clone().map(|it| {
                vec![
                    given(it, tests("--test openstack -- --test-threads=4")),
                    own("sweep-cloud balanced --sample 1"),
                ]
            }),
        ),
        tier(
            "real machines on OpenStack",
            real.clone().and(cloud).map(|it| vec![given(it, own("demo --openstack"))]),
        ),
        tier(
            "real machines",
            real.map(|()| vec![own("demo"), tests("--test scenarios real:: -- --test-threads=1")]),
        ),
    ])
}

fn cargo(arguments: &str) -> Command {
    command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()), arguments.split(' '))
}

fn command<'a>(
    program: impl AsRef<OsStr>,
    arguments: impl IntoIterator<Item = &'a str>,
) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    command
}

fn upstream() -> Result<PathBuf, String> {
    testbed::upstream_files()
        .ok_or_else(|| "CLUSTER_API_FILES does not name a folder with Cluster API's CRDs".into())
}

async fn real_machines() -> anyhow::Result<Result<(), String>> {
    let state = testbed::scratch_state("check");
    let _guard = Guard::post(&state)?;
    Ok(Plane::check_machines(&state).await.map_err(|error| format!("{error:#}")))
}
