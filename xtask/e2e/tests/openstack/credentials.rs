//! Logins, and the Secret that they come from.

use std::time::Duration;

use anyhow::{Result, ensure};
use cloud::KEYSTONE;
use e2e::tenant::{SECRET, Tenant, cluster, machine};
use faults::{Proxy, openstack::describe};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::tenant;

/// Waits until the Secret has our finalizer, or has nothing of ours.
async fn is_held(tenant: &Tenant, name: &str, expected: bool) -> Result<()> {
    let is_so = async || {
        let secret: Secret = tenant.workload.api().get(name).await?;
        let marks = [secret.finalizers().len(), secret.labels().len(), secret.annotations().len()];
        ensure!(marks == [usize::from(expected); 3], "{:?}", secret.metadata);
        Ok(())
    };
    tenant.until(is_so).await
}

#[tokio::test]
async fn changed_credentials_are_used_at_once_and_only_for_the_same_project() -> Result<()> {
    let tenant = tenant("rotation").await?;
    tenant.set_credentials(json!({"auth": {"password": "hunter2"}})).await?;
    tenant.apply([cluster(json!({}))]).await?;
    assert!(!tenant.waits("osc/demo", "LoginFailed").await?.contains("hunter2"));

    let path = format!("users/{}/application_credentials", tenant.cloud.user);
    let id =
        tenant.cloud.create(KEYSTONE, &path, json!({"name": "ci", "secret": "s3cret"})).await?;
    let auth = json!({
        "auth_url": format!("https://{}:5443", tenant.cloud.cloud.0),
        "application_credential_id": id,
        "application_credential_secret": "s3cret",
        "username": null,
        "password": null,
    });
    let clouds = tenant.clouds_yaml(&json!({"auth": auth}));
    tenant.set_secret(SECRET, json!({"clouds.yaml": clouds})).await?;
    e2e::example::reports(&tenant.workload, "osc/demo", "Settled", ":5443").await?;
    let authority = tenant.workload.plane.authority()?.certificate;
    tenant.set_secret(SECRET, json!({"clouds.yaml": clouds, "cacert": authority})).await?;
    tenant.site().await?;

    tenant.set_credentials(json!({"auth": {"username": "demo", "project_name": "demo"}})).await?;
    tenant.waits("osc/demo", "WrongProject").await?;
    tenant.begin_deletion().await?;
    e2e::example::reports(&tenant.workload, "osc/demo", "Deleting", "the credentials lead to")
        .await?;
    tenant.set_credentials(json!({})).await?;
    tenant.finish().await
}

#[tokio::test]
async fn a_secret_is_held_just_while_it_is_needed_and_not_during_a_move() -> Result<()> {
    let tenant = tenant("held").await?;
    let identity = |name| json!({"identityRef": {"name": name, "cloudName": "test"}});
    tenant.apply([cluster(identity("second"))]).await?;
    assert_eq!(tenant.waits("osc/demo", "Missing").await?, "Secret second does not exist");
    tenant.set_secret("second", json!({"clouds.yaml": tenant.clouds_yaml(&json!({}))})).await?;
    tenant.apply([machine("m", identity(SECRET))]).await?;
    tenant.server("m").await?;
    for (paused, held) in [(true, false), (false, true)] {
        tenant.patch("cluster/demo", json!({"spec": {"paused": paused}})).await?;
        tokio::try_join!(is_held(&tenant, SECRET, held), is_held(&tenant, "second", held))?;
    }
    tenant.patch("osc/demo", json!({"spec": identity(SECRET)})).await?;
    is_held(&tenant, "second", false).await?;

    tenant.workload.kubectl(&["delete", "secret", SECRET, "--wait=false"], "").await?;
    tenant.remove_machine("m").await?;
    is_held(&tenant, SECRET, true).await?;
    tenant.finish().await?;
    tenant.workload.only(&["Secret second", "Secret user-data"]).await
}

#[tokio::test]
async fn one_login_serves_all_objects_and_is_renewed_before_its_token_expires() -> Result<()> {
    let tenant = tenant("renewal").await?;
    let mut proxy = Proxy::for_openstack(tenant.cloud.cloud.0)?;
    let path = format!("users/{}/application_credentials", tenant.cloud.user);
    let id =
        tenant.cloud.create(KEYSTONE, &path, json!({"name": "ci", "secret": "s3cret"})).await?;
    let mut entry = Tenant::through(&proxy.listen("it").await?, "it");
    entry["auth"]["application_credential_id"] = id.into();
    entry["auth"]["application_credential_secret"] = "s3cret".into();
    tenant.set_credentials(entry).await?;
    proxy.open("it", []);
    let start = Instant::now();
    tenant.apply([cluster(json!({})), machine("a", json!({})), machine("b", json!({}))]).await?;
    tokio::try_join!(tenant.server("a"), tenant.server("b"))?;
    sleep_until(start + Duration::from_secs(30)).await;
    tenant.finish().await?;

    let history = proxy.history("it");
    assert!(history.iter().all(|call| call.status.is_none_or(|status| status != 401)));
    // A login is kept for at least ten seconds.
    let logins = history.iter().filter(|call| describe(call) == "POST auth/tokens").count() as u64;
    assert!((2..=1 + start.elapsed().as_secs() / 10).contains(&logins), "{logins} logins");
    Ok(())
}
