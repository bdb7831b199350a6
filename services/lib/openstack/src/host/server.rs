//! What Nova, Neutron and Cinder are asked for.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use slipway_api::openstack::{
    machine::{HintValue, StorageType, Volume, ZoneSource},
    port::Port,
};

use super::{Order, Resolved, resolve::ResolvedPort};
use crate::{
    api::{Change, Resource},
    mark::{ATTEMPT, Mark, OWNER},
};

const ROOT: &str = "root";

/// A volume that a host has.
pub struct Disk<'a> {
    device: &'a str,
    pub name: String,
    /// Upstream's, by which its own volumes are recognized.
    pub description: String,
    size: i32,
    options: Option<&'a Volume>,
}

pub fn volumes<'a>(order: &'a Order) -> impl Iterator<Item = Disk<'a>> {
    let disk = |device, purpose, size, options| Disk {
        device,
        name: format!("{}-{device}", order.name),
        description: format!("{purpose} for {}", order.name),
        size,
        options,
    };
    let root = order
        .spec
        .root_volume
        .iter()
        .map(move |it| disk(ROOT, "Root volume", it.size_gib, Some(&it.volume)));
    let others = order
        .spec
        .additional_block_devices
        .iter()
        .filter(|it| it.storage.type_ == StorageType::Volume);
    root.chain(others.map(move |it| {
        disk(&it.name, "Additional block device", it.size_gib, it.storage.volume.as_ref())
    }))
}

pub fn volume(order: &Order, resolved: &Resolved, mark: &Mark, disk: &Disk) -> Value {
    let zone =
        disk.options.and_then(|it| it.availability_zone.as_ref()).and_then(|zone| {
            match zone.from {
                Some(ZoneSource::Machine) => order.zone,
                _ => zone.name.as_deref(),
            }
        });
    json!({
        "name": disk.name,
        "description": disk.description,
        "size": disk.size,
        "metadata": mark.volume_metadata(),
        "imageRef": (disk.device == ROOT).then_some(&resolved.image),
        "volume_type": disk.options.and_then(|it| it.type_.as_ref()),
        "availability_zone": zone,
    })
}

/// Newer clouds have a field for a trusted interface, and refuse it in the profile.
pub fn port(
    name: &str,
    spec: &Port,
    resolved: &ResolvedPort,
    mark: &Mark,
    has_trust_field: bool,
) -> Value {
    let options = spec.profile.clone().unwrap_or_default();
    let is_trusted = options.trusted_vf == Some(true);
    let profile = [
        (options.ovs_hw_offload == Some(true)).then(|| ("capabilities", json!(["switchdev"]))),
        (is_trusted && !has_trust_field).then(|| ("trusted", json!(true))),
    ];
    let profile: Map<_, _> =
        profile.into_iter().flatten().map(|(key, it)| (key.into(), it)).collect();
    let pairs =
        spec.allowed_address_pairs.iter().filter(|_| spec.enable_port_security != Some(false));
    let pairs: Vec<_> = pairs
        .map(|pair| match &pair.mac_address {
            Some(mac) => json!({"ip_address": pair.ip_address, "mac_address": mac}),
            None => json!({"ip_address": pair.ip_address}),
        })
        .collect();
    let groups = &resolved.security_groups;
    let mut fields = json!({
        "name": name,
        "description": format!("{}{mark}", resolved.prefix),
        "network_id": resolved.network,
        "fixed_ips": (!resolved.addresses.is_empty()).then_some(&resolved.addresses),
        "security_groups": (!groups.is_empty()).then_some(groups),
        "allowed_address_pairs": (!pairs.is_empty()).then_some(pairs),
        "admin_state_up": spec.admin_state_up,
        "mac_address": spec.mac_address,
        "port_security_enabled": spec.enable_port_security,
        "propagate_uplink_status": spec.propagate_uplink_status,
        "trusted": (is_trusted && has_trust_field).then_some(true),
        "binding:host_id": spec.host_id,
        "binding:vnic_type": spec.vnic_type,
        "binding:profile": (!profile.is_empty()).then_some(profile),
    });
    for extra in &spec.value_specs {
        if fields[&extra.key].is_null() {
            fields[&extra.key] = extra.value.clone().into();
        }
    }
    fields
}

/// `attempt` is the port whose deletion would disown the server. The volumes are in the order of
/// [`volumes`].
pub fn server(
    order: &Order,
    resolved: &Resolved,
    mark: &Mark,
    (ports, attempt): (&[&Resource], &str),
    volumes: &[&Resource],
) -> Change {
    let spec = order.spec;
    let mut volumes = volumes.iter().map(|it| it.id());
    let device = |boot_index: i32, source: &str, destination: &str| {
        json!({
            "boot_index": boot_index,
            "source_type": source,
            "destination_type": destination,
            "delete_on_termination": true,
        })
    };
    let (mut root, source) = match spec.root_volume {
        Some(_) => (device(0, "volume", "volume"), volumes.next()),
        None => (device(0, "image", "local"), Some(&*resolved.image)),
    };
    root["uuid"] = json!(source);
    let mut devices = vec![root];
    for extra in &spec.additional_block_devices {
        let (mut mapping, key, value) = match extra.storage.type_ {
            StorageType::Volume => (device(-1, "volume", "volume"), "uuid", json!(volumes.next())),
            StorageType::Local => {
                (device(-1, "blank", "local"), "volume_size", json!(extra.size_gib))
            }
        };
        (mapping[key], mapping["tag"]) = (value, json!(extra.name));
        devices.push(mapping);
    }

    let mut metadata: Value =
        spec.server_metadata.iter().map(|it| (&*it.key, &*it.value)).collect();
    (metadata[OWNER], metadata[ATTEMPT]) = (json!(mark), json!(attempt));
    let fields = json!({
        "name": order.name,
        "flavorRef": resolved.flavor,
        "imageRef": spec.root_volume.is_none().then_some(&resolved.image),
        "block_device_mapping_v2": devices,
        "networks": Value::from_iter(ports.iter().map(|port| json!({"port": port.id()}))),
        "tags": BTreeSet::from_iter(order.tags().map(String::as_str).chain(mark.server_tags())),
        "metadata": metadata,
        "key_name": spec.ssh_key_name.as_ref().filter(|name| !name.is_empty()),
        "config_drive": spec.config_drive,
        "availability_zone": order.zone,
    });
    let hints = spec.scheduler_hint_additional_properties.iter().map(|hint| {
        let HintValue { bool, number, string, .. } = &hint.value;
        (&*hint.name, bool.map(Value::from).or(number.map(Value::from)).unwrap_or(json!(string)))
    });
    let hints: Value =
        hints.chain(resolved.server_group.iter().map(|id| ("group", json!(id)))).collect();
    let mut change = Change::create(&mark.servers(), fields);
    change.body.iter_mut().for_each(|body| body["os:scheduler_hints"] = hints.clone());
    change
}
