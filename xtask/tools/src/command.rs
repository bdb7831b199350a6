//! Runs other programs.

use std::process::Stdio;

use anyhow::{Context, ensure};
use tokio::{io::AsyncWriteExt, process::Command};

/// Returns the program's standard output. If it fails, the error holds what it complained of.
pub async fn output(command: &mut Command) -> anyhow::Result<String> {
    output_for(command, "").await
}

/// Like [`output`], with `input` on its standard input.
pub async fn output_for(command: &mut Command, input: &str) -> anyhow::Result<String> {
    let program = command.as_std().get_program().display().to_string();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    let mut stdin = child.stdin.take().expect("it was piped");
    // A program that stops reading says why on its standard error.
    let feeding = async move { stdin.write_all(input.as_bytes()).await.ok() };
    let output = tokio::join!(feeding, child.wait_with_output()).1?;
    ensure!(
        output.status.success(),
        "{program}: {}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
