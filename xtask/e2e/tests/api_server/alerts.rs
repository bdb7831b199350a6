//! The chart's alerts and its dashboard, with the real promtool.

use std::{collections::BTreeSet, fs};

use anyhow::Result;
use e2e::example::Example;
use serde_json::{Value, json};
use testbed::{DAEMONS, workspace};
use tokio::process::Command;

use crate::{
    chart::{EVERYTHING, find, render},
    workload,
};

#[tokio::test]
async fn they_fire_as_meant_and_have_runbooks_and_all_queries_are_of_real_metrics() -> Result<()> {
    let program = tools::apt::fetch("prometheus").await?.join("usr/bin/promtool");
    let promtool = async |verb, file| {
        tools::output(Command::new(&program).args([verb, "rules"]).arg(file)).await
    };
    promtool("test", workspace().join("xtask/e2e/tests/api_server/alerts.yaml")).await?;

    let objects = render(EVERYTHING).await?;
    let mut rules = find(&objects, "PrometheusRule", "slipway")["spec"].clone();
    let all = rules["groups"][0]["rules"].as_array_mut().unwrap();
    let runbooks = fs::read_to_string(workspace().join("docs/operating.md"))?;
    for alert in all.iter().map(|rule| rule["alert"].as_str().unwrap()) {
        assert!(runbooks.contains(&format!("### {alert}\n")), "{alert} has no runbook");
    }
    let dashboard =
        find(&objects, "ConfigMap", "slipway")["data"]["slipway.json"].as_str().unwrap();
    let dashboard: Value = serde_json::from_str(dashboard)?;
    let queries =
        dashboard["panels"].as_array().unwrap().iter().map(|it| &it["targets"][0]["expr"]);
    all.extend(
        queries
            .enumerate()
            .map(|(index, it)| json!({"record": format!("panel{index}"), "expr": it})),
    );
    let (file, rules) = (tempfile::NamedTempFile::new()?, rules.to_string());
    fs::write(&file, &rules)?;
    promtool("check", file.path().into()).await?;

    // A metric with labels is served only once it has a series.
    let workload = workload("alerts").await;
    Example::sized(1, 0)?.with_quick_keys().apply(&workload).await?;
    workload.built().await?;
    let (plane, mut served) = (&workload.plane, String::new());
    for (daemon, replica) in DAEMONS.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        served += &plane.admin(daemon, replica, "/metrics").await?;
    }
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in words.filter(|it| it.starts_with("slipway_")).collect::<BTreeSet<_>>() {
        let family =
            ["_total", "_count", "_bucket"].iter().fold(name, |it, end| it.trim_end_matches(end));
        assert!(served.contains(&format!("# TYPE {family} ")), "no daemon has {name}");
    }
    Ok(())
}
