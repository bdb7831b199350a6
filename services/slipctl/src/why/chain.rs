//! Follows waits from object to object, until one waits for something outside the tree.

use std::collections::{HashMap, HashSet};

use slipway_api::names::annotation::ETCD_CLEANUP_HOOK;

use crate::tree::{Node, Object, Obstacle, Tree};

pub struct Cause<'a> {
    pub object: &'a Object,
    pub obstacle: &'a Obstacle,
    /// Those that wait for it, the nearest first.
    pub holds_up: Vec<&'a Object>,
    /// Others that wait for the same.
    pub alike: Vec<&'a Object>,
}

impl Cause<'_> {
    fn is_shared_by(&self, object: &Object, obstacle: &Obstacle) -> bool {
        let gist = |object: &Object, it: &Obstacle| it.message.replace(&object.metadata.name, "");
        self.obstacle.reason == obstacle.reason
            && match obstacle.reason.as_str() {
                // These differ only in ids and times.
                "WorkloadUnreachable" | "WaitingForNode" | "WaitingForCloud" => true,
                _ => gist(self.object, self.obstacle) == gist(object, obstacle),
            }
    }

    pub fn sentence(&self) -> String {
        let message = &self.obstacle.message;
        if message.starts_with(&format!("{} ", self.object.title())) {
            return message.clone();
        }
        let link = if ["waiting", "draining"].iter().any(|it| message.starts_with(it)) {
            " is"
        } else {
            ":"
        };
        format!("{}{link} {message}", self.object.title())
    }
}

struct Waits<'a> {
    tree: &'a Tree,
    by_title: HashMap<String, usize>,
    control_plane: Vec<usize>,
    infrastructure: Option<usize>,
}

/// The root that the Cluster itself waits for comes first.
pub fn causes(tree: &Tree) -> Vec<Cause<'_>> {
    let waits = Waits {
        tree,
        by_title: tree.0.iter().enumerate().map(|(index, it)| (it.object.title(), index)).collect(),
        control_plane: tree.control_plane(),
        infrastructure: tree.referred("infrastructureRef"),
    };
    let (mut causes, mut explained) = (Vec::<Cause>::new(), HashSet::new());
    for start in (0..tree.0.len()).filter(|&index| tree.0[index].obstacle.is_some()) {
        let mut chain = vec![start];
        while let Some(next) = waits.next(&chain) {
            chain.push(next);
        }
        let root = chain[chain.len() - 1];
        let is_new = !explained.contains(&root);
        explained.extend(chain.iter().copied());
        let (true, Node { object, obstacle: Some(obstacle), .. }) = (is_new, &tree.0[root]) else {
            continue;
        };
        match causes.iter_mut().find(|cause| cause.is_shared_by(object, obstacle)) {
            Some(first) => first.alike.push(object),
            None => {
                let holds_up = chain.iter().rev().skip(1).map(|&it| &tree.0[it].object).collect();
                causes.push(Cause { object, obstacle, holds_up, alike: Vec::new() });
            }
        }
    }
    causes
}

impl Waits<'_> {
    /// What the last of the chain waits for, if that is waiting too.
    fn next(&self, chain: &[usize]) -> Option<usize> {
        let nodes = &self.tree.0;
        let Node { obstacle, parent, children, .. } = &nodes[*chain.last()?];
        let Obstacle { reason, message, .. } = obstacle.as_ref()?;
        let candidates = match reason.as_str() {
            "WaitingForObject" | "WaitingForDeletion" | "WaitingForMachine"
            | "WaitingForWorkers" | "WaitingForInit" | "WaitingForInitLock" | "Paused" => {
                let is_cluster_paused =
                    reason == "Paused" && self.tree.cluster().spec["paused"] == true;
                if is_cluster_paused { vec![0] } else { self.named(message).take(1).collect() }
            }
            // The first that it names is the one that cannot go.
            "UnsafeToRemove" => self.named(message).skip(1).collect(),
            "WaitingForReplicas" | "RollingOut" | "RemediationDeferred" => children.clone(),
            "WaitingForInfrastructure" | "WaitingForEndpoint" => {
                self.infrastructure.into_iter().chain([0]).collect()
            }
            "WaitingForControlPlane" => [&self.control_plane[..], children].concat(),
            "WaitingForPreTerminateHook" if message.ends_with(ETCD_CLEANUP_HOOK) => {
                self.control_plane.clone()
            }
            // A control plane sets some of its Machines' gates itself.
            "WaitingForGate" => {
                parent.iter().copied().filter(|it| self.control_plane.contains(it)).collect()
            }
            "WaitingForBootstrapData" => {
                nodes[(*parent)?].children.iter().copied().chain(*parent).collect()
            }
            "WaitingForOwner" => vec![(*parent)?],
            "ClusterDeleting" => vec![0],
            _ => return None,
        };
        candidates.into_iter().find(|it| nodes[*it].obstacle.is_some() && !chain.contains(it))
    }

    /// The objects whose kind and name are in the message.
    fn named(&self, message: &str) -> impl Iterator<Item = usize> {
        let words: Vec<_> = message.split(' ').map(|it| it.trim_end_matches([':', ','])).collect();
        (2..=words.len())
            .filter_map(move |end| self.by_title.get(&words[end - 2..end].join(" ")).copied())
    }
}
