//! Opens connections for the pool, and takes back those that it gives up.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::sync::Arc;
use std::task::Poll;

use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, DriverError, IoError, OptsBuilder, SslOpts, TlsError};

use super::abandon::ThreadKiller;
use super::host_status;
use super::leaf_table::LeafTable;
use super::plain_hosts::PlainHosts;
use super::replies::{cause, failure};
use super::session::MysqlSession;
use crate::common::endpoint::Endpoint;
use crate::common::pem;
use crate::engine::store::remote::tls::{Check, ClientTls, Roots, report_fallback, system_roots};
use crate::engine::store::remote::{Connector, HostStatus, Url};
use crate::engine::store::{Error, Result, StoreSettings};

/// The name to expect in a certificate when any will do. mysql_async 0.37 lets a wrong name pass
/// only if the error's text has `NotValidForName` in it. rustls no longer words it so, but it does
/// quote the expected name. It checks the issuer first, and those errors quote no name.
const ANY_HOST_NAME: &str = "NotValidForName.invalid";

/// Opens MySQL connections, and ends the server's work on those that are abandoned.
pub struct MysqlConnector {
    options: OptsBuilder,
    /// The URL's terms, and the driver's options for them.
    tls: Option<(ClientTls, SslOpts)>,
    plain_hosts: PlainHosts,
    table: LeafTable,
    killer: ThreadKiller,
    /// Whether the URL lists several hosts. With one there is nothing to choose, and so no need to
    /// ask about replication.
    has_several_hosts: bool,
}

impl MysqlConnector {
    /// Prepares the driver's options. Fails if the URL names no database.
    pub fn new(url: &Url, settings: &StoreSettings) -> Result<Self> {
        if url.path.is_empty() {
            return Err(Error::Unusable("the URL must name a database: mysql://host/name".into()));
        }
        let options = OptsBuilder::default()
            .user(url.user.as_deref())
            .pass(url.password.as_ref().map(|password| password.expose()))
            .db_name(Some(&url.path))
            .prefer_socket(false)
            .client_found_rows(true);
        Ok(Self {
            options,
            tls: url.tls.as_ref().map(|tls| (tls.clone(), tls_options(tls))),
            plain_hosts: PlainHosts::default(),
            table: LeafTable::of(url),
            killer: ThreadKiller::new(settings.timeout),
            has_several_hosts: url.hosts.len() > 1,
        })
    }

    /// Connects and logs in. It tries TLS first, unless that is off, and then a plain connection if the URL allows that.
    async fn log_in(&self, at: &Endpoint) -> Result<Conn> {
        if at.is_socket() {
            return explain(try_log_in(self.options.clone().socket(Some(&at.host))).await);
        }
        let plain = self.options.clone().ip_or_hostname(&at.host).tcp_port(at.port);
        let Some((terms, options)) = &self.tls else { return explain(try_log_in(plain).await) };
        if self.plain_hosts.should_try_tls(at) {
            match try_log_in(plain.clone().ssl_opts(options.clone())).await {
                Some(Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)))
                    if !terms.is_required =>
                {
                    self.plain_hosts.note_failure(at, None);
                }
                Some(Err(error)) if terms.may_fail() && is_from_handshake(&error) => {
                    self.plain_hosts.note_failure(at, Some(cause(&error)));
                }
                outcome => return self.finish_login(at, outcome),
            }
        }
        let failed_handshake = self.plain_hosts.failed_handshake(at);
        let outcome = self.finish_login(at, try_log_in(plain).await);
        match failed_handshake {
            Some(cause) => report_fallback(at, &cause, outcome),
            None => outcome,
        }
    }

    fn finish_login(
        &self,
        at: &Endpoint,
        outcome: Option<mysql_async::Result<Conn>>,
    ) -> Result<Conn> {
        let connection = explain(outcome)?;
        self.plain_hosts.note_login(at);
        Ok(connection)
    }
}

