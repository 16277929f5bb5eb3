//! Who calls, what they may do and how much, and which fields are valid. Nothing here knows the transport.
//!
//! A transport looks the key up in [`Keys`] and makes a [`Visitor`]. Only [`Visitor::authorize`] gives the
//! [`Caller`] that a service's methods take.

mod caller;
mod keys;
mod operations;
mod quotas;
pub mod validate;

pub use caller::{Caller, Visitor};
pub use keys::{Credential, Keys};
pub use operations::Operation;
pub use quotas::{HeldBytes, Quotas};
