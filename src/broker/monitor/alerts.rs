//! One rule's alerts: pending while a value is over its threshold, firing once it has stayed there,
//! and gone when it is not. No I/O happens here.

use std::collections::BTreeMap;
use std::time::Duration;

use ringmq_io::Moment;
use ringmq_record::Timestamp;

/// Of one rule on one node. Those that are raised keep their places, and the worst get the others.
const MAX_ALERTS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    pub threshold: f64,
    /// How long a value must be beyond it.
    pub patience: Duration,
}

/// What an alert is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Subject {
    pub kind: &'static str,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Alert {
    pub is_firing: bool,
    pub value: f64,
    /// When the value passed the threshold.
    pub since: Timestamp,
    began: Moment,
}

#[derive(Debug, PartialEq)]
pub(super) enum Change {
    Fired(Subject, f64),
    /// After it had fired.
    Cleared(Subject),
}

#[derive(Default)]
pub(super) struct Alarm {
    pub alerts: BTreeMap<Subject, Alert>,
    /// The subjects beyond the threshold for which there was no room.
    pub omitted: usize,
}

impl Alarm {
    /// Takes every subject that is now beyond the threshold, with its value.
    pub fn observe(
        &mut self,
        breaches: Vec<(Subject, f64)>,
        patience: Duration,
        (now, wall): (Moment, Timestamp),
    ) -> Vec<Change> {
        let (mut ended, mut new) = (std::mem::take(&mut self.alerts), Vec::new());
        for (subject, value) in breaches {
            match ended.remove(&subject) {
                Some(known) => drop(self.alerts.insert(subject, Alert { value, ..known })),
                None => new.push((subject, value)),
            }
        }
        let room = MAX_ALERTS - self.alerts.len();
        self.omitted = new.len().saturating_sub(room);
        if self.omitted > 0 {
            new.select_nth_unstable_by(room, |left, right| right.1.total_cmp(&left.1));
        }
        let pending = |(subject, value)| {
            (subject, Alert { is_firing: false, value, since: wall, began: now })
        };
        self.alerts.extend(new.into_iter().take(room).map(pending));

        let cleared = ended.into_iter().filter(|(_, alert)| alert.is_firing);
        let mut changes: Vec<_> = cleared.map(|(subject, _)| Change::Cleared(subject)).collect();
        for (subject, alert) in &mut self.alerts {
            if !alert.is_firing && now.since(alert.began) >= patience {
                alert.is_firing = true;
                changes.push(Change::Fired(subject.clone(), alert.value));
            }
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(number: usize) -> Subject {
        Subject { kind: "group", name: number.to_string() }
    }

    /// Each subject's value is its number, and the patience is 10 seconds.
    fn observe(
        alarm: &mut Alarm,
        second: u64,
        breaching: impl IntoIterator<Item = usize>,
    ) -> Vec<Change> {
        let breaches = breaching.into_iter().map(|it| (subject(it), it as f64)).collect();
        let time = (Moment(Duration::from_secs(second)), Timestamp(second as i64));
        alarm.observe(breaches, Duration::from_secs(10), time)
    }

    #[test]
    fn an_alert_fires_once_after_its_patience_and_clears_once() {
        let alarm = &mut Alarm::default();
        assert_eq!(observe(alarm, 5, [1]), []);
        assert_eq!(observe(alarm, 14, [1, 2]), []);
        assert_eq!(observe(alarm, 15, [1, 2]), [Change::Fired(subject(1), 1.0)]);
        assert_eq!(observe(alarm, 16, [1, 2]), []);
        assert_eq!(alarm.alerts[&subject(1)].since, Timestamp(5));
        assert_eq!(observe(alarm, 17, []), [Change::Cleared(subject(1))]);
        assert!(alarm.alerts.is_empty());
    }

    #[test]
    fn a_dip_starts_the_wait_again() {
        let alarm = &mut Alarm::default();
        observe(alarm, 0, [1]);
        observe(alarm, 9, []);
        assert_eq!(observe(alarm, 10, [1]), []);
        assert_eq!(observe(alarm, 19, [1]), []);
        assert_eq!(observe(alarm, 20, [1]).len(), 1);
    }

    #[test]
    fn beyond_the_bound_the_raised_stay_and_the_worst_come_first() {
        let alarm = &mut Alarm::default();
        observe(alarm, 0, [0]);
        observe(alarm, 1, 0..1000);
        assert_eq!((alarm.alerts.len(), alarm.omitted), (MAX_ALERTS, 1000 - MAX_ALERTS));
        assert!([0, 901, 999].iter().all(|it| alarm.alerts.contains_key(&subject(*it))));
    }
}
