//! Copies of the election crate's example program, and the terms that they report.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use parking_lot::Mutex;
use slipway_api::names::NAMESPACE;
use testbed::{PROVIDER, Plane, built, eventually};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

/// One election in the namespace `default`.
pub struct Election {
    pub name: String,
    plane: Plane,
    token_file: PathBuf,
    /// By token and process.
    terms: Arc<Mutex<BTreeMap<(u64, Pid), Term>>>,
}

/// When a copy was allowed to act, whether or not it lived that long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Term {
    pub token: u64,
    pub process: Pid,
    pub from: Duration,
    pub until: Duration,
}

/// It is killed when it is dropped.
pub struct Singleton {
    pub pid: Pid,
    _child: Child,
}

impl Singleton {
    pub fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        Ok(kill(self.pid, signal)?)
    }
}

impl Election {
    /// Creates its Lease, as an installation would.
    pub async fn open(plane: &Plane, name: &str) -> anyhow::Result<Self> {
        plane.apply(Some("default"), &format!("{{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {{name: {name}}}}}")).await?;
        let token_file = plane.state.join(format!("config/{name}.token"));
        fs::write(&token_file, plane.token(NAMESPACE, PROVIDER, &[slipway_peer::AUDIENCE]).await?)?;
        Ok(Self { name: name.into(), plane: plane.clone(), token_file, terms: Arc::default() })
    }

    pub fn enter(&self, coordinators: &str) -> anyhow::Result<Singleton> {
        let mut command = Command::new(built("examples/singleton"));
        command
            .arg(coordinators)
            .arg(self.plane.state.join("pki/ca.crt"))
            .arg(&self.token_file)
            .args(["default", &self.name]);
        let log = fs::File::options()
            .create(true)
            .append(true)
            .open(self.plane.state.join(format!("logs/{}.log", self.name)))?;
        let mut child = command.stdout(Stdio::piped()).stderr(log).kill_on_drop(true).spawn()?;
        let pid = Pid::from_raw(child.id().context("it has not been waited for")?.cast_signed());
        let (mut lines, terms) = (
            BufReader::new(child.stdout.take().context("it was piped")?).lines(),
            self.terms.clone(),
        );
        tokio::spawn(async move {
            let mut overrun = None;
            while let Ok(Some(line)) = lines.next_line().await {
                let mut term = parse(&line, pid).expect("the example prints nothing else");
                if line.starts_with("working") && term.from >= term.until {
                    // One line may have been begun before a pause. A second is work past the
                    // deadline.
                    if overrun.replace(term.token) != Some(term.token) {
                        continue;
                    }
                    term.until = Duration::MAX;
                }
                terms.lock().entry((term.token, pid)).or_insert(term).until = term.until;
            }
        });
        Ok(Singleton { pid, _child: child })
    }

    /// In the order of their tokens.
    pub fn terms(&self) -> Vec<Term> {
        self.terms.lock().values().copied().collect()
    }

    /// Waits for a term that is running now, and is later than the one with this token.
    pub async fn leader_after(&self, token: u64) -> anyhow::Result<Term> {
        let is_it = |term: &Term| term.token > token && term.until > slipway_election::now();
        eventually(120, async || {
            self.terms().pop().filter(is_it).with_context(|| format!("{} has no leader", self.name))
        })
        .await
    }
}

fn parse(line: &str, process: Pid) -> Option<Term> {
    let mut values = line.split(' ').filter_map(|word| Some(word.split_once('=')?.1));
    let token = values.next()?.parse().ok()?;
    let mut time = || Some(Duration::from_secs_f64(values.next()?.parse().ok()?));
    Some(Term { token, process, from: time()?, until: time()? })
}

/// Each term began after the one before it had ended, and has a greater token.
pub fn no_overlap(terms: &[Term]) -> anyhow::Result<()> {
    for [earlier, later] in terms.array_windows() {
        ensure!(
            earlier.token < later.token && earlier.until <= later.from,
            "{earlier:?} overlaps {later:?}"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overlap_is_noticed() {
        let terms = |second| {
            ["working term=1 at=1 until=4", second].map(|line| parse(line, Pid::this()).unwrap())
        };
        no_overlap(&terms("working term=2 at=4 until=7")).unwrap();
        no_overlap(&terms("working term=2 at=3.9 until=7")).unwrap_err();
        no_overlap(&terms("working term=1 at=5 until=7")).unwrap_err();
    }
}
