//! The node that answers.

use hyper::StatusCode;

use crate::admin::model::Health;
use crate::admin::request::{Answer, Reply, Request};

pub async fn health(request: Request) -> Answer {
    Ok(match request.service.gateway.node.is_serving() {
        true => Reply::ok(&Health::Serving),
        false => Reply::new(StatusCode::SERVICE_UNAVAILABLE, &Health::Unavailable),
    })
}

pub async fn shards(request: Request) -> Answer {
    let gateway = &request.service.gateway;
    // The other counts need no shard, and are still given when none answers.
    let written = gateway.call(async |broker| broker.cleaner_bytes_written().await).await;
    let mut shards = gateway.node.shards();
    for (shard, bytes) in written.into_iter().flatten().enumerate() {
        shards[shard]["cleaner_bytes_written"] = bytes.into();
    }
    Ok(Reply::ok(&shards))
}
