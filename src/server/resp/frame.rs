//! Replies are built as RESP3 frames, and lowered for a connection that speaks RESP2.

use bytes::{Bytes, BytesMut};
use redis_protocol::resp2::types::BytesFrame as Resp2;
pub use redis_protocol::resp3::types::BytesFrame as Frame;
use redis_protocol::resp3::types::VerbatimStringFormat;
use redis_protocol::{resp2, resp3};

use super::ids::write_number;
use crate::server::refusal::Refusal;

/// The version of RESP that a connection speaks. It starts at 2, and `HELLO` changes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

impl Protocol {
    /// Appends the frame to `out`, in this version's encoding.
    pub fn write(self, frame: Frame, out: &mut BytesMut) {
        // The commonest reply of a script, which takes the crate ten times as long.
        if let Frame::Number { data: data @ 0.., .. } = frame {
            return write_number(b':', data as u64, out);
        }
        let end = match self {
            Self::Resp2 => resp2::encode::extend_encode(out, &lower(frame), false),
            Self::Resp3 => resp3::encode::complete::extend_encode(out, &frame, false),
        };
        // The crate sizes some integers one byte too long, and leaves a NUL there.
        out.truncate(end.expect("the buffer grows to fit"));
    }

    /// Appends the null that stands for an array, which in RESP2 differs from that for a string.
    pub fn write_null_array(self, out: &mut BytesMut) {
        out.extend_from_slice(if self == Self::Resp2 { b"*-1\r\n" } else { b"_\r\n" });
    }

    /// Appends what comes before a [`text`] reply of `len` bytes. The caller must append the text
    /// and a line break.
    pub fn write_text_header(self, len: usize, out: &mut BytesMut) {
        let header = match self {
            Self::Resp2 => format!("${len}\r\n"),
            Self::Resp3 => format!("={}\r\ntxt:", len + 4),
        };
        out.extend_from_slice(header.as_bytes());
    }
}

pub fn ok() -> Frame {
    simple("OK")
}

/// A simple string. The text must hold no line break.
pub fn simple(text: impl Into<Bytes>) -> Frame {
    Frame::SimpleString { data: text.into(), attributes: None }
}

/// An error reply. Line breaks become spaces, so that a client's text in a message can't forge a
/// reply.
pub fn error(refusal: &Refusal) -> Frame {
    let data = refusal.to_string().replace(['\r', '\n'], " ").into();
    Frame::SimpleError { data, attributes: None }
}

/// An integer reply. A value that doesn't fit becomes `i64::MAX`.
pub fn integer(value: impl TryInto<i64>) -> Frame {
    Frame::Number { data: value.try_into().unwrap_or(i64::MAX), attributes: None }
}

/// The integer 1 or 0.
pub fn flag(is_set: bool) -> Frame {
    integer(u8::from(is_set))
}

/// A bulk string, which may hold any bytes.
pub fn bulk(data: impl AsRef<[u8]>) -> Frame {
    Frame::BlobString { data: Bytes::copy_from_slice(data.as_ref()), attributes: None }
}

/// Lines for a person to read, which redis-cli prints without quoting.
pub fn text(lines: String) -> Frame {
    Frame::VerbatimString {
        data: lines.into(),
        format: VerbatimStringFormat::Text,
        attributes: None,
    }
}

pub fn array(items: impl IntoIterator<Item = Frame>) -> Frame {
    Frame::Array { data: items.into_iter().collect(), attributes: None }
}

/// A message of the kind that subscribers get. In RESP2 it is an array.
pub fn push(items: impl IntoIterator<Item = Frame>) -> Frame {
    Frame::Push { data: items.into_iter().collect(), attributes: None }
}

/// A set of simple strings. In RESP2 it is an array.
pub fn set(flags: impl IntoIterator<Item = &'static str>) -> Frame {
    Frame::Set { data: flags.into_iter().map(simple).collect(), attributes: None }
}

/// A map whose keys are bulk strings. In RESP2 it is an array of keys and values in turn.
pub fn map<K: AsRef<[u8]>>(pairs: impl IntoIterator<Item = (K, Frame)>) -> Frame {
    let data = pairs.into_iter().map(|(key, value)| (bulk(key), value)).collect();
    Frame::Map { data, attributes: None }
}

/// About how many bytes the frame takes once it is written.
pub fn size_of(frame: &Frame) -> usize {
    resp3::types::Resp3Frame::encode_len(frame, false)
}

/// Converts a RESP3 frame into the RESP2 frame that Redis would send for it.
fn lower(frame: Frame) -> Resp2 {
    match frame {
        Frame::SimpleString { data, .. } => Resp2::SimpleString(data),
        Frame::SimpleError { data, .. } => Resp2::Error(data),
        Frame::Number { data, .. } => Resp2::Integer(data),
        Frame::BlobString { data, .. } | Frame::VerbatimString { data, .. } => {
            Resp2::BulkString(data)
        }
        Frame::Array { data, .. } | Frame::Push { data, .. } => {
            Resp2::Array(data.into_iter().map(lower).collect())
        }
        Frame::Set { data, .. } => Resp2::Array(data.into_iter().map(lower).collect()),
        Frame::Map { data, .. } => {
            Resp2::Array(data.into_iter().flat_map(|(k, v)| [lower(k), lower(v)]).collect())
        }
        Frame::Null => Resp2::Null,
        other => unreachable!("no constructor here makes {other:?}"),
    }
}
