//! One partition's timers: the newest in a heap, and the rest in sorted runs on disk, of which
//! only the first pages are in memory.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use ringmq_record::{Offset, Timestamp};

use super::format::{LaneId, Run, Span, Timer, Turn};

impl Span {
    pub fn offsets(self) -> impl Iterator<Item = Offset> {
        (0..self.pages).map(move |page| self.first.after(page))
    }
}

impl Run {
    pub fn empty() -> Self {
        Self { spans: VecDeque::new(), fired: Turn::BEFORE_ALL }
    }

    pub fn push_page(&mut self, page: Offset) {
        match self.spans.back_mut().filter(|last| last.first.after(last.pages) == page) {
            Some(last) => last.pages += 1,
            None => self.spans.push_back(Span { first: page, pages: 1 }),
        }
    }

    pub fn pop_page(&mut self) -> Option<Offset> {
        let span = self.spans.front_mut()?;
        let page = span.first;
        *span = Span { first: page.after(1), pages: span.pages - 1 };
        self.spans.pop_front_if(|span| span.pages == 0);
        Some(page)
    }

    fn first_page(&self) -> Option<Offset> {
        self.spans.front().map(|span| span.first)
    }

    /// Which stays the same while the run is used up.
    fn end(&self) -> Option<Offset> {
        self.spans.back().map(|span| span.first.after(span.pages))
    }
}

struct OpenRun {
    run: Run,
    /// What is left of its first page. Empty until that is read.
    head: VecDeque<Timer>,
}

pub struct Timers {
    fresh: BinaryHeap<Reverse<Timer>>,
    runs: Vec<OpenRun>,
    /// The run that a merge is writing.
    pub merged: Option<Run>,
    /// Pages that are spent.
    pub scrap: Vec<Span>,
    pub latest_fired: Turn,
}

impl Timers {
    pub fn new(fresh: Vec<Timer>, runs: Vec<Run>, scrap: Vec<Span>, latest_fired: Turn) -> Self {
        let runs = runs.into_iter().map(|run| OpenRun { run, head: VecDeque::new() }).collect();
        let fresh = fresh.into_iter().map(Reverse).collect();
        Self { fresh, runs, merged: None, scrap, latest_fired }
    }

    pub fn push(&mut self, timer: Timer) {
        self.fresh.push(Reverse(timer));
    }

    pub fn fresh(&self) -> impl ExactSizeIterator<Item = Timer> {
        self.fresh.iter().map(|timer| timer.0)
    }

    pub fn runs(&self) -> impl ExactSizeIterator<Item = &Run> {
        self.runs.iter().map(|open| &open.run)
    }

    /// About how many timers the runs have: a page that has not been read counts as full.
    pub fn paged(&self, page_timers: usize) -> usize {
        let count = |OpenRun { run, head }: &OpenRun| {
            let pages: usize = run.spans.iter().map(|span| span.pages as usize).sum();
            pages.saturating_sub(usize::from(!head.is_empty())) * page_timers + head.len()
        };
        self.runs.iter().map(count).sum()
    }

    /// The fresh timers are now in `run`.
    pub fn replace_fresh(&mut self, run: Run) {
        self.fresh.clear();
        self.runs.push(OpenRun { run, head: VecDeque::new() });
    }

    /// The pages that must be read before any timer can fire.
    pub fn wanted_pages(&self) -> impl Iterator<Item = Offset> {
        self.runs.iter().filter(|it| it.head.is_empty()).filter_map(|it| it.run.first_page())
    }

    pub fn take_page(&mut self, page: Offset, timers: Vec<Timer>) {
        if let Some(at) = self.runs.iter().position(|it| it.run.first_page() == Some(page)) {
            self.runs[at].head = timers.into();
            self.trim(at);
        }
    }

    /// Drops what has fired from the head of a run, and the run if nothing is left of it.
    fn trim(&mut self, at: usize) {
        let OpenRun { run, head } = &mut self.runs[at];
        if head.is_empty() {
            return;
        }
        while head.pop_front_if(|timer| timer.turn <= run.fired).is_some() {}
        if head.is_empty() {
            self.scrap.extend(run.pop_page().map(|first| Span { first, pages: 1 }));
            if run.spans.is_empty() {
                self.runs.remove(at);
            }
        }
    }

    /// The first timer, and its run. `None` also while a page is wanted.
    fn first(&self) -> Option<(Timer, Option<usize>)> {
        let mut first = self.fresh.peek().map(|timer| (timer.0, None));
        for (at, open) in self.runs.iter().enumerate() {
            let timer = *open.head.front()?;
            if first.is_none_or(|(first, _)| timer < first) {
                first = Some((timer, Some(at)));
            }
        }
        first
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.first().map(|(timer, _)| timer.turn.due)
    }

