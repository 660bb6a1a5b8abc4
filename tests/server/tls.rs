//! TLS, with and without client certificates.

use std::net::TcpStream;
use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::support::certificates;
use super::*;

const CONFIG: &str = "[server]\nlisten = ['tls:127.0.0.1:0']\n[tls]\ncert_file = 'server.pem'\nkey_file = 'server.key'\n";

type TlsClient = Client<StreamOwned<ClientConnection, TcpStream>>;

fn start(more: &str) -> Node {
    let mut node = Node::new(&format!("{CONFIG}{more}"));
    certificates::write(&node.path(""));
    node.start();
    node
}

/// `identity` is the directory of a client certificate.
fn connect(node: &Node, identity: Option<&Path>) -> TlsClient {
    connect_to(node, node.address, identity)
}

pub fn connect_to(node: &Node, address: SocketAddr, identity: Option<&Path>) -> TlsClient {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(node.path("ca.pem")).unwrap()).unwrap();
    #[allow(deprecated)]
    let builder = ClientConfig::builder().with_root_certificates(roots);
    let config = match identity {
        None => builder.with_no_client_auth(),
        Some(directory) => {
            let chain = vec![CertificateDer::from_pem_file(directory.join("client.pem")).unwrap()];
            builder
                .with_client_auth_cert(
                    chain,
                    PrivateKeyDer::from_pem_file(directory.join("client.key")).unwrap(),
                )
                .unwrap()
        }
    };
    let connection = ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
    Client::over(StreamOwned::new(connection, Client::connect(address).unwrap().0.into_inner()))
}

#[test]
fn serves_long_pipelines_and_refuses_plain_text() {
    let node = start("");
    let mut client = connect(&node, None);
    client.send(request("NEXTIDS t 10").repeat(200_000)).unwrap();
    assert!(Reply::List(client.read_many(200_000).unwrap()).ids().into_iter().eq(1..=2_000_000));
    assert!(node.client().try_call("NEXTID t").is_err());
}

#[test]
fn client_certificates_can_be_required() {
    let node = start("client_ca_file = 'ca.pem'");
    let stranger = tempfile::tempdir().unwrap();
    certificates::write(stranger.path());
    assert!(connect(&node, None).try_call("NEXTID t").is_err());
    assert!(connect(&node, Some(stranger.path())).try_call("NEXTID t").is_err());
    assert_eq!(connect(&node, Some(&node.path(""))).id("t"), 1);
}

#[test]
fn a_reload_swaps_the_certificate_and_drops_nobody() {
    let mut node = start("");
    let mut old = connect(&node, None);
    assert_eq!(old.id("t"), 1);
    certificates::write(&node.path(""));
    assert!(connect(&node, None).try_call("PING").is_err());
    node.reload(CONFIG);
    assert_eq!([connect(&node, None).id("t"), old.id("t")], [2, 3]);
    std::fs::write(node.path("server.key"), "half written").unwrap();
    node.reload(CONFIG);
    assert!(node.log().contains("server.key holds no"));
    assert_eq!(connect(&node, None).id("t"), 4);
}

#[test]
fn a_handshake_that_never_comes_is_given_up() {
    assert!(start("[limits]\nauth_timeout = '100ms'").client().is_closed());
}

#[test]
fn the_http_listener_uses_the_same_certificates() {
    let config =
        CONFIG.replace("[tls]", "http = 'tls:127.0.0.1:0'\n[tls]\nclient_ca_file = 'ca.pem'");
    let mut node = Node::new(&format!("{config}[tags.t]"));
    certificates::write(&node.path(""));
    node.start();
    let address = node.logged_address("http");
    fn get<S: std::io::Read + std::io::Write>(mut client: Client<S>) -> String {
        let mut reply = Vec::new();
        drop(client.send("GET /api/segment/get/t HTTP/1.0\r\n\r\n"));
        drop(std::io::Read::read_to_end(&mut client.0, &mut reply));
        String::from_utf8_lossy(&reply).into()
    }
    assert!(!get(Client::connect(address).unwrap()).contains("HTTP"));
    assert_eq!(get(connect_to(&node, address, None)), "");
    assert!(get(connect_to(&node, address, Some(&node.path("")))).ends_with("\r\n\r\n1"));
    certificates::write(&node.path(""));
    node.reload(&config);
    assert!(get(connect_to(&node, address, Some(&node.path("")))).ends_with("\r\n\r\n2"));
    assert!(node.tool(&["check"]).unwrap().contains("http = \"tls:127.0.0.1:0\""));

    let refusal = Node::new("[server]\nhttp = 'tls:127.0.0.1:0'").tool(&["check"]).unwrap_err();
    assert!(refusal.contains("needs a [tls] section"), "{refusal}");
}
