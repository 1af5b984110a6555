//! Share groups: on the wire, for operators, through failures, and with Java's consumer.

mod failures;
mod operators;
mod protocol;

use crate::support::Broker;
use crate::support::driver::Driver;

#[test]
fn java_accepts_releases_rejects_and_renews() {
    let Some(driver) = Driver::find("java") else { return };
    let broker = Broker::start();
    let topic = broker.client().new_topic(1);
    let mut said = driver.run("share", broker.address(), &[&topic.name]);
    said[..6].sort();
    // A renewed record is handed to the application again, in the same delivery.
    assert_eq!(said[..6], ["accept 1", "reject 1", "release 1", "release 2", "renew 1", "renew 1"]);
    assert_eq!(said[6..], ["Stable 1", "lag 0", "lag 3", "deleted"]);
}
