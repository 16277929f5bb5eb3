//! What a caller gets from a model.

use rewake_api::v1;

/// More text for one part of the completion.
///
/// Parts open in order, with no gap, and any open part may grow. A part's fragments add up to its text,
/// unless the provider corrects that text at the end.
#[derive(Clone, Copy, Debug)]
pub struct Fragment<'a> {
    /// The part's position in [`Completion::parts`].
    pub index: usize,
    pub kind: v1::DeltaKind,
    /// Empty in a fragment that only opens its part.
    pub text: &'a str,
    /// Empty unless the part is a tool call.
    pub tool_name: &'a str,
}

/// A completion that reached its end.
#[derive(Clone, Debug, PartialEq)]
pub struct Completion {
    /// Tool calls have no id yet: the session assigns it.
    pub parts: Vec<v1::Part>,
    pub finish_reason: v1::FinishReason,
    pub usage: Option<v1::Usage>,
    /// The provider's id for the request, or empty.
    pub request_id: String,
}
