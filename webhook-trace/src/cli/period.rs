//! `--since` and `--until`.

use std::time::Duration;

use clap::{Error, error::ErrorKind};
use jiff::{
    Timestamp, ToSpan, Zoned,
    civil::{DateTime, Time},
};

use super::duration;
use crate::evidence::{Period, When};

const DEFAULT_LENGTH: Duration = Duration::from_mins(15);

#[derive(clap::Args)]
pub(super) struct Times {
    /// From when on: a duration such as 90s or 2h, a local time such as 03:00, or an RFC 3339 time
    /// [default: 15m before --until]
    #[arg(long, value_name = "WHEN", value_parser = parse)]
    since: Option<When>,
    /// Up to when, in the same forms [default: now]
    #[arg(long, value_name = "WHEN", value_parser = parse)]
    until: Option<When>,
}

impl Times {
    /// Exits as for any other wrong usage.
    pub(super) fn period(&self) -> Period {
        let wrong = |why| Error::raw(ErrorKind::ValueValidation, format!("{why}\n")).exit();
        self.at(Timestamp::now()).unwrap_or_else(wrong)
    }

    fn at(&self, now: Timestamp) -> Result<Period, String> {
        let end = self.until.unwrap_or(When::Ago(Duration::ZERO));
        let since = self.since.unwrap_or(end.earlier(DEFAULT_LENGTH));
        let (start, end) = (since.at(now), end.at(now).min(now));
        if start > end {
            return Err(format!(
                "--since ({start:.0}) is later than the period's end ({end:.0})"
            ));
        }
        let until = self.until.filter(|_| end < now);
        Ok(Period { since, until })
    }
}

fn parse(text: &str) -> Result<When, String> {
    read(text.trim(), &Zoned::now()).ok_or_else(|| {
        "expected a duration such as 90s or 1h30m, or a time such as 03:00, 2027-01-05 03:00 or \
         2027-01-05T03:00:00Z"
            .to_owned()
    })
}

fn read(text: &str, now: &Zoned) -> Option<When> {
    // A duration may be written with colons too, and nobody means that here.
    if !text.contains([':', '-']) {
        return duration::parse(text).ok().map(When::Ago);
    }
    // As our own output has it.
    let (text, now) = match text.strip_suffix(" UTC") {
        Some(text) => (text, now.with_time_zone(jiff::tz::TimeZone::UTC)),
        None => (text, now.clone()),
    };
    let local = |time: DateTime| Some(time.to_zoned(now.time_zone().clone()).ok()?.timestamp());
    let latest = || {
        let time: Time = format!("{}{text}", if text.find(':') == Some(1) { "0" } else { "" })
            .parse()
            .ok()?;
        let days = [now.date(), now.date().checked_sub(1.day()).ok()?];
        let mut times = days
            .into_iter()
            .filter_map(|day| local(day.to_datetime(time)));
        times.find(|time| *time <= now.timestamp())
    };
    let time = text.parse().ok().or_else(|| local(text.parse().ok()?));
    time.or_else(latest).map(When::At)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn now() -> Zoned {
        "2027-01-05T09:00:00+02:00[+02:00]".parse().unwrap()
    }

    #[test]
    fn a_time_of_day_is_the_latest_such_on_this_machines_clock() {
        for (text, expected) in [
            ("2h", "2027-01-05T05:00:00Z"),
            ("03:00", "2027-01-05T01:00:00Z"),
            ("3:00", "2027-01-05T01:00:00Z"),
            ("23:30:15", "2027-01-04T21:30:15Z"),
            ("03:12 UTC", "2027-01-05T03:12:00Z"),
            ("2027-01-01 03:00", "2027-01-01T01:00:00Z"),
            ("2027-01-01 03:00:00 UTC", "2027-01-01T03:00:00Z"),
            ("2027-01-01T03:00:00-05:00", "2027-01-01T08:00:00Z"),
        ] {
            let time = read(text, &now()).unwrap().at(now().timestamp());
            assert_eq!(time.to_string(), expected, "{text}");
        }
        for text in ["15", "25:00", "-5m", "yesterday", ""] {
            assert_eq!(read(text, &now()), None, "{text}");
        }
    }

    #[test]
    fn a_period_ends_after_it_begins() {
        let period = |since: &str, until: &str| {
            let (since, until) = (read(since, &now()), read(until, &now()));
            let period = Times { since, until }.at(now().timestamp());
            period.map(|it| (it.since.to_string(), it.until.is_some()))
        };
        assert_eq!(period("", "1h"), Ok(("4500".to_owned(), true)));
        assert_eq!(period("1h", "2030-01-01"), Ok(("3600".to_owned(), false)));
        assert!(period("04:00", "03:00").is_err() && period("2030-01-01", "").is_err());
    }
}
