//! The HTTP listener: its connections and their limits.

mod leaf;
mod metrics;
mod response;
mod routes;
mod status;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use routes::Routes;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tracing::info;

use crate::server::{accept_tcp, bind_tcp, is_loopback};
use crate::service::Service;

pub const MAX_CONNECTIONS: usize = 1024;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// A connection is then asked to close, so that one that never reads can't keep its place for good.
const CONNECTION_LIFE: Duration = Duration::from_secs(600);
const CLOSE_WAIT: Duration = Duration::from_secs(10);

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

impl Listener {
    pub fn start(self, service: Arc<Service>) {
        let routes = Routes::new(service.clone(), self.1);
        service.tasks.spawn_until_stop(accept(self.0, routes.into()));
    }
}

async fn accept(listener: TcpListener, routes: Arc<Routes>) {
    let (service, places) = (&routes.service, Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    loop {
        let (stream, peer) = accept_tcp(&listener).await;
        if let Ok(place) = places.clone().try_acquire_owned() {
            service.tasks.spawn(serve(stream, is_loopback(peer), routes.clone(), place));
        } else {
            service.stats.connections_rejected.add(1);
            let refusal = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\n\r\n\
                            LIMIT too many connections";
            drop(SockRef::from(&stream).send(refusal));
        }
    }
}

async fn serve(
    stream: TcpStream,
    trusted: bool,
    routes: Arc<Routes>,
    _place: OwnedSemaphorePermit,
) {
    let (service, routes) = (&routes.service, &routes);
    let respond = service_fn(|request| async move {
        Ok::<_, Infallible>(routes.respond(&request, trusted).await)
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(service.limits.stall_timeout)
        .max_buf_size(MAX_REQUEST_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), respond));
    tokio::select! {
        _ = connection.as_mut() => return,
        () = service.tasks.stop_signal() => {}
        () = sleep(CONNECTION_LIFE) => {}
    }
    connection.as_mut().graceful_shutdown();
    drop(timeout(CLOSE_WAIT, connection).await);
}
