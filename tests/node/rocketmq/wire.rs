//! Frames, routes and registration with outside name servers.

use std::net::TcpListener;

use serde_json::json;

use crate::support::node::reserve_port;
use crate::support::rocketmq::{Command, Encoding, Message, Remoting, frame};
use crate::support::{Cluster, Node, PATIENCE, Stop, Topic, assert_says, wait_for};

fn small_node() -> Node {
    Node::options().set("shards", 2).start()
}

#[test]
fn what_is_no_command_ends_only_its_own_connection_and_the_log_says_why() {
    let node = small_node();
    let mut bystander = node.remoting();
    let too_many: String = (0..65).map(|name| format!(r#""{name}":"","#)).collect();
    let too_many = format!(r#"{{"code":105,"extFields":{{{too_many}"topic":"t"}}}}"#);
    for (bytes, cause) in [
        (frame(7, b"{\"code\":1}", b""), "encoding 7"),
        (frame(0, b"{\"code\":", b""), "not the JSON of a command"),
        (frame(0, b"\xff\xfe\xfd\xfc", b""), "not UTF-8"),
        (frame(0, too_many.as_bytes(), b""), "too many fields"),
        (frame(1, &[0xff; 21], b""), "lengths do not fit"),
        ((17i32 << 20).to_be_bytes().to_vec(), "17825792 bytes"),
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "1195725856 bytes"),
    ] {
        let mut client = node.remoting();
        client.send_bytes(&bytes);
        client.assert_hung_up();
        wait_for(cause, || node.log().contains(cause).then_some(()));
    }
    for encoding in [Encoding::Json, Encoding::Binary] {
        let response = bystander.call(Command::new(9999).encoded_as(encoding));
        response.assert_refused(3, &["9999", "not supported"]);
        assert_eq!(response.encoding, encoding);
    }
    bystander.one_way(Command::new(9999));
    bystander.call(Command::new(105)).assert_refused(1, &["topic", "missing"]);
    assert_eq!(bystander.drain(), []);
}

#[test]
fn the_name_server_shows_one_broker_and_the_topics_of_every_protocol() {
    let mut node = Node::options().set("shards", 2).set("rocketmq.cluster.name", "East").start();
    let mut names = Remoting::connect(node.namesrv());
    let queues = |names: &mut Remoting, topic| {
        let data = &names.call(Command::route(topic)).ok().json()["queueDatas"][0];
        ["readQueueNums", "writeQueueNums", "perm"].map(|name| data[name].as_i64().unwrap())
    };
    names.call(Command::route("Orders")).assert_refused(17, &["Orders", "does not exist"]);
    assert_eq!(queues(&mut names, "TBW102"), [8, 8, 7]);
    assert_eq!(queues(&mut names, "%RETRY%nobody"), [1, 1, 6]);
    assert_eq!(queues(&mut names, "East_REPLY_TOPIC"), [1, 1, 6]);
    node.client().create(&Topic::named("Orders"), 3, &[]);
    assert_eq!(queues(&mut names, "Orders"), [3, 3, 6]);

    let address = node.rocketmq();
    for (version, key) in [(317, "0"), (479, "\"0\"")] {
        let body = names.call(Command { version, ..Command::route("Orders") }).ok().body;
        assert_says(str::from_utf8(&body).unwrap(), &[&format!("{{{key}:\"{address}\"}}")]);
    }
    let cluster = names.call(Command::new(106)).ok().json();
    assert_eq!(cluster["clusterAddrTable"], json!({"East": ["ringmq"]}));
    assert_eq!(cluster["brokerAddrTable"]["ringmq"]["brokerAddrs"], json!({"0": address}));

    let shape = |read, write: i32, perm: i32| {
        Command::update_topic("Orders", read).with("writeQueueNums", write).with("perm", perm)
    };
    node.remoting().call(shape(5, 2, 6)).ok();
    assert_eq!(queues(&mut names, "Orders"), [5, 2, 6]);
    let last = node.remoting().send("Orders", 4, &Message::new("from an old route"));
    node.remoting().call(shape(2, 2, 4)).ok();
    let refused = node.remoting().call(Command::send("Orders", 0, &Message::new("x")));
    refused.assert_refused(16, &["Orders", "not writable"]);

    node.reconfigure(|options| options.set("auto.create.topics.enable", false));
    node.restart(Stop::Terminate);
    let (mut names, mut broker) = (Remoting::connect(node.namesrv()), node.remoting());
    assert_eq!(queues(&mut names, "Orders"), [2, 2, 4]);
    assert_eq!(node.client().values(&Topic::named("Orders"), 4), ["from an old route"]);
    assert_eq!(names.call(Command::route("TBW102")).code, 17);
    let refused = broker.call(Command::send("Other", 0, &Message::new("x")));
    refused.assert_refused(17, &["Other", "auto.create.topics.enable"]);

    broker.call(shape(5, 5, 6)).ok();
    let next = broker.send("Orders", 4, &Message::new("after a restart"));
    assert_eq!(next.physical_offset(), last.physical_offset() + 1);
    node.client().delete(&Topic::named("Orders"));
    broker.call(shape(5, 5, 6)).ok();
    let reborn = broker.send("Orders", 0, &Message::new("in another topic of the same name"));
    assert!(reborn.physical_offset() >> 40 > last.physical_offset() >> 40, "a number was reused");
}

/// Plays a name server for one node.
struct Outside(Remoting);

impl Outside {
    fn accept(listener: &TcpListener) -> Self {
        listener.set_nonblocking(true).unwrap();
        let (stream, _) = wait_for("a node to connect", || listener.accept().ok());
        Self(Remoting::over(stream, PATIENCE).unwrap())
    }

    /// Answers registrations until one is wanted.
    fn registration(&mut self, is_wanted: impl Fn(&Command) -> bool) -> Command {
        loop {
            let request = self.0.request(103);
            self.0.answer(&request, Command::new(0));
            if is_wanted(&request) {
                return request;
            }
        }
    }
}

#[test]
fn nodes_register_with_outside_name_servers_and_one_is_the_master() {
    let listeners = [1, 2, 3].map(|_| TcpListener::bind("127.0.0.1:0").unwrap());
    let (_reserved, absent) = reserve_port([127, 0, 0, 1].into());
    let mut cluster = Cluster::stopped(3, Cluster::options());
    for (id, listener) in (1..).zip(&listeners) {
        let servers =
            format!("{};{};{absent}", listener.local_addr().unwrap(), cluster.namesrv(id));
        cluster[id].reconfigure(|options| options.set("rocketmq.name.servers", servers));
    }
    let mut cluster = cluster.started();
    let mut servers = listeners.each_ref().map(Outside::accept);
    for ((id, server), broker_id) in (1..).zip(&mut servers).zip(["0", "2", "3"]) {
        let request = server.registration(|it| it.text("brokerId") == broker_id);
        assert_eq!(request.text("brokerAddr"), cluster.rocketmq(id).to_string());
        assert_eq!(request.text("clusterName"), "DefaultCluster");
    }
    let logged = ["is the built-in name server", &format!("the name server {absent}")];
    wait_for("the log", || logged.iter().all(|it| cluster[1].log().contains(it)).then_some(()));

    cluster[3].remoting().send("Fresh", 0, &Message::new("x"));
    let lists_topic = |request: &Command| {
        request.json()["topicConfigSerializeWrapper"]["topicConfigTable"]["Fresh"]["writeQueueNums"]
            == 4
    };
    servers[0].registration(lists_topic);

    cluster[1].signal(rustix::process::Signal::TERM);
    let farewell = servers[0].0.request(104);
    assert_eq!(farewell.text("brokerAddr"), cluster.rocketmq(1).to_string());
    servers[0].0.answer(&farewell, Command::new(0));
    assert!(cluster[1].wait_for_exit().success());
    assert!(lists_topic(&servers[1].registration(|it| it.text("brokerId") == "0")));
}
