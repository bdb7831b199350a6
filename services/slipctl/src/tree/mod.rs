//! A cluster's objects, each below the one that it is there for.

mod object;
mod read;

use std::collections::{HashMap, HashSet};

pub use object::{Object, Obstacle};
pub use read::clusters;

use self::read::Objects;
use crate::management::Management;

/// The Cluster is the first node, and each node is followed by those below it.
pub struct Tree(pub Vec<Node>);

pub struct Node {
    pub object: Object,
    pub obstacle: Option<Obstacle>,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
}

impl Tree {
    pub async fn read(management: &Management, cluster: &str) -> anyhow::Result<Self> {
        Ok(Self::arrange(read::objects(management, cluster).await?))
    }

    fn arrange(Objects { cluster, members, provided }: Objects) -> Self {
        let uids = members.iter().chain(&provided).map(|it| it.metadata.uid.clone());
        let uids: HashSet<_> = uids.collect();
        let mut owned = HashMap::<_, Vec<_>>::new();
        for member in members {
            let mut owners = member.metadata.owner_references.iter().map(|owner| &owner.uid);
            let owner = owners.find(|&uid| uids.contains(uid)).unwrap_or(&cluster.metadata.uid);
            owned.entry(owner.clone()).or_default().push(member);
        }
        let mut provided: HashMap<_, _> = provided.into_iter().map(|it| (it.title(), it)).collect();

        let (mut nodes, mut pending) = (Vec::<Node>::new(), vec![(cluster, None::<usize>)]);
        while let Some((object, parent)) = pending.pop() {
            let index = nodes.len();
            let mut below: Vec<_> =
                object.references().filter_map(|it| provided.remove(&it.to_string())).collect();
            below.extend(owned.remove(&object.metadata.uid).into_iter().flatten());
            pending.extend(below.into_iter().rev().map(|child| (child, Some(index))));
            if let Some(parent) = parent {
                nodes[parent].children.push(index);
            }
            nodes.push(Node { obstacle: object.obstacle(), object, parent, children: Vec::new() });
        }
        Self(nodes)
    }

    pub fn cluster(&self) -> &Object {
        &self.0[0].object
    }

    pub fn is_settled(&self) -> bool {
        self.0.iter().all(|node| node.obstacle.is_none())
    }

    /// The node that a reference in the Cluster's spec leads to.
    pub fn referred(&self, field: &str) -> Option<usize> {
        let reference = &self.cluster().spec[field];
        self.0.iter().position(|Node { object, .. }| {
            reference["kind"] == object.kind && reference["name"] == object.metadata.name
        })
    }

    /// The control plane's object, or its Machines if it has none.
    pub fn control_plane(&self) -> Vec<usize> {
        let is_member = |&index: &usize| {
            let object = &self.0[index].object;
            object.kind == "Machine" && object.is_control_plane()
        };
        let lone = self.0[0].children.iter().copied().filter(is_member);
        self.referred("controlPlaneRef").into_iter().chain(lone).collect()
    }
}
