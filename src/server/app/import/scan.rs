//! Reads the keys of one Redis server, and the fields of its hashes, a page at a time.

use anyhow::Result;
use redis::{Value, cmd};

use super::connection::ImportConnection;
use crate::server::resp::parse_integer;

/// How many keys one `SCAN` looks at. A page shares nextid's commits, and holds Redis up for a few
/// milliseconds.
const PAGE_KEYS: usize = 4000;

/// How many hashes are read at once. `HSCAN` gives whole values, and all of a small hash whatever its
/// count, so this bounds the replies.
const HASHES_AT_ONCE: usize = 100;

/// The index of the last byte that is read of a value. No integer is that long, so a large text is
/// never fetched.
const LAST_BYTE: usize = 20;

/// One key, or one field of a hash, as Redis has it.
pub struct RedisKey {
    /// The field `f` of the hash `k` is called `k#f`.
    pub name: Vec<u8>,
    pub content: Content,
    pub expires: bool,
}

/// What a key holds.
pub enum Content {
    /// A string that `INCR` would take.
    Integer(i64),
    Text,
    /// Another type, by Redis's name for it.
    Other(String),
}

/// A hash whose fields are not all read.
struct Hash {
    name: Vec<u8>,
    expires: bool,
    cursor: u64,
}

/// The scan of one master.
pub struct Scan {
    pub connection: ImportConnection,
    /// That of the next page of keys, or `None` after the last.
    cursor: Option<u64>,
    /// The hashes of the last page of keys, which are read before the next.
    hashes: Vec<Hash>,
}

impl Scan {
    pub fn new(connection: ImportConnection) -> Self {
        Self { connection, cursor: Some(0), hashes: Vec::new() }
    }

    /// Whether the last page has been read.
    pub fn is_finished(&self) -> bool {
        self.cursor.is_none() && self.hashes.is_empty()
    }

    /// The next keys that match, and fields of those that are hashes. A large hash takes many pages.
    pub fn next_page(&mut self, pattern: &str) -> Result<Vec<RedisKey>> {
        let mut page = Vec::new();
        if let Some(cursor) = self.cursor
            && self.hashes.is_empty()
        {
            let mut scan = cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(PAGE_KEYS);
            let (cursor, names): (u64, Vec<Vec<u8>>) = self.connection.call(&scan)?;
            self.cursor = (cursor != 0).then_some(cursor);
            self.read_keys(names, &mut page)?;
        }
        while !self.hashes.is_empty() && page.len() < PAGE_KEYS {
            self.read_fields(&mut page)?;
        }
        Ok(page)
    }

    /// Adds the keys of these names to the page, leaving out any that are gone. Hashes are only noted.
    fn read_keys(&mut self, names: Vec<Vec<u8>>, page: &mut Vec<RedisKey>) -> Result<()> {
        let mut commands = redis::pipe();
        for name in &names {
            // The type comes last, so that a key that has just expired isn't taken for an empty text.
            commands.cmd("GETRANGE").arg(name).arg(0).arg(LAST_BYTE);
            commands.cmd("PTTL").arg(name).cmd("TYPE").arg(name);
        }
        let replies = self.connection.call_all(&commands)?;
        for (name, [value, ttl, kind]) in names.into_iter().zip(replies.as_chunks().0) {
            let kind: String = self.connection.parse(kind.clone())?;
            let expires = self.connection.parse::<i64>(ttl.clone())? >= 0;
            match kind.as_str() {
                "none" => {}
                "hash" => self.hashes.push(Hash { name, expires, cursor: 0 }),
                "string" => {
                    let value: Vec<u8> = self.connection.parse(value.clone())?;
                    page.push(RedisKey { name, content: content_of(&value), expires });
                }
                _ => page.push(RedisKey { name, content: Content::Other(kind), expires }),
            }
        }
        Ok(())
    }

    /// Adds the next fields of some of the hashes to the page.
    fn read_fields(&mut self, page: &mut Vec<RedisKey>) -> Result<()> {
        let hashes = self.hashes.split_off(self.hashes.len().saturating_sub(HASHES_AT_ONCE));
        let mut commands = redis::pipe();
        for Hash { name, cursor, .. } in &hashes {
            commands.cmd("HSCAN").arg(name).arg(cursor).arg("COUNT").arg(PAGE_KEYS / hashes.len());
        }
        for (hash, reply) in hashes.into_iter().zip(self.connection.call_all(&commands)?) {
            // The hash is gone, and another key has been made under its name.
            if matches!(&reply, Value::ServerError(error) if error.code() == "WRONGTYPE") {
                continue;
            }
            let (cursor, fields): (u64, Vec<Vec<u8>>) = self.connection.parse(reply)?;
            for [field, value] in fields.as_chunks().0 {
                let name = [&hash.name[..], b"#", field].concat();
                page.push(RedisKey { name, content: content_of(value), expires: hash.expires });
            }
            if cursor != 0 {
                self.hashes.push(Hash { cursor, ..hash });
            }
        }
        Ok(())
    }
}

fn content_of(value: &[u8]) -> Content {
    parse_integer(value).map_or(Content::Text, Content::Integer)
}
