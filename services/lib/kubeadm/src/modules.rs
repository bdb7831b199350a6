//! Accounts and disks, as cloud-init's modules spell them.

use serde_json::{Map, Value, json};
use slipway_api::host::{Filesystem, Partition, PartitionTable, User};

use crate::{Bootstrap, Error};

impl Bootstrap<'_> {
    pub(crate) fn user(&self, user: &User) -> Result<Value, Error> {
        let passwd = match &user.passwd_from {
            // A hash that was piped into the Secret ends in a newline, which useradd refuses.
            Some(source) => Some(self.text(&source.secret.name, &source.secret.key)?.trim_end()),
            None => user.passwd.as_deref(),
        };
        Ok(json!({
            "name": user.name,
            "passwd": passwd,
            "gecos": user.gecos,
            "groups": user.groups,
            "homedir": user.home_dir,
            // cloud-init's own `inactive` is a number of days, and it ignores a `true`.
            "expiredate": (user.inactive == Some(true)).then_some("1970-01-02"),
            "lock_passwd": user.lock_password,
            "shell": user.shell,
            "primary_group": user.primary_group,
            "sudo": user.sudo,
            "ssh_authorized_keys": unless_empty(&user.ssh_authorized_keys),
        }))
    }
}

pub fn unless_empty<T>(list: &[T]) -> Option<&[T]> {
    (!list.is_empty()).then_some(list)
}

pub fn disks(tables: &[PartitionTable]) -> Option<Map<String, Value>> {
    let disk = |table: &PartitionTable| {
        let layout = match table.layout {
            Some(whole) => whole.into(),
            None => table.disk_layout.iter().map(partition).collect::<Value>(),
        };
        let PartitionTable { device, table_type, overwrite, .. } = table;
        (
            device.clone(),
            json!({"table_type": table_type, "layout": layout, "overwrite": overwrite}),
        )
    };
    Some(unless_empty(tables)?.iter().map(disk).collect())
}

fn partition(Partition { percentage, partition_type }: &Partition) -> Value {
    let code = match partition_type.as_deref() {
        None => return json!(percentage),
        Some("Linux") => "83",
        Some("LinuxSwap") => "82",
        Some("LinuxRAID") => "fd",
        Some("LVM") => "8e",
        Some("Fat32") => "0c",
        Some("NTFS") => "07",
        Some("LinuxExtended") => "85",
        Some(guid) => guid,
    };
    json!([percentage, number_or_word(code)])
}

pub fn filesystem(it: &Filesystem) -> Value {
    json!({
        "label": it.label,
        "filesystem": it.filesystem,
        "device": it.device,
        "partition": it.partition.as_deref().map(number_or_word),
        "overwrite": it.overwrite,
        "replace_fs": it.replace_fs,
        "extra_opts": unless_empty(&it.extra_opts),
    })
}

/// cloud-init's schema wants a number where there is one, and its code turns that back into text.
fn number_or_word(text: &str) -> Value {
    text.parse::<u32>().ok().filter(|it| it.to_string() == text).map_or(text.into(), Value::from)
}
