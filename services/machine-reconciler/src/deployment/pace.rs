//! The arithmetic of a rollout: which set to resize next, and to what.

/// One MachineSet. Its Machines are counted directly, as its status lags.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub wanted: usize,
    /// With those that are being deleted.
    pub existing: usize,
    pub live: usize,
    pub available: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Pace {
    Rolling {
        surge: usize,
        unavailable: usize,
    },
    OnDelete,
    /// Follows `replicas`, and keeps the Machines that the rollout had added.
    Paused {
        surge: usize,
    },
}

impl Size {
    fn footprint(&self) -> usize {
        self.wanted.max(self.existing)
    }

    /// A set that is too large deletes its unavailable Machines first.
    fn lasting(&self) -> usize {
        self.available.min(self.wanted)
    }
}

/// `sets` has the old ones first, oldest first, and the current one last.
pub fn resize(pace: Pace, desired: usize, sets: &[Size]) -> Option<(usize, usize)> {
    let (new, old) = sets.split_last()?;
    let sum = |count: fn(&Size) -> usize| sets.iter().map(count).sum::<usize>();
    let surge = match pace {
        Pace::Rolling { surge, .. } => surge,
        Pace::OnDelete | Pace::Paused { .. } => 0,
    };
    let is_alone = old.iter().all(|set| set.footprint() == 0);
    let room =
        if is_alone { desired } else { (desired + surge).saturating_sub(sum(Size::footprint)) };
    let target = desired.min(new.wanted + room);
    if target != new.wanted {
        return Some((old.len(), target));
    }
    // The first old set that has something to give, gives up to `allowed`.
    let shrink = |allowed: usize, gives: fn(&Size) -> usize| {
        let (index, set) =
            old.iter().enumerate().find(|(_, set)| gives(set) > 0).filter(|_| allowed > 0)?;
        Some((index, set.wanted - gives(set).min(allowed)))
    };
    match pace {
        Pace::OnDelete => shrink(usize::MAX, |set| set.wanted.saturating_sub(set.live))
            .or(shrink(sum(|set| set.wanted).saturating_sub(desired), |set| set.wanted)),
        Pace::Paused { surge } => {
            let most = desired + surge.min(desired);
            shrink(sum(|set| set.wanted).saturating_sub(most), |set| set.wanted)
        }
        Pace::Rolling { unavailable, .. } => {
            let floor = desired.saturating_sub(unavailable);
            // Old Machines that only look unavailable must not all go for new ones that are too.
            let budget = sum(|set| set.wanted).saturating_sub(floor + new.wanted - new.lasting());
            shrink(budget, |set| set.wanted - set.lasting())
                .or(shrink(sum(Size::lasting).saturating_sub(floor), |set| set.wanted))
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn full(count: usize) -> Size {
        Size { wanted: count, existing: count, live: count, available: count }
    }

    #[test]
    fn a_rollout_ends_and_keeps_its_limits_however_its_sets_lag() {
        for seed in 0..500 {
            let mut rng = StdRng::seed_from_u64(seed);
            let [first, second, surge] = [5, 5, 3].map(|most| rng.random_range(0..=most));
            let (desired, unavailable) =
                (first + second, rng.random_range(usize::from(surge == 0)..3));
            let mut sets = [full(first), full(second), full(0)];
            for _ in 0..3000 {
                let set = &mut sets[rng.random_range(0..3)];
                match rng.random_range(0..5) {
                    0 if set.existing < set.wanted => {
                        (set.existing, set.live) = (set.existing + 1, set.live + 1)
                    }
                    1 if set.available < set.live => set.available += 1,
                    2 if set.live > set.wanted => {
                        (set.live, set.available) = (set.wanted, set.lasting())
                    }
                    3 if set.existing > set.live => set.existing -= 1,
                    _ => {
                        if let Some((index, size)) =
                            resize(Pace::Rolling { surge, unavailable }, desired, &sets)
                        {
                            sets[index].wanted = size;
                        }
                    }
                }
                assert!(
                    sets.iter().map(|it| it.existing).sum::<usize>() <= desired + surge,
                    "{seed}"
                );
                assert!(
                    sets.iter().map(|it| it.available).sum::<usize>() + unavailable >= desired,
                    "{seed}"
                );
            }
            assert_eq!(sets.map(|set| set.existing), [0, 0, desired], "{seed}");
        }
    }

    #[test]
    fn losing_sight_of_the_cluster_deletes_nothing() {
        let unseen = |count| Size { available: 0, ..full(count) };
        assert_eq!(
            resize(Pace::Rolling { surge: 1, unavailable: 0 }, 3, &[unseen(3), unseen(1)]),
            None
        );
    }

    #[test]
    fn a_pause_keeps_the_old_machines_until_fewer_are_wanted() {
        let (paused, sets) =
            (Pace::Paused { surge: 1 }, [full(3), Size { available: 0, ..full(1) }]);
        assert_eq!(resize(paused, 3, &sets), None);
        assert_eq!(resize(paused, 2, &sets), Some((0, 2)));
        assert_eq!(resize(paused, 5, &sets), Some((1, 2)));
    }

    #[test]
    fn on_delete_replaces_only_what_has_gone() {
        assert_eq!(resize(Pace::OnDelete, 3, &[full(3), full(0)]), None);
        assert_eq!(
            resize(Pace::OnDelete, 3, &[Size { live: 2, ..full(3) }, full(0)]),
            Some((0, 2))
        );
        assert_eq!(resize(Pace::OnDelete, 3, &[full(2), full(0)]), Some((1, 1)));
    }
}
