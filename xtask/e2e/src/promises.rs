//! The design's promises, as checks on the calls that the daemons made about one cluster.

use std::collections::BTreeSet;

use anyhow::ensure;
use base64::{Engine, prelude::BASE64_STANDARD};
use faults::{Call, kubernetes::target};
use http::{Method, StatusCode};
use serde_json::Value;
use slipway_api::names::annotation;

fn landed(history: &[Call]) -> impl Iterator<Item = &Call> {
    history.iter().filter(|call| {
        call.method != Method::GET && call.status.is_some_and(|status| status.is_success())
    })
}

/// P1: init data is stored for one Machine only, once the lock has been issued to it. Join data is
/// stored only once the cluster has been initialized.
pub fn one_init(history: &[Call]) -> anyhow::Result<()> {
    let (mut lock, mut founders) = (Value::Null, BTreeSet::new());
    for call in landed(history) {
        let body = call.json();
        let annotations = &body["metadata"]["annotations"];
        if let Some(record) = annotations.get("slipway.dev/init-lock") {
            lock = serde_json::from_str(record.as_str().unwrap_or("null"))?;
        }
        let data = BASE64_STANDARD.decode(body["data"]["value"].as_str().unwrap_or_default())?;
        let (data, machine) = (String::from_utf8(data)?, &annotations[annotation::MACHINE_ID]);
        if data.contains("kubeadm init") {
            ensure!(
                machine.is_string() && lock["holder"]["id"] == *machine,
                "P1: init data for {machine} while the lock is {lock}"
            );
            founders.insert(machine.to_string());
        }
        ensure!(
            !data.contains("kubeadm join") || lock["state"] == "Initialized",
            "P1: join data while the lock is {lock}"
        );
    }
    ensure!(founders.len() <= 1, "P1: init data went to {founders:?}");
    Ok(())
}

/// No more than `limit` objects of the resource were created. One that came back under its name,
/// by a write that landed after its deletion, counts once.
pub fn at_most(history: &[Call], resource: &str, limit: usize) -> anyhow::Result<()> {
    let created = landed(history).filter(|call| {
        call.status == Some(StatusCode::CREATED) && target(call).resource == resource
    });
    let name = |(index, call): (usize, &Call)| {
        call.json()["metadata"]["name"].as_str().map_or(format!("generated #{index}"), Into::into)
    };
    let names: BTreeSet<_> = created.enumerate().map(name).collect();
    ensure!(
        names.len() <= limit,
        "{} {resource} were created instead of {limit}: {names:?}",
        names.len()
    );
    Ok(())
}

/// P4: each deletion names a UID, so that it cannot hit a later object of the same name.
pub fn deletes_only_what_it_read(history: &[Call]) -> anyhow::Result<()> {
    for call in history.iter().filter(|call| call.method == Method::DELETE) {
        ensure!(
            call.json()["preconditions"]["uid"].is_string(),
            "P4: {} was deleted by name alone",
            call.path
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn call(method: Method, body: Value) -> Call {
        Call {
            caller: "test",
            method,
            path: String::new(),
            body: body.to_string().into(),
            status: Some(StatusCode::OK),
        }
    }

    fn lock(state: &str, id: &str) -> Call {
        let record = json!({"state": state, "holder": {"id": id}}).to_string();
        call(Method::PATCH, json!({"metadata": {"annotations": {"slipway.dev/init-lock": record}}}))
    }

    fn data(verb: &str, id: &str) -> Call {
        let value = BASE64_STANDARD.encode(format!("kubeadm {verb}"));
        call(
            Method::POST,
            json!({
                "metadata": {"annotations": {annotation::MACHINE_ID: id}},
                "data": {"value": value},
            }),
        )
    }

    #[test]
    fn each_way_of_breaking_the_first_promise_is_noticed() {
        one_init(&[
            lock("Issued", "a"),
            data("init", "a"),
            lock("Initialized", "a"),
            data("join", "b"),
        ])
        .unwrap();
        one_init(&[data("init", "a"), lock("Issued", "a")]).unwrap_err();
        one_init(&[call(Method::POST, json!({"data": data("init", "a").json()["data"]}))])
            .unwrap_err();
        one_init(&[lock("Issued", "a"), data("join", "b")]).unwrap_err();
        one_init(&[lock("Issued", "a"), data("init", "a"), lock("Issued", "b"), data("init", "b")])
            .unwrap_err();
    }

    #[test]
    fn a_deletion_by_name_alone_is_noticed() {
        deletes_only_what_it_read(&[call(Method::DELETE, json!({}))]).unwrap_err();
    }
}
