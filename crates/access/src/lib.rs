//! Who calls, what they may do and how much, and which fields are valid. Nothing here knows the transport.
//!
//! A transport makes a [`Credential`] of what the caller shows, and of that a [`Visitor`]. Only [`Visitor::authorize`] gives the
//! [`Caller`] that a service's methods take.

mod caller;
mod credential;
mod end_user;
mod keys;
mod operations;
mod quotas;
mod shown;
mod tokens;
pub mod validate;

pub use caller::{Caller, Visitor};
pub use credential::Credential;
pub use end_user::{EndUser, Reach, denied};
pub use keys::Keys;
pub use operations::Operation;
pub use quotas::{Account, Counted, HeldBytes, Quotas};
pub use shown::Shown;
pub use tokens::{OWN_ISSUER, invalid_token, unexpired};
