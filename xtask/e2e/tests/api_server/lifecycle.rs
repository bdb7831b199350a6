//! A daemon runs, or exits with the reason.

use std::{fs, net::SocketAddr, process::Stdio, time::Duration};

use anyhow::{Result, ensure};
use nix::{
    sys::{
        signal::{Signal, kill},
        stat::Mode,
    },
    unistd::{Pid, mkfifo},
};
use serde_json::{Value, json};
use tempfile::TempDir;
use testbed::{Bed, DAEMONS, Plane, Workload, built, eventually, http_get};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    process::{Child, Command},
    time::timeout,
};

use crate::shared;

const RECONCILER: &str = "machine-reconciler";
const PARTS: [&str; 4] =
    ["the admin server", "the renewal of certificates", "the gRPC server", "the controllers"];

/// Another copy of a plane's daemon, on ports of its own.
struct Trial {
    child: Child,
    admin: SocketAddr,
}

/// How it ended. Its parts have been checked to have stopped in reverse order.
#[derive(Debug)]
struct End {
    code: Option<i32>,
    parts: usize,
    last_words: String,
}

async fn free_port(plane: &Plane) -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind((plane.api_server().parse::<SocketAddr>()?.ip(), 0)).await?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

impl Trial {
    /// Each setting is written as `SECTION__KEY`.
    async fn start(plane: &Plane, daemon: &str, settings: &[(&str, &str)]) -> Result<Self> {
        let (_, admin) = free_port(plane).await?;
        let mut command = Command::new(built(daemon));
        command.arg("--config").arg(plane.state.join(format!("config/{daemon}-0.toml")));
        command
            .env("SLIPWAY_ADMIN__LISTEN", admin.to_string())
            .env("SLIPWAY_GRPC__LISTEN", format!("{}:0", admin.ip()));
        command.envs(settings.iter().map(|(key, value)| (format!("SLIPWAY_{key}"), value)));
        Ok(Self { child: command.stderr(Stdio::piped()).kill_on_drop(true).spawn()?, admin })
    }

    async fn says(&self, words: &str) -> Result<()> {
        let readiness = async || {
            let answer = http_get(&format!("http://{}/readyz", self.admin))
                .await
                .unwrap_or_else(|error| error.to_string());
            ensure!(answer.contains(words), "{answer}");
            Ok(())
        };
        eventually(30, readiness).await
    }

    async fn terminate(self) -> Result<End> {
        kill(Pid::from_raw(self.child.id().unwrap().cast_signed()), Signal::SIGTERM)?;
        self.end().await
    }

    async fn end(self) -> Result<End> {
        let output = timeout(Duration::from_secs(30), self.child.wait_with_output()).await??;
        let log = String::from_utf8(output.stderr)?;
        let parts = |message| {
            let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            entries
                .filter(|entry| entry["message"] == message)
                .map(|entry| entry["part"].clone())
                .collect::<Vec<_>>()
        };
        let (started, mut stopped) = (parts("started"), parts("stopped"));
        assert_eq!(started, PARTS[..started.len()]);
        stopped.reverse();
        // A part that has failed by itself is not stopped again.
        assert!(stopped == started || stopped == started[..3], "{log}");
        Ok(End {
            code: output.status.code(),
            parts: started.len(),
            last_words: log.lines().last().unwrap_or_default().into(),
        })
    }
}

/// The reconciler's kubeconfig, with these fields of its cluster changed.
fn kubeconfig(plane: &Plane, folder: &TempDir, name: &str, cluster: Value) -> Result<String> {
    let mut kubeconfig: Value = serde_json::from_slice(&fs::read(
        plane.state.join("config/machine-reconciler-0.kubeconfig"),
    )?)?;
    json_patch::merge(&mut kubeconfig["clusters"][0]["cluster"], &cluster);
    fs::write(folder.path().join(name), kubeconfig.to_string())?;
    Ok(folder.path().join(name).display().to_string())
}

