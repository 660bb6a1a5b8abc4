//! The dates in the IDs of a tag with a period: 20261226000001 is the first ID of 26 December 2026.
//!
//! A period is only a floor and a limit that follow the clock. The mark still only rises, so no clock
//! and no change to summer time can repeat an ID.

use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::engine::clock::timestamp;
use crate::engine::store::PeriodStart;

/// The calendar ends with this year, so that a date and its sequence can have 19 digits together.
const LAST_YEAR: i16 = 8999;
const FIRST_YEAR: i16 = 1969;
const MOST_DIGITS: u32 = 19;

/// How often a sequence starts again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeriodLength {
    Day,
    Month,
    Year,
}

/// How a tag's IDs follow the date.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Calendar {
    pub length: PeriodLength,
    pub zone: TimeZone,
    /// The width of the sequence.
    pub digits: u32,
}

/// The IDs of one day, month or year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PeriodIds {
    /// The ID whose sequence is 1.
    pub first: u64,
    /// One above the last ID.
    pub limit: u64,
}

impl PeriodLength {
    /// The most digits that a sequence can have behind this length's date.
    pub fn most_digits(self) -> u32 {
        MOST_DIGITS - (8 - self.divisor().ilog10())
    }

    /// What a day's digits, such as 20261226, are divided by to give those of its period.
    fn divisor(self) -> u64 {
        match self {
            Self::Day => 1,
            Self::Month => 100,
            Self::Year => 10_000,
        }
    }
}

impl Calendar {
    /// The period that this moment lies in.
    pub fn at(&self, unix_ms: u64) -> PeriodIds {
        let date = self.zone.to_datetime(timestamp(unix_ms)).date();
        let digits = date.year() as u64 * 10_000 + date.month() as u64 * 100 + date.day() as u64;
        self.period(digits.min(LAST_YEAR as u64 * 10_000 + 1231) / self.length.divisor())
    }

    /// The period that a mark or a floor has got to: that of the ID below it.
    pub fn of_mark(&self, mark: u64) -> PeriodIds {
        self.period(self.split(mark.saturating_sub(1)).0)
    }

    /// An ID's date, as the number that its digits spell, and its sequence.
    pub fn split(&self, id: u64) -> (u64, u64) {
        (id / self.size(), id % self.size())
    }

    /// Whether the ID starts with the digits of a real date.
    pub fn has_date(&self, id: u64) -> bool {
        self.first_day(id).is_some()
    }

    /// Where the period begins. One without a real date, as a new tag's mark has, begins at 0.
    pub fn start_of(&self, period: PeriodIds) -> PeriodStart {
        let midnight = |day: Date| day.to_zoned_datetime(self.zone.clone()).ok();
        let start = self.first_day(period.first).and_then(midnight);
        let unix_ms = start.map_or(0, |start| start.timestamp().as_millisecond().max(0) as u64);
        PeriodStart { id: period.first, unix_ms }
    }

    /// When the period that has this ID ends, in Unix milliseconds. `None` if it starts with no real date.
    pub fn end_ms(&self, id: u64) -> Option<u64> {
        let first = self.first_day(id)?;
        let last = match self.length {
            PeriodLength::Day => first,
            PeriodLength::Month => first.last_of_month(),
            PeriodLength::Year => first.last_of_year(),
        };
        let end = last.tomorrow().ok()?.to_zoned_datetime(self.zone.clone()).ok()?;
        end.timestamp().as_millisecond().try_into().ok()
    }

    /// The last ID of the last period.
    pub fn max_id(&self) -> u64 {
        self.at(u64::MAX).limit - 1
    }

    fn first_day(&self, id: u64) -> Option<Date> {
        let day = match (self.length, self.split(id).0) {
            (PeriodLength::Day, day) => day,
            (PeriodLength::Month, month) => month.checked_mul(100)? + 1,
            (PeriodLength::Year, year) => year.checked_mul(10_000)? + 101,
        };
        let year = i16::try_from(day / 10_000).ok()?;
        if !(FIRST_YEAR..=LAST_YEAR).contains(&year) {
            return None;
        }
        Date::new(year, (day / 100 % 100) as i8, (day % 100) as i8).ok()
    }

    fn period(&self, date: u64) -> PeriodIds {
        PeriodIds { first: date * self.size() + 1, limit: (date + 1) * self.size() }
    }

    fn size(&self) -> u64 {
        10u64.pow(self.digits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::ids::MAX_ID;

    fn calendar(length: PeriodLength, zone: &str, digits: u32) -> Calendar {
        Calendar { length, zone: TimeZone::get(zone).unwrap(), digits }
    }

    fn ms(moment: &str) -> u64 {
        moment.parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64
    }

    #[test]
    fn a_period_begins_at_midnight_in_its_zone() {
        for (length, zone, start, first, before) in [
            (PeriodLength::Day, "Asia/Shanghai", "2026-12-25T16:00:00Z", 20261226001, 20261225001),
            (PeriodLength::Day, "Europe/Berlin", "2026-03-29T22:00:00Z", 20260330001, 20260329001),
            // Summer time begins at midnight there, so this day has no 00:00.
            (PeriodLength::Day, "America/Havana", "2026-03-08T05:00:00Z", 20260308001, 20260307001),
            (PeriodLength::Month, "UTC", "2028-03-01T00:00:00Z", 202803001, 202802001),
            (PeriodLength::Year, "America/New_York", "2027-01-01T05:00:00Z", 2027001, 2026001),
        ] {
            let calendar = calendar(length, zone, 3);
            let period = calendar.at(ms(start));
            assert_eq!((period.first, period.limit), (first, first + 999));
            assert_eq!(calendar.at(ms(start) - 1).first, before);
            assert_eq!(calendar.start_of(period).unix_ms, ms(start));
            assert_eq!(calendar.end_ms(before), Some(ms(start)));
            assert_eq!(
                [period.first, period.limit].map(|mark| calendar.of_mark(mark)),
                [period; 2]
            );
        }
    }

    #[test]
    fn the_widest_ids_fit_whatever_the_clock_says() {
        for length in [PeriodLength::Day, PeriodLength::Month, PeriodLength::Year] {
            let calendar = calendar(length, "Pacific/Kiritimati", length.most_digits());
            assert!((MAX_ID / 10..=MAX_ID).contains(&calendar.max_id()));
            assert!(
                calendar.has_date(calendar.max_id()) && calendar.has_date(calendar.at(0).first)
            );
            assert!(!calendar.has_date(MAX_ID) && !calendar.has_date(500));
            assert_eq!(calendar.start_of(calendar.of_mark(MAX_ID + 1)).unix_ms, 0);
        }
    }
}
