//! Checks the scanner and the ID writer, by example and against `redis-protocol`.

use bytes::BytesMut;
use proptest::collection::vec;
use proptest::prelude::*;
use redis_protocol::resp2::decode::decode_bytes;

use super::*;
use crate::engine::internals::{MAX_ID, Series};
use crate::server::refusal::{Code, Refusal};
use crate::testing::seeded;

type Words = Vec<Vec<u8>>;

fn scan(input: &[u8], limits: &RequestLimits) -> Result<Option<(Words, usize)>, Refusal> {
    let mut scanner = Scanner::default();
    let request = scanner.scan(input, limits)?;
    Ok(request.map(|request| (request.args.from(0).map(Vec::from).collect(), request.len)))
}

fn encode(frame: Frame) -> BytesMut {
    let mut out = BytesMut::new();
    Protocol::Resp2.write(frame, &mut out);
    out
}

#[test]
fn splits_inline_commands() {
    for (line, expected) in [
        ("NEXTID  order\n", &["NEXTID", "order"][..]),
        (" \t\r\n", &[]),
        ("a \"b c\" '' \"\\x41\\n\\\"\\xZ\"\r\n", &["a", "b c", "", "A\n\"xZ"]),
        ("'it\\'s \\n' x\"y z\"\n", &["it's \\n", "xy z"]),
    ] {
        let (words, len) = scan(line.as_bytes(), &RequestLimits::AUTHENTICATED).unwrap().unwrap();
        assert_eq!(words, expected.iter().map(|word| word.as_bytes()).collect::<Vec<_>>());
        assert_eq!(len, line.len());
    }
}

#[test]
fn refuses_what_cannot_be_framed() {
    let code = |input: &str, limits| scan(input.as_bytes(), &limits).unwrap_err().code;
    let nested = "*1\r\n".repeat(8000);
    for input in ["\"a\n", "\"a\"b\n", "*1\r\n$4\r\nPINGxx", "*1\r\n$-1\r\n", "*01\r\n", &nested] {
        assert_eq!(code(input, RequestLimits::AUTHENTICATED), Code::Err, "{input:?}");
    }
    for input in ["*1025\r\n", "*1\r\n$1048576\r\n", &"a".repeat(1 << 21)] {
        assert_eq!(code(input, RequestLimits::AUTHENTICATED), Code::Limit);
    }
    for input in ["*11\r\n", "*1\r\n$16385\r\n", "a b c d e f g h i j k\n"] {
        assert_eq!(code(input, RequestLimits::BEFORE_AUTH), Code::Limit);
    }
}

#[test]
fn frames_are_free_of_the_encoders_faults() {
    assert_eq!(encode(integer(999_999_999_999_999_999u64)), ":999999999999999999\r\n");
    assert_eq!(encode(error(&Code::Err.because("a\r\n+OK"))), "-ERR a  +OK\r\n");
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn the_scanner_agrees_with_redis_protocol(
        words in vec(vec(any::<u8>(), 0..24), 1..12),
        damage in proptest::option::of(any::<(prop::sample::Index, u8)>()),
    ) {
        let mut input = encode(array(words.iter().map(bulk)));
        if let Some((at, byte)) = damage {
            let at = at.index(input.len() - 1) + 1;
            input[at] = byte;
        }
        let input = input.freeze();
        match scan(&input, &RequestLimits::AUTHENTICATED) {
            Ok(Some((scanned, len))) => {
                let (theirs, their_len) = decode_bytes(&input).unwrap().unwrap();
                let ours = encode(array(scanned.iter().map(bulk))).freeze();
                prop_assert_eq!((decode_bytes(&ours).unwrap().unwrap().0, len), (theirs, their_len));
            }
            _ => prop_assert!(damage.is_some()),
        }
    }

    /// Each case finds the page as the one before left it.
    #[test]
    fn the_id_writer_agrees_with_redis_protocol(
        first in prop_oneof![0..MAX_ID - 9000, 0..2000u64, (0..19u32).prop_map(|n| 10u64.pow(n).saturating_sub(20))],
        count in 0..300usize,
        step in prop_oneof![Just(1usize), 1..30usize],
        as_string: bool,
    ) {
        let ids = (first..).step_by(step).take(count);
        let (mut ours, mut theirs) = (BytesMut::new(), BytesMut::new());
        write_ids(Series { first, step: step as u64, count: count as u64 }, as_string, &mut ours);
        for id in ids {
            theirs.extend(encode(if as_string { bulk(id.to_string()) } else { integer(id) }));
        }
        prop_assert_eq!(ours, theirs);
    }
}
