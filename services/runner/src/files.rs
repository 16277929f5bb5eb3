//! Which files a model request carries.

use std::{collections::HashMap, sync::Arc};

use prost::bytes::Bytes;
use rewake_api::{limits::ATTACHMENT_BYTES, v1};
use rewake_config::Api;
use rewake_session::{AttemptFailure, History, SessionKey};

use crate::{Runner, asking::unreadable, outage::outlast};

/// Anthropic takes 32 MB in a request. Base64 makes this much content 30 MB, which leaves room for text.
const ANTHROPIC_FILE_BYTES: usize = 22_500_000;

impl Runner {
    /// Reads the content of the newest files that the model takes and the request has room for.
    pub(crate) async fn load_files(
        &self,
        key: &SessionKey,
        history: &mut History,
        model: &v1::ModelRef,
    ) -> Result<HashMap<String, Bytes>, AttemptFailure> {
        let accepted = &self.config.model(model)?.accepts;
        let mut room = match self.config.providers[&model.provider].api {
            Api::Anthropic => ANTHROPIC_FILE_BYTES,
            Api::OpenAiChat | Api::OpenAiResponses => ATTACHMENT_BYTES,
        } as i64;
        let mut ids = Vec::new();
        for message in history.messages.iter_mut().rev() {
            let mut left_out = Vec::new();
            for (index, file) in
                message.files().enumerate().filter(|(_, file)| !file.attachment_id.is_empty())
            {
                if file.media().is_none_or(|media| accepted.contains(&media)) && file.size_bytes <= room {
                    room -= file.size_bytes;
                    ids.push(file.attachment_id.clone());
                } else {
                    left_out.push(index);
                }
            }
            left_out.into_iter().for_each(|index| leave_out(message, index));
        }
        if ids.is_empty() {
            return Ok(HashMap::new());
        }
        let ids: Vec<&str> = ids.iter().map(String::as_str).collect();
        outlast(|| self.store.attachments(key, &ids)).await.map_err(unreadable)
    }
}

/// Has a file only named, even if the request carries the same content for another.
fn leave_out(message: &mut Arc<v1::Message>, index: usize) {
    if let Some(file) = Arc::make_mut(message).files_mut().nth(index) {
        file.attachment_id.clear();
    }
}
