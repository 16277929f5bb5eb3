//! What the provider wants back with a part.

use serde::{Deserialize, Serialize};

/// Kept with a reasoning part, in `Part.provider_data`.
#[derive(Serialize, Deserialize)]
pub(super) struct ThinkingData {
    /// The signature of the part's text, or the content of a redacted block.
    pub signature: String,
    pub redacted: bool,
}
