//! Merges runs of timers, so that their number, and the pages in memory, stay bounded.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use super::format::{Run, Timer};
use super::keeper::Keeper;
use crate::broker::routing::Outcome;

/// A merge waits for its writes to commit after this many.
const PAGES_IN_FLIGHT: usize = 32;
const PAGES_PER_READ: usize = 4;

/// A run as it was when the merge began.
struct Source {
    run: Run,
    timers: std::vec::IntoIter<Timer>,
}

impl Source {
    async fn next(&mut self, keeper: &Keeper) -> Outcome<Option<Timer>> {
        loop {
            if let Some(timer) = self.timers.find(|timer| timer.turn > self.run.fired) {
                return Ok(Some(timer));
            }
            let pages: Vec<_> = (0..PAGES_PER_READ).map_while(|_| self.run.pop_page()).collect();
            if pages.is_empty() {
                return Ok(None);
            }
            self.timers = keeper.read_pages(&pages).await?.concat().into_iter();
        }
    }
}

impl Keeper {
    pub(super) async fn merge_forever(self: Rc<Self>) {
        loop {
            self.changed
                .until(|| self.ledger.borrow().timers.runs().len() > self.limits.runs)
                .await;
            let sources = self.ledger.borrow_mut().timers.begin_merge(self.limits.runs_per_merge);
            let merged = self.merge(&sources).await;
            self.ledger.borrow_mut().timers.end_merge(merged.is_ok().then_some(&sources));
            self.changed.notify();
            if let Err(error) = merged.and_then(|()| self.checkpoint()) {
                self.pause_after("merge its timers", error).await;
            }
        }
    }

    async fn merge(&self, runs: &[Run]) -> Outcome<()> {
        let open = |run: &Run| Source { run: run.clone(), timers: Default::default() };
        let (mut sources, mut heads) =
            (runs.iter().map(open).collect::<Vec<_>>(), BinaryHeap::new());
        for (at, source) in sources.iter_mut().enumerate() {
            heads.extend(source.next(self).await?.map(|timer| Reverse((timer, at))));
        }
        let (page_timers, mut merged) = (self.limits.page_timers, Vec::new());
        while let Some(Reverse((timer, at))) = heads.pop() {
            merged.push(timer);
            heads.extend(sources[at].next(self).await?.map(|timer| Reverse((timer, at))));
            if merged.len() == PAGES_IN_FLIGHT * page_timers || heads.is_empty() {
                let mut last_write = None;
                for page in merged.chunks(page_timers) {
                    let (offset, completion) = self.write_page(page)?;
                    let timers = &mut self.ledger.borrow_mut().timers;
                    timers.merged.iter_mut().for_each(|run| run.push_page(offset));
                    last_write = Some(completion);
                }
                merged.clear();
                if let Some(completion) = last_write {
                    completion.await?;
                }
            }
        }
        Ok(())
    }
}
