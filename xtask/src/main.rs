//! `cargo xtask`: builds the workspace, and hands over to the test bed's own command line.
//!
//! It has no dependencies, as cargo would build them twice: for it, and with the workspace's
//! features.

use std::{
    env, io,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

fn main() -> io::Result<ExitCode> {
    let command = env::args().nth(1).unwrap_or_default();
    let is_optimised = ["bench", "image", "dist"].contains(&command.as_str());
    let (profile, folder) = if is_optimised { ("release", "../release") } else { ("dev", ".") };
    let testbed = env::current_exe()?.with_file_name(folder).join("testbed");
    // Taking a plane down must work while the code does not compile.
    let only_stopping = command == "down" && testbed.exists();
    if !only_stopping {
        let cargo = env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
        if !Command::new(cargo)
            .args(["build", "--workspace", "--bins", "--examples", "--profile", profile])
            .status()?
            .success()
        {
            return Ok(ExitCode::FAILURE);
        }
    }
    Err(Command::new(testbed).args(env::args_os().skip(1)).exec())
}