/// An API server that publishes no client CA, and never answers a list.
async fn never_lists(listener: TcpListener) -> Result<()> {
    let mut held = Vec::<BufReader<TcpStream>>::new();
    loop {
        let (mut stream, mut request) = (BufReader::new(listener.accept().await?.0), String::new());
        stream.read_line(&mut request).await?;
        if request.contains("extension-apiserver-authentication") {
            let body = r#"{"kind":"Status","code":404,"reason":"NotFound"}"#;
            stream.write_all(format!("HTTP/1.1 404 Not Found\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await?;
        }
        held.push(stream);
    }
}

#[tokio::test]
async fn a_bad_setting_is_named_before_anything_starts() -> Result<()> {
    let plane = shared().await;
    for (daemon, key, value, words) in [
        (
            DAEMONS[1],
            "ELECTION__RENEW_DEADLINE",
            "20s",
            "election.renew_deadline (20s) must be less than election.lease_duration (15s)",
        ),
        (
            DAEMONS[1],
            "ELECTION__RETRY_PERIOD",
            "9s",
            "election.retry_period (9s) must be at most half of election.renew_deadline (10s)",
        ),
        (DAEMONS[1], "ELECTION__LEASE_DURATION", "0s", "election.lease_duration (0s)"),
        (
            DAEMONS[1],
            "ELECTION__LEASE_DURATION",
            "soon",
            r#""soon", expected a duration for key `election.lease_duration`"#,
        ),
        (DAEMONS[0], "GRPC__LISEN", "x", "`lisen`"),
        (
            DAEMONS[2],
            "ADMIN__LISTEN",
            "nowhere",
            r#""nowhere", expected an IP address and a port for key `admin.listen`"#,
        ),
        (RECONCILER, "ELECTION__NAME", "Bad_Name", r#"election.name ("Bad_Name")"#),
        (RECONCILER, "PEERS__ETCD_PROXY", "no port", r#"peers.etcd_proxy ("no port")"#),
    ] {
        let end = Trial::start(
            &plane,
            daemon,
            &[(key, value), ("KUBERNETES__KUBECONFIG", "/nonexistent")],
        )
        .await?
        .end()
        .await?;
        assert!(end.code == Some(2) && end.parts == 0 && end.last_words.contains(words), "{end:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_failure_at_each_step_stops_what_has_started_and_gives_the_cause() -> Result<()> {
    let (bed, folder) = (Bed::simulated("steps").await?, tempfile::tempdir()?);
    let file = |name: &str| bed.state.join(name).display().to_string();
    let (listener, taken) = free_port(&bed).await?;
    tokio::spawn(never_lists(listener));
    let stranger = slipway_kubeadm::pki::KeyPair::generate(
        slipway_api::secret::Purpose::Ca,
        &Default::default(),
        std::time::SystemTime::now(),
    )?;
    fs::write(folder.path().join("stranger.crt"), stranger.certificate)?;
    let cases = [
        ("ADMIN__LISTEN", taken.to_string(), 0, "Address already in use"),
        ("GRPC__KEY", "/nonexistent".into(), 1, "grpc.key (/nonexistent)"),
        ("GRPC__KEY", file("pki/ca.key"), 1, "grpc.certificate and grpc.key"),
        ("GRPC__LISTEN", taken.to_string(), 1, "grpc.listen"),
        ("KUBERNETES__KUBECONFIG", file("pki/ca.key"), 1, "is not a valid kubeconfig"),
        (
            "KUBERNETES__KUBECONFIG",
            kubeconfig(
                &bed,
                &folder,
                "a",
                json!({"certificate-authority": folder.path().join("stranger.crt")}),
            )?,
            1,
            "certificate",
        ),
        ("KUBERNETES__KUBECONFIG", file("config/etcd-proxy-0.kubeconfig"), 2, "is forbidden"),
        (
            "KUBERNETES__KUBECONFIG",
            kubeconfig(&bed, &folder, "b", json!({"server": format!("http://{taken}")}))?,
            2,
            "within 3s",
        ),
        ("PEERS__CA", "/nonexistent".into(), 2, "peers.ca (/nonexistent)"),
        (
            "PEERS__CA",
            folder.path().join("stranger.crt").display().to_string(),
            4,
            "invalid peer certificate",
        ),
        ("ELECTION__NAME", "not-permitted".into(), 4, "may not update elections.slipway.dev"),
    ];
    for (key, value, parts, words) in cases {
        let end = Trial::start(
            &bed,
            RECONCILER,
            &[
                (key, &value),
                ("KUBERNETES__SYNC_TIMEOUT", words.strip_prefix("within ").unwrap_or("1m")),
            ],
        )
        .await?
        .end()
        .await?;
        assert!(
            end.code == Some(1) && end.parts == parts && end.last_words.contains(words),
            "{key}: {end:?}"
        );
    }

    bed.kubectl(&["delete", "crd/machinesets.cluster.x-k8s.io"], "").await?;
    let end = Trial::start(&bed, RECONCILER, &[]).await?.end().await?;
    assert!(end.code == Some(1) && end.last_words.contains("cannot watch machinesets"), "{end:?}");
    // The one that was running does not go on with a cache that nothing feeds.
    bed.process("machine-reconciler-0").exited(60).await?;
    Ok(())
}

#[tokio::test]
async fn each_wait_is_explained_and_ends_on_sigterm() -> Result<()> {
    let (plane, folder) = (shared().await, tempfile::tempdir()?);
    let pipe = folder.path().join("never-written").display().to_string();
    mkfifo(&*pipe, Mode::S_IRWXU)?;
    let ((_silent, mute), (listener, stalling), (_, closed)) =
        (free_port(&plane).await?, free_port(&plane).await?, free_port(&plane).await?);
    tokio::spawn(never_lists(listener));
    let server = |name, address| {
        kubeconfig(&plane, &folder, name, json!({"server": format!("http://{address}")}))
    };
    for (key, value, parts, reason) in [
        ("GRPC__CERTIFICATE", pipe.clone(), 1, "not ready: starting"),
        ("KUBERNETES__KUBECONFIG", pipe.clone(), 1, "not ready: starting"),
        ("PEERS__CA", pipe.clone(), 2, "not ready: filling its caches"),
        ("KUBERNETES__KUBECONFIG", server("a", closed)?, 1, "not ready: retrying the API server"),
        ("KUBERNETES__KUBECONFIG", server("b", mute)?, 1, "not ready: waiting for the API server"),
        ("KUBERNETES__KUBECONFIG", server("c", stalling)?, 2, "not ready: filling its caches"),
        (
            "PEERS__LEADER_COORDINATOR",
            closed.to_string(),
            4,
            "not ready: retrying leader-coordinator: cannot be reached",
        ),
    ] {
        let trial = Trial::start(&plane, RECONCILER, &[(key, &value)]).await?;
        trial.says(reason).await?;
        // Without a term it has not looked at any object, let alone written one.
        assert!(
            !http_get(&format!("http://{}/metrics", trial.admin))
                .await?
                .contains("slipway_passes_total{")
        );
        let end = trial.terminate().await?;
        assert!(end.code == Some(0) && end.parts == parts, "{reason}: {end:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_dead_collector_holds_up_neither_work_nor_exit() -> Result<()> {
    let bed = Bed::simulated("collector").await?;
    bed.process("machine-reconciler-0").kill().await?;
    let (_silent, collector) = free_port(&bed).await?;
    let trial = Trial::start(
        &bed,
        RECONCILER,
        &[
            ("TRACES__ENDPOINT", &format!("http://{collector}")),
            ("LOG__LEVEL", "off,slipway_daemon=info"),
        ],
    )
    .await?;
    let workload = Workload::new(&bed, "default").await?;
    workload.apply(&Workload::example()?).await?;
    workload.built().await?;
    let end = trial.terminate().await?;
    // The export is still hanging, and was not waited for.
    assert!(
        end.code == Some(0)
            && end.parts == PARTS.len()
            && end.last_words.contains("the last spans were not exported"),
        "{end:?}"
    );
    Ok(())
}