/// Words what [`try_log_in`] gave.
fn explain(outcome: Option<mysql_async::Result<Conn>>) -> Result<Conn> {
    match outcome {
        Some(Ok(connection)) => Ok(connection),
        Some(Err(mysql_async::Error::Driver(
            error @ (DriverError::UnknownAuthPlugin { .. }
            | DriverError::CleartextPluginDisabled
            | DriverError::MysqlOldPasswordDisabled),
        ))) => Err(Error::Down(format!(
            "nextid can't log in the way that this user must ({error}); give the user \
             caching_sha2_password, mysql_native_password, ed25519 or parsec"
        ))),
        Some(Err(error)) => Err(Error::Down(cause(&error))),
        None => Err(Error::Down(
            "the driver could not log in; check that there is a password, and use TLS if it is \
             longer than 200 bytes"
                .into(),
        )),
    }
}

/// Whether either side has given the handshake up, as with a server that knows only TLS 1.1. A connection that breaks at
/// another time says nothing about TLS.
fn is_from_handshake(error: &mysql_async::Error) -> bool {
    match error {
        mysql_async::Error::Io(IoError::Io(error)) => {
            error.kind() == ErrorKind::InvalidData || error.to_string() == "tls handshake eof"
        }
        mysql_async::Error::Io(IoError::Tls(TlsError::InvalidDnsName(_))) => true,
        _ => false,
    }
}

/// The driver panics on some logins that it can't carry out. That is caught, and gives `None`.
async fn try_log_in(options: OptsBuilder) -> Option<mysql_async::Result<Conn>> {
    let mut login = Conn::new(options);
    poll_fn(|context| match crate::common::panic::catch(|| login.as_mut().poll(context)) {
        Some(poll) => poll.map(Some),
        None => Poll::Ready(None),
    })
    .await
}

fn tls_options(tls: &ClientTls) -> SslOpts {
    // The driver uses the process's default cryptography. If there is none, rustls installs this
    // one, or panics if an application that embeds the engine has built in a second.
    drop(Arc::unwrap_or_clone(pem::provider()).install_default());
    let identity = tls.identity.clone();
    let roots = match &tls.roots {
        Roots::Usual => Vec::new(),
        Roots::System => system_roots().iter().map(|root| root.to_vec().into()).collect(),
        Roots::File(path) => vec![path.clone().into()],
    };
    SslOpts::default()
        .with_disable_built_in_roots(tls.roots != Roots::Usual)
        .with_root_certs(roots)
        .with_client_identity(
            identity.map(|(chain, key)| ClientIdentity::new(chain.into(), key.into())),
        )
        .with_danger_accept_invalid_certs(tls.check == Check::Nothing)
        .with_danger_skip_domain_validation(tls.check == Check::Issuer)
        .with_danger_tls_hostname_override((tls.check == Check::Issuer).then_some(ANY_HOST_NAME))
}

#[async_trait]
impl Connector for MysqlConnector {
    type Connection = MysqlSession;

    async fn connect(&self, host: &Endpoint) -> Result<MysqlSession> {
        MysqlSession::start(self.log_in(host).await?, self.table.clone()).await
    }

    async fn examine(&self, session: &mut MysqlSession) -> Result<HostStatus> {
        host_status::examine(session, self.has_several_hosts).await
    }

    async fn ping(&self, session: &mut MysqlSession) -> Result<()> {
        session.connection.ping().await.map_err(failure)
    }

    async fn abandon(&self, host: &Endpoint, session: MysqlSession) {
        let MysqlSession { connection, thread, is_busy, .. } = session;
        drop(connection);
        if is_busy && let Some(thread) = thread {
            self.killer.end(host, thread, || self.log_in(host)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::store::Location;

    #[test]
    fn with_tls_the_driver_never_has_to_choose_its_cryptography() {
        let location = Location::parse("mysql://db/ids?sslmode=require", "".as_ref()).unwrap();
        let Location::Remote(url) = &location else { panic!("{location} is no URL") };
        MysqlConnector::new(url, &StoreSettings::new("default", location.clone())).unwrap();
        assert!(rustls::crypto::CryptoProvider::get_default().is_some());
    }
}
