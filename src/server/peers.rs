//! With `sentinel.agree`, asks the other nodes whether they are ready, and has the master chosen.
//!
//! Each question takes a new connection, since that is what a client that fails over needs. It needs
//! no user, as `/readyz` doesn't.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::join_all;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tracing::{error, info, warn};

use crate::common::endpoint::Endpoint;
use crate::server::resp::{self, Protocol};
use crate::server::service::Service;
use crate::server::service::sentinel::{Candidate, NOT_READY};

/// The time between two rounds of probes. A peer that hangs is given up after two pauses and two
/// timeouts, and one more timeout if another hangs too. That must stay within the five seconds that
/// the manual promises.
const PAUSE: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(1);
const FAILURES_IN_A_ROW: u32 = 2;

const MAX_REPLY_BYTES: u64 = 4096;

/// What this node knows of one peer.
struct Peer {
    address: Endpoint,
    /// Whether its port has last answered over TLS.
    has_tls: bool,
    failures: u32,
    ready: Option<Candidate>,
    /// Whether the log has said that it could repeat this node's IDs.
    is_unsafe: bool,
}

/// Probes the peers and chooses the master, again and again. It ends at once without `agree`.
pub async fn follow(service: Arc<Service>) {
    let sentinel = &service.sentinel;
    let Some(own) = sentinel.agreed_address() else { return };
    let mut peers: Vec<_> = sentinel.peers.iter().cloned().map(Peer::new).collect();
    loop {
        join_all(peers.iter_mut().map(|peer| peer.probe(&service))).await;
        let own = service.as_candidate(own.clone());
        if let Some(own) = &own {
            for peer in &mut peers {
                peer.compare_stores(own);
            }
        }
        let down = peers.iter().filter(|peer| peer.failures >= FAILURES_IN_A_ROW);
        *service.agreement.down.lock() = down.map(|peer| peer.address.clone()).collect();
        // The list may include this node, which knows better whether it is ready.
        let others = peers.iter().filter_map(|peer| peer.ready.clone());
        let others = others.filter(|other| other.run_id != service.run_id);
        service.agreement.choose(&sentinel.name, others.chain(own));
        sleep(PAUSE).await;
    }
}

impl Peer {
    fn new(address: Endpoint) -> Self {
        Self { address, has_tls: false, failures: 0, ready: None, is_unsafe: false }
    }

    async fn probe(&mut self, service: &Service) {
        let reply =
            timeout(TIMEOUT, self.ask(service)).await.unwrap_or_else(|late| Err(late.into()));
        let peer = &self.address;
        match reply.and_then(|reply| read_answer(&reply, service).map_err(io::Error::other)) {
            Ok(ready) => {
                if self.failures >= FAILURES_IN_A_ROW {
                    info!(%peer, "a Sentinel peer answers again");
                }
                self.ready = ready;
                self.failures = 0;
            }
            Err(cause) => {
                self.failures = self.failures.saturating_add(1);
                if self.failures == FAILURES_IN_A_ROW {
                    warn!(%peer, "a Sentinel peer counts as down: {cause}");
                    self.ready = None;
                }
            }
        }
    }

    /// Logs a peer whose stores make a failover to it unsafe, once.
    fn compare_stores(&mut self, own: &Candidate) {
        let Some(theirs) = &self.ready else { return };
        let was_unsafe = self.is_unsafe;
        self.is_unsafe = own.could_share_ids_with(theirs);
        if self.is_unsafe && !was_unsafe {
            error!(
                peer = %self.address,
                "a Sentinel peer shares no store with this node, so a failover would repeat IDs; \
                 give the nodes one shared store, or each its own stripe"
            );
        }
    }

    /// Returns the peer's reply. `peers` doesn't say which ports have TLS, since clients get that list
    /// too. So a node that has `[tls]` tries the other way when one fails, and keeps to what works.
    async fn ask(&mut self, service: &Service) -> io::Result<String> {
        let first = self.ask_over(self.has_tls, service).await;
        if first.is_ok() || service.tls.load().is_none() {
            return first;
        }
        let second = self.ask_over(!self.has_tls, service).await;
        if second.is_ok() {
            self.has_tls = !self.has_tls;
        }
        // A failure over TLS says more, such as that a certificate was refused.
        if second.is_err() && self.has_tls { first } else { second }
    }

    async fn ask_over(&self, tls: bool, service: &Service) -> io::Result<String> {
        let Endpoint { host, port } = &self.address;
        let stream = TcpStream::connect((host.as_str(), *port)).await?;
        stream.set_nodelay(true)?;
        let configs = match service.tls.load_full() {
            Some(configs) if tls => configs,
            _ => return exchange(stream, service).await,
        };
        let name = host.clone().try_into().map_err(io::Error::other)?;
        exchange(TlsConnector::from(configs.probe.clone()).connect(name, stream).await?, service)
            .await
    }
}

/// Sends `SENTINEL PROBE`, and returns the one line of its reply.
async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    service: &Service,
) -> io::Result<String> {
    let (mut request, mut reply) = (BytesMut::new(), Vec::new());
    let words = ["SENTINEL", "PROBE", &service.sentinel.name];
    Protocol::Resp2.write(resp::array(words.map(resp::bulk)), &mut request);
    stream.write_all(&request).await?;
    stream.flush().await?;
    BufReader::new(stream.take(MAX_REPLY_BYTES)).read_until(b'\n', &mut reply).await?;
    match String::from_utf8_lossy(&reply).strip_suffix("\r\n") {
        Some(line) => Ok(line.into()),
        None => Err(io::Error::other("it gave no reply; a tls: port needs [tls] on this node too")),
    }
}

/// The peer as a master, or `None` if it says that it is not ready.
fn read_answer(reply: &str, service: &Service) -> Result<Option<Candidate>, String> {
    let unexpected = || format!("it answered {reply:?}");
    let peer: Candidate = match reply.strip_prefix('+').ok_or_else(unexpected)? {
        NOT_READY => return Ok(None),
        text => text.parse().map_err(|()| unexpected())?,
    };
    if peer.run_id != service.run_id && service.sentinel.advertise.as_ref() == Some(&peer.address) {
        return Err("it advertises this node's address; give each node its own".into());
    }
    Ok(Some(peer))
}
