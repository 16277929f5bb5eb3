//! Keeps this runner's sessions from hammering a provider that is down.
//!
//! Once it has failed a few sessions in a row, a model gets one request a second, as a probe. The other attempts fail
//! at once, as the last request did, and their sessions wait on their own timers. Any sign of life ends that.

use std::{
    num::NonZero,
    time::{Duration, Instant},
};

use lru::LruCache;
use parking_lot::Mutex;
use rewake_api::v1::{Error, ModelRef};
use rewake_session::SessionKey;

/// One session's failures, however many, may be the fault of its own request.
const SESSIONS_TO_TRIP: usize = 5;
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// Clients choose the names of models.
const MODELS: NonZero<usize> = NonZero::new(1024).unwrap();

/// Has only the models whose last request failed.
pub struct Breakers(Mutex<LruCache<ModelRef, Trouble>>);

struct Trouble {
    sessions: Vec<SessionKey>,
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
        let Some(trouble) = troubles.get_mut(model).filter(|it| it.sessions.len() >= SESSIONS_TO_TRIP) else {
            return Ok(());
        };
        if now < trouble.next_probe {
            return Err(trouble.error.clone());
        }
        trouble.next_probe = now + PROBE_INTERVAL;
        Ok(())
    }

    pub fn was_down(&self, model: &ModelRef, session: &SessionKey, error: &Error, now: Instant) {
        let mut troubles = self.0.lock();
        let new = || Trouble { sessions: Vec::new(), error: error.clone(), next_probe: now + PROBE_INTERVAL };
        let trouble = troubles.get_or_insert_mut(model.clone(), new);
        if trouble.sessions.len() < SESSIONS_TO_TRIP && !trouble.sessions.contains(session) {
            trouble.sessions.push(session.clone());
        }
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
    fn a_model_that_fails_several_sessions_gets_one_request_a_second_until_it_answers() {
        let (breakers, start) = (Breakers::default(), Instant::now());
        let (model, other) = ("p/down".parse().unwrap(), "p/up".parse().unwrap());
        let error = ErrorReason::ModelUnavailable.because("503");
        for session in [0; 20].into_iter().chain(1..SESSIONS_TO_TRIP) {
            assert_eq!(breakers.admit(&model, start), Ok(()));
            breakers.was_down(&model, &SessionKey::new("acme", session.to_string()), &error, start);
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
