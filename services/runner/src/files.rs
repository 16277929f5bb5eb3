//! Which files a model request carries.

use std::{collections::HashMap, sync::Arc};

use prost::bytes::Bytes;
use rewake_api::v1::{self, StepState};
use rewake_session::AttemptFailure;

use crate::{
    Runner,
    asking::{Asking, own_failure, unreadable},
    outage::outlast,
};

impl Runner {
    /// Reads the content that the request carries, and says whether any of it is an image or a document.
    ///
    /// Once a model has answered only without those, the ones that it refused stay out of its requests.
    pub(crate) async fn load_files(
        &self,
        asking: &mut Asking,
        model: &v1::ModelRef,
    ) -> Result<(HashMap<String, Bytes>, bool), AttemptFailure> {
        let accepted = &self.config.model(model).map_err(own_failure)?.accepts;
        let (mut ids, mut bytes, mut withheld, mut has_media) = (Vec::new(), 0, false, false);
        for message in asking.messages.iter_mut().rev() {
            withheld |= message.as_assistant().is_some_and(|step| {
                let went_through =
                    matches!(step.state(), StepState::Open | StepState::Completed) || !step.parts.is_empty();
                step.files_withheld && went_through && step.model.as_ref() == Some(model)
            });
            let mut left_out = Vec::new();
            for (index, file) in
                message.files().enumerate().filter(|(_, file)| !file.attachment_id.is_empty())
            {
                let wanted = file.media().is_none_or(|media| !withheld && accepted.contains(&media));
                if wanted && bytes + file.size_bytes <= rewake_api::limits::ATTACHMENT_BYTES as i64 {
                    bytes += file.size_bytes;
                    has_media |= file.media().is_some();
                    ids.push(file.attachment_id.clone());
                } else {
                    left_out.push(index);
                }
            }
            left_out.into_iter().for_each(|index| leave_out(message, index));
        }
        if ids.is_empty() {
            return Ok(Default::default());
        }
        let ids: Vec<&str> = ids.iter().map(String::as_str).collect();
        Ok((outlast(|| self.store.attachments(&asking.key, &ids)).await.map_err(unreadable)?, has_media))
    }
}

/// Has a file only named, even if the request carries the same content for another.
fn leave_out(message: &mut Arc<v1::Message>, index: usize) {
    if let Some(file) = Arc::make_mut(message).files_mut().nth(index) {
        file.attachment_id.clear();
    }
}
