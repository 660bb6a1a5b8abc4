//! Which bits of an ID mean what, and the time that they count.

use std::fmt;

use crate::engine::clock::END_OF_TIME_MS;
use crate::engine::ids::{IdTemplate, MAX_ID, MAX_NARROW_ID};

/// Keeps the search for a worker number, and the list of their marks, short.
const MAX_WORKER_BITS: u8 = 24;

const CLASSIC: &str = "time:41,datacenter:5,worker:5,sequence:12";
const DEFAULT_EPOCH_MS: u64 = 1_609_459_200_000;

/// A well-known layout, with its usual tick and epoch.
pub struct Preset {
    pub name: &'static str,
    pub fields: &'static str,
    pub tick_ms: u64,
    pub epoch_ms: Option<u64>,
}

const fn preset(name: &'static str, fields: &'static str, tick_ms: u64, epoch_ms: u64) -> Preset {
    Preset { name, fields, tick_ms, epoch_ms: Some(epoch_ms) }
}

/// The layouts that have names. A custom layout takes its tick and its epoch from the first.
pub const PRESETS: [Preset; 6] = [
    preset("default", CLASSIC, 1, DEFAULT_EPOCH_MS),
    preset("twitter", CLASSIC, 1, 1_288_834_974_657),
    preset("discord", CLASSIC, 1, 1_420_070_400_000),
    preset("sonyflake", "time:39,sequence:8,worker:16", 10, 1_409_529_600_000),
    // The epoch that UidGenerator shipped with ran out in 2024.
    Preset { epoch_ms: None, ..preset("uidgenerator", "time:28,worker:22,sequence:13", 1000, 0) },
    preset("js", "time:41,worker:3,sequence:9", 1, DEFAULT_EPOCH_MS),
];

const NAMES: [&str; 4] = ["time", "datacenter", "worker", "sequence"];
const TIME: usize = 0;
const DATACENTER: usize = 1;
const WORKER: usize = 2;
const SEQUENCE: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct BitField {
    bits: u8,
    shift: u8,
}

impl BitField {
    fn of(self, id: u64) -> u64 {
        id >> self.shift & ((1 << self.bits) - 1)
    }
}

/// The width and the place of each field of an ID, in the order of `NAMES`. An absent field has no
/// bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BitFields([BitField; 4]);

impl BitFields {
    /// Reads a list such as `time:41,worker:10,sequence:12`, from high bits to low.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut fields = [BitField::default(); 4];
        let mut total = 0u8;
        let mut first = TIME;
        for part in text.rsplit(',') {
            let (index, bits) = Self::parse_one(part).ok_or_else(|| {
                let presets = PRESETS.map(|preset| preset.name).join(", ");
                format!("expected a preset ({presets}), or fields such as {CLASSIC}")
            })?;
            if fields[index].bits > 0 {
                return Err(format!("the field {} appears twice", NAMES[index]));
            }
            fields[index] = BitField { bits, shift: total };
            total = total.saturating_add(bits);
            first = index;
        }
        let fields = Self(fields);
        if first != TIME {
            return Err(format!(
                "a layout starts with time, so that later IDs are higher whichever worker makes \
                 them; this one starts with {}",
                NAMES[first]
            ));
        }
        if fields.0[SEQUENCE].bits == 0 {
            return Err("a layout has a sequence, which tells the IDs of one tick apart".into());
        }
        if fields.worker_bits() > MAX_WORKER_BITS {
            return Err(format!(
                "datacenter and worker have at most {MAX_WORKER_BITS} bits together"
            ));
        }
        let too_wide = "a layout has at most 63 bits, so that IDs stay positive";
        match total {
            ..=63 => Ok(fields),
            64 if fields.0[TIME].bits > 1 => Err(format!(
                "{too_wide}; {} continues these IDs until their top bit is needed, if you give it \
                 the same tick and epoch",
                fields.without_top_bit()
            )),
            _ => Err(too_wide.into()),
        }
    }

    /// The same fields in the same places, with a time that lasts half as long.
    fn without_top_bit(mut self) -> Self {
        self.0[TIME].bits -= 1;
        self
    }

    fn parse_one(part: &str) -> Option<(usize, u8)> {
        let (name, bits) = part.split_once(':')?;
        let index = NAMES.iter().position(|known| known.eq_ignore_ascii_case(name.trim()))?;
        match bits.trim().parse() {
            Ok(bits @ 1..=64) => Some((index, bits)),
            _ => None,
        }
    }

    fn bits(&self) -> u8 {
        self.0[TIME].bits + self.0[TIME].shift
    }

    fn worker_bits(&self) -> u8 {
        self.0[DATACENTER].bits + self.0[WORKER].bits
    }

    /// From high bits to low.
    fn present(&self) -> impl Iterator<Item = (&'static str, BitField)> + use<> {
        let mut fields: Vec<_> =
            NAMES.into_iter().zip(self.0).filter(|(_, f)| f.bits > 0).collect();
        fields.sort_by_key(|(_, field)| std::cmp::Reverse(field.shift));
        fields.into_iter()
    }
}

