//! Sends each partition's part of a request to the shard that owns it, and gathers the answers.

use futures_util::future::Either;

use super::{Broker, PartitionError};
use crate::cluster::Place;
use crate::net::ShardId;

pub(super) type Outcome<T> = Result<T, PartitionError>;

impl Broker {
    /// Starts `work` on a shard, which may be this one.
    pub(super) async fn begin_on<F, W>(
        &self,
        shard: ShardId,
        work: W,
    ) -> impl Future<Output = F::Output> + use<F, W>
    where
        W: FnOnce(&Broker) -> F + Send + 'static,
        F: Future<Output: Send + 'static> + 'static,
    {
        if shard == self.0.router.here() {
            Either::Left(work(self))
        } else {
            Either::Right(self.0.router.begin(shard, work).await)
        }
    }

    /// Runs `work` on every shard, and returns the outputs in the order of the shards.
    pub(super) async fn on_every_shard<F, W>(&self, work: W) -> Vec<F::Output>
    where
        W: FnOnce(&Broker) -> F + Clone + Send + 'static,
        F: Future<Output: Send + 'static> + 'static,
    {
        let mut calls = Vec::new();
        for shard in 0..self.0.router.shards() {
            calls.push(self.begin_on(ShardId(shard), work.clone()).await);
        }
        futures_util::future::join_all(calls).await
    }

    pub(super) fn count_owners(&self, places: impl Iterator<Item = Place>) -> usize {
        let mut owners = Vec::new();
        for owner in places.map(|place| self.owner(place)) {
            if !owners.contains(&owner) {
                owners.push(owner);
            }
        }
        owners.len()
    }

    /// Groups `items` by their owners, keeping their order.
    pub(super) fn by_owner<I>(
        &self,
        items: impl IntoIterator<Item = I>,
        place: impl Fn(&I) -> Place,
    ) -> Vec<(ShardId, Vec<I>)> {
        let mut groups: Vec<(ShardId, Vec<I>)> = Vec::new();
        for item in items {
            let owner = self.owner(place(&item));
            match groups.iter_mut().find(|(shard, _)| *shard == owner) {
                Some((_, group)) => group.push(item),
                None => groups.push((owner, vec![item])),
            }
        }
        groups
    }

    /// Starts `work` on each owner with its share of `items`, for which it gives one outcome each.
    /// The returned future gives them in the order of `items`, whose errors pass through.
    pub(super) async fn scatter<I, T, F, W, P>(
        &self,
        items: Vec<Outcome<I>>,
        place: P,
        work: W,
    ) -> impl Future<Output = Vec<Outcome<T>>> + use<I, T, F, W, P>
    where
        I: Send + 'static,
        T: Send + 'static,
        P: Fn(&I) -> Place,
        W: FnOnce(&Broker, Vec<I>) -> F + Clone + Send + 'static,
        F: Future<Output = Vec<Outcome<T>>> + 'static,
    {
        let here = self.0.router.here();
        if items.iter().all(|item| item.as_ref().is_ok_and(|item| self.owner(place(item)) == here))
        {
            return Either::Left(work(self, items.into_iter().map_while(Result::ok).collect()));
        }
        let owner = |item: &Outcome<I>| {
            item.as_ref().map(|item| self.owner(place(item))).map_err(|error| *error)
        };
        let owners: Vec<_> = items.iter().map(owner).collect();
        let mut calls = Vec::new();
        for (shard, share) in self.by_owner(items.into_iter().flatten(), &place) {
            let work = work.clone();
            calls.push((shard, self.begin_on(shard, move |broker| work(broker, share)).await));
        }
        Either::Right(async move {
            let mut answers = Vec::with_capacity(calls.len());
            for (shard, call) in calls {
                answers.push((shard, call.await.into_iter()));
            }
            let mut answer = |owner: ShardId| {
                let outcomes = answers.iter_mut().find(|(shard, _)| *shard == owner);
                outcomes
                    .and_then(|(_, outcomes)| outcomes.next())
                    .expect("each item has an outcome")
            };
            owners.into_iter().map(|owner| owner.and_then(&mut answer)).collect()
        })
    }

    /// Asks the owner of each item, one item after another.
    pub(super) async fn ask_each<I, T>(
        &self,
        items: Vec<Outcome<I>>,
        place: impl Fn(&I) -> Place,
        ask: impl AsyncFn(&Broker, I) -> Outcome<T> + Clone + Send + 'static,
    ) -> Vec<Outcome<T>>
    where
        I: Send + 'static,
        T: Send + 'static,
    {
        let work = move |broker: &Broker, items: Vec<I>| {
            let broker = broker.clone();
            async move {
                let mut outcomes = Vec::with_capacity(items.len());
                for item in items {
                    outcomes.push(ask(&broker, item).await);
                    broker.io().share_time().await;
                }
                outcomes
            }
        };
        self.scatter(items, place, work).await.await
    }
}
