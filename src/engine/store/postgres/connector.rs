//! Opens connections, and ends the work of those that are given up.

use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio::time::timeout;
use tokio_postgres::config::{ChannelBinding, SslMode, TargetSessionAttrs};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{CancelToken, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connection::{FoundSchema, LoggedIn, PostgresConnection};
use super::replies::failure;
use super::{cancel, host_status};
use crate::common::endpoint::Endpoint;
use crate::common::secret::Secret;
use crate::engine::store::remote::{Connector, HostStatus, Url, tls};
use crate::engine::store::{Error, Result};

/// How long an abandoned connection gets to close without being cancelled, and after each cancel.
const FIRST_WAIT: Duration = Duration::from_millis(50);
const CANCEL_WAIT: Duration = Duration::from_secs(1);

/// The timeout of a cancel request. It is generous, since it is the server that should close that
/// connection.
const CANCEL_LIMIT: Duration = Duration::from_secs(10);

/// Opens PostgreSQL connections, and cancels the statements of those that are abandoned.
pub struct PostgresConnector {
    tls: MakeRustlsConnect,
    /// Whether a login that fails over TLS is tried again without.
    tls_may_fail: bool,
    password: Option<Secret>,
    hosts: Vec<HostConfig>,
    search_path: Option<String>,
    timeout: Duration,
}

struct HostConfig {
    endpoint: Endpoint,
    /// The name that its certificate must have.
    name: String,
    /// All but the password.
    config: Config,
    schema: FoundSchema,
    /// Held by the one extra connection that `abandon` may open.
    extra_connection: tokio::sync::Mutex<()>,
}

impl PostgresConnector {
    /// Prepares the driver's settings for each host of `url`. `timeout` limits the extra
    /// connections that end an abandoned call.
    pub fn new(url: &Url, timeout: Duration) -> Result<Self> {
        let options = &url.postgres;
        let mut config = Config::new();
        config.application_name(options.application_name.as_deref().unwrap_or("nextid"));
        config.channel_binding(match options.channel_binding {
            Some(true) => ChannelBinding::Require,
            Some(false) => ChannelBinding::Disable,
            None => ChannelBinding::Prefer,
        });
        if let Some(text) = &options.server_options {
            config.options(text.expose());
        }
        if let Some(user) = &url.user {
            config.user(user);
        }
        if !url.path.is_empty() {
            config.dbname(&url.path);
        }
        let host = |(endpoint, name): (&Endpoint, &String)| {
            let mut config = config.clone();
            config.ssl_mode(match &url.tls {
                _ if endpoint.is_socket() => SslMode::Disable,
                Some(tls) if tls.is_required => SslMode::Require,
                Some(_) => SslMode::Prefer,
                None => SslMode::Disable,
            });
            config.host(name).port(endpoint.port);
            HostConfig {
                endpoint: endpoint.clone(),
                name: name.clone(),
                config,
                schema: FoundSchema::default(),
                extra_connection: tokio::sync::Mutex::default(),
            }
        };
        Ok(Self {
            tls: MakeRustlsConnect::new(tls::client_config(url.tls.as_ref())?),
            tls_may_fail: url.tls.as_ref().is_some_and(tls::ClientTls::may_fail),
            password: url.password.clone(),
            hosts: url.hosts.iter().zip(&url.host_names).map(host).collect(),
            search_path: options.search_path.clone(),
            timeout,
        })
    }

    fn host(&self, at: &Endpoint) -> &HostConfig {
        self.hosts.iter().find(|host| host.endpoint == *at).expect("it is a host of the URL")
    }

    /// Connects and logs in. As in libpq, a server that can't be used with TLS may be without.
    async fn log_in(&self, at: &Endpoint, without_password: Config) -> Result<LoggedIn> {
        let mut config = without_password.clone();
        if let Some(password) = &self.password {
            config.password(password.expose());
        }
        let error = match config.connect(self.tls.clone()).await {
            Err(error) if self.tls_may_fail && !at.is_socket() => error,
            outcome => return outcome.map_err(failure),
        };
        if !self.is_due_to_tls(&error, &without_password).await {
            return Err(failure(error));
        }
        let outcome = config.ssl_mode(SslMode::Disable).connect(self.tls.clone()).await;
        tls::report_fallback(at, &failure(error).to_string(), outcome.map_err(failure))
    }

    /// Whether the handshake has failed, or the server refuses TLS before it asks for a password, as with `hostnossl`.
    /// It has the same code for a refusal after that, as when LDAP is down, and libpq then sends the password in clear.
    async fn is_due_to_tls(
        &self,
        error: &tokio_postgres::Error,
        without_password: &Config,
    ) -> bool {
        if is_refusal(error) {
            let outcome = without_password.connect(self.tls.clone()).await;
            return outcome.is_err_and(|error| is_refusal(&error));
        }
        // The driver tells its kinds of error apart only by their text.
        error.to_string().contains("TLS handshake")
    }

    /// Sends a cancel request to `address`, or without one to the host's Unix socket.
    async fn cancel(&self, host: &HostConfig, token: &CancelToken, address: Option<SocketAddr>) {
        let Endpoint { host: directory, port } = &host.endpoint;
        match address {
            Some(address) => self.cancel_over(TcpStream::connect(address), host, token).await,
            None => {
                let path = format!("{directory}/.s.PGSQL.{port}");
                self.cancel_over(UnixStream::connect(path), host, token).await;
            }
        }
    }

    async fn cancel_over<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        connect: impl Future<Output = std::io::Result<S>>,
        host: &HostConfig,
        token: &CancelToken,
    ) {
        if let Ok(Ok(socket)) = timeout(self.timeout, connect).await {
            let request = cancel::send(token, socket, self.tls.clone(), &host.name);
            let _ = timeout(CANCEL_LIMIT, request).await;
        }
    }

    /// Whether the server is still busy with a statement that starts with `label`.
    async fn is_running(&self, at: &Endpoint, label: &str) -> Result<bool> {
        let sql = "SELECT FROM pg_stat_activity WHERE state = 'active' AND strpos(query, $1) = 1";
        let rows = self.connect(at).await?.read(sql, &[(&label, Type::TEXT)]).await;
        Ok(!rows.map_err(failure)?.is_empty())
    }
}

