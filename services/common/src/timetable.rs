//! When a schedule fires.

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Year},
};
use jiff::tz::TimeZone;
use prost_types::Timestamp;
use rewake_access::validate::{self, invalid};
use rewake_api::v1::{Error, Schedule, schedule::When};

const CRON_BYTES: usize = 512;

pub enum Timetable {
    Once(Timestamp),
    Repeating(Box<Cron>, TimeZone),
}

impl Timetable {
    pub fn of(schedule: &Schedule) -> Result<Self, Error> {
        validate::optional_id("schedule.time_zone", &schedule.time_zone)?;
        match (&schedule.when, schedule.time_zone.as_str()) {
            (None, _) => Err(invalid("schedule needs cron or time")),
            (Some(When::Time(time)), "") if instant(*time).is_some_and(|time| time.as_second() >= 0) => {
                Ok(Self::Once(*time))
            }
            (Some(When::Time(_)), "") => Err(invalid("schedule.time is not a valid time")),
            (Some(When::Time(_)), _) => Err(invalid("schedule.time_zone is only for cron")),
            (Some(When::Cron(text)), zone) => {
                validate::at_most("schedule.cron", text.len(), CRON_BYTES, "bytes")?;
                let parser =
                    CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard);
                let cron = parser.build().parse(text).map_err(|error| {
                    invalid(format!(
                        "schedule.cron is {text:?}, which is not valid: {error} \
                         (An expression has five fields, or six with seconds first.)"
                    ))
                })?;
                let zone = TimeZone::get(if zone.is_empty() { "UTC" } else { zone }).map_err(|_| {
                    invalid(format!(
                        "schedule.time_zone is {zone:?}, which is no IANA zone such as \"Europe/Berlin\""
                    ))
                })?;
                Ok(Self::Repeating(Box::new(cron), zone))
            }
        }
    }

    /// The first instant that comes after `time`.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let Self::Repeating(cron, zone) = self else { return None };
        let start = instant(Timestamp { nanos: 0, ..time })?.to_zoned_datetime(zone.clone());
        Some(Timestamp {
            seconds: cron.find_next_occurrence(&start, false).ok()?.timestamp().as_second(),
            nanos: 0,
        })
    }

    /// The instant that it fires at first, if it is put at `now`.
    pub fn first(&self, now: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Once(time) => Some(*time),
            Self::Repeating(..) => self.after(now),
        }
    }
}

fn instant(time: Timestamp) -> Option<jiff::Timestamp> {
    jiff::Timestamp::new(time.seconds, time.nanos).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn berlin(cron: &str, from: &str) -> Vec<String> {
        let schedule = Schedule {
            when: Some(When::Cron(cron.into())),
            time_zone: "Europe/Berlin".into(),
            ..Default::default()
        };
        let timetable = Timetable::of(&schedule).unwrap();
        let times =
            std::iter::successors(timetable.after(from.parse().unwrap()), |time| timetable.after(*time));
        times.take(2).map(|time| time.to_string()).collect()
    }

    #[test]
    fn a_daily_time_that_a_clock_change_repeats_fires_once() {
        assert_eq!(
            berlin("30 2 * * *", "2030-10-26T12:00:00Z"),
            ["2030-10-27T00:30:00Z", "2030-10-28T01:30:00Z"]
        );
        // As after a firing that came late, during the repeated hour.
        assert_eq!(berlin("30 2 * * *", "2030-10-27T01:10:00.5Z")[0], "2030-10-28T01:30:00Z");
        assert_eq!(
            berlin("30 2,14 * * *", "2030-10-26T23:00:00Z"),
            ["2030-10-27T00:30:00Z", "2030-10-27T13:30:00Z"]
        );
    }

    #[test]
    fn a_daily_time_that_a_clock_change_skips_fires_after_the_gap() {
        assert_eq!(
            berlin("30 2 * * *", "2030-03-30T12:00:00Z"),
            ["2030-03-31T01:00:00Z", "2030-04-01T00:30:00Z"]
        );
    }

    #[test]
    fn an_interval_keeps_its_pace_through_a_repeated_hour() {
        assert_eq!(
            berlin("30 * * * *", "2030-10-27T00:00:00Z"),
            ["2030-10-27T00:30:00Z", "2030-10-27T01:30:00Z"]
        );
    }
}
