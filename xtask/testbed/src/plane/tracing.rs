//! Jaeger, and the relay through which it takes OTLP.

use tokio::net::TcpStream;
use tools::JAEGER;

use super::{Plane, http_get, server};
use crate::built;

const UI_PORT: u16 = 26686;
const COLLECTOR_PORT: u16 = 24250;
const OTLP_PORT: u16 = 24317;
/// Jaeger would open these on every interface, and cannot be told to leave them closed.
const UNUSED: [&str; 7] = [
    "admin.http.host-port",
    "collector.http-server.host-port",
    "query.grpc-server.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
];

impl Plane {
    pub fn jaeger_url(&self) -> String {
        format!("http://{}", self.at(UI_PORT))
    }

    pub(super) fn otlp_url(&self) -> String {
        format!("http://{}", self.at(OTLP_PORT))
    }

    pub(super) async fn start_tracing(&self) -> anyhow::Result<()> {
        let (jaeger, relay) = (self.process("jaeger"), self.process("trace-relay"));
        let mut command = server(JAEGER.program("jaeger-all-in-one"));
        command.env("JAEGER_DISABLED", "true").arg("--memory.max-traces=20000");
        command.args(["--query.http-server.host-port", &self.at(UI_PORT)]);
        command.args(["--collector.grpc-server.host-port", &self.at(COLLECTOR_PORT)]);
        command.args(["--reporter.grpc.host-port", &self.at(COLLECTOR_PORT)]);
        jaeger.ensure(command.args(UNUSED.map(|flag| format!("--{flag}={}", self.at(0)))))?;
        relay.ensure(server(built("testbed")).args([
            "relay",
            &self.at(OTLP_PORT),
            &self.at(COLLECTOR_PORT),
        ]))?;
        jaeger
            .ready(async || {
                http_get(&format!("{}/api/services", self.jaeger_url())).await.map(drop)
            })
            .await?;
        relay.ready(async || Ok(TcpStream::connect(self.at(OTLP_PORT)).await.map(drop)?)).await
    }
}
