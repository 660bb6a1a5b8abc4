//! The digits that tokens are written in.

use smallvec::SmallVec;

/// A number's digits, most significant first: their values, or after [`Alphabet::spell`], their
/// ASCII symbols. The longest, 128 bits in decimal, has 39 and needs no allocation.
pub type Digits = SmallVec<[u8; 40]>;

/// The symbols that a token is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alphabet {
    Base62,
    /// Crockford's base 32, which has no I, L, O or U.
    Base32,
    Decimal,
}

impl Alphabet {
    fn symbols(self) -> &'static [u8] {
        match self {
            Self::Base62 => b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz",
            Self::Base32 => b"0123456789ABCDEFGHJKMNPQRSTVWXYZ",
            Self::Decimal => b"0123456789",
        }
    }

    pub fn radix(self) -> u32 {
        self.symbols().len() as u32
    }

    /// How many digits `value` needs.
    pub fn width(self, value: u128) -> usize {
        value.checked_ilog(self.radix().into()).unwrap_or(0) as usize + 1
    }

    /// The lowest `width` digits of `value`.
    pub fn digits(self, value: u128, width: usize) -> Digits {
        match self {
            Self::Base62 => digits::<62>(value, width),
            Self::Base32 => digits::<32>(value, width),
            Self::Decimal => digits::<10>(value, width),
        }
    }

    /// The number that these digit values make. `None` if it doesn't fit in 128 bits.
    pub fn value(self, digits: &[u8]) -> Option<u128> {
        digits.iter().try_fold(0u128, |value, digit| {
            value.checked_mul(self.radix().into())?.checked_add((*digit).into())
        })
    }

    /// Replaces each digit's value with its ASCII symbol.
    pub fn spell(self, mut digits: Digits) -> Digits {
        let symbols = self.symbols();
        for digit in &mut digits {
            *digit = symbols[usize::from(*digit)];
        }
        digits
    }

    /// Turns a token's symbols into digit values. `None` if one is not in the alphabet.
    pub fn read(self, token: &[u8]) -> Option<Digits> {
        let digit = |symbol| self.symbols().iter().position(|s| *s == symbol).map(|at| at as u8);
        if self != Self::Base32 {
            return token.iter().copied().map(digit).collect();
        }
        // People type base32, so it forgives case, hyphens and look-alike letters.
        let symbols = token.iter().filter(|symbol| **symbol != b'-').map(u8::to_ascii_uppercase);
        symbols
            .map(|symbol| match symbol {
                b'O' => Some(0),
                b'I' | b'L' => Some(1),
                _ => digit(symbol),
            })
            .collect()
    }
}

/// The lowest `width` digits of `value`. The slow 128-bit division is done once for every ten
/// digits. With a constant radix, the other divisions compile to multiplications.
fn digits<const RADIX: u64>(mut value: u128, width: usize) -> Digits {
    let mut digits = Digits::from_elem(0, width);
    let ten_digits = u128::from(RADIX.pow(10));
    for chunk in digits.rchunks_mut(10) {
        let mut low = (value % ten_digits) as u64;
        value /= ten_digits;
        for digit in chunk.iter_mut().rev() {
            *digit = (low % RADIX) as u8;
            low /= RADIX;
        }
    }
    digits
}
