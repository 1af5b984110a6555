//! The HTTP API's paths, headers and bodies, on a node.

use super::rig::{self, Cluster, Setup};
use super::{Seeds, halves, joined};

/// Takes a method and a path, perhaps with lines of headers, and then the body.
pub fn ask(cluster: &Cluster, input: &[u8]) -> bool {
    let (head, body) = halves(input);
    let mut lines = head.split(|byte| *byte == b'\n');
    let start = lines.next().unwrap_or_default();
    let own = format!(
        " HTTP/1.1\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: {}",
        body.len()
    );
    let mut request = [start, own.as_bytes()].concat();
    lines.for_each(|line| request.extend(b"\r\n".iter().chain(line)));
    request.extend(b"\r\n\r\n".iter().chain(body));
    let answer = String::from_utf8_lossy(&cluster.ask_over_http(&request)).into_owned();
    assert!(!answer.starts_with("HTTP/1.1 500"), "{answer}");
    let is_unread = answer.contains("the body is invalid") || answer.contains("no such path");
    answer.contains("content-type") && !is_unread
}

pub fn request(input: &[u8]) -> bool {
    let input = input.to_vec();
    rig::run(async move |rig| ask(&rig.cluster(Setup::Alone), &input))
}

/// A method, a path below `/api/v1`, and a body.
const EXAMPLES: &str = r#"
POST topics {"name":"v","partitions":1,"replicas":1,"settings":{"retention.ms":"1h"}}
PATCH topics/v {"partitions":2,"settings":{"cleanup.policy":"compact,delete","retention.ms":null}}
POST topics/t/records {"records":[{"partition":0,"timestamp":1,"key":"a","value":{"base64":"/w=="},"headers":[{"key":"n","value":"1"}]},{"partition":1,"value":"x"},{"partition":2,"value":"x"}]}
POST topics/t/fetch {"positions":[{"partition":0,"offset":0},{"partition":1,"offset":0}],"max_records":9,"wait_ms":1,"filter":"n > 0"}
POST topics/t/offsets {"at":{"time":1},"partitions":[0,1]}
POST topics/t/query {"key":"a","from":0,"to":9,"partitions":[0,1],"limit":3}
POST topics/t/resend {"positions":[{"partition":0,"offset":0}],"to":"t"}
POST topics/v/delete-records {"before":{"offset":0},"partitions":[0,1]}
POST topics/t/delayed/cancel {"ticket":"1700001000000.0.1"}
POST delayed {"topic":"t","after":"1.0.0","limit":5}
POST groups/h/commit {"topic":"t","positions":[{"partition":0,"offset":1}]}
POST groups/h/reset {"to":"start","topics":["t"],"partitions":[0],"dry_run":false}
POST lag {"groups":["h"]}
GET groups/%68
GET messages/7F000001000000010000010000000000
POST vhosts {"name":"v"}
POST exchanges {"name":"e","type":"topic","arguments":{"alternate-exchange":"amq.fanout"}}
POST queues {"name":"w","arguments":{"x-max-length":5,"x-overflow":"reject-publish","x-expires":99999}}
POST bindings {"source":"e","destination":"w","routing_key":"a.#","arguments":{"a":[1.5,{}]}}
POST policies {"name":"p","pattern":"^(?!amq)w","priority":1,"definition":{"message-ttl":9,"max-age":"1D"}}
POST queues/describe {"vhost":"/","name":"w"}
POST queues/delete {"name":"w","if_empty":true}
POST definitions/check {"definitions":[{"vhost":{"name":"z"}},{"queue":{"vhost":"z","name":"q"}}]}
POST users {"name":"ann","rocketmq_secret":"a-secret"}
PATCH quotas {"user":"ann","produce_bytes":99999999,"fetch_bytes":null}
POST acls {"acls":[{"user":"ann","permission":"allow","operation":"read","resource":"topic","name":"t","pattern":"literal"}]}
POST transactions/x/abort {}
POST cluster/nodes/1/drain {"cancel":true}
POST cluster/recover {"dry_run":true,"lost_nodes":[7]}
DELETE topics/v"#;

pub fn requests() -> Seeds {
    let example = |line: &str| {
        let (method, rest) = line.split_once(' ').unwrap();
        let (path, body) = rest.split_once(' ').unwrap_or((rest, ""));
        joined([format!("{method} /api/v1/{path}").as_str(), body])
    };
    let browser =
        "GET /api/v1/topics/t\nHost: [::1]:1\nOrigin: http://[::1]:1\nSec-Fetch-Site: none";
    EXAMPLES.lines().skip(1).map(example).chain([browser.into()]).collect()
}
