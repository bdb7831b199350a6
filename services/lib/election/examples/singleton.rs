//! A program of which one copy works at a time. The work is to print a line ten times a second.

use std::{fs, path::PathBuf, time::Duration};

use clap::Parser;
use slipway_election::{Campaign, Mandate, now};
use slipway_peer::{Credentials, Dialer};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

#[derive(Parser)]
struct Arguments {
    /// Each coordinator's host:port, separated by commas
    coordinators: String,
    /// The file with the authority of their certificates
    ca: PathBuf,
    /// The file with a token that may `update` the election
    token: PathBuf,
    namespace: String,
    /// The name of the Lease
    election: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Arguments { coordinators, ca, token, namespace, election } = Arguments::parse();
    let coordinators = Dialer::new(&coordinators, &fs::read(ca)?, Credentials::TokenFile(token))?;
    let (stopping, mut terminate) = (CancellationToken::new(), signal(SignalKind::terminate())?);
    let stop = stopping.clone();
    tokio::spawn(async move { terminate.recv().await.map(|()| stop.cancel()) });

    let name = format!("singleton-{}", std::process::id());
    loop {
        let campaign = Campaign::enter(&coordinators, &namespace, &election, &name);
        let waiting = campaign
            .win(|trouble| eprintln!("waiting: {}", trouble.unwrap_or("another copy leads")));
        let Some(won) = stopping.run_until_cancelled(waiting).await else { return Ok(()) };
        let term = won.map_err(anyhow::Error::msg)?;
        let mandate = term.mandate();
        match term.lead(work(&mandate, &stopping)).await {
            Ok(()) => return Ok(()),
            Err(lost) => eprintln!("{lost}"),
        }
    }
}

/// Times are in seconds since the host booted.
async fn work(mandate: &Mandate, stopping: &CancellationToken) {
    let say = |what, until: Duration| {
        println!(
            "{what} term={} at={:.6} until={:.6}",
            mandate.token(),
            now().as_secs_f64(),
            until.as_secs_f64()
        )
    };
    while !stopping.is_cancelled() {
        say("working", mandate.deadline());
        stopping.run_until_cancelled(tokio::time::sleep(Duration::from_millis(100))).await;
    }
    say("finished", now().min(mandate.deadline()));
}
