//! The least that any server can do: copy a canned reply for each request.

use std::io::{Read, Write};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

pub const LISTENER: Token = Token(usize::MAX);

pub fn listen(port: u16) -> (TcpListener, Poll) {
    let mut listener = TcpListener::bind(([127, 0, 0, 1], port).into()).unwrap();
    let poll = Poll::new().unwrap();
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE).unwrap();
    println!("Ready to accept");
    (listener, poll)
}

pub fn accept(listener: &TcpListener, poll: &Poll, token: Token) -> Option<TcpStream> {
    let (mut stream, _) = listener.accept().ok()?;
    stream.set_nodelay(true).unwrap();
    poll.registry().register(&mut stream, token, Interest::READABLE).unwrap();
    Some(stream)
}

/// Each reply holds `ids` IDs of ten digits, as a busy tag's do.
pub fn serve(port: u16, ids: usize) -> ! {
    let header = if ids > 1 { format!("*{ids}\r\n") } else { String::new() };
    let reply = header + &":1234567890\r\n".repeat(ids);
    let replies = reply.repeat(1024);
    let mut buffer = vec![0; 1 << 14];
    let mut events = Events::with_capacity(1024);
    let mut streams = Vec::new();
    let (listener, mut poll) = listen(port);
    loop {
        poll.poll(&mut events, None).unwrap();
        for token in events.iter().map(|event| event.token()) {
            while token == LISTENER
                && let Some(stream) = accept(&listener, &poll, Token(streams.len()))
            {
                streams.push(Some(stream));
            }
            let Some(Some(stream)) = streams.get_mut(token.0) else { continue };
            match stream.read(&mut buffer) {
                Ok(0) => streams[token.0] = None,
                Ok(len) => {
                    let requests = memchr::memchr_iter(b'*', &buffer[..len]).count();
                    stream.write_all(&replies.as_bytes()[..requests * reply.len()]).unwrap();
                }
                Err(_) => {}
            }
        }
    }
}
