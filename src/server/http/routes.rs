//! From a request to its reply: health checks for all, and for users the metrics, the status page,
//! IDs and Leaf's routes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::{Method, Request, StatusCode, header};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::browsers::{HostName, check_host, check_site};
use super::response::{JSON, Response, TEXT, response, status_of_denial};
use super::{ids, leaf, metrics, page, status};
use crate::engine::Author;
use crate::server::net::Address;
use crate::server::refusal::{Code, Refusal};
use crate::server::service::Service;
use crate::server::service::auth::{DEFAULT_USER, Role, User, login_required};
use crate::server::service::budget::Share;

/// How long a request waits for the node to start, and how long a report waits for others to end.
const WAIT: Duration = Duration::from_secs(10);

pub struct HttpSettings {
    pub address: SocketAddr,
    pub tls: bool,
    /// The names that it answers to without a password, besides addresses and `localhost`.
    pub hosts: Vec<HostName>,
    /// The tag that serves Leaf's snowflake routes.
    pub snowflake_tag: Option<String>,
    /// The most tags that get series of their own.
    pub metrics_tags: usize,
}

/// Answers the requests of all HTTP connections.
pub struct Router {
    pub service: Arc<Service>,
    pub settings: HttpSettings,
    /// The addresses that serve RESP, as they were bound.
    listen: Vec<Address>,
    /// The one permit to make a report: the metrics or the status. A report visits every tag, so
    /// only one is made at a time, and off the serving threads.
    reporting: Arc<Semaphore>,
}

/// The other end of one connection.
pub struct HttpPeer {
    pub address: SocketAddr,
    /// Whether it is on this machine, or showed a client certificate.
    pub trusted: bool,
    /// The `Authorization` header of its last request, if that was right.
    pub login: Mutex<Option<HeaderValue>>,
    pub close: CancellationToken,
}

impl Router {
    /// Makes a router that answers health checks at once, and the rest when the node has started.
    pub fn new(service: Arc<Service>, settings: HttpSettings, listen: Vec<Address>) -> Self {
        Self { service, settings, listen, reporting: Semaphore::new(1).into() }
    }

