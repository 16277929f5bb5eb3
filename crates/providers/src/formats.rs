//! The wire format of each API.

use rewake_config::Api;

use crate::{anthropic::Anthropic, chat::Chat, format::Format, responses::Responses};

pub(crate) fn of(api: Api) -> &'static dyn Format {
    match api {
        Api::OpenAiChat => &Chat,
        Api::OpenAiResponses => &Responses,
        Api::Anthropic => &Anthropic,
    }
}
