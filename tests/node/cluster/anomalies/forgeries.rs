//! The checker must catch each anomaly in a history that was forged to have it.

use super::history::Anomaly::{self, *};
use super::history::{Floor, History, Mark, Sighting};

fn seen(offset: i64, epoch: i32, mark: usize) -> Sighting {
    Sighting { offset, epoch, mark: Some(Mark(mark)) }
}

/// Marks 0 and 1 are acknowledged and read, 2 has no answer, 3 is refused, and 4 went to another
/// partition. The group has committed 0 and 2, and given up on 1.
fn sound_history() -> History {
    let mut history = History::default();
    let [kept, _, refused, _] =
        [(0, 2), (0, 1), (0, 1), (1, 1)].map(|(to, records)| history.begin_write(to, records));
    history.acknowledged(1, &kept, 0);
    history.acknowledged(2, &kept, 0);
    history.refused(1, &refused);
    history.fetched(2, 0, 1, &[seen(0, 5, 0), seen(1, 5, 1)]);
    history.led(1, 0, 1, 5, 4);
    history.latest(1, 0, Floor::default(), Floor { end: 2, epoch: 5 });
    history.epoch_ended(1, 0, seen(1, 5, 1), 2);
    let [first, abandoned, last] = [0; 3].map(|group| history.begin_commit(group));
    history.committed(0, first);
    history.commit_abandoned(0, abandoned);
    history.committed(0, last);
    history.group_offset(1, 0, last, abandoned);
    history.producer_id(1, 7);
    history.ended(3, 0, 2);
    history
}

#[track_caller]
fn assert_caught(anomaly: Anomaly, forge: impl FnOnce(&mut History, Floor)) {
    let mut history = sound_history();
    let floor = history.floor(0);
    forge(&mut history, floor);
    let found: Vec<_> = history.anomalies.iter().map(|(anomaly, _)| *anomaly).collect();
    assert_eq!(found, [anomaly], "{:?}", history.anomalies);
}

#[test]
fn a_sound_history_passes_and_each_forgery_is_caught() {
    assert_eq!(sound_history().anomalies, []);
    assert_caught(Lost, |it, _| it.ended(1, 0, 1));
    assert_caught(Vanished, |it, _| {
        it.fetched(1, 0, 2, &[seen(2, 5, 2)]);
        it.ended(2, 0, 2);
    });
    assert_caught(Duplicate, |it, _| it.fetched(1, 0, 2, &[seen(2, 5, 1)]));
    assert_caught(TwoRecordsAtOneOffset, |it, _| it.fetched(3, 0, 1, &[seen(1, 5, 2)]));
    assert_caught(TwoRecordsAtOneOffset, |it, _| it.fetched(3, 0, 1, &[seen(1, 6, 1)]));
    assert_caught(Foreign, |it, _| it.fetched(1, 0, 2, &[seen(2, 5, 4)]));
    assert_caught(Foreign, |it, _| {
        it.fetched(1, 0, 2, &[Sighting { mark: None, ..seen(2, 5, 0) }])
    });
    assert_caught(RefusedButKept, |it, _| it.fetched(1, 0, 2, &[seen(2, 5, 3)]));
    assert_caught(RefusedButKept, |it, _| {
        let write = it.begin_write(0, 1);
        it.fetched(2, 0, 2, &[seen(2, 5, write.marks.start)]);
        it.refused(1, &write);
    });
    assert_caught(Reordered, |it, _| {
        let first = it.begin_write(0, 1);
        it.acknowledged(1, &first, 3);
        let second = it.begin_write(0, 1);
        it.acknowledged(1, &second, 2);
    });
    assert_caught(StaleLatestOffset, |it, floor| it.latest(2, 0, floor, Floor { end: 1, ..floor }));
    assert_caught(StaleLatestOffset, |it, floor| {
        it.latest(2, 0, floor, Floor { end: 3, ..floor });
        it.ended(2, 0, 2);
    });
    assert_caught(FalseOutOfRange, |it, floor| it.out_of_range(2, 0, 2, floor));
    assert_caught(FalseTruncation, |it, _| it.epoch_ended(2, 0, seen(1, 5, 1), 1));
    assert_caught(Skip, |it, _| it.fetched(1, 0, 0, &[seen(1, 5, 1)]));
    assert_caught(Skip, |it, _| it.fetched(1, 0, 1, &[seen(1, 5, 1), seen(3, 5, 2)]));
    assert_caught(FallingEpoch, |it, _| it.fetched(1, 0, 2, &[seen(2, 4, 2)]));
    assert_caught(FallingEpoch, |it, floor| it.latest(2, 0, floor, Floor { epoch: 4, ..floor }));
    assert_caught(FallingEpoch, |it, _| it.led(1, 0, 2, 4, 5));
    assert_caught(TwoLeadersInOneEpoch, |it, _| it.led(2, 0, 2, 5, 0));
    assert_caught(ProducerIdGivenTwice, |it, _| it.producer_id(2, 7));
    for (anomaly, offset) in
        [(GroupOffsetWentBack, 0), (GroupOffsetWentBack, -1), (GroupOffsetNeverCommitted, 3)]
    {
        assert_caught(anomaly, |it, _| {
            let floor = it.group_floor(0);
            it.group_offset(1, 0, floor, offset);
        });
    }
}
