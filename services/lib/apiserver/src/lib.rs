//! Clients for Kubernetes API servers, and their errors in words.

use std::{error::Error, io, iter, time::Duration};

use futures::TryFutureExt;
use hyper_util::{
    client::legacy::{
        self,
        connect::{Connected, HttpConnector, capture_connection},
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    api::ObjectMeta,
    client::{Body, ConfigExt},
};
use tower::{BoxError, ServiceBuilder};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Ends with the response's headers, so it bounds neither a watch nor a tunnel.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// Each unanswered request takes a connection, so a burst waits here instead of opening thousands.
const MAX_IN_FLIGHT: usize = 64;
const KEEPALIVE: Duration = Duration::from_secs(15);

/// A client that connects directly and sends each request once.
///
/// kube's stock client repeats writes by itself, and leaves Nagle's algorithm on, which adds
/// 40 ms to each call through a port-forward.
pub fn client(config: Config) -> Result<Client, kube::Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE / 3));
    tcp.set_keepalive_retries(Some(3));
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .concurrency_limit(MAX_IN_FLIGHT)
        .timeout(ANSWER_TIMEOUT)
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service_fn(move |mut request| {
            let connection = capture_connection(&mut request);
            http.request(request).inspect_ok(move |answer| {
                // A server that has lost its etcd goes on answering, while the load balancer
                // leads new connections to the others.
                if answer.status().is_server_error() {
                    connection.connection_metadata().iter().for_each(Connected::poison);
                }
            })
        });
    Ok(Client::new(service, config.default_namespace))
}

/// An object's resourceVersion as a number. Within one kind, a later write has a greater one.
pub fn version(metadata: &ObjectMeta) -> u64 {
    metadata.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0)
}

/// Whether a write lost a race: the object has changed, or its name has been taken.
pub fn is_conflict(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 409)
}

/// Whether asking again would get the same: we are refused, the kind is unknown, or TLS fails.
pub fn is_lasting(error: &(dyn Error + 'static)) -> bool {
    // An `io::Error` skips the error that it wraps when it is asked for its source.
    fn inner<'a>(&error: &&'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
        error.downcast_ref::<io::Error>().map_or(error.source(), |io| Some(io.get_ref()?))
    }
    iter::successors(Some(error), inner).any(|cause| match cause.downcast_ref() {
        Some(kube::Error::Api(status)) => [401, 403, 404].contains(&status.code),
        _ => cause.is::<rustls::Error>(),
    })
}

/// An error and its causes on one line, without what the layers repeat of each other.
pub fn explain(error: &(dyn Error + 'static)) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in iter::successors(Some(error), |&error| error.source()) {
        let text = cause.to_string();
        if let Some(outer) = parts.last_mut()
            && let Some(start) = outer.find(&text)
        {
            outer.truncate(outer[..start].trim_end_matches([':', ' ']).len());
        }
        match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => {
                parts.push(status.message.clone());
                break;
            }
            Some(kube::Error::Service(_)) => {}
            _ => parts.push(text),
        }
    }
    parts.retain(|part| !part.is_empty());
    parts.join(": ")
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        net::TcpListener,
        thread,
    };

    use kube::{core::Status, runtime::watcher};

    use super::*;

    /// Answers each request on its first connection with 500, and on later ones with 200.
    fn balancer(listener: TcpListener) {
        for (stream, code) in listener.incoming().flatten().zip([500, 200]) {
            thread::spawn(move || {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                for _ in lines.filter(String::is_empty) {
                    write!(&stream, "HTTP/1.1 {code} \r\nContent-Length: 0\r\n\r\n").unwrap();
                }
            });
        }
    }

    #[tokio::test]
    async fn only_a_connection_to_a_failing_server_is_given_up() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(|| balancer(listener));
        let mut config = Config::new(url.parse().unwrap());
        config.root_cert = Some(Vec::new());
        let client = client(config).unwrap();
        for expected in [500, 200, 200] {
            let answer = client.send(http::Request::new(Body::empty())).await.unwrap();
            assert_eq!(answer.status(), expected);
        }
    }

    #[test]
    fn a_refusal_reads_as_the_api_servers_message() {
        let status = Status::failure("machines is forbidden", "Forbidden").with_code(403);
        let error = watcher::Error::InitialListFailed(kube::Error::Api(status.boxed()));
        assert_eq!(explain(&error), "failed to perform initial object list: machines is forbidden");
    }
}
