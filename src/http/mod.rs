//! The HTTP listener: health checks for all, and for users the metrics, the status page and Leaf's
//! routes.

mod leaf;
mod metrics;
mod status;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::info;

use crate::auth::{Role, User};
use crate::refusal::{Code, Refusal};
use crate::server::{accept_tcp, bind_tcp, is_loopback};
use crate::service::Service;

pub const MAX_CONNECTIONS: usize = 1024;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// A connection is then asked to close, so that one that never reads can't keep its place for good.
const CONNECTION_LIFE: Duration = Duration::from_secs(600);
/// For a report's turn, and for a connection that has been asked to close.
const PATIENCE: Duration = Duration::from_secs(10);

const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";

type Response = hyper::Response<Full<Bytes>>;

pub struct Settings {
    pub address: SocketAddr,
    pub snowflake_tag: Option<String>,
    /// The most tags that get series of their own.
    pub metrics_tags: usize,
}

pub struct Listener(TcpListener, Settings);

pub fn bind(settings: Settings) -> Result<Listener> {
    let listener = bind_tcp(settings.address, true)
        .with_context(|| format!("can't listen on {}", settings.address))?;
    info!(http = %listener.local_addr()?, "listening");
    Ok(Listener(listener, settings))
}

pub struct Server {
    service: Arc<Service>,
    settings: Settings,
    /// A report visits every tag, so only one is made at a time, and off the serving threads.
    reporting: Arc<Semaphore>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Listener {
    pub fn start(self, service: Arc<Service>) -> Arc<Server> {
        let (Self(listener, settings), (stop, tasks)) = (self, Default::default());
        let server = Arc::new(Server {
            service,
            settings,
            reporting: Semaphore::new(1).into(),
            stop,
            tasks,
        });
        server
            .tasks
            .spawn(server.stop.clone().run_until_cancelled_owned(server.clone().accept(listener)));
        server
    }
}

impl Server {
    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        loop {
            let (stream, peer) = accept_tcp(&listener).await;
            // This task is one of them.
            if self.tasks.len() <= MAX_CONNECTIONS {
                self.tasks.spawn(self.clone().serve(stream, is_loopback(peer)));
            } else {
                self.service.stats.connections_rejected.add(1);
                let refusal = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\n\r\nLIMIT too many connections";
                drop(SockRef::from(&stream).send(refusal));
            }
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream, trusted: bool) {
        let server = &self;
        let respond = service_fn(|request| async move {
            Ok::<_, Infallible>(server.respond(&request, trusted).await)
        });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(self.service.limits.stall_timeout)
            .max_buf_size(MAX_REQUEST_BYTES);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), respond));
        tokio::select! {
            _ = connection.as_mut() => return,
            () = self.stop.cancelled() => {}
            () = sleep(CONNECTION_LIFE) => {}
        }
        connection.as_mut().graceful_shutdown();
        drop(timeout(PATIENCE, connection).await);
    }

    async fn respond(&self, request: &Request<Incoming>, trusted: bool) -> Response {
        match request.uri().path() {
            "/healthz" => response(StatusCode::OK, TEXT, "ok\n"),
            "/readyz" if self.service.is_ready() => response(StatusCode::OK, TEXT, "ready\n"),
            "/readyz" => {
                response(StatusCode::SERVICE_UNAVAILABLE, TEXT, "warming up or shutting down\n")
            }
            _ => self.route(request, trusted).await.unwrap_or_else(|refusal| self.refuse(&refusal)),
        }
    }

    async fn route(&self, request: &Request<Incoming>, trusted: bool) -> Result<Response, Refusal> {
        let (user, path) = (self.authenticate(request, trusted)?, request.uri().path());
        let parameter = |wanted: &str| {
            let mut pairs =
                form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
            pairs
                .find(|(name, _)| name == wanted)
                .map(|(_, value)| value.into_owned())
                .unwrap_or_default()
        };
        let (registry, snowflake_tag) =
            (&self.service.registry, self.settings.snowflake_tag.as_deref());
        // Leaf takes any method; its callers use these.
        if ![Method::GET, Method::POST].contains(request.method()) {
            return Ok(response(StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n"));
        }
        if let Some(key) = path.strip_prefix("/api/segment/get/") {
            return leaf::segment_id(registry, may_issue(&user)?, key).await;
        }
        if path.starts_with("/api/snowflake/get/") {
            return leaf::snowflake_id(registry, may_issue(&user)?, snowflake_tag).await;
        }
        match path {
            "/decodeSnowflakeId" => {
                leaf::decode(registry, &user, snowflake_tag, &parameter("snowflakeId")).await
            }
            "/metrics" => {
                let most = self.settings.metrics_tags;
                self.report(metrics::CONTENT_TYPE, move |service| {
                    metrics::render(service, &user, most)
                })
                .await
            }
            "/status.json" => {
                let filter = parameter("filter");
                self.report(JSON, move |service| status::render(service, &user, &filter)).await
            }
            _ => Ok(status::asset(path)
                .unwrap_or_else(|| response(StatusCode::NOT_FOUND, TEXT, "not found\n"))),
        }
    }

    fn authenticate(
        &self,
        request: &Request<Incoming>,
        trusted: bool,
    ) -> Result<Arc<User>, Refusal> {
        let users = self.service.users.load();
        users.admit(trusted)?;
        let required = || Code::NoAuth.because("Authentication required.");
        let Some(given) = request.headers().get(header::AUTHORIZATION) else {
            return users.anonymous().ok_or_else(required);
        };
        let (scheme, encoded) =
            given.to_str().ok().and_then(|given| given.split_once(' ')).ok_or_else(required)?;
        let pair =
            BASE64_STANDARD.decode(encoded).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"));
        let pair = pair.ok_or_else(required)?;
        let colon = pair.iter().position(|byte| *byte == b':').ok_or_else(required)?;
        let name = if colon == 0 { crate::auth::DEFAULT_USER.as_bytes() } else { &pair[..colon] };
        users.authenticate(name, &pair[colon + 1..])
    }

    async fn report(
        &self,
        content_type: &'static str,
        render: impl FnOnce(&Service) -> String + Send + 'static,
    ) -> Result<Response, Refusal> {
        let busy = || Code::Limit.because("too many reports are being made; try again");
        let turn =
            timeout(PATIENCE, self.reporting.clone().acquire_owned()).await.map_err(|_| busy())?;
        let service = self.service.clone();
        let rendered = tokio::task::spawn_blocking(move || (render(&service), turn).0).await;
        Ok(response(StatusCode::OK, content_type, rendered.map_err(|_| busy())?))
    }

    /// Leaf's callers know every failure to give an ID as 500.
    fn refuse(&self, refusal: &Refusal) -> Response {
        self.service.stats.count_error(refusal.code);
        let status = match refusal.code {
            Code::NoAuth | Code::WrongPass => StatusCode::UNAUTHORIZED,
            Code::NoPerm | Code::Denied => StatusCode::FORBIDDEN,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let mut response = response(status, TEXT, format!("{refusal}\n"));
        if status == StatusCode::UNAUTHORIZED {
            let challenge =
                header::HeaderValue::from_static("Basic realm=\"nextid\", charset=\"UTF-8\"");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

fn may_issue(user: &User) -> Result<&User, Refusal> {
    user.require(Role::Issue, "nextid").map(|()| user)
}

fn response(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    hyper::Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, content_type)
        // A cache that kept an ID would hand it out twice.
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::CONTENT_SECURITY_POLICY, "default-src 'self'; frame-ancestors 'none'")
        .body(Full::new(body.into()))
        .expect("the headers are constants")
}
