use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

use rewake_api::{
    limits::{COMPLETION_BYTES, COMPLETION_PARTS},
    v1::ErrorReason,
};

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

fn samples() -> [(Api, Vec<u8>); 3] {
    [
        (Api::OpenAiChat, body()),
        (Api::OpenAiResponses, responses::sample().into()),
        (Api::Anthropic, anthropic::sample().into()),
    ]
}

/// Feeds numbered copies of a frame, and gives the progress, or the first fault.
fn repeat(api: Api, first: &str, frame: &str, times: usize) -> Result<usize, Fault> {
    let (model, mut ignore) = (model(), |_: Fragment<'_>| {});
    let mut reader = Reader::new(formats::of(api).decoder(), Assembly::new(&model, &mut ignore));
    reader.feed(first.as_bytes())?;
    for number in 0..times {
        reader.feed(frame.replace("777", &number.to_string()).as_bytes())?;
    }
    Ok(reader.completion.progress())
}

#[test]
fn comments_pings_and_empty_deltas_are_not_progress() {
    let noise = [
        ": alive\n\nevent: ping\ndata: pong\n\n".into(),
        frame(json!({"type": "ping"})),
        frame(json!({"type": "response.in_progress", "response": {}})),
        frame(json!({"type": "response.output_text.delta", "output_index": 0, "delta": ""})),
    ];
    for api in APIS {
        assert_eq!(repeat(api, "", &noise.concat(), 1000), Ok(0));
    }
}

#[test]
fn whatever_a_decoder_keeps_is_bounded() {
    let large = "x".repeat(COMPLETION_BYTES / 8);
    let block = |block| frame(json!({"type": "content_block_start", "index": 777, "content_block": block}));
    let item = |stage: &str, item| {
        frame(json!({"type": format!("response.output_item.{stage}"), "output_index": 777, "item": item}))
    };
    let signature =
        frame(json!({"type": "content_block_delta", "index": 777, "delta": {"signature": large}}));
    for (api, first, endless) in [
        (Api::Anthropic, String::new(), block(json!({"type": "novel"}))),
        (Api::Anthropic, String::new(), block(json!({"type": "redacted_thinking", "data": large}))),
        (
            Api::Anthropic,
            block(json!({"type": "thinking"})).replace("777", "0"),
            signature.replace("777", "0"),
        ),
        (Api::OpenAiResponses, String::new(), item("added", json!({"type": "message"}))),
        (
            Api::OpenAiResponses,
            String::new(),
            item("done", json!({"type": "reasoning", "encrypted_content": large})),
        ),
    ] {
        let times = if endless.len() > large.len() { 9 } else { COMPLETION_PARTS + 1 };
        assert_eq!(repeat(api, &first, &endless, times).unwrap_err().reason, ErrorReason::ModelReplyTooLarge);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_split_gives_the_same_completion(size in 1..80usize) {
        let completion = read_pieces(body().chunks(size)).unwrap();
        prop_assert_eq!(outline(&completion), ["(é)", "🦀\0🦀", "f {}"]);
        prop_assert_eq!(Ok(completion), read_pieces([&body()[..]]));
    }

    #[test]
    fn damage_never_panics_and_splits_do_not_matter(
        damage in vec((any::<Index>(), vec(any::<u8>(), 0..6)), 1..4),
        size in 1..80usize,
        sample in 0..3usize,
    ) {
        let (api, mut body) = samples()[sample].clone();
        for (place, garbage) in damage {
            let place = place.index(body.len());
            body.splice(place..=place, garbage);
        }
        prop_assert_eq!(read_as(api, body.chunks(size)), read_as(api, [&body[..]]));
    }

    #[test]
    fn frames_in_any_order_never_panic(sample in 0..3usize, order in vec(any::<Index>(), 0..24)) {
        let (api, body) = samples()[sample].clone();
        let frames: Vec<_> = str::from_utf8(&body).unwrap().split_inclusive("\n\n").collect();
        let shuffled: String = order.iter().map(|place| *place.get(&frames)).chain(frames.last().copied()).collect();
        prop_assert_eq!(read_as(api, shuffled.as_bytes().chunks(5)), read_as(api, [shuffled.as_bytes()]));
    }

    #[test]
    fn any_bytes_decode_as_text(bytes in vec(prop_oneof![Just(0xED), 0xA0..0xC0u8, any::<u8>()], 0..24)) {
        let text = crate::text::decode(&bytes);
        prop_assert!(text.bytes().filter(u8::is_ascii).eq(bytes.into_iter().filter(u8::is_ascii)));
    }
}
