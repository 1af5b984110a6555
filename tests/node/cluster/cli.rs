//! The command line against a cluster: through any node, and `ringmq cluster`.

use kafka_protocol::messages::ListGroupsRequest;
use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::{Node, Stop, Topic, assert_says, wait_for};

fn status(node: &Node) -> Value {
    node.command("cluster status --json").json()
}

#[track_caller]
fn await_status(node: &Node, what: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    wait_for(what, || Some(status(node)).filter(&is_wanted))
}

#[track_caller]
fn await_health(node: &Node) -> Value {
    await_status(node, "all copies to be there", |it| {
        let is_serving = |node: &Value| node["up"] == true && node["duty"] == "serving";
        it["troubled"] == json!([]) && it["nodes"].as_array().unwrap().iter().all(is_serving)
    })
}

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

fn partitions(node: &Node, topic: &str) -> Value {
    node.command(&format!("topic describe {topic} --json")).json()["partitions"].take()
}

/// A topic with these nodes for each partition.
fn place(cluster: &Cluster, partitions: &[&[i32]]) -> String {
    let Topic { name, .. } = cluster.new_topic_on(partitions, &[]);
    name.to_string()
}

#[track_caller]
fn send(node: &Node, topic: &str, partition: i32, lines: &str) {
    node.pipe(lines.replace(' ', "\n"), &format!("produce {topic} -p {partition}")).text();
}

#[track_caller]
fn read(node: &Node, topic: &str, partition: i32) -> String {
    let text = node.command(&format!("consume {topic} -e -p {partition}")).text();
    text.trim_end().replace('\n', " ")
}

#[test]
fn every_command_works_through_any_node() {
    let mut cluster = Cluster::start(3);
    cluster[1].command("topic create t --partitions 3 --replicas 1").text();
    let described = partitions(&cluster[2], "t");
    let leaders: Vec<_> =
        (0..3).map(|at| described[at]["leader"].as_i64().unwrap() as i32).collect();
    assert!((1..=3).all(|id| leaders.contains(&id)), "{described}");
    assert_eq!(column(&described, "in_sync"), column(&described, "replicas"));
    for id in 1..=3 {
        for partition in 0..3 {
            let words = format!("produce t --key k --partition {partition} --header by={id}");
            cluster[id].pipe(format!("{id}{partition}"), &words).text();
        }
    }
    for id in 1..=3 {
        let node = &cluster[id];
        let all = node.command(&format!("consume t --to-end --group g{id}")).text();
        assert_eq!(all.replace('\n', " "), "10 20 30 11 21 31 12 22 32 ");
        assert_eq!(column(&node.command("topic list --json").json(), "messages"), json!([9]));
        let found = Value::from(node.command("query t --key k --limit 4 --json").json_lines());
        assert_eq!(column(&found, "value"), json!(["32", "31", "30", "22"]));
        assert_eq!(found[3]["headers"], json!([{ "key": "by", "value": "2" }]));
    }
    for id in 1..=3 {
        let (node, offset) = (&cluster[id], id - 1);
        assert_eq!(
            column(&node.command("group list --json").json(), "name"),
            json!(["g1", "g2", "g3"])
        );
        node.command(&format!("group reset g1 --to {offset}")).text();
        assert_eq!(
            cluster[id % 3 + 1].command("group describe g1 --json").json()["lag"],
            9 - 3 * offset
        );
        node.command("group describe g4").assert_fails(&["does not exist"]);
    }
    // Kafka's clients still ask each node for its own.
    let own = |id| cluster[id].client().call(4, &ListGroupsRequest::default());
    assert_eq!((1..=3).map(|id| own(id).groups.len()).sum::<usize>(), 3);
    for id in 2..=3 {
        cluster[id].command(&format!("group delete g{id}")).text();
    }
    assert_eq!(column(&cluster[1].command("group list --json").json(), "name"), json!(["g1"]));
    let starts = cluster[1].command("topic trim t --before 1 --json").json();
    assert_eq!(column(&starts, "offset"), json!([1, 1, 1]));

    let (lost, reader, writer) = (leaders[0], leaders[1], leaders[2]);
    let hung = place(&cluster, &[&[lost, reader, writer]]);
    cluster.pause(lost);
    let reading = cluster[reader].begin_command(&format!("consume {hung} --to-end"));
    let written = cluster[writer].pipe("once", &format!("produce {hung}"));
    reading.finish(b"").text();
    cluster.resume(lost);
    cluster.settle();
    match (written.success, read(&cluster[reader], &hung, 0).as_str()) {
        (true, values) => assert_eq!(values, "once"),
        (false, "" | "once") => written.assert_fails(&["1 more may have been stored"]),
        (false, values) => panic!("a write in doubt was repeated: {values}"),
    }

    let copied = place(&cluster, &[&[lost, reader, writer]]);
    let waiting = cluster[reader].begin_command(&format!("consume {copied}"));
    send(&cluster[writer], &copied, 0, "before");
    assert_eq!(waiting.line(), "before\n");
    cluster.stop(lost, Stop::Kill);
    send(&cluster[writer], &copied, 0, "after");
    assert_eq!(waiting.line(), "after\n");

    let node = &cluster[reader];
    let refused = ["consume t -e", "query t -k k"].map(|words| node.begin_command(words));
    let keyed = (0..20).map(|key| format!("{key}:v\n")).collect::<String>();
    let mut producing = node.begin_command("produce t -s :");
    producing.write(keyed.as_bytes());
    assert_says(&node.command("topic list").text(), &["t lack 1 unavailable partition"]);
    assert_says(&node.command("topic describe t").text(), &["Partition 0 is unavailable"]);
    assert_says(&node.command("group describe g1").text(), &["lag at least", "unavailable"]);
    producing.finish(b"").assert_fails(&["partition 0", "Stored 13 messages."]);
    for command in refused {
        command.finish(b"").assert_fails(&["partition 0"]);
    }
    assert_eq!(read(node, &copied, 0), "before after");
}

