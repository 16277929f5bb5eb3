//! Keeps this runner's sessions from hammering a provider that is down.
//!
//! After a few failures in a row a model gets one request a second, as a probe. The other attempts fail at once, as
//! the last request did, and their sessions wait on their own timers. Any sign of life ends that.

use std::{
    num::NonZero,
    time::{Duration, Instant},
};

use lru::LruCache;
use parking_lot::Mutex;
use rewake_api::v1::{Error, ModelRef};

const FAILURES_TO_TRIP: u32 = 5;
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// Clients choose the names of models.
const MODELS: NonZero<usize> = NonZero::new(1024).unwrap();

/// Has only the models whose last request failed.
pub struct Breakers(Mutex<LruCache<ModelRef, Trouble>>);

struct Trouble {
    failures: u32,
    error: Error,
    next_probe: Instant,
}

impl Default for Breakers {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MODELS)))
    }
}

impl Breakers {
    /// Gives the error that a request would meet, unless one may be sent.
    pub fn admit(&self, model: &ModelRef, now: Instant) -> Result<(), Error> {
        let mut troubles = self.0.lock();
        let Some(trouble) = troubles.get_mut(model).filter(|it| it.failures >= FAILURES_TO_TRIP) else {
            return Ok(());
        };
        if now < trouble.next_probe {
            return Err(trouble.error.clone());
        }
        trouble.next_probe = now + PROBE_INTERVAL;
        Ok(())
    }

    pub fn was_down(&self, model: &ModelRef, error: &Error, now: Instant) {
        let mut troubles = self.0.lock();
        let new = || Trouble { failures: 0, error: error.clone(), next_probe: now + PROBE_INTERVAL };
        let trouble = troubles.get_or_insert_mut(model.clone(), new);
        trouble.failures = trouble.failures.saturating_add(1);
        trouble.error.clone_from(error);
    }

    pub fn answered(&self, model: &ModelRef) {
        self.0.lock().pop(model);
    }
}

#[cfg(test)]
mod tests {
    use rewake_api::v1::ErrorReason;

    use super::*;

    #[test]
    fn a_model_that_keeps_failing_gets_one_request_a_second_until_it_answers() {
        let (breakers, start) = (Breakers::default(), Instant::now());
        let (model, other) = ("p/down".parse().unwrap(), "p/up".parse().unwrap());
        let error = ErrorReason::ModelUnavailable.because("503");
        for _ in 0..FAILURES_TO_TRIP {
            assert_eq!(breakers.admit(&model, start), Ok(()));
            breakers.was_down(&model, &error, start);
        }

        let later = start + PROBE_INTERVAL;
        assert_eq!(
            [start, later, later].map(|now| breakers.admit(&model, now).is_ok()),
            [false, true, false]
        );
        assert_eq!((breakers.admit(&model, later), breakers.admit(&other, later)), (Err(error), Ok(())));
        breakers.answered(&model);
        assert_eq!(breakers.admit(&model, later), Ok(()));
    }
}
