//! The AMQP front end, on the wire.

mod access;
mod cluster;
mod codec;
mod consuming;
mod dead_letters;
mod disk;
mod errors;
mod one_log;
mod pressure;
mod publishing;

use crate::support::amqp::{Amqp, Received};
use crate::support::{Node, wait_for};

/// Runs each check with a connection of its own. They keep apart by the names of their queues.
fn check_all(node: &Node, checks: &[fn(&Node, Amqp)]) {
    for check in checks {
        check(node, node.amqp_client());
    }
}

#[track_caller]
fn wait_for_message(client: &mut Amqp, queue: &str) -> Received {
    wait_for(&format!("a message in {queue}"), || client.get(queue, true))
}

/// All deliveries that were due before now: the node has nothing more for these consumers.
#[track_caller]
fn receive_exactly(client: &mut Amqp, queue: &str, count: usize, left: u32) -> Vec<Received> {
    let received = (0..count).map(|_| client.receive()).collect();
    assert_eq!(client.count(queue).0, left);
    assert_eq!(format!("{:?}", client.take_events()), "[]");
    received
}

fn fill(client: &mut Amqp, queue: &str, arguments: &[(&str, &str)], count: usize) {
    client.declare(queue, arguments);
    (0..count).for_each(|number| client.publish("", queue, number.to_string()));
    client.count(queue);
}

fn texts(messages: &[Received]) -> Vec<&str> {
    messages.iter().map(Received::text).collect()
}
