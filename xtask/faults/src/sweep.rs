//! Runs a scenario with each fault at each of its writes.

use std::{
    collections::BTreeSet,
    fmt,
    sync::atomic::{AtomicUsize, Ordering},
    time::Instant,
};

use anyhow::{Context, anyhow, ensure};
use futures::{StreamExt, future::try_join_all, stream};

use crate::{Call, Case, Fault, Proxy, Write, proxy::Run};

/// A run may get by without the write. A case whose fault never fires is a failure.
const ATTEMPTS: usize = 10;
const AT_ONCE: usize = 4;
/// These affect every scope, so that such a case has to run alone.
const SOLITARY: [Fault; 3] = [Fault::KillCaller, Fault::OutliveCaller, Fault::DelayWatches];
const SOCIABLE: [Fault; 4] = [Fault::Refuse, Fault::LoseReply, Fault::DeliverLate, Fault::CallOff];

/// Work whose callers go through a [`Proxy`]. Runs in different scopes do not meet.
pub trait Scenario {
    /// Some writes depend on timing. Only those that every clean run makes are swept: this many
    /// runs alone, and as many at once.
    const CLEAN_RUNS: usize = 4;

    fn includes(&self, case: &Case) -> bool {
        case.fault != Fault::CallOff
    }
    /// How many cases like this one share a run, in which each meets its fault in turn.
    fn company(&self, _: &Case) -> usize {
        1
    }
    /// Gives up what the run has begun, for [`Fault::CallOff`].
    fn call_off(&self, _scope: &str) -> impl Future<Output = anyhow::Result<()>> {
        async { Ok(()) }
    }
    /// What comes before the work. It meets no fault, and is not recorded.
    fn prepare(&self, _scope: &str) -> impl Future<Output = anyhow::Result<()>> {
        async { Ok(()) }
    }
    fn run(&self, scope: &str) -> impl Future<Output = anyhow::Result<()>>;
    /// Checks what is left, once every late write has landed.
    fn inspect(&self, scope: &str) -> impl Future<Output = anyhow::Result<()>>;
    /// What comes after the work, like [`Self::prepare`].
    fn clear(&self, _scope: &str) -> impl Future<Output = anyhow::Result<()>> {
        async { Ok(()) }
    }
    /// Checks the promises on the recorded calls.
    fn judge(&self, history: &[Call]) -> anyhow::Result<()>;
    /// Kills the caller without warning, and starts it again.
    fn restart(&self, caller: &str) -> impl Future<Output = anyhow::Result<()>>;
}

/// Which cases to run. By default, all.
#[derive(Clone, Default, clap::Args)]
pub struct Selection {
    /// Run only this many cases of each fault: those with the lowest seeds
    #[arg(long, value_name = "N")]
    pub sample: Option<usize>,
    /// Run only the case with this seed. May be repeated
    #[arg(long, conflicts_with = "sample")]
    pub seed: Vec<u32>,
    /// Run only the cases whose description contains this
    #[arg(long, value_name = "TEXT")]
    pub only: Option<String>,
}

pub struct Report {
    pub writes: usize,
    pub cases: usize,
    pub failures: Vec<Failure>,
}

impl Report {
    /// Prints the counts, and returns a line for each failure.
    pub fn summarize(&self, work: impl fmt::Debug) -> Vec<String> {
        let Self { writes, cases, failures } = self;
        println!("{work:?}: {writes} calls, {cases} cases, {} failed\n", failures.len());
        failures.iter().map(|failure| format!("{work:?}: {failure}")).collect()
    }
}

pub struct Failure {
    pub case: Case,
    pub error: anyhow::Error,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (--seed {}): {:#}", self.case, self.case.seed(), self.error)
    }
}

