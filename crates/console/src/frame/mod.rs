//! What all views share: who is visiting, the guards, the layout, live updates, and small pieces of markup.

mod arguments;
mod form;
mod guards;
mod layout;
mod live;
mod problem;
mod room;
mod routes;
mod sign_in;
pub mod text;
mod visit;
pub mod widgets;

pub use form::{Done, Form};
pub use layout::{Page, Section};
pub use live::Live;
pub use problem::{Problem, Result};
pub use routes::{Routes, router};
pub use visit::{Visit, segment};
