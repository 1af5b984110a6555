//! The web console in Chromium, and the routes that were made for it. The journeys are in
//! `tests/console`; what they cannot set up over HTTP is set up here.

mod browser;
mod routes;

use crate::support::rocketmq::{Command, Message, Remoting};

const UNIQUE_KEY: &str = "7F00000100002A9F0000000000000BAD";

/// Sends `poison` to `payments`, and has the group `refunds` give up on it. Gives its id.
fn make_dead_letter(client: &mut Remoting) -> String {
    let message = Message { flag: 7, ..Message::new("poison") }.with("UNIQ_KEY", UNIQUE_KEY);
    let sent = client.send("payments", 0, &message);
    let send_back = Command::new(36).with("group", "refunds").with("delayLevel", -1);
    client.call(send_back.with("offset", sent.physical_offset())).ok();
    sent.text("msgId").to_owned()
}