/// Whether a server has turned the connection away. PgBouncer has one code for every cause.
fn is_refusal(error: &tokio_postgres::Error) -> bool {
    let codes = [SqlState::INVALID_AUTHORIZATION_SPECIFICATION, SqlState::PROTOCOL_VIOLATION];
    error.code().is_some_and(|code| codes.contains(code))
}

#[async_trait]
impl Connector for PostgresConnector {
    type Connection = PostgresConnection;

    /// Tries each address of the host's name. If there are several, one that takes writes is
    /// preferred.
    async fn connect(&self, at: &Endpoint) -> Result<PostgresConnection> {
        let host = self.host(at);
        let addresses: Vec<_> = if at.is_socket() {
            vec![None]
        } else {
            lookup_host((&*at.host, at.port)).await.map_err(Error::down)?.map(Some).collect()
        };
        let preferences: &[_] = if addresses.len() > 1 {
            &[TargetSessionAttrs::ReadWrite, TargetSessionAttrs::Any]
        } else {
            &[TargetSessionAttrs::Any]
        };
        let mut outcome = Err(Error::Down("the name has no address".into()));
        for &wanted in preferences {
            for address in &addresses {
                let mut config = host.config.clone();
                config.target_session_attrs(wanted);
                if let Some(address) = address {
                    config.hostaddr(address.ip());
                }
                outcome = self.log_in(at, config).await.and_then(|logged_in| {
                    let path = self.search_path.clone();
                    PostgresConnection::new(logged_in, *address, path, host.schema.clone())
                });
                if outcome.is_ok() {
                    return outcome;
                }
            }
        }
        outcome
    }

    async fn examine(&self, connection: &mut PostgresConnection) -> Result<HostStatus> {
        host_status::examine(connection).await
    }

    async fn ping(&self, connection: &mut PostgresConnection) -> Result<()> {
        connection.ping().await
    }

    /// Cancels the connection's statement until it has ended. Closing the socket is not enough: a
    /// session that waits for a lock or a standby never notices.
    async fn abandon(&self, at: &Endpoint, connection: PostgresConnection) {
        let mut abandoned = connection.abandon();
        let host = self.host(at);
        // A cancel is lost if it arrives between two statements, so it may take several.
        while !abandoned.closes_within(FIRST_WAIT).await {
            let turn = host.extra_connection.lock().await;
            self.cancel(host, &abandoned.token, abandoned.address).await;
            drop(turn);
            if abandoned.closes_within(CANCEL_WAIT).await {
                return;
            }
            // The server may have finished, and the network have lost its reply.
            let _turn = host.extra_connection.lock().await;
            if timeout(self.timeout, self.is_running(at, &abandoned.label)).await == Ok(Ok(false)) {
                return;
            }
        }
    }
}
