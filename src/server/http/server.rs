//! The HTTP listener: its connections and their limits.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::routes::{HttpPeer, HttpSettings, Router};
use super::slots::{ConnectionSlot, ConnectionSlots};
use crate::engine::Author;
use crate::server::net::{Address, is_loopback};
use crate::server::service::Service;

/// The most HTTP connections that are open at once, if the limit on open files allows them.
pub const MAX_CONNECTIONS: u64 = 1024;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// After this long a connection is asked to close, so that one that never reads can't keep its slot
/// for good.
const CONNECTION_LIFE: Duration = Duration::from_secs(600);
/// How long a connection that was asked to close may take to finish its reply.
const CLOSE_WAIT: Duration = Duration::from_secs(10);

/// Starts accepting on the socket, until the node stops. `listen` has the addresses that serve RESP.
pub fn start(
    service: Arc<Service>,
    socket: TcpListener,
    settings: HttpSettings,
    listen: Vec<Address>,
    most_connections: u64,
) {
    let router = Arc::new(Router::new(service.clone(), settings, listen));
    let slots = ConnectionSlots::new(most_connections as usize);
    service.tasks.serve(socket, move |(stream, address)| {
        let (router, slots) = (router.clone(), slots.clone());
        async move {
            if slots.make_room() {
                router.service.stats.connections_rejected.add(1);
            }
            let slot = slots.take().await;
            let close = slot.close.clone();
            let served = close.run_until_cancelled_owned(serve(stream, address, router, slot));
            Some(async { _ = served.await })
        }
    });
}

async fn serve(stream: TcpStream, address: SocketAddr, router: Arc<Router>, slot: ConnectionSlot) {
    let mut peer = HttpPeer {
        address,
        trusted: is_loopback(address),
        login: None.into(),
        close: slot.close.clone(),
    };
    if !router.settings.tls {
        return answer(stream, &peer, &router, &slot).await;
    }
    let accepted = router.service.accept_tls(stream, &address.to_string()).await;
    let Some((stream, has_certificate)) = accepted else { return };
    peer.trusted |= has_certificate;
    answer(stream, &peer, &router, &slot).await;
}

/// Answers the requests of one connection, until it ends.
async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: &HttpPeer,
    router: &Router,
    slot: &ConnectionSlot,
) {
    let service = &router.service;
    let respond = service_fn(|request| async move {
        slot.note_use();
        let author = Author::at(&peer.address.to_string());
        Ok::<_, Infallible>(author.does(router.respond(request, peer)).await)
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
