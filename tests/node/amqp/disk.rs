//! A queue's disk follows what is settled, and nothing else.

use super::fill;
use crate::cleaning::{assert_sound, options};
use crate::support::{Stop, wait_for};

const MESSAGES: usize = 300;
const BODY_BYTES: usize = 100 << 10;
/// The open and spare segments of two shards, and the few messages that are left.
const CLEANED_BYTES: u64 = 12 << 20;

#[test]
fn settled_messages_free_their_disk_behind_stuck_ones_which_outlast_retention() {
    let mut node = options().set("log.retention.ms", 1).start();
    let mut client = node.amqp_client();
    let body = |number: usize| format!("{number:8}").repeat(BODY_BYTES / 8);
    let is_stuck = |number: &usize| number.is_multiple_of(100);
    fill(&mut client, "work", &[], 0);
    (0..MESSAGES).for_each(|number| client.publish("", "work", body(number)));
    assert_eq!(client.count("work").0 as usize, MESSAGES);
    assert!(node.disk_bytes() > 2 * CLEANED_BYTES);

    for number in 0..MESSAGES {
        let message = client.get("work", false).unwrap();
        assert!(message.text() == body(number), "message {number} differs");
        if !is_stuck(&number) {
            client.ack(message.tag());
        }
    }
    wait_for("the disk to be freed", || (node.disk_bytes() < CLEANED_BYTES).then_some(()));

    client.try_close_channel().unwrap();
    node.restart(Stop::Kill);
    let stuck: Vec<_> = (0..MESSAGES).filter(is_stuck).map(body).collect();
    assert!(node.amqp_client().drain("work") == stuck, "the stuck messages differ");
    assert_sound(node);
}
