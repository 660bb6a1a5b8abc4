//! The life of a server: start, reload and shutdown.

use std::num::NonZeroU64;
use std::sync::Arc;

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, info, warn};

use crate::clock::Clock;
use crate::config::{self, Config, Overrides};
use crate::http;
use crate::server::{self, Server};
use crate::service::{Limits, Service, VERSION};
use crate::store::Store;
use crate::tag::{Registry, Routes};

pub async fn serve(config: Config, overrides: Overrides, clock: Arc<dyn Clock>) -> Result<()> {
    let (mut stop, mut hangup) = (StopSignals::new()?, signal(SignalKind::hangup())?);
    // Before any store is touched, so that a second server on the same port creates nothing.
    let listeners = server::bind(&config.listen)?;
    let http_listener = config.http.map(http::bind).transpose()?;
    let stores = config
        .stores
        .into_iter()
        .map(|(settings, tags)| Ok((Store::new(settings, clock.clone())?, tags)));
    let routes = Routes::new(stores.collect::<Result<_>>()?);
    let registry = Registry::new(routes, config.tags, clock.clone());
    let _watchers = tokio::select! {
        started = registry.start() => started?,
        () = stop.next() => return Ok(()),
    };
    config.warnings.iter().for_each(|warning| warn!("{warning}"));
    let limits = fit_to_descriptors(config.limits, registry.routes().stores().len());
    let service =
        Arc::new(Service::new(registry.clone(), config.users, limits, config.sentinel, clock)?);
    let server = Server::start(service.clone(), listeners, config.tls);
    if let Some(listener) = http_listener {
        listener.start(service.clone());
    }
    info!(version = VERSION, threads = config.threads, ready = service.is_ready(), "serving");
    notify(NotifyState::Ready);

    let mut _settling = None;
    loop {
        tokio::select! {
            () = stop.next() => break,
            _ = hangup.recv() => match reload(&overrides, &config.effective, &service, &server).await {
                Ok(task) => _settling = Some(task),
                Err(error) => error!("the reload failed, and the running settings stay: {error:#}"),
            },
        }
    }

    info!("shutting down");
    notify(NotifyState::Stopping);
    service.start_draining();
    // A second signal cuts the delay short.
    let _ = timeout(config.shutdown_delay, stop.next()).await;
    if timeout(config.shutdown_timeout, service.tasks.stop()).await.is_err() {
        warn!("some clients have not read their replies; closing anyway");
    }
    tokio::select! {
        () = registry.close() => info!("stopped"),
        () = stop.next() => warn!("stopped at a second signal; the IDs in reserve become a gap"),
    }
    Ok(())
}

/// All of the file is read and checked before anything changes.
async fn reload(
    overrides: &Overrides,
    running: &toml::Table,
    service: &Service,
    server: &Server,
) -> Result<AbortOnDropHandle<()>> {
    let (overrides, now_ms) = (overrides.clone(), service.clock.unix_ms());
    let config = tokio::task::spawn_blocking(move || {
        Config::load(&overrides, &config::environment(), now_ms)
    })
    .await??;
    let settle = service.registry.reload(config.tags.configured)?;
    service.users.store(config.users.into());
    if config.tls.is_some() {
        server.tls.store(config.tls);
    }
    for section in config::need_restart(running, &config.effective) {
        warn!("the change to [{section}] takes effect at the next start");
    }
    Ok(AbortOnDropHandle::new(tokio::spawn(async {
        settle.await;
        info!("reloaded users, certificates, keys and tags");
    })))
}

/// Clients must not use up the descriptors that the stores need.
fn fit_to_descriptors(mut limits: Limits, stores: usize) -> Limits {
    let reserved = 64 + 32 * stores as u64 + http::MAX_CONNECTIONS as u64;
    let wanted = limits.connections.get().saturating_add(reserved);
    let available = rlimit::increase_nofile_limit(wanted).unwrap_or(wanted);
    if available < wanted {
        limits.connections =
            NonZeroU64::new(available - reserved.min(available / 2)).unwrap_or(NonZeroU64::MIN);
        warn!(
            connections = limits.connections.get(),
            "the limit on open files allows fewer connections; raise it to {wanted}"
        );
    }
    limits
}

fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        warn!("can't notify systemd: {error}");
    }
}

struct StopSignals(Signal, Signal);

impl StopSignals {
    fn new() -> std::io::Result<Self> {
        Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
