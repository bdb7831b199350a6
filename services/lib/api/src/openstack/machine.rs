//! `OpenStackMachine` and its template.

use kube::CustomResource;
use macro_rules_attribute::apply;

use super::{
    Identity,
    port::Port,
    selection::{ImageSelection, NameFilter, Selection},
    status::{MachineStatus, TemplateStatus},
};
use crate::{Refused, choice, model};

#[apply(model)]
#[derive(CustomResource)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "OpenStackMachine")]
#[kube(namespaced, status = "MachineStatus", shortname = "osm", derive = "Default")]
#[kube(doc = "One OpenStack server, with its ports and volumes.")]
pub struct OpenStackMachineSpec {
    /// The server's size.
    pub flavor: Selection<NameFilter>,
    /// What it boots.
    pub image: ImageSelection,
    /// A key pair of the user.
    pub ssh_key_name: Option<String>,
    /// The default is one port on the cluster's network.
    #[schemars(length(max = 64))]
    pub ports: Vec<Port>,
    /// Further groups for each port.
    pub security_groups: Vec<Selection>,
    /// Makes each port the parent of a trunk.
    pub trunk: Option<bool>,
    /// For the server and its ports, in addition to the cluster's.
    pub tags: Vec<String>,
    /// The server's metadata.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key"]))]
    pub server_metadata: Vec<Metadata>,
    /// Also hands over metadata and bootstrap data on a disk.
    pub config_drive: Option<bool>,
    /// Boots from a volume instead of the flavor's disk.
    pub root_volume: Option<RootVolume>,
    /// Further disks.
    #[schemars(length(max = 64))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub additional_block_devices: Vec<BlockDevice>,
    /// The group whose policy places the server.
    pub server_group: Option<Selection<NameFilter>>,
    /// Further hints for Nova's scheduler.
    #[schemars(length(max = 256))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub scheduler_hint_additional_properties: Vec<Hint>,
    /// The default is the OpenStackCluster's.
    pub identity_ref: Option<Identity>,
    /// The id that the server's Node has. Set by Slipway.
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    #[serde(rename = "floatingIPPoolRef")]
    pub floating_ip_pool_ref: Option<Refused>,
}

#[apply(model)]
#[derive(CustomResource)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", namespaced)]
#[kube(kind = "OpenStackMachineTemplate", status = "TemplateStatus", shortname = "osmt")]
#[kube(doc = "An OpenStackMachine to copy for each Machine of a group.")]
pub struct OpenStackMachineTemplateSpec {
    /// What each copy is made from.
    pub template: Template,
}

#[apply(model)]
pub struct Template {
    /// The spec of each copy.
    pub spec: OpenStackMachineSpec,
}

#[apply(model)]
pub struct Metadata {
    /// The entry's key.
    pub key: String,
    /// Its value.
    pub value: String,
}

#[apply(model)]
pub struct RootVolume {
    /// Its size.
    #[serde(rename = "sizeGiB")]
    #[schemars(range(min = 1))]
    pub size_gib: i32,
    #[serde(flatten)]
    pub volume: Volume,
}

#[apply(model)]
pub struct Volume {
    /// The volume type. The default is Cinder's.
    #[serde(rename = "type")]
    pub type_: Option<String>,
    /// Where it is. The default is Cinder's.
    pub availability_zone: Option<VolumeZone>,
}

#[apply(model)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(!has(self.from) || self.from == 'Name') == has(self.name)",
    "message": "needs a name if it is from Name, and otherwise takes none",
}]))]
pub struct VolumeZone {
    /// `Machine` takes the Machine's failure domain.
    #[schemars(extend("default" = "Name"))]
    pub from: Option<ZoneSource>,
    /// The zone.
    pub name: Option<String>,
}

#[apply(choice)]
pub enum ZoneSource {
    Name,
    Machine,
}

#[apply(model)]
pub struct BlockDevice {
    /// The device's tag in the guest, and the end of a volume's name.
    #[schemars(length(max = 255), extend("x-kubernetes-validations" = [{
        "rule": "self != 'root'",
        "message": "is reserved for the root volume",
    }]))]
    pub name: String,
    /// Its size.
    #[serde(rename = "sizeGiB")]
    #[schemars(range(min = 1))]
    pub size_gib: i32,
    /// Where its bytes are.
    pub storage: Storage,
}

#[apply(model)]
pub struct Storage {
    /// On the hypervisor, or in Cinder.
    #[serde(rename = "type")]
    pub type_: StorageType,
    /// Options for Cinder.
    pub volume: Option<Volume>,
}

#[apply(choice)]
#[derive(Default)]
pub enum StorageType {
    #[default]
    Local,
    Volume,
}

#[apply(model)]
pub struct Hint {
    /// The hint's key.
    pub name: String,
    /// Its value.
    pub value: HintValue,
}

#[apply(model)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.type == 'Bool') == has(self.bool) \
             && (self.type == 'Number') == has(self.number) \
             && (self.type == 'String') == has(self.string)",
    "message": "must have the field that its type names, and no other",
}]))]
pub struct HintValue {
    /// Which of the other fields is set.
    #[serde(rename = "type")]
    pub type_: HintType,
    /// A truth value.
    pub bool: Option<bool>,
    /// An integer.
    pub number: Option<i32>,
    /// A text.
    pub string: Option<String>,
}

#[apply(choice)]
#[derive(Default)]
pub enum HintType {
    Bool,
    Number,
    #[default]
    String,
}
