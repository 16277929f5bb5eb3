//! The ids by which events name an output item.

use rewake_api::limits::ID_BYTES;

use super::event::{Event, Item};
use crate::text::Text;

#[derive(Default)]
pub(super) struct Ids {
    pub item: Vec<u8>,
    pub call: Vec<u8>,
}

impl Ids {
    pub fn of(item: &Item<'_>) -> Self {
        Self { item: Self::short(&item.id), call: Self::short(&item.call_id) }
    }

    pub fn named_by(event: &Event<'_>) -> Self {
        Self { item: Self::short(&event.item_id), ..Self::default() }
    }

    fn short(id: &Option<Text<'_>>) -> Vec<u8> {
        id.as_deref().filter(|id| id.len() <= ID_BYTES).unwrap_or_default().to_vec()
    }

    pub fn meet(&self, other: &Self) -> bool {
        let shared = |id: &Vec<u8>| !id.is_empty() && (*id == other.item || *id == other.call);
        (shared(&self.item) || shared(&self.call)) && !self.name_other_calls(other)
    }

    pub fn name_other_calls(&self, other: &Self) -> bool {
        !self.call.is_empty() && !other.call.is_empty() && self.call != other.call
    }
}
