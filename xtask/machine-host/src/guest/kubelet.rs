//! Runs the kubelet while `systemctl` wants it, with the settings that suit a machine like this.

use std::{convert::Infallible, fs, io, path::Path, process::Stdio, time::Duration};

use tokio::{
    process::{Child, Command},
    time::sleep,
};

use super::Spec;

const WANTED: &str = "/run/kubelet.wanted";
const RUNNING: &str = "/run/kubelet.running";
const KUBEADM_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
const MANIFESTS: &str = "/etc/kubernetes/manifests";
const ADAPTED_MANIFESTS: &str = "/run/static-pods";

const FLAGS: [&str; 9] = [
    "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf",
    "--kubeconfig=/etc/kubernetes/kubelet.conf",
    "--config=/var/lib/kubelet/config.yaml",
    "--pod-manifest-path=/run/static-pods",
    "--cgroup-driver=cgroupfs",
    // Fail rather than change a setting of the host.
    "--protect-kernel-defaults",
    "--fail-swap-on=false",
    // The disk is the host's, and a collected image could not be pulled again.
    "--image-gc-high-threshold=100",
    "--eviction-hard=nodefs.available<0%,nodefs.inodesFree<0%,imagefs.available<0%",
];

/// The machine's etcd is 3.4, whatever its image's tag. It has older names for these.
const ETCD_3_4: [(&str, &str); 4] = [
    ("path: /livez", "path: /health"),
    ("path: /readyz", "path: /health"),
    ("--feature-gates=InitialCorruptCheck=", "--experimental-initial-corrupt-check="),
    ("--watch-progress-notify-interval", "--experimental-watch-progress-notify-interval"),
];

pub async fn supervise(spec: &Spec) -> anyhow::Result<Infallible> {
    [MANIFESTS, ADAPTED_MANIFESTS].iter().try_for_each(fs::create_dir_all)?;
    let mut kubelet: Option<Child> = None;
    loop {
        adapt_static_pods()?;
        let wanted = Path::new(WANTED).exists();
        if let Some(child) = &mut kubelet
            && (!wanted || child.try_wait()?.is_some())
        {
            child.kill().await.ok();
            kubelet = None;
            fs::remove_file(RUNNING)?;
        } else if wanted && kubelet.is_none() {
            fs::write(RUNNING, "")?;
            // Like systemd, this takes quotes out of the arguments.
            let script =
                format!(r#". {KUBEADM_FLAGS} && eval exec kubelet '"$@"' "$KUBELET_KUBEADM_ARGS""#);
            let own = [
                format!("--provider-id={}", spec.provider_id),
                format!("--node-ip={}", spec.address),
            ];
            kubelet = Some(
                Command::new("sh")
                    .args(["-c", &script, "sh"])
                    .args(FLAGS)
                    .args(own)
                    .stdin(Stdio::null())
                    .spawn()?,
            );
        }
        sleep(Duration::from_millis(100)).await;
    }
}

/// Keeps the kubelet's folder of static Pods equal to kubeadm's, but for etcd's version.
fn adapt_static_pods() -> io::Result<()> {
    for entry in
        fs::read_dir(ADAPTED_MANIFESTS)?.chain(fs::read_dir(MANIFESTS).into_iter().flatten())
    {
        let name = entry?.file_name();
        let adapted = Path::new(ADAPTED_MANIFESTS).join(&name);
        let Ok(mut manifest) = fs::read_to_string(Path::new(MANIFESTS).join(&name)) else {
            fs::remove_file(adapted).ok();
            continue;
        };
        if name == "etcd.yaml" {
            manifest = ETCD_3_4.iter().fold(manifest, |text, (new, old)| text.replace(new, old));
        }
        if fs::read_to_string(&adapted).ok().as_ref() != Some(&manifest) {
            fs::write("/run/static-pod", manifest)?;
            fs::rename("/run/static-pod", adapted)?;
        }
    }
    Ok(())
}
