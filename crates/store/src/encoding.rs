//! The stored form of a commit's events.
//!
//! They are length-delimited `rewake.v1.Event` messages. A small commit is mostly ids and times that repeat, and
//! Postgres compresses only large values. So it is stored as a zero byte, which no event begins with, and then an
//! LZ4 block of those messages.

use prost::Message;
use rewake_api::v1::Event;
use rewake_session::Format;

use crate::{Error, Result};

const COMPRESSED: u8 = 0;
/// The most that a compressed commit holds. Readers of every release rely on it, so it can never change.
const SMALL_BYTES: usize = 2048;

pub(crate) fn encode(events: &[Event]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(SMALL_BYTES);
    for event in events {
        event.encode_length_delimited(&mut plain).expect("a vector grows as needed");
    }
    if plain.len() > SMALL_BYTES {
        return plain;
    }
    let compressed = [&[COMPRESSED], lz4_flex::block::compress(&plain).as_slice()].concat();
    if compressed.len() < plain.len() { compressed } else { plain }
}

pub(crate) fn decode(stored: &[u8], events: &mut Vec<Event>) -> Result<()> {
    let expanded;
    let mut plain = match stored {
        [COMPRESSED, block @ ..] => {
            expanded = lz4_flex::block::decompress(block, SMALL_BYTES)
                .map_err(|error| Error::Damaged(error.to_string()))?;
            expanded.as_slice()
        }
        plain => plain,
    };
    while !plain.is_empty() {
        let event = Event::decode_length_delimited(&mut plain)?;
        Error::unless_readable(Format::of(&event))?;
        events.push(event);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rewake_api::v1::{AgentSwitched, event::Kind};

    use super::*;

    fn switched(seq: i64, agent: String) -> Event {
        Event { seq, kind: Some(Kind::AgentSwitched(AgentSwitched { agent })), ..Default::default() }
    }

    fn decoded(stored: &[u8]) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        decode(stored, &mut events).map(|()| events)
    }

    #[test]
    fn commits_of_every_size_read_back() {
        for length in 0..SMALL_BYTES {
            let events = [switched(1, "a".repeat(length)), switched(2, "b".repeat(length / 2))];
            assert_eq!(decoded(&encode(&events)).unwrap(), events);
        }
    }

    #[test]
    fn both_stored_forms_stay_readable() {
        let plain = b"\x07\x08\x01\x5a\x03\x0a\x01a";
        let compressed = b"\x00\x80\x07\x08\x01\x5a\x03\x0a\x01a";
        assert_eq!(decoded(plain).unwrap(), [switched(1, "a".into())]);
        assert_eq!(decoded(compressed).unwrap(), [switched(1, "a".into())]);
    }

    #[test]
    fn a_block_that_expands_too_far_is_damaged() {
        let oversized = [&[COMPRESSED], lz4_flex::block::compress(&[0; SMALL_BYTES + 1]).as_slice()].concat();
        assert!(matches!(decoded(&oversized), Err(Error::Damaged(_))));
    }
}
