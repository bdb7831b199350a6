//! `slipway.etcd.v1`.

use slipway_daemon::{Access, Permission};
use slipway_proto::etcd::{
    ListMembersRequest, ListMembersResponse, etcd_service_server::EtcdService,
};
use tonic::{Request, Response, Status};

use crate::{cluster::Cluster, members};

const READ_MEMBERS: Permission = Permission { verb: "get", resource: "etcdmembers" };

pub struct Service {
    pub kube: kube::Client,
    pub access: Access,
}

#[tonic::async_trait]
impl EtcdService for Service {
    async fn list_members(
        &self,
        call: Request<ListMembersRequest>,
    ) -> Result<Response<ListMembersResponse>, Status> {
        let (_, call, ListMembersRequest { namespace, cluster }) = call.into_parts();
        self.access.require(&call, READ_MEMBERS, &namespace, &cluster).await?;
        let cluster = Cluster::load(&self.kube, &namespace, &cluster).await?;
        let members = members::list(&cluster).await.map_err(Status::unavailable)?;
        Ok(ListMembersResponse { members }.into())
    }
}
