use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

use super::*;

fn body() -> Vec<u8> {
    let frames = [
        ": alive\r\n\r\n".into(),
        delta(json!({"reasoning": "é", "reasoning_details": [{"index": 0, "text": "é"}]})),
        say("🦀\0HIGH").replace("HIGH", r"\ud83e"),
        say("LOW").replace("LOW", r"\udd80").replace('\n', "\r\n"),
        delta(json!({"tool_calls": [{"index": 1, "id": "x", "function": {"name": "f", "arguments": "{"}}]})),
        delta(json!({"tool_calls": [{"index": 1, "function": {"arguments": "}"}}]})),
        frame(json!({"id": "r", "usage": {"prompt_tokens": 3}})),
        DONE.into(),
    ];
    frames.concat().into_bytes()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_split_gives_the_same_reply(size in 1..80usize) {
        let reply = read_pieces(body().chunks(size)).unwrap();
        prop_assert_eq!(outline(&reply), ["(é)", "🦀\0🦀", "f {}"]);
        prop_assert_eq!(Ok(reply), read_pieces([&body()[..]]));
    }

    #[test]
    fn damage_never_panics_and_splits_do_not_matter(
        damage in vec((any::<Index>(), vec(any::<u8>(), 0..6)), 1..4),
        size in 1..80usize,
    ) {
        let mut body = body();
        for (place, garbage) in damage {
            let place = place.index(body.len());
            body.splice(place..=place, garbage);
        }
        prop_assert_eq!(read_pieces(body.chunks(size)), read_pieces([&body[..]]));
    }

    #[test]
    fn any_bytes_decode_as_text(bytes in vec(prop_oneof![Just(0xED), 0xA0..0xC0u8, any::<u8>()], 0..24)) {
        let text = crate::text::decode(&bytes);
        prop_assert!(text.bytes().filter(u8::is_ascii).eq(bytes.into_iter().filter(u8::is_ascii)));
    }
}
