//! What a KubeadmConfig sets up on a host beside kubeadm: files, accounts, the clock and disks.

use macro_rules_attribute::apply;

use crate::{choice, contract::DNS_SUBDOMAIN, model};

#[apply(model)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.content) || !has(self.contentFrom)",
    "message": "only one of content and contentFrom may be set",
}]))]
pub struct File {
    /// The absolute path on the host.
    #[schemars(length(min = 1, max = 512))]
    pub path: String,
    /// The owner, as `user:group`.
    pub owner: Option<String>,
    /// The mode, in octal, such as "0640".
    pub permissions: Option<String>,
    /// How the content is encoded.
    pub encoding: Option<Encoding>,
    /// Adds to the file instead of replacing it.
    pub append: Option<bool>,
    /// What to write.
    pub content: Option<String>,
    /// Where to read what to write.
    pub content_from: Option<Source>,
    /// With Template, the content is a Go template that may use `.controlPlane.version`.
    pub content_format: Option<ContentFormat>,
}

#[apply(choice)]
pub enum Encoding {
    #[serde(rename = "base64")]
    Base64,
    #[serde(rename = "gzip")]
    Gzip,
    #[serde(rename = "gzip+base64")]
    GzipBase64,
}

#[apply(choice)]
pub enum ContentFormat {
    Raw,
    Template,
}

#[apply(model)]
pub struct Source {
    /// An entry of a Secret in the same namespace.
    pub secret: SecretKey,
}

#[apply(model)]
pub struct SecretKey {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253), pattern(DNS_SUBDOMAIN))]
    pub name: String,
    /// The entry's key.
    #[schemars(length(min = 1))]
    pub key: String,
}

#[apply(model)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.passwd) || !has(self.passwdFrom)",
    "message": "only one of passwd and passwdFrom may be set",
}]))]
pub struct User {
    /// The login name.
    pub name: String,
    /// A description, such as the person's name.
    pub gecos: Option<String>,
    /// More groups, separated by commas.
    pub groups: Option<String>,
    /// The home folder.
    pub home_dir: Option<String>,
    /// Marks the account as inactive.
    pub inactive: Option<bool>,
    /// Forbids logging in by password. cloud-init's default is true.
    pub lock_password: Option<bool>,
    /// The password's hash.
    pub passwd: Option<String>,
    /// Where to read the password's hash.
    pub passwd_from: Option<Source>,
    /// The primary group.
    pub primary_group: Option<String>,
    /// The login shell.
    pub shell: Option<String>,
    /// Public keys that may log in.
    pub ssh_authorized_keys: Vec<String>,
    /// A rule for sudoers.
    pub sudo: Option<String>,
}

#[apply(model)]
pub struct Ntp {
    /// Whether to keep the clock by NTP.
    pub enabled: Option<bool>,
    /// The servers to ask.
    pub servers: Vec<String>,
}

#[apply(model)]
pub struct DiskSetup {
    /// The partition table of each disk.
    #[schemars(length(max = 100))]
    pub partitions: Vec<PartitionTable>,
    /// The file systems to make.
    pub filesystems: Vec<Filesystem>,
}

#[apply(model)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.layout) != has(self.diskLayout)",
    "message": "exactly one of layout and diskLayout must be set",
}]))]
pub struct PartitionTable {
    /// The disk.
    pub device: String,
    /// With true, one partition takes the whole disk. With false, none is made.
    pub layout: Option<bool>,
    /// The partitions, in order.
    #[schemars(length(min = 1, max = 100))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.map(part, part.percentage).sum() <= 100",
        "message": "the percentages add up to more than 100",
    }]))]
    pub disk_layout: Vec<Partition>,
    /// Partitions the disk even if it holds partitions or a file system.
    pub overwrite: Option<bool>,
    /// The kind of table. The default is mbr.
    pub table_type: Option<TableType>,
}

#[apply(choice)]
#[serde(rename_all = "lowercase")]
pub enum TableType {
    Mbr,
    Gpt,
}

#[apply(model)]
pub struct Partition {
    /// Its share of the disk.
    #[schemars(range(min = 1, max = 100))]
    pub percentage: i32,
    /// Linux, LinuxSwap, LinuxRAID, LVM, Fat32, NTFS, LinuxExtended, or a GPT type's GUID.
    #[schemars(pattern(PARTITION_TYPE))]
    pub partition_type: Option<String>,
}

const PARTITION_TYPE: &str = "^(Linux(Swap|RAID|Extended)?|LVM|Fat32|NTFS|\
    [[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12})$";

#[apply(model)]
pub struct Filesystem {
    /// The disk or partition.
    pub device: String,
    /// The kind of file system, such as ext4.
    pub filesystem: String,
    /// Its label.
    pub label: Option<String>,
    /// The partition's number, or auto, any or none.
    pub partition: Option<String>,
    /// Makes it even over an existing file system.
    pub overwrite: Option<bool>,
    /// A kind of file system that may be replaced.
    #[serde(rename = "replaceFS")]
    pub replace_fs: Option<String>,
    /// More arguments for mkfs.
    pub extra_opts: Vec<String>,
}
