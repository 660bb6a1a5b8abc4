//! The life of a server: start, reload and shutdown.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, info, warn};

use crate::engine::{Clock, Registry, host_name};
use crate::server::app::config::{self, Config, Overrides};
use crate::server::app::descriptors::{self, Connections};
use crate::server::service::{Limits, Service, VERSION};
use crate::server::session::RespServer;
use crate::server::wording::start_failure;
use crate::server::{http, net, peers};

/// Serves until SIGTERM or SIGINT, and reloads the config file at each SIGHUP.
pub async fn serve(config: Config, overrides: Overrides, clock: Arc<dyn Clock>) -> Result<()> {
    let mut stop = TerminationSignals::new()?;
    let mut hangup = signal(SignalKind::hangup())?;
    // Before any store is touched, so that a second server on the same port creates nothing.
    let listeners = net::bind_resp(&config.listen)?;
    let http_socket = config.http.as_ref().map(|http| net::bind_http(http.address)).transpose()?;
    for warning in &config.warnings {
        warn!("{warning}");
    }
    let wanted = Connections {
        resp: config.limits.connections,
        http: if config.http.is_some() { http::MAX_CONNECTIONS } else { 0 },
    };
    let allowed = descriptors::make_room(wanted, config.stores.len());
    let limits = Limits { connections: allowed.resp, ..config.limits };
    let mut stores = config.stores;
    if let Some(address) = roster_address(&listeners) {
        for (store, _) in &mut stores {
            store.address.clone_from(&address);
        }
    }
    let registry = Registry::new(stores, config.engine, clock.clone())?;
    // The registry lasts as long as the process: freeing a million tags would only delay the exit.
    std::mem::forget(registry.clone());
    let service =
        Arc::new(Service::new(registry.clone(), config.users, limits, config.sentinel, clock)?);
    service.tls.store(config.tls);
    // Health checks are answered while the tags are read. Other clients wait in the backlog.
    if let Some((socket, settings)) = http_socket.zip(config.http) {
        let listen = listeners.iter().map(net::Listener::address).collect();
        http::start(service.clone(), socket, settings, listen, allowed.http);
    }
    let _watchers = tokio::select! {
        started = registry.start() => started.map_err(start_failure)?,
        () = stop.next() => {
            let _ = timeout(config.shutdown_timeout, registry.leave()).await;
            return Ok(());
        }
    };
    service.set_started();
    RespServer::start(service.clone(), listeners);
    let _probes = AbortOnDropHandle::new(tokio::spawn(peers::follow(service.clone())));
    info!(version = VERSION, threads = config.threads, ready = service.is_ready(), "serving");
    notify_systemd("READY=1\n");

    let mut _settling = None;
    loop {
        tokio::select! {
            () = stop.next() => break,
            _ = hangup.recv() => match reload(&overrides, &config.effective, &service).await {
                Ok(task) => _settling = Some(task),
                Err(error) => error!("the reload failed, and the running settings stay: {error:#}"),
            },
        }
    }

    info!("shutting down");
    notify_systemd("STOPPING=1\n");
    service.start_draining();
    // A second signal cuts the delay short.
    let _ = timeout(config.shutdown_delay, stop.next()).await;
    tokio::select! {
        () = shut_down(&service, config.shutdown_timeout) => info!("stopped"),
        () = stop.next() => warn!("stopped at a second signal; the IDs in reserve become a gap"),
    }
    Ok(())
}

/// How a store's roster names this server: by its first TCP address, with the machine's name in the place of
/// an IP address that any machine could have.
fn roster_address(listeners: &[net::Listener]) -> Option<String> {
    let socket = listeners.iter().find_map(|listener| match listener {
        net::Listener::Tcp(_, address) if !address.is_sentinel() => address.socket(),
        _ => None,
    })?;
    if socket.ip().is_unspecified() || socket.ip().is_loopback() {
        Some(format!("{}:{}", host_name(), socket.port()))
    } else {
        Some(socket.to_string())
    }
}

/// Ends the connections and gives the tags' reserves back, all within `limit`.
///
/// Clients come first, but one that doesn't read must not cost every tag its reserve. So giving
/// back begins at half time at the latest, and replies that are owed go on beside it.
async fn shut_down(service: &Service, limit: Duration) {
    let started = Instant::now();
    let left = || limit.saturating_sub(started.elapsed());
    let _ = timeout(limit / 2, service.tasks.stop()).await;
    let (replies, reserves) = tokio::join!(
        timeout(left(), service.tasks.stop()),
        timeout(left(), service.registry.close()),
    );
    if replies.is_err() {
        warn!("some clients have not read their replies; closing anyway");
    }
    if reserves.is_err() {
        warn!("shutdown_timeout is over; the IDs that are still in reserve become a gap");
    }
    if service.registry.owes_answer() {
        warn!("this node stops without answering for its commits, so a failover now needs a skip");
    }
}

/// Applies the config file anew. All of it is read and checked before anything changes. Returns the
/// task that brings the stores in line with the file's tags.
async fn reload(
    overrides: &Overrides,
    running: &toml::Table,
    service: &Service,
) -> Result<AbortOnDropHandle<()>> {
    let overrides = overrides.clone();
    let now_ms = service.clock.unix_ms();
    let config = tokio::task::spawn_blocking(move || {
        Config::load(&overrides, &config::environment(), now_ms)
    })
    .await??;
    let settle = service.registry.reload(config.engine.declared).map_err(start_failure)?;
    service.users.store(config.users.into());
    if config.tls.is_some() {
        service.tls.store(config.tls);
    }
    for section in config::need_restart(running, &config.effective) {
        warn!("the change to [{section}] takes effect at the next start");
    }
    Ok(AbortOnDropHandle::new(tokio::spawn(async {
        settle.await;
        info!("reloaded users, certificates, keys and tags");
    })))
}

/// Sends a message to systemd, if it is listening. The sd-notify crate is not used, because it
/// takes an abstract socket's name for a path.
fn notify_systemd(message: &str) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let mut name = name.into_vec();
    if let Some(first @ b'@') = name.first_mut() {
        *first = 0;
    }
    let send = || {
        let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
        socket.set_write_timeout(Some(Duration::from_secs(1)))?;
        socket.send_to(message.as_bytes(), &SockAddr::unix(OsString::from_vec(name))?)
    };
    if let Err(error) = send() {
        warn!("can't notify systemd: {error}");
    }
}

/// SIGTERM and SIGINT, which mean the same.
struct TerminationSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl TerminationSignals {
    fn new() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