#[test]
fn nodes_are_drained_and_removed() {
    let mut cluster =
        Cluster::stopped(4, Cluster::options().set("broker.rack", "r\u{e9}")).started();
    cluster[1].command("topic create t --partitions 4").text();
    send(&cluster[1], "t", 0, "a b");
    let healthy = await_health(&cluster[2]);
    assert_eq!(column(&healthy["nodes"], "id"), json!([1, 2, 3, 4]));
    assert_eq!(column(&healthy["nodes"], "replicas"), json!([3, 3, 3, 3]));
    let table = cluster[2].command("cluster status").text();
    assert_says(&table, &["4 nodes", &cluster.peer(4).to_string(), "r\u{e9}", "controller"]);
    cluster[1].command("cluster drain 9").assert_fails(&["no node 9"]);
    cluster[1].command("cluster drain 4 --cancel").assert_fails(&["not being drained"]);

    let drained = cluster[1].command("cluster drain 4 --json").json()["nodes"][3].take();
    assert_eq!(
        json!([drained["duty"], drained["replicas"], drained["voter"]]),
        json!(["drained", 0, false])
    );
    cluster[1].command("cluster drain 4 --cancel").text();
    assert_ne!(await_health(&cluster[1])["nodes"][3]["replicas"], 0);

    assert_eq!(cluster[4].command("cluster remove 4").text(), "Node 4 is removed.\n");
    let mut removed = cluster.take(4);
    cluster.stop(3, Stop::Kill);
    cluster[1].command("cluster remove 3").assert_fails(&["3 replicas", "--shrink"]);
    let left = cluster[1].command("cluster remove 3 --shrink --json").json();
    assert_eq!(column(&left["nodes"], "id"), json!([1, 2]));
    await_health(&cluster[2]);
    assert_eq!(read(&cluster[2], "t", 0), "a b");
    removed.wait_for_exit();
    assert_says(&removed.log(), &["node 4 was removed from the cluster"]);
}

