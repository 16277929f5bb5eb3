//! How much of the console's memory a form may take.

use std::time::Duration;

use axum::http::StatusCode;
use rewake_api::{Scope, limits};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use super::{Problem, Result, Visit};

/// Above the longest field of any form but a prompt's, which is an agent's definition.
const USUAL_BYTES: usize = 1024 * 1024;
const UPLOAD_BYTES: usize = limits::ATTACHMENT_BYTES + limits::PROMPT_BYTES + USUAL_BYTES;
const UPLOAD_WAIT: Duration = Duration::from_secs(5);

static UPLOADS: Semaphore = Semaphore::const_new(4);

#[derive(Clone, Copy)]
pub enum Carries {
    Fields,
    Prompt,
}

/// It is held until the action is over.
pub struct Room {
    pub bytes: usize,
    _upload: Option<SemaphorePermit<'static>>,
}

impl Carries {
    /// `length` is the body's, if it is known.
    pub async fn make_room(self, visit: &Visit, length: Option<u64>) -> Result<Room> {
        // A prompt that is small does not wait behind uploads.
        if matches!(self, Self::Fields) || length.is_some_and(|bytes| bytes <= USUAL_BYTES as u64) {
            return Ok(Room { bytes: USUAL_BYTES, _upload: None });
        }
        visit.require(&[Scope::Prompt])?;
        let Ok(Ok(upload)) = timeout(UPLOAD_WAIT, UPLOADS.acquire()).await else {
            let why = "The console is busy with other uploads. Send this again in a moment.";
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, why));
        };
        Ok(Room { bytes: UPLOAD_BYTES, _upload: Some(upload) })
    }
}
