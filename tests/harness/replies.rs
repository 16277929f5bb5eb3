//! Each kind of reply to a request.

use rewake_api::v1::{Approve, Decline, Reply, reply::Kind};

pub fn approve() -> Reply {
    Reply { kind: Some(Kind::Approve(Approve { always: false })) }
}

pub fn approve_always() -> Reply {
    Reply { kind: Some(Kind::Approve(Approve { always: true })) }
}

pub fn decline(feedback: &str) -> Reply {
    Reply { kind: Some(Kind::Decline(Decline { feedback: feedback.into() })) }
}

pub fn answer(text: &str) -> Reply {
    Reply { kind: Some(Kind::Answer(text.into())) }
}

pub fn output(text: &str) -> Reply {
    Reply { kind: Some(Kind::Output(text.into())) }
}

pub fn failure(text: &str) -> Reply {
    Reply { kind: Some(Kind::Error(text.into())) }
}
