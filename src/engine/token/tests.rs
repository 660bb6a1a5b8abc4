//! Tests of tokens against known values, and of their round trips.

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::engine::ids::MAX_ID;
use crate::testing::seeded;

const ALPHABETS: [Alphabet; 3] = [Alphabet::Base62, Alphabet::Base32, Alphabet::Decimal];
const REVERSIBLE: [TokenMethod; 4] =
    [TokenMethod::Plain, TokenMethod::Xor, TokenMethod::Aes, TokenMethod::Ff1];

fn key() -> TokenKey {
    TokenKey::parse(&Secret::new(hex::encode((0..32).collect::<Vec<u8>>()))).unwrap()
}

fn codec(method: TokenMethod, alphabet: Alphabet, max: u64, tag: &str) -> TokenCodec {
    TokenCodec::new(method, alphabet, ff1_width(alphabet, max), Some(&key()), tag).unwrap()
}

/// These were worked out from docs/tokens.md by a separate program. Users have stored such tokens,
/// so a failure here is never mended by changing a value.
#[test]
fn every_format_is_pinned() {
    let vectors = [
        (TokenMethod::Plain, ["8M0kX", "3NQK8N", "123456789"]),
        (TokenMethod::Xor, ["FW1Kc8Ci6bt", "B9EQ0JD8SMGH5", "13022968195829088805"]),
        (
            TokenMethod::Aes,
            [
                "7334GRzU3qBauwzi0MAbdF",
                "77KMSS416MX7AY1AW9V5KEY8N5",
                "307867903604802384466023491655426843301",
            ],
        ),
        (TokenMethod::Ff1, ["CycQ6bg", "9Z37GQFR", "280177270304"]),
        (
            TokenMethod::Hash,
            [
                "4lLy6gsjFG7RdoRZEDRpcv",
                "4WGQBXC932N1RA8Y1T9KH39PDH",
                "208054520508784301928644252103343397297",
            ],
        ),
    ];
    for (method, tokens) in vectors {
        for (alphabet, token) in ALPHABETS.into_iter().zip(tokens) {
            let made = codec(method, alphabet, 999_999_999_999, "order").encode(123_456_789);
            assert_eq!(str::from_utf8(&made), Ok(token), "{method:?} {alphabet:?}");
        }
    }
    assert_eq!(key().fingerprint(), "f6d1afac2684cc0f");
}

/// NIST's samples 7 to 9, which are the ones for AES-256.
#[test]
fn ff1_gives_the_nist_samples() {
    let key =
        hex::decode("2B7E151628AED2A6ABF7158809CF4F3CEF4359D8D580AA4F7F036D6F04FC6A94").unwrap();
    let ff1 = |radix| FF1::<Aes256>::new(&key, radix).unwrap();
    let codec = TokenCodec {
        cipher: Cipher::Ff1(ff1(10).into()),
        alphabet: Alphabet::Decimal,
        width: 10,
        earlier: None,
    };
    assert_eq!(&codec.encode(123_456_789)[..], b"6657667009");
    assert_eq!(codec.decode(b"6657667009", MAX_ID), Ok(123_456_789));
    let digits =
        |text: &str| text.chars().map(|c| c.to_digit(36).unwrap() as u8).collect::<Digits>();
    for (radix, tweak, plain, cipher) in [
        (10, "9876543210", "0123456789", "1001623463"),
        (36, "7777pqrs777", "0123456789abcdefghi", "xs8a0azh2avyalyzuwd"),
    ] {
        let encrypted = ff1(radix).encrypt(tweak.as_bytes(), &to_numerals(&digits(plain))).unwrap();
        assert_eq!(from_numerals(encrypted), digits(cipher));
    }
}

#[test]
fn the_smallest_ff1_domain_is_a_permutation() {
    let codec = codec(TokenMethod::Ff1, Alphabet::Decimal, 10, "order");
    let mut seen = vec![false; 1_000_000];
    for id in 0..1_000_000 {
        let token: usize = str::from_utf8(&codec.encode(id)).unwrap().parse().unwrap();
        assert!(!std::mem::replace(&mut seen[token], true));
    }
}

#[test]
fn a_small_range_round_trips_with_distinct_tokens() {
    for (method, alphabet) in
        REVERSIBLE.into_iter().chain([TokenMethod::Hash]).flat_map(|m| ALPHABETS.map(|a| (m, a)))
    {
        let codec = codec(method, alphabet, 4999, "order");
        let mut seen = HashSet::new();
        for id in 0..5000 {
            let token = codec.encode(id);
            assert_eq!(
                codec.decode(&token, 4999).ok(),
                (method != TokenMethod::Hash).then_some(id)
            );
            assert!(seen.insert(token));
        }
    }
}

#[test]
fn only_base32_forgives_typing() {
    let plain = |alphabet, token: &str| {
        codec(TokenMethod::Plain, alphabet, MAX_ID, "t").decode(token.as_bytes(), MAX_ID).ok()
    };
    assert_eq!(plain(Alphabet::Base32, "1-oIl-z"), plain(Alphabet::Base32, "1011Z"));
    assert_eq!(plain(Alphabet::Base32, "z"), Some(31));
    for (alphabet, token) in [
        (Alphabet::Base32, "U"),
        (Alphabet::Base32, "-"),
        (Alphabet::Base62, "1-1"),
        (Alphabet::Decimal, "01"),
    ] {
        assert_eq!(plain(alphabet, token), None, "{token}");
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn tokens_round_trip_at_one_length_and_differ_by_tag(
        method in select(&REVERSIBLE[..]),
        alphabet in select(&ALPHABETS[..]),
        id in prop_oneof![0..=MAX_ID, Just(MAX_ID), 0..100u64],
    ) {
        let (ours, theirs) = (codec(method, alphabet, MAX_ID, "order"), codec(method, alphabet, MAX_ID, "user"));
        let token = ours.encode(id);
        prop_assert_eq!(ours.decode(&token, MAX_ID), Ok(id));
        if method != TokenMethod::Plain {
            prop_assert_eq!(token.len(), ours.encode(0).len());
            prop_assert_ne!(token, theirs.encode(id));
        }
    }

    #[test]
    fn an_id_has_one_token_and_aes_refuses_any_other(
        method in select(&REVERSIBLE[..]),
        id in 0..=MAX_ID,
        (at, symbol, insert) in any::<(prop::sample::Index, u8, bool)>(),
    ) {
        let codec = codec(method, Alphabet::Base62, MAX_ID, "order");
        let mut token = codec.encode(id);
        let at = at.index(token.len());
        if insert { token.insert(at, symbol) } else { token[at] = symbol }
        if let Ok(decoded) = codec.decode(&token, MAX_ID) {
            prop_assert_eq!(codec.encode(decoded), token);
            prop_assert!(method != TokenMethod::Aes || decoded == id);
        }
    }
}
