//! A connection to one server of an import, Redis or nextid. No error shows a password.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use redis::{
    Client, ClientTlsConfig, Cmd, Connection, ConnectionAddr, ConnectionInfo, FromRedisValue,
    IntoConnectionInfo, Pipeline, RedisError, TlsCertificates, Value,
};

use crate::common::secret::Secret;
use crate::server::app::cli::Import;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

/// Where a server is, and how to log in.
#[derive(Clone)]
pub struct ServerAddress {
    flag: &'static str,
    info: ConnectionInfo,
}

pub struct ImportConnection {
    /// The flag and the address, for messages.
    pub name: String,
    connection: Connection,
}

impl ServerAddress {
    /// Reads the URL that was given to `flag`, and the files of the TLS flags.
    pub fn new(
        flag: &'static str,
        url: &Secret,
        default_port: u16,
        flags: &Import,
    ) -> Result<Self> {
        let expected = format!(
            "{flag}: expected redis://USER:PASSWORD@HOST:PORT/DATABASE or rediss://…, with any of \
             / ? # % in the password percent-encoded"
        );
        let mut url = redis::parse_redis_url(url.expose()).context(expected.clone())?;
        // With such a password, a part of it would be taken for the host, and shown.
        let rest = [Some(url.path()), url.query(), url.fragment()];
        ensure!(!rest.into_iter().flatten().any(|part| part.contains('@')), expected);
        // This fails only for a Unix socket, which needs no port.
        let _ = url.set_port(url.port().or(Some(default_port)));
        let mut info = url.into_connection_info().map_err(|cause| anyhow!("{flag}: {cause}"))?;
        if let ConnectionAddr::TcpTls { .. } = info.addr() {
            let client = Client::build_with_tls(info, certificates(flags)?);
            info =
                client.map_err(|cause| anyhow!("{flag}: {cause}"))?.get_connection_info().clone();
        }
        Ok(Self { flag, info })
    }

    /// Another node of the same cluster. An empty `host` means this one's.
    pub fn sibling(&self, host: &str, port: u16) -> Self {
        let mut address = self.info.addr().clone();
        if let ConnectionAddr::Tcp(its_host, its_port)
        | ConnectionAddr::TcpTls { host: its_host, port: its_port, .. } = &mut address
        {
            *its_port = port;
            if !host.is_empty() {
                *its_host = host.into();
            }
        }
        Self { flag: self.flag, info: self.info.clone().set_addr(address) }
    }

    pub fn database(&self) -> i64 {
        self.info.redis_settings().db()
    }

    /// Connects and logs in.
    pub fn connect(&self) -> Result<ImportConnection> {
        let name = format!("{} {}", self.flag, self.info.addr());
        let open = || {
            let client = Client::open(self.info.clone())?;
            let connection = client.get_connection_with_timeout(CONNECT_TIMEOUT)?;
            connection.set_read_timeout(Some(REPLY_TIMEOUT))?;
            connection.set_write_timeout(Some(REPLY_TIMEOUT))?;
            Ok::<_, RedisError>(connection)
        };
        let connection = open().map_err(|cause| anyhow!("{name}: can't connect: {cause}"))?;
        Ok(ImportConnection { name, connection })
    }
}

impl ImportConnection {
    /// Runs one command. An error reply is an error.
    pub fn call<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        command.query(&mut self.connection).map_err(|cause| self.failure(cause))
    }

    /// Runs many commands, and returns each reply as it is.
    pub fn call_all(&mut self, commands: &Pipeline) -> Result<Vec<Value>> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let connection = &mut self.connection;
        // The crate's own `query` would wait out the timeout once for each reply.
        let sent = connection.send_packed_command(&commands.get_packed_pipeline());
        let replies =
            sent.and_then(|()| (0..commands.len()).map(|_| connection.recv_response()).collect());
        replies.map_err(|cause| self.failure(cause))
    }

    /// Converts one of those replies. An error reply is an error.
    pub fn parse<T: FromRedisValue>(&self, reply: Value) -> Result<T> {
        let parsed = reply.extract_error().and_then(|reply| Ok(T::from_redis_value(reply)?));
        parsed.map_err(|cause| self.failure(cause))
    }

    /// The fields of `INFO`.
    pub fn info(&mut self) -> Result<BTreeMap<String, String>> {
        let text: String = self.call(&redis::cmd("INFO"))?;
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Ok(fields.map(|(name, value)| (name.into(), value.into())).collect())
    }

    fn failure(&self, cause: RedisError) -> anyhow::Error {
        anyhow!("{}: {cause}", self.name)
    }
}

fn certificates(flags: &Import) -> Result<TlsCertificates> {
    let read = |path: &Option<PathBuf>| {
        let read = |path: &PathBuf| {
            std::fs::read(path).with_context(|| format!("can't read {}", path.display()))
        };
        path.as_ref().map(read).transpose()
    };
    let pair = read(&flags.cert)?.zip(read(&flags.key)?);
    let client_tls =
        pair.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
    Ok(TlsCertificates { client_tls, root_cert: read(&flags.cacert)? })
}
