//! Who is calling, and whether RBAC lets them. The management API server answers both.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use http::{header::AUTHORIZATION, request::Parts};
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec},
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, api::PostParams};
use slipway_apiserver::explain;
use tonic::{
    Extensions, Status,
    transport::server::{TcpConnectInfo, TlsConnectInfo},
};
use x509_parser::{prelude::FromDer, x509::AttributeTypeAndValue};

use crate::recent::Recent;

/// The API group of the resources in RBAC rules that stand for Slipway's calls.
const GROUP: &str = "slipway.dev";

/// An RBAC verb on a resource of the group `slipway.dev`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Permission {
    pub verb: &'static str,
    pub resource: &'static str,
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
struct Caller {
    name: String,
    uid: Option<String>,
    groups: Vec<String>,
    extra: Option<BTreeMap<String, Vec<String>>>,
}

/// Who wants which permission, in which namespace, on which name.
type Question = (Arc<Caller>, Permission, String, String);

/// Authenticates and authorizes calls.
#[derive(Clone)]
pub struct Access {
    kube: kube::Client,
    tokens: Arc<Recent<String, Arc<Caller>>>,
    allowed: Arc<Recent<Question, ()>>,
    /// Whether a caller has a permission in all namespaces, as daemons do.
    everywhere: Arc<Recent<(Arc<Caller>, Permission), bool>>,
}

/// The layer that lets no anonymous call through.
pub async fn authenticate(State(access): State<Access>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    match access.identify(&head).await {
        Ok(caller) => {
            head.extensions.insert(caller);
            next.run(Request::from_parts(head, body)).await
        }
        Err(status) => status.into_http(),
    }
}

impl Access {
    pub(crate) fn new(kube: kube::Client) -> Self {
        Self { kube, tokens: Arc::default(), allowed: Arc::default(), everywhere: Arc::default() }
    }

    /// Fails unless the caller of the request with these extensions has `permission` on `name`.
    /// Returns the caller's name.
    pub async fn require(
        &self,
        call: &Extensions,
        permission: Permission,
        namespace: &str,
        name: &str,
    ) -> Result<String, Status> {
        self.require_on(call, permission, namespace, plain(name)?).await
    }

    /// The same for all names in the namespace.
    pub async fn require_for_all(
        &self,
        call: &Extensions,
        permission: Permission,
        namespace: &str,
    ) -> Result<String, Status> {
        self.require_on(call, permission, namespace, "").await
    }

    async fn require_on(
        &self,
        call: &Extensions,
        permission: Permission,
        namespace: &str,
        name: &str,
    ) -> Result<String, Status> {
        let caller: &Arc<Caller> =
            call.get().ok_or_else(|| Status::unauthenticated("no caller"))?;
        let question = (caller.clone(), permission, plain(namespace)?.to_owned(), name.to_owned());
        // Asked first, so that a fleet costs one review and not one for each cluster.
        let wide = self.review_access((caller.clone(), permission, String::new(), String::new()));
        if !self.everywhere.or_ask((caller.clone(), permission), wide).await? {
            let narrow = async {
                let Permission { verb, resource } = permission;
                let who = &caller.name;
                let refusal = format!("{who} may not {verb} {resource}.{GROUP} {namespace}/{name}");
                let allowed = self.review_access(question.clone()).await?;
                allowed.then_some(()).ok_or(Status::permission_denied(refusal))
            };
            self.allowed.or_ask(question.clone(), narrow).await?;
        }
        Ok(caller.name.clone())
    }

    async fn identify(&self, request: &Parts) -> Result<Arc<Caller>, Status> {
        let tls = request.extensions.get::<TlsConnectInfo<TcpConnectInfo>>();
        if let Some(chain) = tls.and_then(TlsConnectInfo::peer_certs) {
            let caller = chain.first().and_then(|leaf| subject(leaf)).map(Arc::new);
            return caller
                .ok_or_else(|| Status::unauthenticated("the certificate has no common name"));
        }
        let header = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header.and_then(|header| header.strip_prefix("Bearer ")).ok_or_else(|| {
            Status::unauthenticated("the call has neither a bearer token nor a client certificate")
        })?;
        self.tokens.or_ask(token.to_owned(), self.review_token(token)).await
    }

    /// A daemon's token is for our audience, and a person's for the API server's own.
    async fn review_token(&self, token: &str) -> Result<Arc<Caller>, Status> {
        for audiences in [Some(vec![slipway_peer::AUDIENCE.to_owned()]), None] {
            let spec = TokenReviewSpec { token: Some(token.into()), audiences };
            let review = TokenReview { spec, ..TokenReview::default() };
            let review = Api::all(self.kube.clone()).create(&PostParams::default(), &review).await;
            let failed = |error| Status::unknown(format!("token review: {}", explain(&error)));
            let status = review.map_err(failed)?.status.unwrap_or_default();
            if let (Some(true), Some(user)) = (status.authenticated, status.user) {
                return Ok(Arc::new(Caller {
                    name: user.username.unwrap_or_default(),
                    uid: user.uid,
                    groups: user.groups.unwrap_or_default(),
                    extra: user.extra,
                }));
            }
        }
        Err(Status::unauthenticated("the API server does not accept the token"))
    }

    async fn review_access(&self, question: Question) -> Result<bool, Status> {
        let (caller, Permission { verb, resource }, namespace, name) = question;
        let spec = SubjectAccessReviewSpec {
            user: Some(caller.name.clone()),
            uid: caller.uid.clone(),
            groups: Some(caller.groups.clone()),
            extra: caller.extra.clone(),
            resource_attributes: Some(ResourceAttributes {
                group: Some(GROUP.into()),
                resource: Some(resource.into()),
                verb: Some(verb.into()),
                namespace: Some(namespace),
                name: Some(name),
                ..ResourceAttributes::default()
            }),
            non_resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        match Api::all(self.kube.clone()).create(&PostParams::default(), &review).await {
            Ok(review) => Ok(review.status.is_some_and(|status| status.allowed)),
            Err(error) => Err(Status::unavailable(format!("access review: {}", explain(&error)))),
        }
    }
}

/// Reads a certificate, which the handshake has verified, the way the API server does.
fn subject(der: &[u8]) -> Option<Caller> {
    let (_, certificate) = x509_parser::certificate::X509Certificate::from_der(der).ok()?;
    let subject = certificate.subject();
    let text = |part: &AttributeTypeAndValue| part.as_str().ok().map(str::to_owned);
    let groups =
        subject.iter_organization().filter_map(text).chain(["system:authenticated".into()]);
    let name = subject.iter_common_name().last().and_then(text)?;
    Some(Caller { name, groups: groups.collect(), ..Caller::default() })
}

/// Names end up in URLs and selectors, and RBAC reads an empty one as "any".
fn plain(name: &str) -> Result<&str, Status> {
    if is_name(name) {
        Ok(name)
    } else {
        Err(Status::invalid_argument(format!(
            "{:?} is not a Kubernetes name",
            format!("{name:.260}")
        )))
    }
}

/// Whether a Kubernetes object could have this name.
pub fn is_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253
        && name.starts_with(is_plain)
        && name.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}
