use std::time::Instant;

use anyhow::{Context, ensure};
use kube::api::ObjectMeta;
use slipway_api::{
    Machine,
    names::{annotation, finalizer, label},
};
use slipway_controller::{Edit, Key, try_all};
use slipway_proto::etcd::{
    DefragmentRequest, DisarmAlarmRequest, ListMembersRequest, RemoveMemberRequest,
};

use super::{
    EtcdReport, Memory, Observed, blueprint::blueprint, certificates, inside, plan::Step,
    space::NO_SPACE,
};
use crate::{
    adoption::adopt,
    factory, founding,
    naming::Naming,
    peers::{answer, failure},
    reservation,
    world::{World, confirm_childless},
};

pub async fn act(
    world: &World,
    o: &Observed,
    step: Step,
    memory: &mut Memory,
) -> anyhow::Result<()> {
    let (control_planes, this) = (&world.control_planes, &*o.control_plane);
    let cluster = || o.cluster.as_deref().context("its Cluster is gone");
    let workload = || anyhow::Ok(world.workloads.observed(cluster()?)?);
    memory.etcd_checks = if matches!(step, Step::CheckEtcd) { memory.etcd_checks + 1 } else { 0 };
    match step {
        Step::Begin(edit) | Step::CountChildren(edit) => control_planes.edit(this, &edit).await?,
        Step::Adopt(orphans) => adopt((control_planes, this), (&world.machines, &orphans)).await?,
        Step::OwnSecrets(them) => adopt((control_planes, this), (&world.secrets, &them)).await?,
        Step::ShareTemplate(change) => world.providers.change(change).await?,
        Step::CheckInitialized => {
            let initialized = founding::is_initialized(world, cluster()?, false).await?;
            memory.initialized = Some((Instant::now(), initialized));
        }
        Step::GenerateKeys => o.credentials.generate(world, this, this.config()).await?,
        Step::WriteKubeconfig { endpoint } => {
            o.credentials.write_kubeconfig(world, this, &endpoint).await?
        }
        Step::CheckEtcd | Step::MonitorEtcd => {
            let Key { namespace, name: cluster } = Key::of(cluster()?);
            let brief = matches!(step, Step::MonitorEtcd) && o.etcd_is_steady();
            let request = ListMembersRequest { namespace, cluster, brief };
            let members = answer("etcd-proxy", world.peers.etcd().list_members(request).await)
                .map(|list| list.members)
                .map_err(|error| error.to_string());
            memory.etcd = Some((Instant::now(), EtcdReport { serving: o.serving(), members }));
        }
        Step::Defragment(member_ids) => {
            let Key { namespace, name: cluster } = Key::of(cluster()?);
            let request = DefragmentRequest { namespace, cluster, member_ids };
            let mut progress = answer("etcd-proxy", world.peers.etcd().defragment(request).await)?;
            while progress.message().await.map_err(|it| failure("etcd-proxy", &it))?.is_some() {}
            memory.etcd = None;
        }
        Step::DisarmNoSpace => {
            let Key { namespace, name: cluster } = Key::of(cluster()?);
            let request = DisarmAlarmRequest { namespace, cluster, alarm: NO_SPACE.into() };
            answer("etcd-proxy", world.peers.etcd().disarm_alarm(request).await)?;
            memory.etcd = None;
        }
        Step::Mark(marks) => world.mark(&marks).await?,
        Step::ReserveName => {
            confirm_members(world, o).await?;
            if o.is_initialized() {
                inside::prepare_join(workload()?.client, this, o.is_rolling()).await?;
            }
            let template = this.spec.machine_naming.as_ref();
            let naming = Naming::after(this).by(template, &o.cluster_name(), "kubeadmControlPlane");
            let machines = (&world.machines, o.members.len());
            reservation::reserve((control_planes, this), machines, (&naming, 1)).await?;
        }
        Step::CreateMachine(names) => {
            factory::create(world, this, &blueprint(o, cluster()?), &names).await?;
            let done =
                reservation::release(this).without_annotation(annotation::REMEDIATION_IN_PROGRESS);
            control_planes.edit(this, &done).await?;
        }
        Step::UpdateMachines(patches) => world.machines.patch_all(&patches).await?,
        Step::ReadCertificates(targets) => {
            let cluster = cluster()?;
            let read =
                targets.iter().map(|(node, it)| certificates::read(world, cluster, node, it));
            try_all(read.collect()).await?;
        }
        Step::UpdateAddOns => {
            inside::update_add_ons(workload()?.client, this).await?;
            memory.add_ons = this.metadata.generation;
        }
        Step::GiveUpOn(record, machine) => {
            memory.initialized = None;
            control_planes.edit(this, &record).await?;
            founding::give_up_on(world, &machine).await?;
        }
        Step::Retire(machine) => retire(world, o, &machine).await?,
        Step::Remediate(record, machine) => {
            control_planes.edit(this, &record).await?;
            retire(world, o, &machine).await?;
        }
        Step::SeeOut { machine, member_ids } => {
            for id in member_ids {
                remove_member(world, o, id).await?;
            }
            memory.etcd = None;
            let unhooked = Edit::of(&*machine).without_annotation(annotation::ETCD_CLEANUP_HOOK);
            world.machines.edit(&machine, &unhooked).await?;
        }
        Step::RemoveStray(id) => {
            remove_member(world, o, id).await?;
            memory.etcd = None;
        }
        Step::LetGo(machine, edit) => world.machines.edit(&machine, &edit).await?,
        Step::DiscardHusk(husk) => factory::discard_husk(world, &husk).await?,
        Step::DeleteMachines(machines) => world.machines.delete_all(&machines).await?,
        Step::Finish => {
            confirm_childless(&world.machines, this, label::CONTROL_PLANE_NAME).await?;
            control_planes
                .edit(this, &Edit::of(this).without_finalizer(finalizer::CONTROL_PLANE))
                .await?;
        }
    }
    Ok(())
}

async fn retire(world: &World, o: &Observed, machine: &Machine) -> anyhow::Result<()> {
    let actual = confirm_members(world, o).await?;
    let stays = actual.iter().filter(|it| it.deletion_timestamp.is_none()).count();
    ensure!(stays == o.members.len(), "another Machine is going already");
    Ok(world.machines.delete(machine).await?)
}

/// A cache's word is not enough for adding a member or taking one away.
async fn confirm_members(world: &World, o: &Observed) -> anyhow::Result<Vec<ObjectMeta>> {
    let known = (&world.machines, &o.machines()[..]);
    reservation::confirm_known(&*o.control_plane, known, label::CONTROL_PLANE_NAME).await
}

/// etcd-proxy checks the quorum again, and moves leadership first.
async fn remove_member(world: &World, o: &Observed, member_id: u64) -> anyhow::Result<()> {
    confirm_members(world, o).await?;
    let Key { namespace, name: cluster } = Key::beside(&*o.control_plane, &o.cluster_name());
    let request = RemoveMemberRequest { namespace, cluster, member_id };
    answer("etcd-proxy", world.peers.etcd().remove_member(request).await).map(drop)
}