#[test]
fn a_slave_takes_over_from_a_live_or_a_dead_master() {
    let mut cluster = Cluster::start(3);
    let pair = place(&cluster, &[&[1, 2], &[1, 2]]);
    send(&cluster[3], &pair, 0, "a");
    cluster[3].command(&format!("cluster promote 3 -t {pair}")).assert_fails(&["no slave"]);
    let swapped = cluster[3].command(&format!("cluster promote 2 -t {pair} -p 0 --json")).json();
    assert_eq!(column(&swapped["partitions"], "action"), json!(["swap"]));
    assert_eq!(column(&partitions(&cluster[3], &pair), "leader"), json!([2, 1]));
    cluster.settle();
    send(&cluster[3], &pair, 0, "b");

    cluster.stop(2, Stop::Kill);
    cluster[3].command("cluster promote 2").assert_fails(&["does not answer"]);
    let forced = cluster[3].command("cluster promote 1 --json").json();
    assert_eq!(column(&forced["partitions"], "action"), json!(["force"]));
    assert_eq!(read(&cluster[3], &pair, 0), "a b");

    // Partition 1's master goes on alone, and dies before its slave is back.
    send(&cluster[3], &pair, 1, "lost");
    cluster.stop(1, Stop::Kill);
    cluster.start_nodes(&[2]);
    let promote = format!("cluster promote 2 -t {pair} -p 1");
    cluster[3].command(&promote).assert_fails(&["not in sync", "offset 0", "--accept-loss"]);
    assert_says(&cluster[3].command(&format!("{promote} --accept-loss")).text(), &["offset 0"]);
    send(&cluster[3], &pair, 1, "kept");
    cluster.start_nodes(&[1]);
    await_health(&cluster[1]);
    assert_eq!([0, 1].map(|partition| read(&cluster[1], &pair, partition)), ["a b", "kept"]);
}

#[test]
fn either_of_two_nodes_goes_on_alone() {
    let mut cluster = Cluster::start(2);
    cluster[1].command("topic create t --partitions 2").text();
    await_health(&cluster[1]);
    send(&cluster[2], "t", 0, "a");
    cluster[1].command("cluster promote 2 --topic t").assert_fails(&["whole node"]);
    assert_eq!(cluster[1].command("cluster promote 2 --json").json()["metadata"], "swap");
    await_status(&cluster[1], "node 2 to lead all", |it| {
        it["controller"] == 2 && it["nodes"][1]["leaders"] == 2 && it["troubled"] == json!([])
    });
    send(&cluster[1], "t", 0, "b");

    cluster.stop(2, Stop::Kill);
    await_status(&cluster[1], "the controller to be missed", |it| it["controller"].is_null());
    let promoted = cluster[1].command("cluster promote 1 --json").json();
    assert_eq!(promoted["metadata"], "force");
    assert_eq!(column(&promoted["partitions"], "action"), json!(["force", "force"]));
    send(&cluster[1], "t", 0, "c");
    cluster[1].command("topic create later").text();

    cluster.start_nodes(&[2]);
    await_health(&cluster[2]);
    cluster[2].command("cluster promote 2").text();
    assert_eq!(partitions(&cluster[2], "t")[0]["leader"], 2);
    assert_eq!(read(&cluster[2], "t", 0), "a b c");

    // Node 1 is not there to hear that it is out of sync.
    cluster.stop(1, Stop::Kill);
    send(&cluster[2], "t", 0, "d");
    cluster.stop(2, Stop::Kill);
    cluster.start_nodes(&[1]);
    cluster[1].command("cluster promote 1").assert_fails(&["has not met", "--accept-loss"]);
}

