//! Requests to one member's v3 JSON gateway: logging in, and what its errors mean.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::StatusCode;
use hyper::http::request::Builder;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use crate::common::endpoint::Endpoint;
use crate::engine::store::remote::{Url, tls};
use crate::engine::store::{Error, Result};

const MAX_REPLY_BYTES: usize = 256 << 20;
const MAX_ERROR_CHARACTERS: usize = 300;

/// How etcd refuses a token that has expired, or that is older than a change to its users. It does
/// so before it changes anything.
const STALE_TOKEN: [&str; 2] = ["invalid auth token", "revision of auth store is old"];

/// How etcd refuses a login while its authentication is off.
const NO_AUTHENTICATION: &str = "authentication is not enabled";

/// How etcd refuses a request without a token once its authentication is on. It changes nothing.
const NO_TOKEN: &str = "user name is empty";

/// How etcd, or a proxy in front of it, refuses a kind of request.
const DENIED: [&str; 3] = ["permission denied", "answered 403", "answered 404"];

/// The credentials and the TLS settings with which any member of the cluster is reached.
pub struct Gateway {
    url: Arc<Url>,
    connector: HttpsConnector<HttpConnector>,
}

/// An HTTP client for one member of the cluster, logged in if the URL names a user and
/// etcd has authentication on.
pub struct GatewayClient {
    http: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    url: Arc<Url>,
    /// The scheme, the host and the port.
    origin: String,
    token: Option<String>,
}

impl Gateway {
    /// Reads the TLS files that the URL names. It doesn't connect.
    pub fn new(url: &Url) -> Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.enforce_http(false);
        let builder =
            HttpsConnectorBuilder::new().with_tls_config(tls::client_config(url.tls.as_ref())?);
        let connector = builder.https_or_http().enable_http1().wrap_connector(tcp);
        Ok(Self { url: url.clone().into(), connector })
    }

    /// Makes a client for the member at this address, and logs in if the URL names a user.
    pub async fn connect(&self, at: &Endpoint) -> Result<GatewayClient> {
        let scheme = if self.url.tls.is_some() { "https" } else { "http" };
        let http = Client::builder(TokioExecutor::new()).build(self.connector.clone());
        let origin = format!("{scheme}://{at}");
        let mut client = GatewayClient { http, url: self.url.clone(), origin, token: None };
        client.log_in().await?;
        Ok(client)
    }
}

impl GatewayClient {
    /// Sends a request that changes nothing. If it fails and there is a token, it is sent again
    /// after a new login, whatever the cause: some releases of etcd answer an expired token by
    /// closing the connection.
    pub async fn read(&mut self, path: &str, body: &Value) -> Result<Value> {
        self.post_with_token(path, body, |_| true).await
    }

