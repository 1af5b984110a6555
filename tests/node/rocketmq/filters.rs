//! SQL92 on the command line.

use crate::support::Node;
use crate::support::rocketmq::Message;

#[test]
fn consume_prints_only_what_its_filter_chooses() {
    let node = Node::start();
    let mut client = node.remoting();
    for amount in [5, 50, 7, 70, 9] {
        client.send("orders", 0, &Message::new(amount.to_string()).with("amount", amount));
    }
    let consume = "consume orders --to-end --filter";
    assert_eq!(node.command(&format!("{consume} 'amount>10'")).text(), "50\n70\n");
    assert_eq!(node.command(&format!("{consume} 'amount>10' --count 1")).text(), "50\n");
    node.command(&format!("{consume} 'amount!=10'")).assert_fails(&["character 7", "use <>"]);
}
