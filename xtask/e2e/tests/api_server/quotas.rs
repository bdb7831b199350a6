//! What is beyond a stated limit is refused, by that limit's name.

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use serde_json::json;
use slipway_peer::Credentials;
use slipway_proto::leader::{leader_service_client::LeaderServiceClient, *};
use testbed::Bed;
use tonic::Code;

use crate::{as_person, connect};

const DAEMON: &str = "leader-coordinator";

#[tokio::test]
async fn one_caller_can_use_up_only_its_own_share() -> Result<()> {
    let mut bed = Bed::simulated("quotas").await?;
    bed.reconfigure(DAEMON, json!({"grpc": {"calls_per_second": 2, "streams_per_caller": 2}}))
        .await?;
    let client = |caller| LeaderServiceClient::new(connect(&bed, DAEMON, caller));
    let person = |name| client(as_person(&bed, name, Some("system:masters")));
    let election =
        Some(Election { namespace: "default".into(), name: "it".into(), member: String::new() });
    let first_refusal = async |client: LeaderServiceClient<_>| {
        let call = async |_| {
            client.clone().get_leader(GetLeaderRequest { election: election.clone() }).await
        };
        let mut answers = stream::iter(0..5000).map(call).buffer_unordered(64).boxed_local();
        while let Some(answer) = answers.next().await {
            if let Err(refusal) = answer
                && refusal.code() == Code::ResourceExhausted
            {
                return Ok(refusal.message().to_owned());
            }
        }
        None.context("nothing was refused")
    };

    let observe =
        async |name| person(name).observe(ObserveRequest { election: election.clone() }).await;
    let _open = [observe("a").await?, observe("a").await?];
    assert_eq!(observe("a").await.unwrap_err().message(), "grpc.streams_per_caller (2) is reached");
    assert_eq!(first_refusal(person("a")).await?, "grpc.calls_per_second (2) is reached");
    let forger = client(Credentials::Token("made-up".into()));
    assert!(first_refusal(forger).await?.contains("unknown tokens a second"));
    observe("b").await?;

    let huge = ListElectionsRequest { namespace: "x".repeat(256 << 10) };
    assert_eq!(person("b").list_elections(huge).await.unwrap_err().code(), Code::OutOfRange);
    Ok(())
}
