//! A tag's settings, as typed values.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use crate::engine::{self, GivenSettings, format_duration, millis, rfc3339};

/// Settings for [`Engine::create`](crate::Engine::create) and [`Engine::alter`](crate::Engine::alter),
/// which also report any mistake in them.
///
/// Each method is the server's tag setting of the same name. One that is left out has its default in
/// a new tag, and stays as it is in a change. Durations are whole milliseconds.
///
/// ```
/// use std::time::Duration;
/// use nextid::{OnRollback, TagOptions};
///
/// let invoice = TagOptions::new().start(1000).max(i32::MAX as u64);
/// let tweet = TagOptions::snowflake()
///     .layout("twitter")
///     .on_rollback(OnRollback::Wait)
///     .max_wait(Duration::from_secs(2));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct TagOptions(BTreeMap<&'static str, String>);

/// How a counter's IDs are ordered across the engines and servers on one store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Each issues from a reserve of its own, so IDs only trend upward. This is the default.
    Loose,
    /// Each draw is committed to the store before it returns. One that starts after another has
    /// returned gets a higher ID, and only a fault leaves a gap. No draw works while the store is down.
    Strict,
}

/// How often a serial number starts again at 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Period {
    /// IDs such as 20261226000001.
    Day,
    /// IDs such as 202612000001.
    Month,
    /// IDs such as 2026000001.
    Year,
}

/// What a snowflake tag does when the clock steps back. No choice can repeat an ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnRollback {
    /// Goes on from the last time that it used, so IDs keep rising. This is the default.
    Continue,
    /// Waits up to `max_wait` for the clock, and then fails, so IDs keep telling the time.
    Wait,
    /// Waits out a step of up to `max_wait`. After a larger one it takes a worker number that is free
    /// at the new time, and IDs step back with the clock.
    SpareWorker,
}

/// How an ID becomes a token. All but `Plain` need a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TokenMethod {
    /// The ID in another base. It hides nothing.
    Plain,
    /// The ID under a fixed mask. It hides nothing from someone who has two tokens.
    Xor,
    /// Encrypted, with a check that refuses made-up tokens.
    Aes,
    /// Encrypted into as few digits as the tag's `max` needs, with no such check.
    Ff1,
    /// A keyed hash, which can't be turned back into the ID.
    Hash,
}

/// The digits that a token is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TokenAlphabet {
    /// Digits and letters in both cases. This is the default.
    Base62,
    /// Crockford's alphabet, for tokens that people read out or type.
    Base32,
    /// Digits only.
    Decimal,
}

impl TagOptions {
    /// No settings. A tag that is created from these is a counter that starts at 1.
    pub fn new() -> Self {
        Self::default()
    }

    /// The settings of a tag whose IDs tell the time.
    pub fn snowflake() -> Self {
        Self::new().with("kind", "snowflake")
    }

    /// The settings of a *family*. Each longer name that starts with the family's is a *member*: a
    /// strict counter of its own, which takes no memory and needs no creating.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), nextid::Error> {
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let engine = nextid::Engine::open(directory.path().to_str().unwrap()).await?;
    /// engine.create("chat:", nextid::TagOptions::family()).await?;
    /// assert_eq!(engine.tag("chat:42").await?.next().await?, 1);
    /// assert_eq!(engine.tag("chat:43").await?.next().await?, 1);
    /// # engine.close().await
    /// # }
    /// ```
    pub fn family() -> Self {
        Self::new().with("kind", "family")
    }

    /// The lowest ID. It can be raised later, and the default is 1.
    pub fn start(self, id: u64) -> Self {
        self.with("start", id)
    }

    /// A counter's highest ID. The default is just below 2⁵³, the most that JavaScript holds
    /// exactly.
    pub fn max(self, id: u64) -> Self {
        self.with("max", id)
    }

    /// The fewest IDs that a counter reserves at a time. The default is 1,000.
    pub fn step(self, ids: u64) -> Self {
        self.with("step", ids)
    }

    /// The most IDs that a counter reserves at a time. The default is 100 million.
    pub fn max_step(self, ids: u64) -> Self {
        self.with("max_step", ids)
    }

    /// How long an outage of the store the reserve should cover. The default is 10 s in a
    /// directory, and 10 minutes in a database.
    pub fn reserve_for(self, time: Duration) -> Self {
        self.with("reserve_for", format_duration(time))
    }

    /// A note for operators.
    pub fn description(self, text: &str) -> Self {
        self.with("description", text)
    }

    /// How far this tag moves at a failover, in the place of the store's
    /// [`failover_skip`](crate::Builder::failover_skip).
    pub fn failover_skip(self, ids: u64) -> Self {
        self.with("failover_skip", ids)
    }

    /// Whether a counter is loose or strict. A family, and a tag with a period, are always strict.
    pub fn order(self, order: Order) -> Self {
        self.with("order", if order == Order::Strict { "strict" } else { "loose" })
    }

    /// Whether servers answer `EXPIRE` as Redis would and do nothing, instead of refusing it.
    pub fn ignore_expire(self, ignore: bool) -> Self {
        self.with("ignore_expire", ignore)
    }

    /// Makes each ID the digits of the date, followed by a sequence that starts at 1 in each period.
    pub fn period(self, period: Period) -> Self {
        self.with(
            "period",
            match period {
                Period::Day => "day",
                Period::Month => "month",
                Period::Year => "year",
            },
        )
    }

    /// Where a period begins, as an IANA name such as `Asia/Shanghai`. The default is UTC.
    pub fn timezone(self, name: &str) -> Self {
        self.with("timezone", name)
    }

    /// The width of the sequence, in a period or a format. The default is 6.
    pub fn digits(self, digits: u8) -> Self {
        self.with("digits", digits)
    }

