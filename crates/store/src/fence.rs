//! The right to write to a running session.

/// Proof of a lease. No two leases ever have the same fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fence(pub(crate) i64);

/// Who commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    /// A writer that holds no lease: a user or an operator.
    Unleased,
    /// A runner that is about to take the lease. It outlasts an outage, since its claim may have begun a step.
    Claimant,
    /// The owner of the session's lease. It outlasts an outage, since only it knows what it has done.
    Holder(Fence),
}
