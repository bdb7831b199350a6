//! Whether RBAC lets a caller do what it asks, and for how long.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::{Api, api::PostParams};
use slipway_api::names::is_name;
use slipway_apiserver::explain;
use tokio::sync::watch;
use tonic::{Code, Extensions, Status};

use crate::{
    identity::{self, Caller, Proof},
    quotas::Quotas,
    recent::Recent,
    settings::Grpc,
    tls,
};

/// The API group of the resources in RBAC rules that stand for Slipway's calls.
const GROUP: &str = "slipway.dev";
const RECHECK_EVERY: Duration = Duration::from_secs(5);
/// How long a stream goes on while the API server answers no review.
const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(60);

/// An RBAC verb on a resource of the group `slipway.dev`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Permission {
    pub verb: &'static str,
    pub resource: &'static str,
}

/// Who wants which permission, in which namespace, on which name.
type Question = (Arc<Caller>, Permission, String, String);

/// Authenticates and authorizes calls.
#[derive(Clone)]
pub struct Access {
    kube: kube::Client,
    tls: watch::Receiver<tls::Server>,
    quotas: Arc<Quotas>,
    tokens: Arc<Recent<Arc<str>, Arc<Caller>>>,
    allowed: Arc<Recent<Question, ()>>,
    /// Whether a caller has a permission in all namespaces, as daemons do.
    everywhere: Arc<Recent<(Arc<Caller>, Permission), bool>>,
}

/// Proof that a call is allowed. No stream can be opened without one.
pub struct Permit {
    access: Access,
    proof: Proof,
    question: Question,
}

/// The layer that lets no anonymous call through.
pub async fn authenticate(State(access): State<Access>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    let admitted = async {
        let proof = Proof::of(&head)?;
        let caller = access.identify(&proof).await?;
        access.quotas.count_call(&caller.name)?;
        Ok::<_, Status>((proof, caller))
    };
    match admitted.await {
        Ok(identity) => {
            head.extensions.insert(identity);
            next.run(Request::from_parts(head, body)).await
        }
        Err(status) => status.into_http(),
    }
}

impl Permit {
    pub fn caller(&self) -> &str {
        &self.question.0.name
    }

    /// Counts a stream. The future ends when the permission does, with the reason.
    pub(crate) fn hold(self) -> Result<impl Future<Output = Status>, Status> {
        let counted = self.access.quotas.count_stream(self.caller())?;
        Ok(async move {
            let (_counted, mut confirmed) = (counted, Instant::now());
            loop {
                tokio::time::sleep(RECHECK_EVERY).await;
                match Box::pin(self.recheck()).await {
                    Ok(()) => confirmed = Instant::now(),
                    Err(cause) => {
                        let refusals = [Code::Unauthenticated, Code::PermissionDenied];
                        if refusals.contains(&cause.code())
                            || confirmed.elapsed() > BENEFIT_OF_DOUBT
                        {
                            return cause;
                        }
                    }
                }
            }
        })
    }

    async fn recheck(&self) -> Result<(), Status> {
        let (_, permission, namespace, name) = self.question.clone();
        let caller = self.access.identify(&self.proof).await?;
        self.access.authorize(&(caller, permission, namespace, name)).await
    }
}

impl Access {
    pub(crate) fn new(
        kube: kube::Client,
        settings: &Grpc,
        tls: watch::Receiver<tls::Server>,
    ) -> Self {
        Self {
            kube,
            tls,
            quotas: Arc::new(Quotas::new(settings)),
            tokens: Arc::default(),
            allowed: Arc::default(),
            everywhere: Arc::default(),
        }
    }

    /// Fails unless the caller of the request with these extensions has `permission` on `name`.
    pub async fn require(
        &self,
        call: &Extensions,
        permission: Permission,
        namespace: &str,
        name: &str,
    ) -> Result<Permit, Status> {
        self.require_on(call, permission, namespace, plain(name)?).await
    }

    /// The same for all names in the namespace.
    pub async fn require_for_all(
        &self,
        call: &Extensions,
        permission: Permission,
        namespace: &str,
    ) -> Result<Permit, Status> {
        self.require_on(call, permission, namespace, "").await
    }

    async fn require_on(
        &self,
        call: &Extensions,
        permission: Permission,
        namespace: &str,
        name: &str,
    ) -> Result<Permit, Status> {
        let (proof, caller): (Proof, Arc<Caller>) =
            call.get().cloned().ok_or_else(|| Status::unauthenticated("no caller"))?;
        let question = (caller, permission, plain(namespace)?.to_owned(), name.to_owned());
        self.authorize(&question).await?;
        Ok(Permit { access: self.clone(), proof, question })
    }

    async fn identify(&self, proof: &Proof) -> Result<Arc<Caller>, Status> {
        match proof {
            Proof::Token { token, source } => {
                let review = async {
                    self.quotas.count_new_token(*source)?;
                    identity::review(&self.kube, token).await
                };
                self.tokens.or_ask(token.clone(), review).await
            }
            // A connection may outlast the certificate that it was made with, or its authority.
            Proof::Certificate { caller, chain } => match self.tls.borrow().accepts(chain) {
                Ok(()) => Ok(caller.clone()),
                Err(cause) => Err(Status::unauthenticated(cause.to_string())),
            },
        }
    }

    async fn authorize(&self, question: &Question) -> Result<(), Status> {
        let (caller, permission, namespace, name) = question;
        // Asked first, so that a fleet costs one review and not one for each cluster.
        let wide = self.review_access((caller.clone(), *permission, String::new(), String::new()));
        if self.everywhere.or_ask((caller.clone(), *permission), wide).await? {
            return Ok(());
        }
        let narrow = async {
            let (who, Permission { verb, resource }) = (&caller.name, permission);
            let refusal = format!("{who} may not {verb} {resource}.{GROUP} {namespace}/{name}");
            let allowed = self.review_access(question.clone()).await?;
            allowed.then_some(()).ok_or(Status::permission_denied(refusal))
        };
        self.allowed.or_ask(question.clone(), narrow).await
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
