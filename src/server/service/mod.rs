//! One running node, as its RESP and HTTP front ends share it: the registry, the users, the limits
//! and the figures. It reads and writes neither protocol.

pub mod ahead_limit;
pub mod auth;
pub mod budget;
pub mod cursors;
pub mod failed_scripts;
mod limits;
mod logins;
pub mod scripts;
pub mod sentinel;
pub mod stats;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use ahead_limit::AheadLimit;
use arc_swap::{ArcSwap, ArcSwapOption};
use auth::{User, Users, too_many_logins};
use budget::Budget;
use cursors::Cursors;
use failed_scripts::FailedScripts;
pub use limits::Limits;
use logins::LoginBrake;
use scripts::Scripts;
use sentinel::{Agreement, Candidate, Sentinel, fingerprint};
use stats::Stats;
use tokio::net::TcpStream;
use tokio::sync::SetOnce;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tracing::{debug, warn};

use crate::common::endpoint::Endpoint;
use crate::engine::{Clock, Registry};
use crate::server::net::{Tasks, TlsConfigs};
use crate::server::refusal::Refusal;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Why a node should get no new clients. Anyone may read the text, so it names no store or tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotReady {
    #[error("shutting down")]
    Draining,
    #[error("starting: it is still reading its tags")]
    Starting,
    #[error("no store can be used until the node is restarted")]
    NeedsRestart,
    #[error("every store is in doubt, and waits for a skip")]
    InDoubt,
    #[error("waiting for a store that is down or refused")]
    StoreDown,
    #[error("warming up: it has yet to reserve IDs for its tags")]
    WarmingUp,
}

/// All that a connection needs of the node. There is one for the whole process.
pub struct Service {
    pub registry: Arc<Registry>,
    /// The present users. A reload replaces them.
    pub users: ArcSwap<Users>,
    /// The certificate of `tls:` listeners. A reload replaces it, and open connections keep the old
    /// one.
    pub tls: ArcSwapOption<TlsConfigs>,
    pub limits: Limits,
    pub sentinel: Sentinel,
    pub agreement: Agreement,
    pub clock: Arc<dyn Clock>,
    pub stats: Stats,
    pub budget: Arc<Budget>,
    pub ahead_limit: AheadLimit,
    pub cursors: Cursors,
    pub scripts: Scripts,
    pub failed_scripts: FailedScripts,
    pub tasks: Tasks,
    /// A random name that tells this run of the process from every other.
    pub run_id: String,
    login_brake: LoginBrake,
    started_ms: u64,
    started: SetOnce<()>,
    draining: AtomicBool,
}

impl Service {
    /// Makes a service that has not started yet. It fails only if the system has no random numbers.
    pub fn new(
        registry: Arc<Registry>,
        users: Users,
        limits: Limits,
        sentinel: Sentinel,
        clock: Arc<dyn Clock>,
    ) -> Result<Self, getrandom::Error> {
        let mut random = [0; 20];
        getrandom::fill(&mut random)?;

        Ok(Self {
            budget: Budget::new(limits.total_buffer.0),
            registry,
            users: ArcSwap::from_pointee(users),
            tls: ArcSwapOption::empty(),
            limits,
            sentinel,
            agreement: Agreement::default(),
            started_ms: clock.unix_ms(),
            clock,
            stats: Stats::default(),
            ahead_limit: AheadLimit::new(),
            cursors: Cursors::new(getrandom::u64()?),
            scripts: Scripts::default(),
            failed_scripts: FailedScripts::default(),
            tasks: Tasks::default(),
            run_id: hex::encode(random),
            login_brake: LoginBrake::default(),
            started: SetOnce::new(),
            draining: false.into(),
        })
    }

    /// Whether new clients should be sent here.
    pub fn is_ready(&self) -> bool {
        self.started.initialized() && self.registry.is_ready() && !self.draining.load(Relaxed)
    }

    /// Like [`Service::is_ready`], with the reason.
    pub fn check_ready(&self) -> Result<(), NotReady> {
        if self.is_ready() {
            return Ok(());
        }
        if self.draining.load(Relaxed) {
            return Err(NotReady::Draining);
        }
        if !self.started.initialized() {
            return Err(NotReady::Starting);
        }
        let stores = self.registry.store_reports();
        Err(if stores.iter().all(|store| store.needs_restart) {
            NotReady::NeedsRestart
        } else if stores.iter().all(|store| store.doubt.is_some()) {
            NotReady::InDoubt
        } else if stores.iter().any(|store| store.fault.is_some()) {
            NotReady::StoreDown
        } else {
            NotReady::WarmingUp
        })
    }

    /// This node as a master at `address`, or `None` if it is not ready.
    pub fn as_candidate(&self, address: Endpoint) -> Option<Candidate> {
        if !self.is_ready() {
            return None;
        }
        let mut stores = Vec::new();
        for store in self.registry.store_reports() {
            if let (Some(id), Some(stripe)) = (store.id, store.stripe) {
                stores.push((fingerprint(&id), stripe));
            }
        }
        Some(Candidate {
            started_ms: self.started_ms,
            run_id: self.run_id.clone(),
            address,
            stores,
        })
    }

    /// Records that the stores have been read, and that the config file agrees with them.
    pub fn set_started(&self) {
        let _ = self.started.set(());
    }

    /// Waits until [`Service::set_started`] has been called.
    pub async fn started(&self) {
        self.started.wait().await;
    }

    /// Does the TLS handshake with a new client. Returns the stream, and whether the client showed a
    /// certificate. It gives `None` if the handshake fails or takes too long, or the node stops.
    pub async fn accept_tls(
        &self,
        stream: TcpStream,
        peer: &str,
    ) -> Option<(TlsStream<TcpStream>, bool)> {
        let handshake = TlsAcceptor::from(self.tls.load_full()?.server.clone()).accept(stream);
        let outcome = tokio::select! {
            outcome = timeout(self.limits.auth_timeout, handshake) => outcome,
            () = self.tasks.stop_signal() => return None,
        };
        let stream = match outcome.unwrap_or_else(|too_long| Err(too_long.into())) {
            Ok(stream) => stream,
            Err(error) => {
                debug!(peer, "a TLS handshake failed: {error}");
                return None;
            }
        };
        let has_certificate = stream.get_ref().1.peer_certificates().is_some();
        Some((stream, has_certificate))
    }

    /// Checks a name and a password from the address `peer`. Returns the outcome, and how long the answer must wait.
    pub fn log_in(
        &self,
        users: &Users,
        name: &[u8],
        password: &[u8],
        peer: &str,
    ) -> (Result<Arc<User>, Refusal>, Duration) {
        let outcome = users.authenticate(name, password);
        if outcome.as_ref().is_ok_and(|user| !user.has_password()) {
            return (outcome, Duration::ZERO);
        }
        let origin = peer.parse().ok().map(|peer: SocketAddr| peer.ip().to_canonical());
        let Some(wait) = self.login_brake.wait_for(origin, outcome.is_ok(), self.clock.monotonic())
        else {
            return (Err(too_many_logins()), Duration::ZERO);
        };
        if outcome.is_err() {
            self.stats.auth_failures.add(1);
            // A name that is no user's may be a password in the wrong place.
            let user = str::from_utf8(name).ok().filter(|name| users.get(name).is_some());
            warn!(peer, user, "a login failed");
        }
        (outcome, wait)
    }

    /// Makes the node report that it is not ready, so that new clients go elsewhere. It still
    /// serves.
    pub fn start_draining(&self) {
        self.draining.store(true, Relaxed);
    }
}