    /// Takes the first timer if it `is_wanted`, and for a recall also the timer that it cancels.
    /// The caller goes on to [`Self::fire_through`] the last that it took.
    pub fn pop_if(&mut self, is_wanted: impl FnOnce(&Timer) -> bool) -> Option<Timer> {
        let (timer, run) = self.first().filter(|(timer, _)| is_wanted(timer))?;
        match run {
            _ if timer.lane == LaneId::RECALLED => self.fire_through(timer.turn),
            Some(at) => {
                self.runs[at].run.fired = timer.turn;
                self.trim(at);
            }
            None => drop(self.fresh.pop()),
        }
        Some(timer)
    }

    /// Drops the timers up to `turn`. It does not affect those that come later, which may be due
    /// sooner if the clock has gone back.
    pub fn fire_through(&mut self, turn: Turn) {
        self.latest_fired = self.latest_fired.max(turn);
        while self.fresh.peek().is_some_and(|timer| timer.0.turn <= turn) {
            self.fresh.pop();
        }
        self.merged.iter_mut().for_each(|run| run.fired = run.fired.max(turn));
        for at in (0..self.runs.len()).rev() {
            let run = &mut self.runs[at].run;
            run.fired = run.fired.max(turn);
            self.trim(at);
        }
    }

    /// Gives the `count` shortest runs, which go on firing while they are merged.
    pub fn begin_merge(&mut self, count: usize) -> Vec<Run> {
        let mut runs: Vec<_> = self.runs().cloned().collect();
        runs.sort_by_key(|run| run.spans.iter().map(|span| span.pages).sum::<u32>());
        runs.truncate(count);
        self.merged = Some(Run::empty());
        runs
    }

    /// Puts the merged run in the place of its `sources`, or without them discards it.
    pub fn end_merge(&mut self, sources: Option<&[Run]>) {
        let Some(run) = self.merged.take() else { return };
        let Some(sources) = sources else { return self.scrap.extend(run.spans) };
        let is_merged = |open: &mut OpenRun| sources.iter().any(|it| it.end() == open.run.end());
        self.scrap.extend(self.runs.extract_if(.., is_merged).flat_map(|open| open.run.spans));
        if !run.spans.is_empty() {
            self.runs.push(OpenRun { run, head: VecDeque::new() });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timer(due: i64, offset: i64, lane: u32) -> Timer {
        let turn = Turn { due: Timestamp(due), offset: Offset(offset) };
        Timer { turn, lane: LaneId(lane), bytes: 1 }
    }

    fn with_run(pages: u32) -> Timers {
        let run = Run { spans: [Span { first: Offset(100), pages }].into(), ..Run::empty() };
        Timers::new(Vec::new(), vec![run], Vec::new(), Turn::BEFORE_ALL)
    }

    #[test]
    fn nothing_fires_past_a_page_that_is_not_read() {
        let mut timers = with_run(2);
        timers.push(timer(7, 9, 1));
        assert_eq!(timers.pop_if(|_| true), None);
        timers.take_page(Offset(100), vec![timer(5, 1, 1)]);
        assert_eq!(timers.pop_if(|_| true), Some(timer(5, 1, 1)));
        assert_eq!(timers.pop_if(|_| true), None);
        assert_eq!(timers.wanted_pages().collect::<Vec<_>>(), [Offset(101)]);
        timers.take_page(Offset(101), vec![timer(6, 2, 1)]);
        assert_eq!(timers.pop_if(|_| true), Some(timer(6, 2, 1)));
        assert_eq!(timers.pop_if(|_| true), Some(timer(7, 9, 1)));
        assert_eq!((timers.runs().len(), timers.scrap.len()), (0, 2));
    }

    #[test]
    fn a_recall_cancels_its_timer_in_a_run() {
        let mut timers = with_run(1);
        timers.take_page(Offset(100), vec![timer(5, 1, 1), timer(5, 2, 1)]);
        timers.push(timer(5, 1, 0));
        assert_eq!(timers.pop_if(|_| true), Some(timer(5, 1, 0)));
        assert_eq!(timers.pop_if(|_| true), Some(timer(5, 2, 1)));
    }

    #[test]
    fn a_timer_from_after_the_clock_went_back_still_fires_at_its_own_time() {
        let mut timers = with_run(1);
        timers.fire_through(timer(50, 1, 1).turn);
        timers.take_page(Offset(100), vec![timer(50, 1, 1), timer(60, 2, 1)]);
        timers.push(timer(10, 3, 1));
        assert_eq!(timers.next_due(), Some(Timestamp(10)));
    }
}