    /// How [`Tag::format`](crate::Tag::format) and servers write an ID: text with `{seq}`, and with a
    /// period its date, such as `SO{date}-{seq}`. The date can also be made of `{yyyy}` or `{yy}`,
    /// `{mm}` and `{dd}`. In a family, `{member}` is the member's name without the family's.
    pub fn format(self, text: &str) -> Self {
        self.with("format", text)
    }

    /// A snowflake's bits: `default`, `twitter`, `discord`, `sonyflake`, `uidgenerator`, `js`, or
    /// fields from high to low, such as `time:41,worker:10,sequence:12`.
    pub fn layout(self, layout: &str) -> Self {
        self.with("layout", layout)
    }

    /// When a snowflake's time begins. The default comes with the layout.
    pub fn epoch(self, epoch: SystemTime) -> Self {
        let since_1970 = epoch.duration_since(SystemTime::UNIX_EPOCH);
        self.with("epoch", since_1970.map_or("before 1970".into(), |time| rfc3339(millis(time))))
    }

    /// The unit of a snowflake's time. The default comes with the layout.
    pub fn tick(self, time: Duration) -> Self {
        self.with("tick", format_duration(time))
    }

    /// The worker numbers that nodes may take, so that another generator can have the rest.
    pub fn workers(self, numbers: RangeInclusive<u32>) -> Self {
        self.with("workers", format!("{}-{}", numbers.start(), numbers.end()))
    }

    /// What a snowflake tag does when the clock steps back.
    pub fn on_rollback(self, policy: OnRollback) -> Self {
        self.with(
            "on_rollback",
            match policy {
                OnRollback::Continue => "continue",
                OnRollback::Wait => "wait",
                OnRollback::SpareWorker => "spare_worker",
            },
        )
    }

    /// The largest step back of the clock that a draw waits out, where the policy waits. The
    /// default is 1 s.
    pub fn max_wait(self, time: Duration) -> Self {
        self.with("max_wait", format_duration(time))
    }

    /// How far ahead of the clock load may push a snowflake's time. The default is 1 s.
    pub fn max_borrow(self, time: Duration) -> Self {
        self.with("max_borrow", format_duration(time))
    }

    /// Gives the tag tokens.
    pub fn token(self, method: TokenMethod) -> Self {
        self.with(
            "token",
            match method {
                TokenMethod::Plain => "plain",
                TokenMethod::Xor => "xor",
                TokenMethod::Aes => "aes",
                TokenMethod::Ff1 => "ff1",
                TokenMethod::Hash => "hash",
            },
        )
    }

    /// The name of the key for its tokens, as given to
    /// [`Builder::token_key`](crate::Builder::token_key). This is not the key itself.
    pub fn token_key(self, name: &str) -> Self {
        self.with("token_key", name)
    }

    /// The digits of its tokens.
    pub fn token_alphabet(self, alphabet: TokenAlphabet) -> Self {
        self.with(
            "token_alphabet",
            match alphabet {
                TokenAlphabet::Base62 => "base62",
                TokenAlphabet::Base32 => "base32",
                TokenAlphabet::Decimal => "decimal",
            },
        )
    }

    /// Whether servers send the tag's IDs as strings or as integers: the `reply` setting. It must be
    /// given in a change that takes `max` past the default.
    pub fn reply_as_string(self, as_string: bool) -> Self {
        self.with("reply", if as_string { "string" } else { "integer" })
    }

    /// Whether servers answer `INCR` for a tag whose IDs are too large for JavaScript.
    pub fn wide_incr(self, allow: bool) -> Self {
        self.with("wide_incr", allow)
    }

    /// The settings in the engine's form, each checked by itself.
    pub(super) fn given(&self) -> Result<GivenSettings, engine::Error> {
        let mut given = GivenSettings::default();
        for (name, value) in &self.0 {
            given.set(name, value).map_err(engine::Error::BadSetting)?;
        }
        Ok(given)
    }

    fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.0.insert(name, value.to_string());
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::internals::SETTINGS;

    #[test]
    fn every_setting_has_a_method_whose_value_the_engine_reads() {
        let second = Duration::from_secs(1);
        let all = TagOptions::snowflake()
            .start(1)
            .max(2)
            .step(3)
            .max_step(4)
            .reserve_for(second)
            .description("d")
            .failover_skip(5)
            .order(Order::Strict)
            .ignore_expire(true)
            .period(Period::Day)
            .timezone("Asia/Shanghai")
            .digits(4)
            .format("{seq}")
            .layout("js")
            .epoch(SystemTime::UNIX_EPOCH + second)
            .tick(second)
            .workers(1..=2)
            .on_rollback(OnRollback::Wait)
            .max_wait(Duration::ZERO)
            .max_borrow(second * 90)
            .token(TokenMethod::Aes)
            .token_key("k")
            .token_alphabet(TokenAlphabet::Base62)
            .reply_as_string(true)
            .wide_incr(true);
        let given = all.given().unwrap();
        for setting in SETTINGS {
            assert!(given.has(setting.name), "TagOptions lacks {}", setting.name);
        }
        let choices = [
            TagOptions::new()
                .on_rollback(OnRollback::Continue)
                .token(TokenMethod::Plain)
                .token_alphabet(TokenAlphabet::Base32),
            TagOptions::new()
                .on_rollback(OnRollback::SpareWorker)
                .token(TokenMethod::Xor)
                .token_alphabet(TokenAlphabet::Decimal),
            TagOptions::new().token(TokenMethod::Ff1).reply_as_string(false),
            TagOptions::new().token(TokenMethod::Hash).order(Order::Loose).period(Period::Month),
            TagOptions::family().period(Period::Year),
        ];
        assert!(choices.iter().all(|options| options.given().is_ok()));
    }
}