    /// Like [`GatewayClient::read`], and returns `None` if this user may not ask.
    pub async fn read_if_permitted(&mut self, path: &str, body: &Value) -> Result<Option<Value>> {
        let is_denied = |cause: &str| DENIED.iter().any(|text| cause.contains(text));
        match self.post_with_token(path, body, |cause| !is_denied(cause)).await {
            Err(Error::Down(cause)) if is_denied(&cause) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Sends a transaction that writes. It is sent again only if etcd says that it refused the
    /// token, or that it needs one.
    pub async fn write(&mut self, body: &Value) -> Result<Value> {
        let is_stale = |cause: &str| STALE_TOKEN.iter().any(|text| cause.ends_with(text));
        self.post_with_token("kv/txn", body, is_stale).await
    }

    /// The member's metrics for Prometheus. `None` if it doesn't serve them here.
    pub async fn metrics(&self) -> Result<Option<String>> {
        let request = hyper::Request::get(format!("{}/metrics", self.origin));
        let (status, body) = self.send(request, String::new()).await?;
        if !status.is_success() {
            return Ok(None);
        }
        Ok(Some(String::from_utf8_lossy(&body).into()))
    }

    async fn post_with_token(
        &mut self,
        path: &str,
        body: &Value,
        needs_new_token: impl Fn(&str) -> bool,
    ) -> Result<Value> {
        let needs_login = |cause: &str| match self.token {
            Some(_) => needs_new_token(cause),
            None => self.url.user.is_some() && cause.ends_with(NO_TOKEN),
        };
        match self.post(path, body).await {
            Err(Error::Down(cause)) if needs_login(&cause) => {
                self.log_in().await?;
                self.post(path, body).await
            }
            reply => reply,
        }
    }

    async fn log_in(&mut self) -> Result<()> {
        let Some(name) = &self.url.user else { return Ok(()) };
        // etcd refuses a stale token even on a request for a new one.
        self.token = None;
        let body = json!({"name": name, "password": self.password()});
        match self.post("auth/authenticate", &body).await {
            Err(Error::Down(cause)) if cause.ends_with(NO_AUTHENTICATION) => {}
            reply => self.token = reply?["token"].as_str().map(Into::into),
        }
        Ok(())
    }

    async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        let mut request = hyper::Request::post(format!("{}/v3/{path}", self.origin));
        if let Some(token) = &self.token {
            request = request.header(hyper::header::AUTHORIZATION, token);
        }
        let (status, body) = self.send(request, body.to_string()).await?;
        match serde_json::from_slice(&body) {
            Ok(reply) if status.is_success() => Ok(reply),
            _ => {
                let secrets = [self.token.as_deref(), self.password()];
                Err(Error::Down(explain(status, &body, secrets.into_iter().flatten())))
            }
        }
    }

    async fn send(&self, request: Builder, body: String) -> Result<(StatusCode, Bytes)> {
        let request = request.body(body.into()).map_err(Error::down)?;
        let (head, body) = self.http.request(request).await.map_err(Error::down)?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
        Ok((head.status, body.map_err(|error| Error::Down(error.to_string()))?.to_bytes()))
    }

    fn password(&self) -> Option<&str> {
        self.url.password.as_ref().map(|password| password.expose())
    }
}

/// The text of an error reply, on one line and without `secrets`. It is in `error`, in `message` or
/// in both, depending on etcd's release. What is refused before it reaches the gateway gets plain
/// text.
fn explain<'a>(status: StatusCode, body: &[u8], secrets: impl Iterator<Item = &'a str>) -> String {
    let json = serde_json::from_slice::<Value>(body).unwrap_or_default();
    let mut text = match json["message"].as_str().or(json["error"].as_str()) {
        Some(text) => text.to_owned(),
        None => format!("its v3 gateway answered {status}: {}", String::from_utf8_lossy(body)),
    };
    // The texts of etcd's server are fixed, but a proxy's page may quote the request. Hiding a
    // password such as `etcd` within a fixed text would only give it away.
    if !text.starts_with("etcdserver: ") {
        for secret in secrets.filter(|secret| !secret.is_empty()) {
            let quoted = Value::from(secret).to_string();
            text = text.replace(&quoted[1..quoted.len() - 1], "…").replace(secret, "…");
        }
    }
    let printable = |character: char| if character.is_control() { ' ' } else { character };
    text.trim().chars().take(MAX_ERROR_CHARACTERS).map(printable).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_keep_their_text_and_lose_secrets() {
        let explain = |body: &str| {
            explain(StatusCode::BAD_REQUEST, body.as_bytes(), ["tok.7", "s3\"cret"].into_iter())
        };
        for body in
            [r#"{"error":"why"}"#, r#"{"message":"why"}"#, r#"{"error":"why","message":"why"}"#]
        {
            assert_eq!(explain(body), "why");
        }
        assert_eq!(
            explain("bad\ntok.7 {\"password\":\"s3\\\"cret\"} s3\"cret\n"),
            r#"its v3 gateway answered 400 Bad Request: bad … {"password":"…"} …"#
        );
        assert_eq!(explain(&"é".repeat(9999)).chars().count(), MAX_ERROR_CHARACTERS);
    }
}
