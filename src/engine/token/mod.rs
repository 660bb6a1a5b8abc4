//! Tokens, the public forms of an ID. docs/tokens.md specifies them, and no format may ever change.

mod alphabet;
#[cfg(test)]
mod tests;

use aes::Aes256;
use aes::cipher::{BlockCipherDecrypt, BlockCipherEncrypt, KeyInit};
pub use alphabet::Alphabet;
use alphabet::Digits;
use fpe::ff1::{FF1, FlexibleNumeralString};
use hmac::{Hmac, Mac};
use sha2::Sha256;

use crate::common::secret::Secret;
use crate::engine::error::Error;

/// NIST SP 800-38G asks for a domain of at least a million values.
const FF1_SMALLEST_MAX: u64 = 999_999;

/// How an ID is turned into a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenMethod {
    /// The ID itself, written in the alphabet.
    Plain,
    /// The ID XORed with a mask from the key. This disguises it, but is not encryption.
    Xor,
    /// One AES-256 block that holds the ID and a check value.
    Aes,
    /// Format-preserving encryption, for short tokens of a fixed width.
    Ff1,
    /// A keyed hash of the ID, which can't be decoded.
    Hash,
}

/// A 256-bit secret, from which each tag and method derives a key of its own.
#[derive(Clone)]
pub struct TokenKey(Hmac<Sha256>);

impl TokenKey {
    /// Reads a key from 64 hex digits. The error never quotes them.
    pub fn parse(hex_digits: &Secret) -> Result<Self, &'static str> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(hex_digits.expose(), &mut bytes)
            .map_err(|_| "a key is 64 hex digits; `openssl rand -hex 32` makes one")?;
        Ok(Self(mac(&bytes)))
    }

    /// A short hash that tells keys apart, and reveals nothing else about them.
    pub fn fingerprint(&self) -> String {
        hex::encode(&digest(&self.0, b"nextid/fingerprint")[..8])
    }

    /// A key for one method and one tag alone.
    fn derive(&self, method: &str, tag: &str) -> [u8; 32] {
        digest(&self.0, format!("nextid/{method}/{tag}").as_bytes())
    }
}

/// The number of digits in an `ff1` token that covers IDs up to `max`.
pub fn ff1_width(alphabet: Alphabet, max: u64) -> usize {
    alphabet.width(max.max(FF1_SMALLEST_MAX).into())
}

/// Turns the IDs of one tag into tokens and back.
pub struct TokenCodec {
    cipher: Cipher,
    alphabet: Alphabet,
    /// How many digits each token has, or 0 if each has as many as its ID needs.
    width: usize,
    /// If the key has replaced another: the first ID that it is for, and the codec of lower ones.
    earlier: Option<(u64, Box<TokenCodec>)>,
}

enum Cipher {
    Plain,
    Xor(u64),
    Aes(Box<Aes256>),
    Ff1(Box<FF1<Aes256>>),
    Hash(Box<Hmac<Sha256>>),
}

impl TokenCodec {
    /// Makes the codec for one tag. Returns `None` if the method needs a key and has none. Only
    /// `ff1` uses `ff1_width`.
    pub fn new(
        method: TokenMethod,
        alphabet: Alphabet,
        ff1_width: usize,
        key: Option<&TokenKey>,
        tag: &str,
    ) -> Option<Self> {
        let block_width = alphabet.width(u128::MAX);
        let (cipher, width) = match method {
            TokenMethod::Plain => (Cipher::Plain, 0),
            TokenMethod::Xor => {
                let mask = u64::from_be_bytes(*key?.derive("xor", tag).first_chunk()?);
                (Cipher::Xor(mask), alphabet.width(u64::MAX.into()))
            }
            TokenMethod::Aes => {
                (Cipher::Aes(Aes256::new(&key?.derive("aes", tag).into()).into()), block_width)
            }
            TokenMethod::Ff1 => {
                let ff1 = FF1::new(&key?.derive("ff1", tag), alphabet.radix()).ok()?;
                (Cipher::Ff1(ff1.into()), ff1_width)
            }
            TokenMethod::Hash => (Cipher::Hash(mac(&key?.derive("hash", tag)).into()), block_width),
        };
        Some(Self { cipher, alphabet, width, earlier: None })
    }

