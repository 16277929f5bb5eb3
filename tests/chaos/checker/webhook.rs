//! What the webhook's endpoint was sent against the feed.

use std::{collections::HashSet, sync::LazyLock};

use prost::Name;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use rewake_api::{DESCRIPTORS, v1::Notice};
use serde_json::Value;

use super::{Evidence, Findings, Rule};
use crate::chaos::journal::Post;

static SCHEMA: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    DescriptorPool::decode(DESCRIPTORS).unwrap().get_message_by_name(&Notice::full_name()).unwrap()
});

pub(super) fn check(evidence: &Evidence, findings: &mut Findings) {
    for notice in &evidence.notices {
        let posts = evidence.posts.get(&notice.cursor).map_or(&[][..], Vec::as_slice);
        if let Err(problem) = compare(notice, posts) {
            findings.object(Rule::NoticeDelivered, format!("{notice:?} {problem}"));
        }
    }
    let cursors: HashSet<_> = evidence.notices.iter().map(|notice| &notice.cursor).collect();
    for id in evidence.posts.keys().filter(|id| !cursors.contains(id)) {
        findings.object(Rule::NoticeDelivered, format!("{id:?} was sent, and is the id of no notice"));
    }
}

fn compare(notice: &Notice, posts: &[Post]) -> Result<(), String> {
    let accepted = posts.iter().find(|post| post.is_accepted);
    let accepted = accepted.ok_or_else(|| format!("was never accepted, in {} tries", posts.len()))?;
    if posts.iter().any(|post| post.body != accepted.body) {
        return Err("was sent with different bodies".into());
    }
    if posts.iter().any(|post| !post.is_signed) {
        return Err("was sent with a wrong signature".into());
    }
    let body: Value = serde_json::from_slice(&accepted.body).unwrap_or_default();
    let data = DynamicMessage::deserialize(SCHEMA.clone(), &body["data"]).ok();
    let data = data.and_then(|data| data.transcode_to::<Notice>().ok());
    let kind =
        notice.kind().as_str_name().trim_start_matches("NOTICE_KIND_").to_lowercase().replace('_', ".");
    if data.as_ref() != Some(notice) || body["type"] != kind {
        return Err(format!("was sent as {body}"));
    }
    Ok(())
}
