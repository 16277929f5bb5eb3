//! Keeps the start and the end of a command's output, however much there is.

use std::collections::VecDeque;

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::RESULT_BYTES;

const HALF_BYTES: usize = RESULT_BYTES / 2;

#[derive(Default)]
pub struct Capture {
    start: Vec<u8>,
    end: VecDeque<u8>,
    dropped_bytes: usize,
}

impl Capture {
    /// Returns at the end of the pipe. Loses nothing if it is cancelled.
    pub async fn read(&mut self, pipe: &mut (impl AsyncRead + Unpin)) {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
            let (start, end) = buffer[..length].split_at(length.min(HALF_BYTES - self.start.len()));
            self.start.extend(start);
            self.end.extend(end);
            let excess = self.end.len().saturating_sub(HALF_BYTES);
            self.end.drain(..excess);
            self.dropped_bytes += excess;
        }
    }

    pub fn into_text(mut self) -> String {
        if self.dropped_bytes > 0 {
            self.start.extend(format!("\n[truncated: {} bytes are left out]\n", self.dropped_bytes).bytes());
        }
        self.start.extend(self.end);
        String::from_utf8_lossy(&self.start).into_owned()
    }
}