    /// A codec that is this one below the ID `from`, and `next` from there on.
    pub fn until(self, from: u64, next: Self) -> Self {
        Self { earlier: Some((from, self.into())), ..next }
    }

    /// Roughly how many plain IDs could be written in the time that one token takes.
    pub fn cost(&self) -> usize {
        match self.cipher {
            Cipher::Plain | Cipher::Xor(_) | Cipher::Aes(_) => 16,
            Cipher::Hash(_) => 32,
            Cipher::Ff1(_) => 1024,
        }
    }

    /// Returns the ID's token in ASCII. With `ff1`, the ID must fit the width.
    pub fn encode(&self, id: u64) -> Digits {
        if let Some((from, earlier)) = &self.earlier
            && id < *from
        {
            return earlier.encode(id);
        }
        let digits = |value| self.alphabet.digits(value, self.width);
        self.alphabet.spell(match &self.cipher {
            Cipher::Plain => self.alphabet.digits(id.into(), self.alphabet.width(id.into())),
            Cipher::Xor(mask) => digits((id ^ mask).into()),
            Cipher::Aes(aes) => {
                // The 64 zero bits below the ID are the check value.
                let mut block = (u128::from(id) << 64).to_be_bytes().into();
                aes.encrypt_block(&mut block);
                digits(u128::from_be_bytes(block.into()))
            }
            Cipher::Ff1(ff1) => {
                let encrypted = ff1.encrypt(&[], &to_numerals(&digits(id.into())));
                from_numerals(encrypted.expect("the width and the digits suit the radix"))
            }
            Cipher::Hash(mac) => {
                let digest = digest(mac, &id.to_be_bytes());
                digits(u128::from_be_bytes(*digest.first_chunk().expect("32 bytes")))
            }
        })
    }

    pub fn encode_to_string(&self, id: u64) -> String {
        self.encode(id).into_iter().map(char::from).collect()
    }

    /// Returns the ID that a token stands for. Fails for a hash, for a malformed token, and for an
    /// ID above `max`.
    pub fn decode(&self, token: &[u8], max: u64) -> Result<u64, Error> {
        if matches!(self.cipher, Cipher::Hash(_)) {
            return Err(Error::HashToken);
        }
        let id = self.alphabet.read(token).and_then(|digits| self.id_of(&digits));
        id.filter(|id| *id <= max).ok_or(Error::NotAToken)
    }

    /// Tries each key, and takes its answer only if it is the key for that ID.
    fn id_of(&self, digits: &[u8]) -> Option<u64> {
        let Some((from, earlier)) = &self.earlier else { return self.decipher(digits) };
        let own = self.decipher(digits).filter(|id| id >= from);
        own.or_else(|| earlier.id_of(digits).filter(|id| id < from))
    }

    fn decipher(&self, digits: &[u8]) -> Option<u64> {
        let value = self.alphabet.value(digits)?;
        let width = if self.width == 0 { self.alphabet.width(value) } else { self.width };
        if digits.len() != width {
            return None;
        }
        match &self.cipher {
            Cipher::Plain => value.try_into().ok(),
            Cipher::Xor(mask) => Some(u64::try_from(value).ok()? ^ mask),
            Cipher::Aes(aes) => {
                let mut block = value.to_be_bytes().into();
                aes.decrypt_block(&mut block);
                let plain = u128::from_be_bytes(block.into());
                (plain as u64 == 0).then_some((plain >> 64) as u64)
            }
            Cipher::Ff1(ff1) => {
                let plain = from_numerals(ff1.decrypt(&[], &to_numerals(digits)).ok()?);
                self.alphabet.value(&plain)?.try_into().ok()
            }
            Cipher::Hash(_) => None,
        }
    }
}

fn mac(key: &[u8; 32]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

fn digest(mac: &Hmac<Sha256>, message: &[u8]) -> [u8; 32] {
    mac.clone().chain_update(message).finalize().into_bytes().into()
}

fn to_numerals(digits: &[u8]) -> FlexibleNumeralString {
    digits.iter().map(|digit| u16::from(*digit)).collect::<Vec<_>>().into()
}

fn from_numerals(numerals: FlexibleNumeralString) -> Digits {
    Vec::from(numerals).into_iter().map(|numeral: u16| numeral as u8).collect()
}
