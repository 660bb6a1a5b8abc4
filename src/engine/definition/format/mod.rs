//! A tag's `format`, which writes an ID as text such as `SO20261226-000001`, and reads that text back.
//!
//! Two IDs never get the same text, and with `{member}`, nor do those of two members. A member's name can
//! be any text, so every other part must show where it ends, read from the left or from the right.

use std::ops::RangeInclusive;
use std::sync::Arc;

use smol_str::SmolStr;

use super::calendar::PeriodLength;
use super::values::Parsed;
use crate::engine::ids::MAX_ID;

/// The years that `{yy}` writes with two digits.
const CENTURY: RangeInclusive<u64> = 2000..=2099;

const FIELDS: [Field; 7] = [
    Field::Sequence,
    Field::Date,
    Field::Year,
    Field::ShortYear,
    Field::Month,
    Field::Day,
    Field::Member,
];

/// Text with places for the sequence, the date and a member's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TextFormat {
    /// As it was given.
    pub text: SmolStr,
    /// A shorter sequence is filled with zeros.
    pub digits: u32,
    /// With a period, the digits of an ID before the sequence are its date.
    period: Option<PeriodLength>,
    parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Literal(SmolStr),
    Field(Field),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    Sequence,
    /// All the digits of the period: 20261226, 202612 or 2026.
    Date,
    Year,
    ShortYear,
    Month,
    Day,
    Member,
}

/// The numbers that an ID is made of. Those that its period lacks are 0.
#[derive(Clone, Copy, Default)]
struct Numbers {
    year: u64,
    month: u64,
    day: u64,
    sequence: u64,
}

impl TextFormat {
    /// Checks the text of a format by itself.
    pub fn check(text: &str) -> Parsed<()> {
        split(text).map(drop)
    }

    /// Makes the format of a tag with these settings. It refuses one whose texts could repeat.
    pub fn new(
        text: &str,
        digits: u32,
        period: Option<PeriodLength>,
        is_family: bool,
    ) -> Parsed<Self> {
        let format = Self { text: text.into(), digits, period, parts: split(text)? };
        format.check_date()?;
        format.check_member(is_family)?;
        Ok(format)
    }

    /// The format with this text in the place of `{member}`. `None` if it has that place, and there is no
    /// member.
    pub fn for_member(self: &Arc<Self>, member: Option<&str>) -> Option<Arc<Self>> {
        let Some(index) = self.position(Field::Member) else { return Some(self.clone()) };
        let mut format = Self::clone(self);
        format.parts[index] = Part::Literal(member?.into());
        Some(format.into())
    }

    /// The ID as text. For a family, take the format from [`TextFormat::for_member`].
    pub fn write(&self, id: u64) -> String {
        let numbers = self.numbers_of(id);
        let mut text = String::new();
        let mut buffer = itoa::Buffer::new();
        for part in &self.parts {
            let (number, width) = match part {
                Part::Literal(literal) => {
                    text.push_str(literal);
                    continue;
                }
                Part::Field(Field::Member) => continue,
                // Two digits would be the text of another year. Four bare ones could be taken for the end
                // of a member's name and two digits.
                Part::Field(Field::ShortYear) if !CENTURY.contains(&numbers.year) => {
                    text.extend(["(", buffer.format(numbers.year), ")"]);
                    continue;
                }
                Part::Field(Field::ShortYear) => (numbers.year % 100, 2),
                Part::Field(Field::Year) => (numbers.year, 4),
                Part::Field(Field::Month) => (numbers.month, 2),
                Part::Field(Field::Day) => (numbers.day, 2),
                Part::Field(Field::Date) => (self.date_of(numbers), 0),
                Part::Field(Field::Sequence) => (numbers.sequence, self.digits as usize),
            };
            let digits = buffer.format(number);
            text.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
            text.push_str(digits);
        }
        text
    }

