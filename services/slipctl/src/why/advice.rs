//! What to do about each reason for waiting.

use super::Cause;
use crate::tree::Object;

const CONSOLE: &str = "read the host's console, or /var/log/cloud-init-output.log on it";

/// `flags` lead a command to the cluster's management cluster and namespace.
pub fn advice(Cause { object, obstacle, .. }: &Cause, cluster: &Object, flags: &str) -> String {
    let (this, that) =
        (format!("{flags} {}", object.resource()), format!("{flags} {}", cluster.metadata.name));
    let resume = format!(r#"kubectl patch {this} --type merge -p '{{"spec":{{"paused":false}}}}'"#);
    let exclude =
        |stage| format!("kubectl annotate {this} machine.cluster.x-k8s.io/exclude-{stage}=");
    let is_founded = cluster.holds("ControlPlaneInitialized");
    let is_host = object.kind.ends_with("Machine");
    let is_alone = cluster.status["controlPlane"]["replicas"].as_i64().is_none_or(|it| it < 3);
    let replace = if object.is_control_plane() && is_founded && is_alone {
        "Do not delete its Machine: etcd has no member to spare."
    } else {
        "Or delete its Machine, to have it replaced."
    };
    match obstacle.reason.as_str() {
        "Paused" | "RollingOut" if object.spec["paused"] == true => {
            format!("Unless a move is under way, end its pause: {resume}")
        }
        "Paused" => format!(
            "Unless a move is under way, end its pause: \
             kubectl annotate {this} cluster.x-k8s.io/paused-"
        ),
        "RollingOut" if object.spec["rollout"]["strategy"]["type"] == "OnDelete" => {
            "Its strategy is OnDelete: delete each outdated Machine when it suits you.".into()
        }
        "Missing" => "Create it, or correct the reference to it.".into(),
        "Invalid" | "Unsupported" => "Correct its manifest.".into(),
        "NotOurs" => "Give it an object of its own, as two owners cannot share one.".into(),
        "ProviderNotInstalled" => "Install that provider, or correct the reference.".into(),
        "ProviderUnreadable" => "Let machine-reconciler read that kind, by a ClusterRole with the \
             label cluster.x-k8s.io/aggregate-to-manager=true."
            .into(),
        "NotObserved" => "If this lasts, see whether that kind's controller is running.".into(),
        "Finalizers" => "See whether their controllers are running. Removing a finalizer by hand \
             leaves behind whatever it guards."
            .into(),
        "StepFailed" => "It is tried again and again, and passes once that cause is gone.".into(),

        "WaitingForEndpoint" => "Set spec.controlPlaneEndpoint, as the provider gives none.".into(),
        "WaitingForInit" | "WaitingForInitLock" | "WaitingForControlPlane" => format!(
            "The first API server has not answered yet. Check the way to the endpoint, and run: \
             slipctl lock show {that}"
        ),
        "WorkloadUnreachable" if !is_founded => format!(
            "kubeadm init takes minutes. If it lasts, {CONSOLE}, and check the way to the endpoint."
        ),
        "WaitingForNode" | "WaitingForJoin" | "WaitingForMachine" => {
            format!(
                "Joining takes minutes. If it lasts, {CONSOLE}, and check the cloud controller."
            )
        }
        "MachineFailed" | "ResourceFailed" | "NotActive" if is_host => {
            format!("To repair it, {CONSOLE}. {replace}")
        }
        "Irreplaceable" | "MachineGone" if is_host => format!("Get it back if you can. {replace}"),
        "WaitingForRestore" | "Irreplaceable" | "ResourcesExist" => {
            "Restore what is missing from a backup.".into()
        }
        "NodeNotReady" => {
            format!("On a new cluster install a CNI, and otherwise look at the kubelet. {replace}")
        }
        "NodeUnderPressure" => "Free that resource on the Node, or give Machines more.".into(),
        "AmbiguousNode" => "Delete the Node that is left over.".into(),
        _ if obstacle.message.contains("cannot reach the workload cluster") => {
            "Check the cluster's endpoint and its API servers. No Machine is replaced meanwhile."
                .into()
        }
        "WaitingForComponent" => "Read that Pod's log, in the cluster's kube-system.".into(),
        "WaitingForEtcd" | "UnsafeToRemove" => {
            format!("Bring back any member that is not healthy: slipctl etcd members {that}")
        }
        "WaitingForGate" => "Look at the controller that is to set this condition.".into(),
        "WaitingForMinReadySeconds" | "OutcomeUnknown" => "It passes by itself.".into(),
        "PreflightCheckFailed" => {
            "Let the control plane settle, and keep the workers to a version that it supports."
                .into()
        }
        "Unhealthy" | "RemediationBackingOff" | "RemediationGivenUp" => {
            format!("Find out why Machines fail before more are made: {CONSOLE}.")
        }
        "TooManyUnhealthy" => {
            "Repair what the Machines have in common, or loosen spec.remediation.triggerIf.".into()
        }

        "DrainingNode" => format!(
            "Let the Pods move: give their workload more healthy replicas, or loosen its budget. \
             To end them regardless: {}",
            exclude("node-draining")
        ),
        "WaitingForVolumeDetach" => format!(
            "Look at the cluster's CSI driver. To go on regardless: {}",
            exclude("wait-for-node-volume-detach")
        ),
        "WaitingForPreDrainHook" | "WaitingForPreTerminateHook" => {
            "See whether the controller that set this annotation is running: it has to remove it."
                .into()
        }

        "WaitingForCloud" | "CloudUnavailable" | "ResourceFailed" | "NotActive" => {
            "If this lasts, look at it in the cloud. Slipway goes on once that is well.".into()
        }
        "QuotaExceeded" => "Raise the project's quota, or free some of it.".into(),
        "LoginFailed" | "Forbidden" | "WrongProject" | "NoSuchService" => {
            "Correct the Secret that identityRef names, or its user's roles.".into()
        }
        "Unresolved" | "CloudRefused" | "NotFound" => {
            "Correct the cloud, or the manifest. For a machine, roll out a new template.".into()
        }
        "DeletionBlocked" => "Delete or detach those, which Slipway does not touch.".into(),
        _ => format!("Look at its conditions and Events: kubectl describe {this}"),
    }
}
