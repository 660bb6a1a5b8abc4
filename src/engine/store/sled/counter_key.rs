//! How the write-ahead log names a strict tag or a member.

use smol_str::{SmolStr, SmolStrBuilder};

/// The name of a strict tag, or that of a family, `\0`, and the rest of a member's. No name has a
/// control character.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CounterKey(pub SmolStr);

impl CounterKey {
    /// The key of a tag, or of a member of that family.
    pub fn new(tag: &str, member: Option<&str>) -> Self {
        let Some(member) = member else { return Self(tag.into()) };
        let mut key = SmolStrBuilder::new();
        [tag, "\0", member].into_iter().for_each(|part| key.push_str(part));
        Self(key.finish())
    }

    /// What [`CounterKey::new`] was given.
    pub fn parts(&self) -> (&str, Option<&str>) {
        self.0.split_once('\0').map_or((&self.0, None), |(family, name)| (family, Some(name)))
    }
}
