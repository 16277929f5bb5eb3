//! A shell and file tools that are confined to one folder. It knows nothing of Rewake's API.

mod call;
mod capture;
mod edit;
mod error;
mod folder;
mod read;
mod sandbox;
mod search;
mod shell;
mod walk;
mod workspace;

pub use call::{Call, TOOLS, Tool};
pub use error::{SetupError, ToolError};
pub use sandbox::Access;
pub use workspace::{Change, Settings, Workspace};

/// What one call gives the model, apart from a line that says what was left out.
const RESULT_BYTES: usize = 32 * 1024;
/// A file that is held in memory: one that is edited, compared or searched.
const FILE_BYTES: usize = 8 * 1024 * 1024;
