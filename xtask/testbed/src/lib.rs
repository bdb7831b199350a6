//! A management plane on this host: the real API server, Jaeger, the four daemons and the local
//! provider, each a process in the background. Everything about one plane is in its state folder.

mod bed;
mod guard;
mod jaeger;
mod plane;
mod poll;
mod process;
mod template;
mod workload;

use std::{
    env,
    path::{Path, PathBuf},
};

pub use bed::Bed;
pub use guard::{Guard, stand_guard};
pub use jaeger::Trace;
pub use plane::{DAEMONS, Options, PROVIDER, Plane, Writes, down, http_get, sum_of};
pub use poll::eventually;
pub use process::{Process, Usage};
pub use template::{upstream_files, upstream_template};
pub use workload::Workload;

/// The top of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("this crate is two folders down")
}

/// The Helm chart's folder.
pub fn chart() -> PathBuf {
    workspace().join("deploy/helm/slipway")
}

/// A state folder that no other process uses.
pub fn scratch_state(name: &str) -> PathBuf {
    workspace().join(format!(".testbed/{name}-{}", std::process::id()))
}

/// One of the workspace's programs, from the same build as the running one.
pub fn built(program: &str) -> PathBuf {
    let this = env::current_exe().expect("Linux tells a process its program");
    let folder = this.ancestors().skip(1).find(|folder| !folder.ends_with("deps"));
    folder.expect("a program is in a folder").join(program)
}
