//! The kind that each request is timed as. `api` names the codes.

use crate::broker::monitor::RequestKind;

pub fn kind_of(code: i32) -> RequestKind {
    match code {
        10 | 310 | 320 | 36 => RequestKind::Produce,
        11 | 361 | 200050 => RequestKind::Fetch,
        105 | 106 => RequestKind::Metadata,
        14 | 29 | 30 | 31 => RequestKind::Offsets,
        15 | 200051 | 200053 | 200151 => RequestKind::Commit,
        34 | 35 | 38 | 41 | 42 | 46 | 400 => RequestKind::Heartbeat,
        37 => RequestKind::Transaction,
        _ => RequestKind::Admin,
    }
}
