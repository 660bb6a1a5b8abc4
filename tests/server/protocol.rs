//! Framing, pipelining, and agreement with a real Redis.

use std::io::Read;
use std::net::Shutdown;

use super::support::redis::Redis;
use super::*;

/// Everything that the server says to these bytes and a half-close.
fn exchange(address: SocketAddr, request: &[u8]) -> String {
    let mut client = Client::connect(address).unwrap();
    let mut reply = Vec::new();
    client.send(request).unwrap();
    client.0.get_ref().shutdown(Shutdown::Write).unwrap();
    client.0.read_to_end(&mut reply).unwrap();
    reply.escape_ascii().to_string()
}

#[test]
fn literal_bytes() {
    let node = Node::run("");
    for (request, reply) in [
        ("NEXTID a\nNEXTID \"a\"\r\n\r\n*0\r\n*-1\r\nPING\r\n", r":1\r\n:2\r\n+PONG\r\n"),
        (
            "PING\r\n*1\r\n:1\r\nPING\r\n",
            r"+PONG\r\n-ERR Protocol error: expected \'$\', got \':\'\r\n",
        ),
        ("QUIT\r\nNEXTID a\r\n", r"+OK\r\n"),
        ("POST / HTTP/1.1\r\n\r\nNEXTID a\r\n", ""),
        ("Host: x\r\nNEXTID a\r\n", ""),
        (
            "MULTI\r\nNEXTID a\r\nNEXTID a\r\nNEXTIDS b 1\r\nEXEC\r\n",
            r"+OK\r\n+QUEUED\r\n+QUEUED\r\n+QUEUED\r\n*3\r\n:3\r\n:4\r\n*1\r\n:1\r\n",
        ),
        ("NEXTIDS b 2\r\nNEXTIDS b 2\r\n", r"*2\r\n:2\r\n:3\r\n*2\r\n:4\r\n:5\r\n"),
        ("GET none\r\nNEXTID a", r"$-1\r\n"),
    ] {
        assert_eq!(exchange(node.address, request.as_bytes()), reply, "{request:?}");
    }
    let resp3 = exchange(node.address, b"HELLO 3\r\nGET none\r\nTAG INFO a\r\n");
    assert!(
        resp3.starts_with(r"%7\r\n$6\r\nserver") && resp3.contains(r"proto\r\n:3\r\n"),
        "{resp3}"
    );
    assert!(resp3.contains(r"modules\r\n*0\r\n_\r\n%"), "{resp3}");
}

#[test]
fn a_request_may_be_split_at_any_byte() {
    let node = Node::run("");
    let mut client = node.client();
    let bytes = request("NEXTIDS order 1");
    for at in 1..bytes.len() {
        // The reply to PING shows that the first part has been read alone.
        client.send(format!("PING\r\n{}", &bytes[..at])).unwrap();
        client.read().unwrap();
        client.send(&bytes[at..]).unwrap();
        assert_eq!(client.read().unwrap().ids(), [at as u64]);
    }
}

#[test]
fn a_million_commands_may_be_written_before_any_is_read() {
    let node = Node::run("[tags.t]\nstart = 1000000000000000");
    let mut client = node.client();
    let commands = request("NEXTID t").repeat(1_000_000);
    client.send(&commands).unwrap();
    assert!(
        Reply::List(client.read_many(1_000_000).unwrap())
            .ids()
            .into_iter()
            .eq(10u64.pow(15)..10u64.pow(15) + 1_000_000)
    );
    client.send(format!("MULTI\r\n{commands}EXEC\r\n")).unwrap();
    client.0.get_ref().shutdown(Shutdown::Write).unwrap();
    client.read_many(1_000_001).unwrap();
    assert_eq!(client.read().unwrap().ids().len(), 1_000_000);
}

