//! The copy of a session's state that its row holds.
//!
//! Every commit rewrites it, so it is small: postcard, which names no field. A mark in front tells a copy of
//! another shape, and the reader then folds the log instead. So this is not a stored format.

use rewake_session::{Seq, State};

/// A digest of the shape of [`State`]. The test below gives the new value when that changes.
const SHAPE: [u8; 4] = [103, 236, 121, 203];
const USUAL_BYTES: usize = 512;

pub(crate) fn encode(state: &State) -> Vec<u8> {
    let mut cached = Vec::with_capacity(USUAL_BYTES);
    cached.extend(SHAPE);
    // Only a time before 1970 cannot be written, and an empty copy just sends its reader to the log.
    postcard::to_extend(state, cached).unwrap_or_default()
}

/// `None` unless this is a whole copy, of this release's shape, of the state at `seq` or before.
pub(crate) fn decode(cached: &[u8], seq: Seq) -> Option<State> {
    let (state, rest) = postcard::take_from_bytes::<State>(cached.strip_prefix(&SHAPE)?).ok()?;
    (rest.is_empty() && state.seq <= seq).then_some(state)
}

#[cfg(test)]
mod tests {
    use rewake_api::v1::{CompactionCause, Delivery, Outcome, RequestKind, Source};
    use rewake_session::{Arming, CallState, Phase};
    use serde_reflection::{Tracer, TracerConfig};
    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn the_mark_is_the_digest_of_the_shape() {
        let mut tracer = Tracer::new(TracerConfig::default());
        // The registry names any enum that is missing here.
        tracer.trace_simple_type::<Arming>().unwrap();
        tracer.trace_simple_type::<CallState>().unwrap();
        tracer.trace_simple_type::<CompactionCause>().unwrap();
        tracer.trace_simple_type::<Delivery>().unwrap();
        tracer.trace_simple_type::<rewake_session::Destination>().unwrap();
        tracer.trace_simple_type::<rewake_api::Omission>().unwrap();
        tracer.trace_simple_type::<rewake_session::OutageStage>().unwrap();
        tracer.trace_simple_type::<Outcome>().unwrap();
        tracer.trace_simple_type::<Phase>().unwrap();
        tracer.trace_simple_type::<RequestKind>().unwrap();
        tracer.trace_simple_type::<Source>().unwrap();
        tracer.trace_simple_type::<State>().unwrap();

        let shape = serde_json::to_vec(&tracer.registry().unwrap()).unwrap();

        assert_eq!(Sha256::digest(shape)[..4], SHAPE);
    }

    #[test]
    fn only_a_whole_copy_of_this_shape_that_is_not_ahead_of_the_log_is_read() {
        let state = State { seq: Seq(3), agent: "a".into(), ..State::default() };
        let cached = encode(&state);

        assert_eq!(decode(&cached, Seq(3)), Some(state));
        assert_eq!(decode(&cached, Seq(2)), None);
        assert_eq!(decode(&[&cached[..], &[0]].concat(), Seq(3)), None);
        assert_eq!(decode(&[&[!SHAPE[0]], &cached[1..]].concat(), Seq(3)), None);
        assert!((0..cached.len()).all(|length| decode(&cached[..length], Seq(3)).is_none()));
    }
}