/// Fails only if the scenario fails without any fault.
pub async fn sweep<S: Scenario>(
    proxy: &Proxy,
    scenario: &S,
    selection: Selection,
) -> anyhow::Result<Report> {
    let runner = Runner { proxy, scenario };
    let mut clean = try_join_all((0..S::CLEAN_RUNS).map(|_| runner.run(Vec::new())))
        .await
        .context("without any fault")?;
    for _ in 0..S::CLEAN_RUNS {
        clean.push(runner.run(Vec::new()).await.context("without any fault")?);
    }
    let runs = clean.into_iter().map(|run| BTreeSet::from_iter(run.writes));
    // A case that is asked for by its seed may be at a write that not every run makes.
    let writes = runs
        .reduce(|a, b| if selection.seed.is_empty() { &a & &b } else { &a | &b })
        .unwrap_or_default();

    let mut report = Report { writes: writes.len(), cases: 0, failures: Vec::new() };
    for (faults, at_once) in [(&SOCIABLE[..], AT_ONCE), (&SOLITARY[..], 1)] {
        let groups = faults
            .iter()
            .flat_map(|&fault| groups(scenario, selection.cases(scenario, fault, &writes)));
        let groups = stream::iter(groups).inspect(|group| report.cases += group.len());
        let failures = groups.map(|group| runner.try_cases(group)).buffer_unordered(at_once);
        report.failures.extend(failures.concat().await);
    }
    ensure!(report.cases > 0, "no case was selected");
    Ok(report)
}

fn groups(scenario: &impl Scenario, mut cases: Vec<Case>) -> Vec<Vec<Case>> {
    cases.sort_by_key(|case| scenario.company(case));
    let alike = cases.chunk_by(|a, b| scenario.company(a) == scenario.company(b));
    alike.flat_map(|alike| alike.chunks(scenario.company(&alike[0]))).map(Vec::from).collect()
}

impl Selection {
    fn cases(&self, scenario: &impl Scenario, fault: Fault, writes: &BTreeSet<Write>) -> Vec<Case> {
        let mut cases: Vec<_> =
            writes.iter().map(|write| Case { fault, write: write.clone() }).collect();
        cases.retain(|case| scenario.includes(case));
        cases.retain(|case| self.seed.is_empty() || self.seed.contains(&case.seed()));
        cases.retain(|case| self.only.as_ref().is_none_or(|text| case.to_string().contains(text)));
        cases.sort_by_cached_key(Case::seed);
        cases.truncate(self.sample.unwrap_or(usize::MAX));
        cases
    }
}

struct Runner<'a, S> {
    proxy: &'a Proxy,
    scenario: &'a S,
}

impl<S: Scenario> Runner<'_, S> {
    /// If their run fails, so do all of them. Each one's seed then runs it alone.
    async fn try_cases(&self, cases: Vec<Case>) -> Vec<Failure> {
        let (start, mut unmet) = (Instant::now(), cases.clone());
        let until_fired = async {
            for _ in 0..ATTEMPTS {
                unmet = self.run(unmet.clone()).await?.unmet;
                if unmet.is_empty() {
                    return Ok(());
                }
            }
            anyhow::bail!("the fault did not fire in {ATTEMPTS} runs")
        };
        let error = until_fired.await.err();
        for case in cases.iter().filter(|case| !unmet.contains(case)) {
            println!("ok     {:4.1}s {case}", start.elapsed().as_secs_f32());
        }
        let fail = |case| Some(Failure { case, error: anyhow!("{:#}", error.as_ref()?) });
        unmet.into_iter().filter_map(fail).inspect(|failure| println!("FAILED {failure}")).collect()
    }

    /// The cases are all of one fault.
    async fn run(&self, cases: Vec<Case>) -> anyhow::Result<Run> {
        static RUNS: AtomicUsize = AtomicUsize::new(0);
        let scope = format!("sweep-{}", RUNS.fetch_add(1, Ordering::Relaxed));
        let fault = cases.first().map(|case| case.fault);
        self.scenario.prepare(&scope).await.with_context(|| format!("preparing {scope}"))?;
        let mut sprung = self.proxy.open(&scope, cases);
        let executioner = async {
            // It ends when the scope is closed.
            while sprung.changed().await.is_ok() {
                let caller = sprung.borrow_and_update().unwrap_or_default();
                match fault {
                    Some(fault) if fault.kills() => self.scenario.restart(caller).await?,
                    Some(Fault::CallOff) => self.scenario.call_off(&scope).await?,
                    _ => {}
                }
            }
            Ok(())
        };
        let playing = async {
            let played = async {
                self.scenario.run(&scope).await?;
                self.proxy.flush(&scope).await;
                self.scenario.inspect(&scope).await
            };
            (played.await, self.proxy.close(&scope))
        };
        let (restarted, (played, run)) = tokio::join!(executioner, playing);
        // A broken promise says more than the time-out that it may have led to.
        self.scenario.judge(&run.history).and(restarted).and(played).context(scope.clone())?;
        self.scenario.clear(&scope).await.with_context(|| format!("clearing {scope}"))?;
        Ok(run)
    }
}
