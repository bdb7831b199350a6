//! The CustomResourceDefinitions, generated from the types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition, CustomResourceSubresourceScale, JSON,
    JSONSchemaProps, JSONSchemaPropsOrArray, ValidationRule,
};
use kube::{CustomResourceExt, ResourceExt};

use crate::{
    Cluster, ClusterResourceSet, ClusterResourceSetBinding, KubeadmConfig, KubeadmConfigTemplate,
    KubeadmControlPlane, Machine, MachineDeployment, MachineDrainRule, MachineHealthCheck,
    MachineSet, contract, openstack,
};

/// The CRDs of all kinds that Slipway serves.
pub fn all() -> Vec<CustomResourceDefinition> {
    let owner =
        |kind| text(kind, &format!(r#".metadata.ownerReferences[?(@.kind=="{kind}")].name"#));
    let address =
        |name, kind| text(name, &format!(r#".status.addresses[?(@.type=="{kind}")].address"#));
    let cluster_in_spec = || text("Cluster", ".spec.clusterName");
    let cluster_in_label =
        || text("Cluster", r".metadata.labels['cluster\.x-k8s\.io/cluster-name']");
    let available = || condition("Available", "Available");
    let paused = || wide(condition("Paused", "Paused"));
    let phase = || text("Phase", ".status.phase");
    let age = || column("Age", "date", ".metadata.creationTimestamp");
    let version = |spec| text("Version", &format!("{spec}.version"));
    let initialized = ".status.initialization.controlPlaneInitialized";

    let cluster = [
        vec![text("ClusterClass", ".spec.topology.classRef.name"), available()],
        tally("CP", ".status.controlPlane"),
        tally("W", ".status.workers"),
        vec![paused(), phase(), age(), version(".spec.topology")],
    ];
    let machine = vec![
        cluster_in_spec(),
        text("Node Name", ".status.nodeRef.name"),
        wide(text("Provider ID", ".spec.providerID")),
        text("Failure domain", ".status.failureDomain"),
        condition("Ready", "Ready"),
        available(),
        condition("Up-to-date", "UpToDate"),
        wide(address("Internal-IP", "InternalIP")),
        wide(address("External-IP", "ExternalIP")),
        wide(text("OS-Image", ".status.nodeInfo.osImage")),
        paused(),
        phase(),
        age(),
        version(".spec"),
    ];
    let set = [
        vec![cluster_in_spec()],
        replicas(),
        vec![paused(), age(), version(".spec.template.spec")],
    ];
    let deployment = [
        vec![cluster_in_spec(), available()],
        replicas(),
        vec![paused(), phase(), age(), version(".spec.template.spec")],
    ];
    let control_plane = [
        vec![cluster_in_label(), available()],
        replicas(),
        vec![paused(), column("Initialized", "boolean", initialized), age(), version(".spec")],
    ];
    let created = text("Data secret created", ".status.initialization.dataSecretCreated");

    let check = vec![
        cluster_in_spec(),
        column("Replicas", "integer", ".status.expectedMachines"),
        column("Healthy", "integer", ".status.currentHealthy"),
        paused(),
        age(),
    ];
    let rule =
        vec![text("Behavior", ".spec.drain.behavior"), text("Order", ".spec.drain.order"), age()];

    let core = [
        named_for_labels(define::<Cluster>(cluster.concat())),
        define::<Machine>(machine),
        define::<MachineHealthCheck>(check),
        define::<MachineDrainRule>(rule),
        scalable(define::<MachineSet>(set.concat())),
        named_for_labels(scalable(define::<MachineDeployment>(deployment.concat()))),
        scalable(define::<KubeadmControlPlane>(control_plane.concat())),
        spec_optional(define::<KubeadmConfig>(vec![cluster_in_label(), paused(), created, age()])),
        define::<KubeadmConfigTemplate>(vec![owner("ClusterClass"), owner("Cluster"), age()]),
        define::<ClusterResourceSet>(vec![
            condition("Applied", "ResourcesApplied"),
            paused(),
            age(),
        ]),
        without_status(define::<ClusterResourceSetBinding>(vec![cluster_in_spec(), age()])),
    ];
    core.into_iter().chain(openstack::crds::all()).collect()
}

pub type Column = CustomResourceColumnDefinition;

/// The CRD of `K`, in Cluster API's category. A provider's kind also gets the contract's label.
pub fn define<K: CustomResourceExt>(columns: Vec<Column>) -> CustomResourceDefinition {
    let mut crd = K::crd();
    if crd.spec.group != Cluster::api_resource().group {
        crd.labels_mut().insert(contract::LABEL.into(), K::api_resource().version);
    }
    crd.spec.names.categories = Some(vec!["cluster-api".into()]);
    crd.spec.versions[0].additional_printer_columns = Some(columns);
    forbid_null(schema(&mut crd));
    crd
}

/// Lets an object of the kind leave out its `spec`, which then reads as empty.
pub fn spec_optional(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let root = schema(&mut crd);
    root.required = None;
    let spec = root.properties.get_or_insert_default().entry("spec".into()).or_default();
    spec.default = Some(JSON(serde_json::json!({})));
    crd
}

fn named_for_labels(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    schema(&mut crd).x_kubernetes_validations.get_or_insert_default().push(ValidationRule {
        rule: "size(self.metadata.name) <= 63".into(),
        message: Some("metadata.name goes into labels, so it may have 63 characters".into()),
        ..ValidationRule::default()
    });
    crd
}

fn without_status(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    schema(&mut crd).properties.get_or_insert_default().remove("status");
    crd.spec.versions[0].subresources = None;
    crd
}

fn scalable(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    crd.spec.versions[0].subresources.get_or_insert_default().scale =
        Some(CustomResourceSubresourceScale {
            spec_replicas_path: ".spec.replicas".into(),
            status_replicas_path: ".status.replicas".into(),
            label_selector_path: Some(".status.selector".into()),
        });
    crd
}

pub(crate) fn schema(crd: &mut CustomResourceDefinition) -> &mut JSONSchemaProps {
    crd.spec.versions[0].schema.get_or_insert_default().open_api_v3_schema.get_or_insert_default()
}

/// The API server then drops a `null` instead of storing it, so that it means the same as unset.
fn forbid_null(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    if let Some(choices) = &mut schema.enum_ {
        choices.retain(|choice| !choice.0.is_null());
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        forbid_null(item);
    }
    schema.properties.iter_mut().flat_map(|fields| fields.values_mut()).for_each(forbid_null);
}

pub fn column(name: &str, type_: &str, path: &str) -> Column {
    Column { name: name.into(), type_: type_.into(), json_path: path.into(), ..Column::default() }
}

pub fn text(name: &str, path: &str) -> Column {
    column(name, "string", path)
}

pub fn condition(name: &str, type_: &str) -> Column {
    text(name, &format!(r#".status.conditions[?(@.type=="{type_}")].status"#))
}

/// Shown only with `-o wide`.
fn wide(column: Column) -> Column {
    Column { priority: Some(10), ..column }
}

fn replicas() -> Vec<Column> {
    vec![
        column("Desired", "integer", ".spec.replicas"),
        column("Current", "integer", ".status.replicas"),
        column("Ready", "integer", ".status.readyReplicas"),
        column("Available", "integer", ".status.availableReplicas"),
        column("Up-to-date", "integer", ".status.upToDateReplicas"),
    ]
}

fn tally(group: &str, path: &str) -> Vec<Column> {
    let count =
        |name, field| column(&format!("{group} {name}"), "integer", &format!("{path}.{field}"));
    vec![
        count("Desired", "desiredReplicas"),
        wide(count("Current", "replicas")),
        wide(count("Ready", "readyReplicas")),
        count("Available", "availableReplicas"),
        count("Up-to-date", "upToDateReplicas"),
    ]
}
