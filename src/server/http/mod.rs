//! The HTTP listener: its connections and their limits.

mod leaf;
mod metrics;
mod places;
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
use places::{Place, Places};
use routes::{Peer, Routes};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tracing::info;

use crate::common::counter::Counter;
use crate::server::net::{accept_tcp, bind_tcp};
use crate::server::service::Service;

pub const MAX_CONNECTIONS: usize = 1024;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// A connection is then asked to close, so that one that never reads can't keep its place for good.
const CONNECTION_LIFE: Duration = Duration::from_secs(600);
const CLOSE_WAIT: Duration = Duration::from_secs(10);

pub struct HttpSettings {
    pub address: SocketAddr,
    pub snowflake_tag: Option<String>,
    /// The most tags that get series of their own.
    pub metrics_tags: usize,
}

pub struct Listener(TcpListener, HttpSettings);

pub fn bind(settings: HttpSettings) -> Result<Listener> {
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
    let (service, places) = (&routes.service, Places::new(MAX_CONNECTIONS));
    loop {
        let (stream, address) = accept_tcp(&listener).await;
        service.stats.connections_rejected.add(places.make_room().into());
        let (place, routes) = (places.take().await, routes.clone());
        let close = place.close.clone();
        let served = close.run_until_cancelled_owned(serve(stream, address, routes, place));
        service.tasks.spawn(async { _ = served.await });
    }
}

async fn serve(stream: TcpStream, address: SocketAddr, routes: Arc<Routes>, place: Place) {
    let (service, routes, place) = (&routes.service, &routes, &place);
    let peer = &Peer { address, auth_failures: Counter::default(), close: place.close.clone() };
    let respond = service_fn(|request| async move {
        place.note_use();
        Ok::<_, Infallible>(routes.respond(&request, peer).await)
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