    /// The ID that [`TextFormat::write`] gives this text, or why there is none. Whether its date is a real
    /// one is left to the calendar.
    pub fn read(&self, text: &[u8]) -> Parsed<u64> {
        let mut numbers = Numbers::default();
        let mut rest = text;
        for (index, part) in self.parts.iter().enumerate() {
            let place = text.len() - rest.len() + 1;
            let read = match part {
                Part::Literal(literal) => take_literal(&mut rest, literal),
                Part::Field(field) => self.read_field(*field, index, &mut rest, &mut numbers),
            };
            read.map_err(|expected| format!("expected {expected} at byte {place}"))?;
        }
        if !rest.is_empty() {
            return Err(format!("expected the end at byte {}", text.len() - rest.len() + 1));
        }
        let id = self.id_of(numbers).ok_or("its number is too large for an ID")?;
        // This finds extra zeros, and two parts that give different dates.
        let written = self.write(id);
        if written.as_bytes() != text {
            return Err(format!("the ID {id} is written as {written:?}"));
        }
        Ok(id)
    }

    /// Takes the field of the part at `index` off the front of `rest`. The error is what was expected.
    fn read_field(
        &self,
        field: Field,
        index: usize,
        rest: &mut &[u8],
        numbers: &mut Numbers,
    ) -> Parsed<()> {
        match field {
            Field::Member => return Err("a member's name".into()),
            Field::ShortYear if rest.starts_with(b"(") => {
                take_literal(rest, "(")?;
                numbers.year = take_number(rest, 4, field)?;
                take_literal(rest, ")")?;
            }
            Field::ShortYear => numbers.year = CENTURY.start() + take_number(rest, 2, field)?,
            Field::Year => numbers.year = take_number(rest, 4, field)?,
            Field::Month => numbers.month = take_number(rest, 2, field)?,
            Field::Day => numbers.day = take_number(rest, 2, field)?,
            Field::Date => {
                let width = 4 + 2 * self.fields_below_year().len();
                let date = self.split_date(take_number(rest, width, field)?);
                *numbers = Numbers { sequence: numbers.sequence, ..date };
            }
            Field::Sequence => {
                let width = self.sequence_width(index, rest);
                numbers.sequence = take_number(rest, width, field)?;
            }
        }
        Ok(())
    }

    /// How many bytes of `rest` are the sequence, which is the part at `index`. Without a period it can
    /// outgrow `digits`, and ends where the digits end, less those that the text behind it starts with.
    fn sequence_width(&self, index: usize, rest: &[u8]) -> usize {
        let least = self.digits as usize;
        if self.period.is_some() {
            return least;
        }
        let behind = self.parts[index + 1..].iter().flat_map(|part| part.literal().bytes());
        let digits_behind = behind.take_while(u8::is_ascii_digit).count();
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        digits.saturating_sub(digits_behind).max(least)
    }

    /// Refuses a date that doesn't tell all periods apart, or that is finer than they are.
    fn check_date(&self) -> Parsed<()> {
        let has = |field: &Field| self.position(*field).is_some();
        let years = [Field::Date, Field::Year, Field::ShortYear];
        if self.period.is_none() {
            let dated = years.into_iter().chain([Field::Month, Field::Day]).find(has);
            return match dated {
                Some(field) => Err(format!("{} needs a period", field.name())),
                None => Ok(()),
            };
        }
        let needed = self.fields_below_year();
        let is_too_fine = |field: &Field| has(field) && !needed.contains(field);
        if let Some(field) = [Field::Month, Field::Day].into_iter().find(is_too_fine) {
            return Err(format!("{} is finer than the period, so its IDs lack it", field.name()));
        }
        if has(&Field::Date) || (years.iter().any(has) && needed.iter().all(has)) {
            return Ok(());
        }
        let others: String = needed.iter().map(|field| format!(" and {}", field.name())).collect();
        Err(format!(
            "with this period it needs {{date}}, or else a year ({{yyyy}} or {{yy}}){others}, or its \
             texts would repeat"
        ))
    }

    /// Refuses `{member}` outside a family, and where it could run into the sequence.
    fn check_member(&self, is_family: bool) -> Parsed<()> {
        let Some(member) = self.position(Field::Member) else { return Ok(()) };
        let Some(sequence) = self.position(Field::Sequence) else { return Ok(()) };
        if !is_family {
            return Err("{member} needs kind family".into());
        }
        let between = &self.parts[member.min(sequence)..member.max(sequence)];
        let mut bytes = between.iter().flat_map(|part| part.literal().bytes());
        if self.period.is_none() && bytes.all(|byte| byte.is_ascii_digit()) {
            return Err(
                "without a period the sequence can outgrow its digits, so two members could \
                        get the same text; put a non-digit between {member} and {seq}"
                    .into(),
            );
        }
        Ok(())
    }

