//! The audit log: a line in the node's log for each refusal and each change.

use std::fmt::{self, Write};
use std::time::Duration;

use super::Origin;
use crate::net::brake::{Allowance, Pace};

const MAX_USER_BYTES: usize = 256;
const MAX_TEXT_BYTES: usize = 1024;
const REFUSAL_PACE: Pace = Pace { burst: 200, interval: Duration::from_millis(100) };
const CHANGE_PACE: Pace = Pace { burst: 20_000, interval: Duration::from_millis(5) };

pub(super) struct Entry<'a> {
    pub user: Option<&'a str>,
    pub origin: Origin,
    pub what: fmt::Arguments<'a>,
}

// Each thread has its own, so that shards share nothing. A flood of refusals hides no change.
thread_local! {
    static REFUSALS: Allowance = const { Allowance::new("refusals", REFUSAL_PACE) };
    static CHANGES: Allowance = const { Allowance::new("changes", CHANGE_PACE) };
}

fn has_room(allowance: &Allowance) -> bool {
    allowance.take(|gap| tracing::warn!(target: "audit", "audit: {gap}"))
}

macro_rules! write_line {
    ($level:ident, $entry:ident, $prefix:literal) => {
        tracing::$level!(
            target: "audit",
            user = $entry.user.map(|user| &user[..user.floor_char_boundary(MAX_USER_BYTES)]),
            address = %$entry.origin.address,
            protocol = %$entry.origin.protocol.name(),
            "audit: {}{}",
            $prefix,
            plain($entry.what),
        )
    };
}

pub(super) fn refusal(entry: Entry<'_>) {
    crate::broker::monitor::REFUSALS.count(entry.origin.protocol);
    if REFUSALS.with(has_room) {
        write_line!(warn, entry, "refused ");
    }
}

pub(super) fn change(entry: Entry<'_>) {
    if CHANGES.with(has_room) {
        write_line!(info, entry, "");
    }
}

/// One line of bounded length, whatever a client has put into it.
fn plain(text: fmt::Arguments<'_>) -> String {
    let mut line = Line(String::new());
    if line.write_fmt(text).is_err() {
        line.0.push_str("...");
    }
    line.0
}

struct Line(String);

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|character| {
            match character {
                _ if self.0.len() >= MAX_TEXT_BYTES => return Err(fmt::Error),
                '"' | '\'' | '\\' => self.0.push(character),
                _ => self.0.extend(character.escape_debug()),
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_one_short_line() {
        let (raw, long) = ("a\n\u{1b}[2J\u{2028}", "é".repeat(5000));
        assert_eq!(plain(format_args!("{raw} {raw:?}")), format!("{} {raw:?}", raw.escape_debug()));
        assert_eq!(plain(format_args!("{long}")).len(), MAX_TEXT_BYTES + 3);
    }
}
