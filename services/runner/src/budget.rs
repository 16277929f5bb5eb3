//! Counts a runner's memory, and its room for sessions that may have killed another runner.

use rewake_session::{Demand, Lane, SUSPECT_ROOM};
use rewake_store::Room;

pub struct Budget {
    bytes: u64,
    /// By lane.
    held: [Demand; 3],
}

impl Budget {
    pub fn new(bytes: u64) -> Self {
        Self { bytes, held: Default::default() }
    }

    pub fn held_bytes(&self) -> u64 {
        self.held.iter().map(|held| held.bytes).sum()
    }

    /// A quarter of the memory is for light sessions whatever the others take.
    pub fn room(&self, lane: Lane) -> Room {
        let light = self.held[Lane::Light as usize].bytes;
        let (others, most_for_others) = (self.held_bytes() - light, self.bytes / 4 * 3);
        let bytes = match lane {
            Lane::Light => self.bytes.saturating_sub(light + others.min(most_for_others)),
            Lane::Heavy | Lane::Suspect => {
                most_for_others.min(self.bytes.saturating_sub(light)).saturating_sub(others)
            }
        };
        let held = self.held[lane as usize];
        let suspicion = SUSPECT_ROOM.saturating_sub(held.suspicion);
        Room { free: Demand { bytes, suspicion }, is_empty: held == Demand::default() }
    }

    /// Puts `wanted` in the place of `held` if there is room for it, or it asks for no more.
    pub fn exchange(&mut self, held: &mut Demand, wanted: Demand) -> bool {
        self.release(*held);
        let Room { free, is_empty } = self.room(wanted.lane());
        let fits =
            is_empty || (wanted.bytes <= free.bytes.max(held.bytes) && wanted.suspicion <= free.suspicion);
        if fits {
            *held = wanted;
        }
        let lane = &mut self.held[held.lane() as usize];
        lane.bytes += held.bytes;
        lane.suspicion += held.suspicion;
        fits
    }

    pub fn release(&mut self, held: Demand) {
        let lane = &mut self.held[held.lane() as usize];
        lane.bytes -= held.bytes;
        lane.suspicion -= held.suspicion;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mib(count: u64) -> Demand {
        Demand { bytes: count << 20, suspicion: 0 }
    }

    /// Takes as many as fit.
    fn fill(budget: &mut Budget, each: Demand) -> usize {
        (0..1000).take_while(|_| budget.exchange(&mut Demand::default(), each)).count()
    }

    #[test]
    fn heavy_sessions_leave_a_quarter_to_light_ones() {
        let mut budget = Budget::new(mib(40).bytes);
        assert_eq!((fill(&mut budget, mib(10)), fill(&mut budget, mib(1))), (3, 10));
    }

    #[test]
    fn a_session_larger_than_the_budget_runs_beside_light_ones_only() {
        let mut budget = Budget::new(mib(40).bytes);
        assert_eq!([mib(100), mib(2), mib(1)].map(|each| fill(&mut budget, each)), [1, 0, 10]);
    }

    #[test]
    fn light_sessions_cannot_shut_heavy_ones_out() {
        let mut budget = Budget::new(mib(40).bytes);
        assert_eq!((fill(&mut budget, mib(1)), fill(&mut budget, mib(10))), (40, 1));
    }

    #[test]
    fn a_session_that_cannot_grow_keeps_what_it_had() {
        let (mut budget, mut held) = (Budget::new(mib(40).bytes), Demand::default());
        assert!(budget.exchange(&mut held, mib(10)));
        fill(&mut budget, mib(10));
        assert!(!budget.exchange(&mut held, mib(11)));
        assert_eq!((held, budget.held_bytes()), (mib(10), mib(30).bytes));
    }

    #[test]
    fn the_likeliest_suspect_runs_beside_no_other() {
        let suspect = |suspicion| Demand { suspicion, ..mib(1) };
        let mut budget = Budget::new(mib(400).bytes);
        assert_eq!([suspect(SUSPECT_ROOM), suspect(1)].map(|each| fill(&mut budget, each)), [1, 0]);
        let mut budget = Budget::new(mib(400).bytes);
        assert_eq!([suspect(64), suspect(SUSPECT_ROOM)].map(|each| fill(&mut budget, each)), [8, 0]);
    }
}
