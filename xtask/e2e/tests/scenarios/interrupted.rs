//! A demo that does not get to finish.

use std::{fs, path::PathBuf, process::Stdio};

use anyhow::ensure;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use testbed::{built, eventually, scratch_state};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

/// The processes that work in the state folder, or in the cgroups of these machines.
fn survivors(state: &str, instances: &[String]) -> Vec<String> {
    let is_ours = |process: &fs::DirEntry| {
        let cgroups = fs::read_to_string(process.path().join("cgroup")).unwrap_or_default();
        fs::read_link(process.path().join("cwd"))
            .is_ok_and(|folder| folder.to_string_lossy().starts_with(state))
            || instances.iter().any(|instance| cgroups.contains(instance))
    };
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter(is_ours)
        .map(|process| process.file_name().to_string_lossy().into())
        .collect()
}

pub async fn leaves_nothing(simulated: bool) -> anyhow::Result<()> {
    for (signal, cue) in [
        (Signal::SIGINT, "kubectl apply"),
        (Signal::SIGINT, "kubeadm join"),
        (Signal::SIGKILL, "kubeadm init"),
    ] {
        let state = scratch_state("interrupted");
        let mut demo = Command::new(built("testbed"));
        demo.args(["demo", "--state"]).arg(&state).args(simulated.then_some("--simulated"));
        let mut demo = demo.process_group(0).stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
        while !lines.next_line().await?.expect("the demo has ended").contains(cue) {}
        // A simulated demo would be over before we had looked at it.
        let group = Pid::from_raw(demo.id().unwrap().cast_signed());
        killpg(group, Signal::SIGSTOP)?;

        let machines = fs::read_dir(state.join("machines")).into_iter().flatten().flatten();
        let machines: Vec<_> = machines.map(|machine| machine.path()).collect();
        let instances: Vec<_> = machines
            .iter()
            .map(|machine| machine.file_name().unwrap().to_string_lossy().into_owned())
            .collect();
        let listed = machines.iter().filter_map(|machine| {
            serde_json::from_slice::<Vec<PathBuf>>(&fs::read(machine.join("cgroups.json")).ok()?)
                .ok()
        });
        let cgroups: Vec<_> = listed.flatten().collect();
        let state_text = state.display().to_string();
        assert!(!survivors(&state_text, &instances).is_empty());
        killpg(group, signal)?;
        killpg(group, Signal::SIGCONT).ok();
        assert_eq!(demo.wait().await?.code(), (signal == Signal::SIGINT).then_some(130));

        let gone = async || {
            let (processes, cgroup) =
                (survivors(&state_text, &instances), cgroups.iter().find(|cgroup| cgroup.exists()));
            ensure!(
                !state.exists() && processes.is_empty() && cgroup.is_none(),
                "left: {processes:?} {cgroup:?}"
            );
            Ok(())
        };
        // After Ctrl-C it has all gone by the time the prompt is back.
        if signal == Signal::SIGINT { gone().await? } else { eventually(120, gone).await? }
    }
    Ok(())
}
