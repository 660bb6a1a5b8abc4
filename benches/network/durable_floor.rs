//! The least that a durable server can do: a hash table in memory, and one synced write for all the requests that
//! are ready. It has no checkpoint, checksum or recovery.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;

use foldhash::HashMap;
use mio::net::TcpStream;
use mio::{Events, Token};

use crate::floor::{LISTENER, accept, listen};

/// The log is written over and over, so that a sync never has to change its size.
const LOG_BYTES: u64 = 64 << 20;

/// Every request is `INCR`, with a name of this length.
const HEAD: &[u8] = b"*2\r\n$4\r\nINCR\r\n$12\r\n";
const NAME_BYTES: usize = 12;
const REQUEST_BYTES: usize = HEAD.len() + NAME_BYTES + 2;

struct Connection {
    stream: TcpStream,
    input: Vec<u8>,
    output: Vec<u8>,
}

pub fn serve(port: u16) -> ! {
    let log = File::create("floor.log").unwrap();
    log.write_all_at(&vec![0; LOG_BYTES as usize], 0).unwrap();
    log.sync_all().unwrap();
    let (listener, mut poll) = listen(port);
    let mut events = Events::with_capacity(1024);
    let mut counters = HashMap::<[u8; NAME_BYTES], u64>::default();
    let mut connections = Vec::new();
    let mut entries = Vec::new();
    let mut at = 0;
    let mut buffer = vec![0; 1 << 16];
    loop {
        poll.poll(&mut events, None).unwrap();
        for token in events.iter().map(|event| event.token()) {
            while token == LISTENER
                && let Some(stream) = accept(&listener, &poll, Token(connections.len()))
            {
                connections.push(Connection { stream, input: Vec::new(), output: Vec::new() });
            }
            let Some(Connection { stream, input, output }) = connections.get_mut(token.0) else {
                continue;
            };
            while let Ok(len) = stream.read(&mut buffer) {
                input.extend_from_slice(&buffer[..len]);
                if len < buffer.len() {
                    break;
                }
            }
            for request in input.chunks_exact(REQUEST_BYTES) {
                let name = *request[HEAD.len()..].first_chunk().unwrap();
                let value = counters.entry(name).or_default();
                *value += 1;
                entries.extend(name);
                entries.extend(value.to_le_bytes());
                output.push(b':');
                output.extend(itoa::Buffer::new().format(*value).as_bytes());
                output.extend(b"\r\n");
            }
            input.drain(..input.len() - input.len() % REQUEST_BYTES);
        }
        if entries.is_empty() {
            continue;
        }
        if at + entries.len() as u64 > LOG_BYTES {
            at = 0;
        }
        log.write_all_at(&entries, at).unwrap();
        log.sync_data().unwrap();
        at += entries.len() as u64;
        entries.clear();
        for token in events.iter().map(|event| event.token()) {
            if let Some(Connection { stream, output, .. }) = connections.get_mut(token.0) {
                stream.write_all(output).unwrap();
                output.clear();
            }
        }
    }
}