impl fmt::Display for BitFields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.present().map(|(name, f)| format!("{name}:{}", f.bits)).collect();
        f.write_str(&parts.join(","))
    }
}

/// An ID's time in Unix milliseconds, and its other fields by name, from high bits to low.
pub type DecodedId = (u64, Vec<(&'static str, u64)>);

/// The fields of an ID, with the epoch and the tick that its time counts in.
///
/// One worker counts through *positions*. A position is an ID without the worker's bits: the tick
/// above the sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub fields: BitFields,
    pub epoch_ms: u64,
    pub tick_ms: u64,
    /// How many ticks can be used.
    ticks: u64,
}

impl Layout {
    pub fn new(fields: BitFields, epoch_ms: u64, tick_ms: u64) -> Self {
        // A layout of exactly 53 or 63 bits ends a tick early, to stay narrow or to fit a mark.
        let highest = if fields.bits() <= 53 { MAX_NARROW_ID } else { MAX_ID };
        let time = fields.0[TIME];
        let ticks = ((highest + 1) >> time.shift).min(1 << time.bits);
        let ticks = ticks.min(END_OF_TIME_MS.saturating_sub(epoch_ms) / tick_ms);
        Self { fields, epoch_ms, tick_ms, ticks }
    }

    /// The highest ID of the last tick.
    pub fn max_id(&self) -> u64 {
        (self.ticks << self.fields.0[TIME].shift).saturating_sub(1)
    }

    /// When the time bits run out, in Unix milliseconds.
    pub fn end_ms(&self) -> u64 {
        self.epoch_ms + self.ticks * self.tick_ms
    }

    /// How many IDs one worker can issue in a tick.
    pub fn per_tick(&self) -> u64 {
        1 << self.fields.0[SEQUENCE].bits
    }

    /// How many datacenters there are, and how many workers in each.
    pub fn worker_counts(&self) -> (u32, u32) {
        (1 << self.fields.0[DATACENTER].bits, 1 << self.fields.0[WORKER].bits)
    }

    /// The first position of the tick that holds `unix_ms`. It stops at both ends of the layout.
    #[inline]
    pub fn position_at(&self, unix_ms: u64) -> u64 {
        (unix_ms.saturating_sub(self.epoch_ms) / self.tick_ms).min(self.ticks) * self.per_tick()
    }

    /// The first position whose tick starts at `unix_ms` or later.
    pub fn position_from(&self, unix_ms: u64) -> u64 {
        self.position_at(unix_ms.saturating_add(self.tick_ms - 1))
    }

    /// The first position whose IDs are all at least `id`, whichever the worker.
    pub fn position_above(&self, id: u64) -> u64 {
        id.div_ceil(1 << self.fields.0[TIME].shift).min(self.ticks) * self.per_tick()
    }

    /// One above the last position.
    pub fn end_position(&self) -> u64 {
        self.ticks * self.per_tick()
    }

    /// When the position's tick starts.
    #[inline]
    pub fn time_of(&self, position: u64) -> u64 {
        self.epoch_ms + (position >> self.fields.0[SEQUENCE].bits) * self.tick_ms
    }

    /// The lowest ID whose time is `unix_ms` or later.
    pub fn first_id_from(&self, unix_ms: u64) -> u64 {
        self.template(0).id(self.position_from(unix_ms))
    }

    /// What turns positions into the IDs of this worker number.
    pub fn template(&self, number: u32) -> IdTemplate {
        let [time, datacenter, worker, sequence] = self.fields.0;
        let workers = self.worker_counts().1;
        IdTemplate {
            sequence_bits: sequence.bits,
            sequence_shift: sequence.shift,
            time_shift: time.shift,
            fixed: u64::from(number / workers) << datacenter.shift
                | u64::from(number % workers) << worker.shift,
        }
    }

    /// The ID's worker number: its datacenter and its worker, taken together.
    pub fn worker_of(&self, id: u64) -> u32 {
        let value = |index: usize| self.fields.0[index].of(id) as u32;
        value(DATACENTER) * self.worker_counts().1 + value(WORKER)
    }

    pub fn sequence_of(&self, id: u64) -> u64 {
        self.fields.0[SEQUENCE].of(id)
    }

    /// The ID's time, and its other fields by name. `None` if it is past the layout's end.
    pub fn decode(&self, id: u64) -> Option<DecodedId> {
        if id > self.max_id() {
            return None;
        }
        let unix_ms = self.epoch_ms + self.fields.0[TIME].of(id) * self.tick_ms;
        let others = self.fields.present().skip(1).map(|(name, field)| (name, field.of(id)));
        Some((unix_ms, others.collect()))
    }
}
