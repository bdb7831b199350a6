//! A client that shares nothing with the product's.

use anyhow::{Context, ensure};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::{Cloud, KEYSTONE, PASSWORD, Service};

/// Logged in to one project, for an hour.
#[derive(Clone)]
pub struct Client {
    pub cloud: Cloud,
    /// Of the project and its user.
    pub name: String,
    pub project: String,
    pub user: String,
    http: reqwest::Client,
    token: String,
}

impl Cloud {
    pub async fn log_in(self, project: &str) -> anyhow::Result<Client> {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        // The services close idle connections, and a request may be on its way then.
        let http = http.pool_max_idle_per_host(0).build()?;
        let named = json!({"name": project, "domain": {"id": "default"}, "password": PASSWORD});
        let identity = json!({"methods": ["password"], "password": {"user": named}});
        let request = json!({"auth": {"identity": identity, "scope": {"project": named}}});
        let url = self.url(KEYSTONE) + "/auth/tokens";
        let answer = http.post(url).json(&request).send().await?.error_for_status()?;
        let token = answer.headers().get("x-subject-token").context("no token")?.to_str()?.into();
        let answer: Value = answer.json().await?;
        let name = project.into();
        let [project, user] = ["project", "user"]
            .map(|part| answer["token"][part]["id"].as_str().unwrap_or_default().into());
        Ok(Client { cloud: self, name, project, user, http, token })
    }
}

impl Client {
    pub async fn get(&self, service: Service, path: &str) -> anyhow::Result<Value> {
        send(self.request(Method::GET, service, path)).await
    }

    /// The first list in the answer.
    pub async fn list(&self, service: Service, path: &str) -> anyhow::Result<Vec<Value>> {
        let answer = self.get(service, path).await?;
        let parts = answer.as_object().into_iter().flatten();
        let mut lists = parts.filter(|(key, _)| !key.ends_with("_links"));
        lists.find_map(|(_, part)| part.as_array().cloned()).context("the answer has no list")
    }

    /// The id of the only entry of a list.
    pub async fn find(&self, service: Service, path: &str) -> anyhow::Result<String> {
        let found = self.list(service, path).await?;
        ensure!(found.len() == 1, "there are {} of {path}", found.len());
        Ok(found[0]["id"].as_str().context("it has no id")?.into())
    }

    pub async fn post(&self, service: Service, path: &str, body: Value) -> anyhow::Result<Value> {
        send(self.request(Method::POST, service, path).json(&body)).await
    }

    /// Returns the new resource's id. The path is the plural of the key that wraps its fields.
    pub async fn create(
        &self,
        service: Service,
        path: &str,
        fields: Value,
    ) -> anyhow::Result<String> {
        let plural = path.rsplit('/').next().unwrap_or(path).trim_start_matches("os-");
        let key = plural[..plural.len() - 1].replace('-', "_");
        let answer = self.post(service, path, json!({&key: fields})).await?;
        Ok(answer[key]["id"].as_str().context("it has no id")?.into())
    }

    pub async fn put(&self, service: Service, path: &str, body: Value) -> anyhow::Result<Value> {
        send(self.request(Method::PUT, service, path).json(&body)).await
    }

    pub async fn delete(&self, service: Service, path: &str) -> anyhow::Result<()> {
        send(self.request(Method::DELETE, service, path)).await.map(drop)
    }

    pub(crate) fn request(&self, method: Method, service: Service, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/{path}", self.cloud.url(service)));
        let request = request.header("x-auth-token", &self.token);
        request.header("openstack-api-version", "compute 2.79, volume 3.60")
    }
}

pub(crate) async fn send(request: RequestBuilder) -> anyhow::Result<Value> {
    let answer = request.send().await?;
    let (url, status, body) = (answer.url().clone(), answer.status(), answer.text().await?);
    ensure!(status.is_success(), "{url}: {status}: {body}");
    Ok(serde_json::from_str(&body).unwrap_or_default())
}
