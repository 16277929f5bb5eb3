//! A stretch of whole hours or days in UTC, of which the last is the present one.

use prost_types::Timestamp;
use rewake_api::v1::{self, UsageGrouping};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

#[derive(Clone, Copy)]
pub struct Span {
    start_second: i64,
    step_seconds: i64,
    steps: i64,
}

impl Span {
    pub fn hours(count: i64) -> Self {
        Self::up_to_now(HOUR, count)
    }

    pub fn days(count: i64) -> Self {
        Self::up_to_now(DAY, count)
    }

    fn up_to_now(step_seconds: i64, steps: i64) -> Self {
        let present = jiff::Timestamp::now().as_second() / step_seconds;
        Self { start_second: (present + 1 - steps) * step_seconds, step_seconds, steps }
    }

    pub fn is_by_day(self) -> bool {
        self.step_seconds == DAY
    }

    pub fn start(self) -> Timestamp {
        Timestamp { seconds: self.start_second, nanos: 0 }
    }

    /// Where each hour or day starts.
    pub fn seconds(self) -> impl Iterator<Item = i64> {
        (0..self.steps).map(move |step| self.start_second + step * self.step_seconds)
    }

    pub fn labels(self) -> Vec<String> {
        self.written(if self.is_by_day() { "%-d %b" } else { "%H:%M" })
    }

    /// Asks for a sum for each hour or day.
    pub fn usage_request(self) -> v1::SumUsageRequest {
        let grouping = if self.is_by_day() { UsageGrouping::Day } else { UsageGrouping::Hour };
        v1::SumUsageRequest {
            start_time: Some(self.start()),
            group_by: grouping.into(),
            ..Default::default()
        }
    }

    /// The keys of the groups that this request gets.
    pub fn usage_keys(self) -> Vec<String> {
        self.written(if self.is_by_day() { "%Y-%m-%d" } else { "%Y-%m-%dT%H" })
    }

    fn written(self, format: &str) -> Vec<String> {
        let times = self.seconds().map(|second| jiff::Timestamp::from_second(second).unwrap_or_default());
        times.map(|time| time.strftime(format).to_string()).collect()
    }
}
