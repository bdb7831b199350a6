//! What to do about each reason for waiting.

use super::Cause;
use crate::tree::Object;

const LOG: &str = "Read the host's console, or /var/log/cloud-init-output.log on it";

pub fn advice(Cause { object, obstacle, .. }: &Cause, cluster: &Object) -> String {
    let (is_founded, cluster) = (cluster.holds("ControlPlaneInitialized"), &cluster.metadata.name);
    let namespace = &object.metadata.namespace;
    let this = format!("-n {namespace} {} {}", object.kind.to_lowercase(), object.metadata.name);
    match obstacle.reason.as_str() {
        "Paused" if object.spec["paused"] == true => format!(
            "Unless a move is under way, resume it: kubectl patch {this} --type merge -p \
             '{{\"spec\":{{\"paused\":false}}}}'"
        ),
        "Paused" => format!(
            "Unless a move is under way, resume it: kubectl annotate {this} cluster.x-k8s.io/paused-"
        ),
        "Missing" => "Create it, or correct the reference to it.".into(),
        "Invalid" | "Unsupported" | "Unresolved" => {
            format!("Correct the manifest of {}.", object.title())
        }
        "NotOurs" => "Give it an object of its own, as two owners cannot share one.".into(),
        "ProviderNotInstalled" => {
            "Install that provider, or correct the reference's kind and group.".into()
        }
        "ProviderUnreadable" => "Let machine-reconciler read that kind, by a ClusterRole with the \
             label cluster.x-k8s.io/aggregate-to-manager=true."
            .into(),
        "NotObserved" => {
            "If this lasts, see whether the controller of that kind is running.".into()
        }
        "Finalizers" => "See whether their controllers are running. Removing a finalizer by hand \
             leaves behind whatever it guards."
            .into(),
        "WaitingForEndpoint" => "Set spec.controlPlaneEndpoint, as the provider gives none.".into(),
        "WaitingForInit" | "WaitingForInitLock" | "WaitingForControlPlane" => format!(
            "The first API server has not answered yet. Check the way to the endpoint, and run: \
             slipctl lock show -n {namespace} {cluster}"
        ),
        "WaitingForNode" | "WaitingForJoin" | "WaitingForMachine" => {
            format!("Joining takes minutes. If it lasts: {LOG}, and check the cloud controller.")
        }
        "MachineFailed" | "ResourceFailed" => {
            format!("{LOG}. Once the cause is gone, delete its Machine to have it replaced.")
        }
        "NodeNotReady" => {
            "On a new cluster, install a CNI. Otherwise look at the kubelet, or delete \
             the Machine to have it replaced."
                .into()
        }
        "NodeUnderPressure" => "Free that resource on the Node, or give its Machines more.".into(),
        "AmbiguousNode" => "Delete the Node that is left over.".into(),
        "WorkloadUnreachable" if !is_founded => format!(
            "kubeadm init takes minutes. If it lasts: {LOG}, and check the way to the endpoint."
        ),
        "WorkloadUnreachable" => "Check the cluster's endpoint and its API servers. No Machine is \
             replaced meanwhile."
            .into(),
        "WaitingForComponent" => "Read that Pod's log, in the cluster's kube-system.".into(),
        "WaitingForEtcd" | "UnsafeToRemove" => format!(
            "Bring the unhealthy members back, which this shows: slipctl etcd members -n {namespace} {cluster}"
        ),
        "WaitingForGate" => "Look at the controller that is to set this condition.".into(),
        "WaitingForMinReadySeconds" | "WaitingForCloud" | "OutcomeUnknown" => {
            "It passes by itself.".into()
        }
        "PreflightCheckFailed" => {
            "Let the control plane settle first, and keep the workers' version \
             within what it supports."
                .into()
        }
        "Unhealthy" | "RemediationBackingOff" | "RemediationGivenUp" => {
            format!("Find out why the Machines fail before more are made. {LOG}.")
        }
        "TooManyUnhealthy" => {
            "Repair what the Machines have in common, or loosen spec.remediation.triggerIf.".into()
        }
        "DrainingNode" => format!(
            "Let the Pods move: give their workload more healthy replicas, or loosen its budget. To \
             end them regardless: kubectl annotate {this} machine.cluster.x-k8s.io/exclude-node-draining="
        ),
        "WaitingForVolumeDetach" => format!(
            "Look at the cluster's CSI driver. To go on regardless: kubectl annotate {this} \
             machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach="
        ),
        "WaitingForPreDrainHook" | "WaitingForPreTerminateHook" => {
            "The controller that set this annotation has to remove it. See whether it is running."
                .into()
        }
        "WaitingForRestore" | "Irreplaceable" | "ResourcesExist" => {
            "Restore what is missing from a backup.".into()
        }
        "DeletionBlocked" => {
            "Delete or detach those resources. Slipway does not touch them.".into()
        }
        "StepFailed" => {
            "It is tried again and again, and goes through once that cause is gone.".into()
        }
        _ => format!("Look at its conditions and Events: kubectl describe {this}"),
    }
}