#[test]
fn one_of_three_is_recovered_and_the_others_come_back() {
    let mut cluster = Cluster::start(3);
    let (copied, single) = (place(&cluster, &[&[2, 3, 1]]), place(&cluster, &[&[2], &[3]]));
    send(&cluster[1], &copied, 0, "a b");
    send(&cluster[1], &single, 0, "kept");
    send(&cluster[1], &single, 1, "wiped");
    cluster.stop(3, Stop::Kill);
    // With node 3 gone, node 1 has all that is acknowledged.
    send(&cluster[1], &copied, 0, "c");
    cluster.stop(1, Stop::Kill);
    cluster.start_nodes(&[3]);
    send(&cluster[2], &copied, 0, "lost");
    cluster[2].command("topic create forgotten --replicas 1").text();
    [2, 3].into_iter().for_each(|id| cluster.stop(id, Stop::Kill));
    cluster.start_nodes(&[1]);

    let node = &cluster[1];
    assert_says(&node.command("cluster status").text(), &["no controller", "3 without a leader"]);
    let plan = node.command("cluster recover --dry-run --json").json();
    assert_eq!(json!([plan["lost_nodes"], plan["metadata"]]), json!([[2, 3], "force"]));
    let planned = plan["partitions"].as_array().unwrap();
    let of = |topic: &str| planned.iter().filter(|it| it["topic"] == topic).cloned().collect();
    assert_eq!(column(&of(&copied), "survivor"), json!([1]));
    assert_eq!(column(&of(&copied), "end"), json!([3]));
    assert_eq!(column(&of(&single), "action"), json!(["leave", "leave"]));
    node.command("cluster recover").assert_fails(&["nothing has changed", "--yes"]);
    assert!(!node.on_terminal("n\n", "cluster recover").success);
    assert!(status(node)["controller"].is_null());
    node.command("cluster recover --yes").assert_fails(&["2 partitions", "--start-empty"]);
    send(node, &copied, 0, "d");
    assert_eq!(read(node, &copied, 0), "a b c d");

    cluster[3].wipe();
    cluster.start_nodes(&[2, 3]);
    await_status(&cluster[2], "all to be back", |it| {
        it["under_replicated"] == 1
            && it["moving"] == 0
            && column(&it["nodes"], "up") == json!([true, true, true])
    });
    let emptied = cluster[2].command("cluster recover --yes --start-empty --json").json();
    assert_eq!(column(&emptied["partitions"], "action"), json!(["start_empty"]));
    assert_eq!([0, 1].map(|partition| read(&cluster[3], &single, partition)), ["kept", ""]);
    cluster[2].command("topic describe forgotten").assert_fails(&["does not exist"]);
    await_status(&cluster[2], "three voters", |it| {
        column(&it["nodes"], "voter") == json!([true, true, true])
    });
    cluster.stop(1, Stop::Kill);
    assert_eq!(read(&cluster[2], &copied, 0), "a b c d");
}

#[test]
fn recovery_keeps_the_furthest_copies_and_spares_majorities() {
    let mut cluster = Cluster::start(5);
    let (spared, forced) = (place(&cluster, &[&[4, 5, 1]]), place(&cluster, &[&[4, 5, 1, 2, 3]]));
    await_status(&cluster[4], "five voters", |it| {
        column(&it["nodes"], "voter") == json!(vec![true; 5])
    });
    let idle = cluster[4].command("cluster recover --yes").text();
    assert_says(&idle, &["Every partition has a majority", "Nothing has changed"]);
    cluster.stop(5, Stop::Kill);
    send(&cluster[4], &spared, 0, "a");
    send(&cluster[4], &forced, 0, "b");
    await_status(&cluster[4], "node 5 to be missed", |it| it["nodes"][4]["up"] == false);
    [1, 2, 3].into_iter().for_each(|id| cluster.stop(id, Stop::Kill));
    await_status(&cluster[4], "the controller to be missed", |it| it["controller"].is_null());
    cluster.start_nodes(&[5]);

    assert_eq!(read(&cluster[5], &spared, 0), "a");
    cluster[5].command("cluster recover --yes").assert_fails(&["node 4 has newer metadata"]);
    let done = cluster[4].command("cluster recover --yes --json").json()["partitions"].take();
    assert_eq!(json!([column(&done, "topic"), column(&done, "survivor")]), json!([[forced], [4]]));
    assert_eq!(read(&cluster[5], &forced, 0), "b");
    send(&cluster[5], &spared, 0, "c");
    assert_eq!(read(&cluster[4], &spared, 0), "a c");
}
