//! What the provider wants back with a part.

use serde::{Deserialize, Serialize};

/// What is kept of an output item, in `Part.provider_data`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ItemData {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub summary: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encrypted_content: Option<String>,
}
