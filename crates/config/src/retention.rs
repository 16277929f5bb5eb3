//! How long what is stored is kept.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};

use crate::{
    mistake::{Mistake, Place, Read, ensure},
    values::{DAY_MS, between, text},
};

const EXPECTED: &str = r#"a period such as "12h", "30d" or "6months""#;

struct Keeping;

impl Keeping {
    fn deserialize<'a, D: Deserializer<'a>, T: From<Duration>>(from: D) -> Result<T, D::Error> {
        Self::parse(&text(from, EXPECTED)?, EXPECTED).map(T::from).map_err(Error::custom)
    }

    fn parse(text: &str, expected: &str) -> Read<Duration> {
        // Whoever means months by it would lose everything within minutes.
        let has_bare_m = text.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "m");
        ensure(!has_bare_m, r#""m" could mean minutes or months; write "min" or "months""#)?;
        let period =
            humantime::parse_duration(text).map_err(|_| Mistake::new(format!("expected {expected}")))?;
        between(period, Duration::from_secs(1), Duration::from_millis(36_500 * DAY_MS))?;
        Ok(period)
    }
}

/// What has no period is kept for ever.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// The first rule that matches a session holds.
    sessions: Vec<Rule>,
    #[serde(with = "Keeping")]
    pub notices: Duration,
    #[serde(with = "Keeping")]
    pub usage: Option<Duration>,
    #[serde(with = "Keeping")]
    pub deleted_ids: Option<Duration>,
    /// For those that have fired for the last time.
    #[serde(with = "Keeping")]
    pub schedules: Option<Duration>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    tenant: Option<String>,
    agent: Option<String>,
    #[serde(deserialize_with = "idle")]
    idle: Option<Duration>,
}

impl Default for Retention {
    fn default() -> Self {
        let notices = Duration::from_millis(7 * DAY_MS);
        Self { sessions: Vec::new(), notices, usage: None, deleted_ids: None, schedules: None }
    }
}

impl Rule {
    fn covers(&self, other: &Self) -> bool {
        (self.tenant.is_none() || self.tenant == other.tenant)
            && (self.agent.is_none() || self.agent == other.agent)
    }

    /// One that can match nothing would let another delete what it was meant to keep.
    fn check(&self, earlier: &[Self]) -> Read<()> {
        let is_exact = |name: &Option<String>, marks: &[char]| {
            name.as_ref().is_none_or(|it| !it.is_empty() && it.trim() == it && !it.contains(marks))
        };
        ensure(is_exact(&self.tenant, &['*']), "expected one tenant's exact name").at("tenant")?;
        ensure(is_exact(&self.agent, &['*', '@']), "expected one agent's exact name, with no revision")
            .at("agent")?;
        let is_reached = !earlier.iter().any(|rule| rule.covers(self));
        ensure(is_reached, "an earlier rule matches all that this one does; put the narrower one first")
    }
}

impl Retention {
    pub(crate) fn checked(self) -> Read<Self> {
        for (index, rule) in self.sessions.iter().enumerate() {
            rule.check(&self.sessions[..index]).at_item(index).at("sessions")?;
        }
        Ok(self)
    }

    /// How long such a session may be idle.
    pub fn idle_limit(&self, tenant: &str, agent: &str) -> Option<Duration> {
        let agent = rewake_api::unpinned(agent).0;
        self.rules_for(tenant).find(|rule| rule.agent.as_deref().is_none_or(|named| named == agent))?.idle
    }

    /// None of the tenant's sessions is removed any sooner.
    pub fn least_idle_limit(&self, tenant: &str) -> Option<Duration> {
        let last =
            self.rules_for(tenant).position(|rule| rule.agent.is_none()).unwrap_or(self.sessions.len());
        self.rules_for(tenant).take(last + 1).filter_map(|rule| rule.idle).min()
    }

    pub fn removes_sessions(&self) -> bool {
        self.sessions.iter().any(|rule| rule.idle.is_some())
    }

    pub fn sweep_interval(&self) -> Duration {
        let periods =
            self.sessions.iter().map(|rule| rule.idle).chain([self.usage, self.deleted_ids, self.schedules]);
        let shortest = periods.flatten().fold(self.notices, Duration::min);
        (shortest / 10).clamp(Duration::from_secs(1), Duration::from_secs(600))
    }

    fn rules_for(&self, tenant: &str) -> impl Iterator<Item = &Rule> {
        self.sessions.iter().filter(move |rule| rule.tenant.as_deref().is_none_or(|named| named == tenant))
    }
}

fn idle<'a, D: Deserializer<'a>>(from: D) -> Result<Option<Duration>, D::Error> {
    let expected = format!("{EXPECTED}, or \"never\"");
    let text = text(from, &expected)?;
    (text != "never").then(|| Keeping::parse(&text, &expected)).transpose().map_err(Error::custom)
}
