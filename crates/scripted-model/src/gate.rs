//! A point at which an answer waits.

use tokio::sync::watch;

/// Holds every answer that reaches it until it is opened, and stays open from then on.
///
/// Clones are the same gate.
#[derive(Clone, Debug, Default)]
pub struct Gate(watch::Sender<State>);

#[derive(Debug, Default)]
struct State {
    open: bool,
    arrivals: usize,
}

impl Gate {
    /// A closed gate.
    pub fn new() -> Self {
        Self::default()
    }

    pub fn open(&self) {
        self.0.send_modify(|state| state.open = true);
    }

    /// Returns once an answer has come to the gate.
    pub async fn reached(&self) {
        self.reached_by(1).await;
    }

    /// Returns once `count` answers have come to the gate.
    pub async fn reached_by(&self, count: usize) {
        self.until(|state| state.arrivals >= count).await;
    }

    pub(crate) async fn pass(&self) {
        self.0.send_modify(|state| state.arrivals += 1);
        self.until(|state| state.open).await;
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        // The only error is a dropped sender, and `self` is one.
        let _ = self.0.subscribe().wait_for(condition).await;
    }
}