/// Each line is sent on a connection of its own. docs/commands.md lists where the two differ.
const SAME_AS_REDIS: &[&[u8]] = &[
    b"PING\r\nping hello\r\nPING a b\r\n",
    b"ECHO\r\nECHO a b\r\n*2\r\n$4\r\nECHO\r\n$4\r\n\x00\xff\r\n\r\n*2\r\n$4\r\nECHO\r\n$0\r\n\r\n",
    b"ECHO \"a\\x41\\n\\\"\"\nECHO 'it\\'s \\n'\r\nECHO \"\"\r\n  ECHO \t a  \r\nECHO a\"b c\"\r\n",
    b"\r\n\n*0\r\n*-1\r\n*-5\r\nPING\r\n",
    b"PING\r\nECHO \"a\r\nPING\r\n",
    b"ECHO \"a\"b\r\n",
    b"ECHO 'a\r\n",
    b"*x\r\n",
    b"*+1\r\n",
    b"*01\r\n",
    b"*\r\n",
    b"*99999999999999999999\r\n",
    b"*1\r\n:1\r\n",
    b"*1\r\n*1\r\n",
    b"*1\r\n$-1\r\n",
    b"*1\r\n$x\r\n",
    b"*2\r\n$4\r\nPING\r\n",
    b"$4\r\nPING\r\n",
    b"NOPE\r\nnope a \"b c\"\r\nnope \"a\\r\\nb\"\r\n\"\"\r\n",
    b"POST / HTTP/1.1\r\nPING\r\n",
    b"Host: a\r\nPING\r\n",
    b"QUIT now\r\nPING\r\n",
    b"GET a\r\nINCR a\r\nINCRBY a 10\r\nGET a\r\nSET a 20\r\nINCR a\r\nSET a 0 NX\r\nSETNX a 0\r\nSETNX b 5\r\nINCR b\r\n",
    b"EXISTS a b c a\r\nTYPE a\r\nTYPE c\r\nDBSIZE\r\nKEYS [a]\r\nKEYS c*\r\nSCAN 0 MATCH a COUNT 100\r\n",
    b"INCR\r\nINCR a b\r\nINCRBY a\r\nINCRBY a x\r\nINCRBY a 1.0\r\nINCRBY a +1\r\nINCRBY a 9223372036854775808\r\n",
    b"GET\r\nSET a\r\nSET a 50 NOPE\r\nSETNX a\r\nEXISTS\r\nKEYS\r\nDBSIZE a\r\n",
    b"SCAN x\r\nSCAN 0 COUNT 0\r\nSCAN 0 COUNT x\r\nSCAN 0 MATCH\r\nSCAN 0 NOPE 1\r\n",
    b"MULTI\r\nINCR a\r\nINCRBY a x\r\nGET c\r\nEXEC\r\nMULTI\r\nEXEC\r\nEXEC\r\nDISCARD\r\n",
    b"MULTI\r\nMULTI\r\nINCR a\r\nDISCARD\r\nGET a\r\n",
    b"MULTI\r\nINCR a\r\nNOPE\r\nINCR a\r\nEXEC\r\nMULTI\r\nINCR\r\nEXEC\r\nGET a\r\n",
    b"MULTI\r\nINCR a\r\nRESET\r\nEXEC\r\nGET a\r\n",
    b"SELECT 0\r\nSELECT 15\r\nSELECT 16\r\nSELECT 0\r\nSELECT -1\r\nSELECT x\r\n",
    b"AUTH a\r\nAUTH default a\r\nAUTH nobody a\r\nAUTH a b c\r\nAUTH\r\n",
    b"HELLO 4\r\nHELLO x\r\nHELLO 3 NOPE\r\nHELLO 3 AUTH a\r\nHELLO 3 AUTH a b\r\nGET c\r\n",
    b"CLIENT GETNAME\r\nCLIENT SETNAME me\r\nCLIENT GETNAME\r\nCLIENT SETNAME \"a b\"\r\nRESET\r\nCLIENT GETNAME\r\n",
    b"CLIENT\r\nCLIENT NOPE\r\nCLIENT SETNAME\r\nCLIENT TRACKING ON OPTIN\r\nCLIENT TRACKING MAYBE\r\n",
    b"CLUSTER\r\nCLUSTER NOPE\r\nCLUSTER KEYSLOT\r\nCLUSTER KEYSLOT a\r\nREADONLY\r\nREADWRITE\r\nASKING\r\n",
    b"CLUSTER INFO\r\nCLUSTER SLOTS\r\nROLE\r\nTIME x\r\nINFO nope\r\nCOMMAND INFO nope\r\nCOMMAND DOCS nope\r\n",
    b"CONFIG GET save\r\nCONFIG GET APPENDONL?\r\nCONFIG GET databases\r\nCONFIG GET nope\r\nCONFIG GET\r\n",
    b"SUBSCRIBE a b\r\nPSUBSCRIBE *\r\nPING\r\nPING x\r\nGET a\r\nUNSUBSCRIBE a b\r\nPUNSUBSCRIBE\r\nUNSUBSCRIBE\r\nPING\r\n",
];

#[test]
#[ignore = "needs redis-server"]
fn the_same_bytes_get_the_same_replies_from_redis() {
    let node = Node::run("");
    let redis = Redis::start("--databases 16");
    // The greeting of HELLO names the server, and so is cut off.
    let resp3 = b"HELLO 3\r\nECHO cut\r\nGET c\r\nSET a 0 NX\r\nCONFIG GET save\r\nINFO nope\r\nSUBSCRIBE a\r\nPING\r\n";
    for request in SAME_AS_REDIS.iter().chain([&&resp3[..]]) {
        let [ours, theirs] = [node.address, ([127, 0, 0, 1], redis.port).into()]
            .map(|address| exchange(address, request));
        assert_eq!(
            ours.rsplit(r"cut\r\n").next(),
            theirs.rsplit(r"cut\r\n").next(),
            "{}",
            request.escape_ascii()
        );
    }
}

/// They all borrow the buffers of the one thread.
#[test]
fn connections_that_are_midway_through_commands_keep_their_own_bytes() {
    let node = Node::run("[server]\nthreads = 1");
    let mut clients = [("a", 10), ("b", 900), ("c", 3000), ("d", 200_000)]
        .map(|(letter, len)| (node.client(), letter.repeat(len)));
    for third in 0..3 {
        for (client, text) in &mut clients {
            let bytes = request(&format!("ECHO {text}"));
            client.send(&bytes[bytes.len() * third / 3..bytes.len() * (third + 1) / 3]).unwrap();
            node.expect("ECHO between => \"between\"");
        }
    }
    for (client, text) in &mut clients {
        assert_eq!(client.read().unwrap().text(), *text);
    }
}