    pub async fn respond(&self, request: Request<Incoming>, peer: &HttpPeer) -> Response {
        match request.uri().path() {
            "/healthz" => response(StatusCode::OK, TEXT, "ok\n"),
            "/readyz" => match self.service.check_ready() {
                Ok(()) => response(StatusCode::OK, TEXT, "ready\n"),
                Err(reason) => {
                    response(StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{reason}\n"))
                }
            },
            ids::PATH => self.draw(request, peer).await.unwrap_or_else(|failure| {
                self.service.stats.count_error(failure.refusal.code);
                failure.into_response()
            }),
            _ => self.route(&request, peer).await.unwrap_or_else(|refusal| {
                page::without_password_prompt(request.headers(), self.refuse(&refusal))
            }),
        }
    }

    async fn draw(
        &self,
        request: Request<Incoming>,
        peer: &HttpPeer,
    ) -> Result<Response, ids::HttpRefusal> {
        ids::check_sender(&request)?;
        let user = self.admit(&request, peer).await?;
        ids::draw(&self.service, &user, request).await
    }

    async fn route(
        &self,
        request: &Request<Incoming>,
        peer: &HttpPeer,
    ) -> Result<Response, Refusal> {
        let user = self.admit(request, peer).await?;
        let path = request.uri().path();
        let registry = &self.service.registry;
        let snowflake_tag = self.settings.snowflake_tag.as_deref();
        // Leaf takes any method; its callers use these.
        if ![Method::GET, Method::POST].contains(request.method()) {
            return Ok(response(StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n"));
        }
        if let Some(key) = path.strip_prefix("/api/segment/get/") {
            check_may_draw(request, &user)?;
            return leaf::segment_id(registry, &user, key).await;
        }
        if path.starts_with("/api/snowflake/get/") {
            check_may_draw(request, &user)?;
            return leaf::snowflake_id(registry, &user, snowflake_tag).await;
        }
        match path {
            "/decodeSnowflakeId" => {
                leaf::decode(registry, &user, snowflake_tag, &parameter(request, "snowflakeId"))
                    .await
            }
            "/metrics" => {
                let most = self.settings.metrics_tags;
                self.report(peer, metrics::CONTENT_TYPE, move |service| {
                    metrics::render(service, &user, most)
                })
                .await
            }
            "/status.json" => {
                let filter = parameter(request, "filter");
                let listen = self.listen.clone();
                let detail =
                    status::Detail::read(registry, &user, &parameter(request, "tag")).await;
                self.report(peer, JSON, move |service| {
                    status::render(service, &user, &listen, &filter, detail)
                })
                .await
            }
            _ => Ok(page::asset(path)
                .unwrap_or_else(|| response(StatusCode::NOT_FOUND, TEXT, "not found\n"))),
        }
    }

    /// Finds the request's user, and waits for the node to start.
    async fn admit(
        &self,
        request: &Request<Incoming>,
        peer: &HttpPeer,
    ) -> Result<Arc<User>, Refusal> {
        let user = self.authenticate(request, peer).await?;
        // With TLS, a browser has checked the name against the certificate.
        if !user.has_password() && !self.settings.tls {
            let has_users = !self.service.users.load().is_protected();
            check_host(request.headers(), &self.settings.hosts, has_users)?;
        }
        Author::set_user(&user.name);
        let starting = |_| Code::Loading.because("this node is still reading its tags; try again");
        timeout(WAIT, self.service.started()).await.map_err(starting)?;
        Ok(user)
    }

    async fn authenticate(
        &self,
        request: &Request<Incoming>,
        peer: &HttpPeer,
    ) -> Result<Arc<User>, Refusal> {
        let users = self.service.users.load_full();
        users.admit(peer.trusted)?;
        let Some(given) = request.headers().get(header::AUTHORIZATION) else {
            return users.anonymous().ok_or_else(login_required);
        };
        let (scheme, encoded) = given
            .to_str()
            .ok()
            .and_then(|given| given.split_once(' '))
            .ok_or_else(login_required)?;
        if !scheme.eq_ignore_ascii_case("basic") {
            return Err(login_required());
        }
        let pair = BASE64_STANDARD.decode(encoded).map_err(|_| login_required())?;
        let colon = pair.iter().position(|byte| *byte == b':').ok_or_else(login_required)?;
        let name = if colon == 0 { DEFAULT_USER.as_bytes() } else { &pair[..colon] };
        let password = &pair[colon + 1..];
        // Each request repeats the login. On a connection that has given it before, it is no guess.
        if peer.login.lock().as_ref() == Some(given)
            && let Ok(user) = users.authenticate(name, password)
        {
            return Ok(user);
        }
        let (user, wait) = self.service.log_in(&users, name, password, &peer.address.to_string());
        if !wait.is_zero() {
            sleep(wait).await;
        }
        *peer.login.lock() = user.is_ok().then(|| given.clone());
        user
    }

    async fn report(
        &self,
        peer: &HttpPeer,
        content_type: &'static str,
        render: impl FnOnce(&Service) -> String + Send + 'static,
    ) -> Result<Response, Refusal> {
        let busy = || Code::Limit.because("too many reports are being made; try again");
        let permit =
            timeout(WAIT, self.reporting.clone().acquire_owned()).await.map_err(|_| busy())?;
        let service = self.service.clone();
        let rendering = tokio::task::spawn_blocking(move || {
            // The work goes on if the client leaves, and so must keep the permit.
            let _permit = permit;
            render(&service)
        });
        let text = rendering.await.map_err(|_| busy())?;
        let mut share = self.service.budget.share(peer.close.clone());
        share.set(text.len());
        Ok(response(
            StatusCode::OK,
            content_type,
            Bytes::from_owner(UnsentReport { text, _share: share }),
        ))
    }

    /// Turns a refusal into a reply in plain text. Leaf answers 500 whenever it can't give an ID, so
    /// its callers expect that.
    fn refuse(&self, refusal: &Refusal) -> Response {
        self.service.stats.count_error(refusal.code);
        let status = status_of_denial(refusal).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        response(status, TEXT, format!("{refusal}\n"))
    }
}

fn check_may_draw(request: &Request<Incoming>, user: &User) -> Result<(), Refusal> {
    check_site(request.headers())?;
    user.require(Role::Issue, "nextid")
}

/// The first value of this name in the request's query. It is empty if there is none.
fn parameter(request: &Request<Incoming>, wanted: &str) -> String {
    let query = request.uri().query().unwrap_or_default();
    let found = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == wanted);
    found.map(|(_, value)| value.into_owned()).unwrap_or_default()
}

/// A report, which counts against `limits.total_buffer` until it is sent.
struct UnsentReport {
    text: String,
    _share: Share,
}

impl AsRef<[u8]> for UnsentReport {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}