    fn position(&self, field: Field) -> Option<usize> {
        self.parts.iter().position(|part| *part == Part::Field(field))
    }

    /// What follows the year in the date of an ID. Each has two digits.
    fn fields_below_year(&self) -> &'static [Field] {
        match self.period {
            Some(PeriodLength::Day) => &[Field::Month, Field::Day],
            Some(PeriodLength::Month) => &[Field::Month],
            Some(PeriodLength::Year) | None => &[],
        }
    }

    fn numbers_of(&self, id: u64) -> Numbers {
        let size = 10u64.pow(self.digits);
        match self.period {
            Some(_) => Numbers { sequence: id % size, ..self.split_date(id / size) },
            None => Numbers { sequence: id, ..Numbers::default() },
        }
    }

    fn id_of(&self, numbers: Numbers) -> Option<u64> {
        let start = self.date_of(numbers).checked_mul(10u64.pow(self.digits))?;
        start.checked_add(numbers.sequence).filter(|id| *id <= MAX_ID)
    }

    fn split_date(&self, date: u64) -> Numbers {
        let (year, month, day) = match self.period {
            Some(PeriodLength::Day) => (date / 10_000, date / 100 % 100, date % 100),
            Some(PeriodLength::Month) => (date / 100, date % 100, 0),
            Some(PeriodLength::Year) | None => (date, 0, 0),
        };
        Numbers { year, month, day, sequence: 0 }
    }

    fn date_of(&self, Numbers { year, month, day, .. }: Numbers) -> u64 {
        match self.period {
            Some(PeriodLength::Day) => year * 10_000 + month * 100 + day,
            Some(PeriodLength::Month) => year * 100 + month,
            Some(PeriodLength::Year) | None => year,
        }
    }
}

impl Part {
    /// Its text, which is empty for a field.
    fn literal(&self) -> &str {
        match self {
            Self::Literal(literal) => literal,
            Self::Field(_) => "",
        }
    }
}

impl Field {
    fn name(self) -> &'static str {
        match self {
            Self::Sequence => "{seq}",
            Self::Date => "{date}",
            Self::Year => "{yyyy}",
            Self::ShortYear => "{yy}",
            Self::Month => "{mm}",
            Self::Day => "{dd}",
            Self::Member => "{member}",
        }
    }
}

/// Splits the text of a format into its parts.
fn split(text: &str) -> Parsed<Vec<Part>> {
    if text.contains(char::is_control) {
        return Err("expected no control characters".into());
    }
    let mut parts = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let literal_len = rest.find(['{', '}']).unwrap_or(rest.len());
        if literal_len > 0 {
            parts.push(Part::Literal(rest[..literal_len].into()));
            rest = &rest[literal_len..];
            continue;
        }
        let Some(field) = FIELDS.into_iter().find(|field| rest.starts_with(field.name())) else {
            return Err(format!("expected no braces but {}", FIELDS.map(Field::name).join(", ")));
        };
        if parts.contains(&Part::Field(field)) {
            return Err(format!("expected {} only once", field.name()));
        }
        parts.push(Part::Field(field));
        rest = &rest[field.name().len()..];
    }
    if !parts.contains(&Part::Field(Field::Sequence)) {
        return Err("expected {seq} once, as in SO{date}-{seq}".into());
    }
    Ok(parts)
}

/// Takes this text off the front of `rest`. The error is what was expected.
fn take_literal(rest: &mut &[u8], literal: &str) -> Parsed<()> {
    *rest = rest.strip_prefix(literal.as_bytes()).ok_or_else(|| format!("{literal:?}"))?;
    Ok(())
}

/// Takes so many digits off the front of `rest`. A number that no ID can hold is given as `u64::MAX`. The
/// error is what was expected.
fn take_number(rest: &mut &[u8], width: usize, field: Field) -> Parsed<u64> {
    let digits = rest.get(..width).filter(|digits| digits.iter().all(u8::is_ascii_digit));
    let digits = digits.ok_or_else(|| format!("a {width}-digit {}", field.name()))?;
    *rest = &rest[width..];
    let append =
        |number: u64, digit: &u8| number.saturating_mul(10).saturating_add(u64::from(digit - b'0'));
    Ok(digits.iter().fold(0, append))
}

#[cfg(test)]
mod tests;
