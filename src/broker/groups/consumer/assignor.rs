//! Dividing partitions among members.
//!
//! The result depends only on the subscriptions and on what each member holds, so it need not be
//! stored: a new coordinator finds the same one for a group that has reached it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashSet};

use crate::broker::commits::Source;
use crate::cluster::TopicId;

/// Bounds the search for a better balance, which many differing subscriptions could make long.
const MAX_FRUITLESS_PROBES: usize = 2_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Assignor {
    /// Even shares, with as few moves as it can.
    #[default]
    Uniform,
    /// Each topic in runs, so that topics of one size have their partition N at one member.
    Range,
}

/// A member, as an assignor sees it.
pub struct Claimant<'a> {
    /// In order.
    pub topics: &'a [TopicId],
    pub held: Vec<Source>,
}

impl Claimant<'_> {
    fn wants(&self, topic: TopicId) -> bool {
        self.topics.binary_search(&topic).is_ok()
    }
}

/// The number of partitions of each topic that anybody subscribes to.
pub type Sizes = BTreeMap<TopicId, i32>;

impl Assignor {
    pub const ALL: [Self; 2] = [Self::Uniform, Self::Range];

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|assignor| assignor.name() == name)
    }

    /// Gives a share for each member.
    pub(super) fn assign(self, members: &[Claimant], sizes: &Sizes) -> Vec<Vec<Source>> {
        match self {
            Self::Range => in_runs(members, sizes),
            Self::Uniform => {
                let mut shares: Vec<_> = members.iter().map(|it| kept(it, sizes)).collect();
                deal_the_rest(&mut shares, members, sizes);
                even_out(&mut shares, members);
                shares
            }
        }
    }
}

fn subscribers(members: &[Claimant], topic: TopicId) -> Vec<usize> {
    (0..members.len()).filter(|&member| members[member].wants(topic)).collect()
}

fn in_runs(members: &[Claimant], sizes: &Sizes) -> Vec<Vec<Source>> {
    let mut shares = vec![Vec::new(); members.len()];
    for (&topic, &size) in sizes {
        let subscribers = subscribers(members, topic);
        let mut partitions = (0..size).map(|partition| Source::new(topic, partition));
        for (rank, &member) in subscribers.iter().enumerate() {
            let run = partitions.len().div_ceil(subscribers.len() - rank);
            shares[member].extend(partitions.by_ref().take(run));
        }
    }
    shares
}

/// What a member may keep. Shares are taken from at the end, so this order spreads the loss over
/// its topics.
fn kept(member: &Claimant, sizes: &Sizes) -> Vec<Source> {
    let exists = |it: &Source| sizes.get(&it.topic()).is_some_and(|size| it.partition < *size);
    let mut kept = member.held.clone();
    kept.retain(|source| member.wants(source.topic()) && exists(source));
    kept.sort_unstable_by_key(|source| (source.partition, source.topic()));
    kept
}

/// Gives each free partition to the subscriber that has the least.
fn deal_the_rest(shares: &mut [Vec<Source>], members: &[Claimant], sizes: &Sizes) {
    let taken: HashSet<_> = shares.iter().flatten().copied().collect();
    let free_in = |(&topic, &size): (&TopicId, &i32)| {
        let all = (0..size).map(|partition| Source::new(topic, partition));
        let free: Vec<_> = all.filter(|source| !taken.contains(source)).collect();
        (!free.is_empty()).then(|| (subscribers(members, topic).len(), topic, free))
    };
    let mut topics: Vec<_> = sizes.iter().filter_map(free_in).collect();
    // Those with the fewest takers first, so that the others can fill the gaps.
    topics.sort_by_key(|(takers, ..)| *takers);
    for (_, topic, free) in topics {
        let takers = subscribers(members, topic).into_iter();
        let mut takers: BinaryHeap<_> = takers.map(|it| Reverse((shares[it].len(), it))).collect();
        for source in free {
            let Some(mut poorest) = takers.peek_mut() else { break };
            let Reverse((load, member)) = &mut *poorest;
            shares[*member].push(source);
            *load += 1;
        }
    }
}

/// Moves partitions, always from the fullest member that can give one, until none could go to a
/// subscriber that has two fewer than its owner.
fn even_out(shares: &mut [Vec<Source>], members: &[Claimant]) {
    let mut loads: BTreeSet<_> = shares.iter().map(Vec::len).zip(0..members.len()).collect();
    let (mut probes, mut has_moved) = (0, true);
    while std::mem::take(&mut has_moved) {
        let mut donors = loads.clone();
        while let Some((load, donor)) = donors.pop_last() {
            if probes > MAX_FRUITLESS_PROBES {
                return;
            }
            let mut poorer = loads.iter().take_while(|(other, _)| other + 2 <= load);
            let found = poorer.find_map(|&(_, taker)| {
                let at = shares[donor].iter().rposition(|it| members[taker].wants(it.topic()));
                probes += load - at.map_or(0, |at| at + 1);
                Some((taker, at?))
            });
            let Some((taker, at)) = found else { continue };
            let (source, had) = (shares[donor].remove(at), shares[taker].len());
            shares[taker].push(source);
            loads.remove(&(load, donor));
            for ranking in [&mut loads, &mut donors] {
                ranking.remove(&(had, taker));
                ranking.extend([(had + 1, taker), (load - 1, donor)]);
            }
            has_moved = true;
        }
    }
}
