//! Stock clients: Java's enrols by writing, and librdkafka adds its partitions itself.

use crate::support::Broker;
use crate::support::driver::Driver;

fn commits_aborts_and_is_fenced(name: &'static str) {
    let Some(driver) = Driver::find(name) else { return };
    let broker = Broker::start();
    let topic = broker.client().new_topic(1);
    let said = driver.run("transact", broker.address(), &[&topic.name]);
    assert_eq!(said, ["fenced", "1", "committed", "last"]);
}

#[test]
fn java() {
    commits_aborts_and_is_fenced("java");
}

#[test]
fn librdkafka() {
    commits_aborts_and_is_fenced("confluent-kafka");
}
