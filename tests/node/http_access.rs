//! Logins and permissions on HTTP, and the OpenAPI description.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::driver::{Run, installed};
use crate::support::http::{Http, Response, acl, password_of};
use crate::support::node::Options;
use crate::support::rocketmq::Message;
use crate::support::tls::Authority;
use crate::support::transactions::{Style, Transactor};
use crate::support::{Batch, Cluster, Node, Stop, assert_says, wait_for};

enum Access {
    Open,
    AnyUser,
    /// Any user is answered, but sees the name `hidden` only with these permissions.
    Shows(&'static [&'static str]),
    /// Each of them, and nothing more.
    Needs(&'static [&'static str]),
}

struct Example {
    /// As in the description.
    route: String,
    request: String,
    body: Value,
    access: Access,
    status: u16,
}

fn example(route: &str, name: &str, body: Value, access: Access) -> Example {
    let route = if route.contains(" /") { route.into() } else { route.replace(' ', " /api/v1/") };
    let request = match route.split_once('{') {
        Some((before, rest)) => format!("{before}{name}{}", rest.split_once('}').unwrap().1),
        None => route.clone(),
    };
    Example { route, request, body, access, status: 200 }
}

/// In an order in which each succeeds. The topic, the group and the transaction are all named `hidden`.
#[rustfmt::skip]
fn examples(message_id: &str, ticket: &Value) -> Vec<Example> {
    use Access::*;
    const SEE_CLUSTER: Access = Needs(&["describe cluster"]);
    const ALTER_CLUSTER: Access = Needs(&["alter cluster"]);
    const SEE_TOPIC: Access = Needs(&["describe topic hidden"]);
    const READ_TOPIC: Access = Needs(&["read topic hidden"]);
    const CONSUME: Access = Needs(&["read group hidden", "read topic hidden"]);
    let get = |path: &str, access| example(&format!("GET {path}"), "hidden", Value::Null, access);
    let send = |route: &str, body, access| example(route, "hidden", body, access);
    let giving = |status, example| Example { status, ..example };
    let positions = json!([{ "partition": 0, "offset": 0 }]);
    let acls = json!({ "acls": [acl("someone", "read topic other")] });
    let inside = json!({ "vhost": "hidden", "name": "x" });
    let binding = json!({ "vhost": "hidden", "source": "x", "destination": "x" });
    const BIND: Access = Needs(&["read exchange hidden/x", "write queue hidden/x"]);
    vec![
        get("/health", Open),
        get("/", Open),
        example("GET /console/{file}", "styles/theme.css", Value::Null, Open),
        get("session", Open),
        send("POST session", json!({ "user": "admin", "password": password_of("admin") }), Open),
        send("DELETE session", Value::Null, Open),
        get("openapi.json", AnyUser),
        get("/metrics", SEE_CLUSTER),
        get("history", SEE_CLUSTER),
        get("history/latest", SEE_CLUSTER),
        get("alerts", SEE_CLUSTER),
        get("shards", SEE_CLUSTER),
        get("cluster", SEE_CLUSTER),
        giving(400, example("POST cluster/nodes/{node}/drain", "1", json!({}), ALTER_CLUSTER)),
        giving(400, example("POST cluster/nodes/{node}/remove", "1", json!({}), ALTER_CLUSTER)),
        example("POST cluster/nodes/{node}/promote", "1", json!({}), ALTER_CLUSTER),
        send("POST cluster/recover", json!({ "dry_run": true }), ALTER_CLUSTER),

        giving(201, send("POST users", json!({ "name": "hidden", "password": "x" }), ALTER_CLUSTER)),
        get("users", SEE_CLUSTER),
        send("PATCH users/{user}", json!({ "rocketmq_secret": "y" }), ALTER_CLUSTER),
        send("DELETE users/{user}", Value::Null, ALTER_CLUSTER),
        send("PATCH quotas", json!({ "user": "u", "connections": 5 }), Needs(&["alter-configs cluster"])),
        get("quotas", Needs(&["describe-configs cluster"])),
        send("POST acls", acls.clone(), ALTER_CLUSTER),
        get("acls", SEE_CLUSTER),
        send("POST acls/remove", acls, ALTER_CLUSTER),

        get("topics", Shows(&["describe topic hidden"])),
        giving(201, send("POST topics", json!({ "name": "copy" }), Needs(&["create topic copy"]))),
        get("topics/{topic}", SEE_TOPIC),
        send("PATCH topics/{topic}", json!({ "partitions": 5, "settings": { "flush": "sync" } }),
            Needs(&["alter topic hidden", "alter-configs topic hidden"])),
        example("POST topics/{topic}/records", "new", json!({ "records": [{ "value": "v" }] }),
            Needs(&["write topic new", "create topic new"])),
        send("POST topics/{topic}/offsets", json!({ "at": "end" }), SEE_TOPIC),
        send("POST topics/{topic}/fetch", json!({ "positions": positions }), READ_TOPIC),
        send("POST topics/{topic}/query", json!({ "key": "k" }), READ_TOPIC),
        send("POST topics/{topic}/resend", json!({ "positions": positions, "to": "copy" }),
            Needs(&["read topic hidden", "write topic copy"])),
        example("GET messages/{id}", message_id, Value::Null, Shows(&["read topic hidden"])),
        send("POST delayed", json!({}), Shows(&["read topic hidden"])),
        send("POST topics/{topic}/delayed/cancel", json!({ "ticket": ticket }), Needs(&["write topic hidden"])),

        send("POST vhosts", json!({ "name": "hidden" }), Needs(&["create vhost hidden"])),
        send("POST queues", json!({ "vhost": "hidden", "name": "x", "arguments": { "x-topic": "hidden" } }),
            Needs(&["create queue hidden/x", "all topic hidden"])),
        send("POST exchanges", json!({ "vhost": "hidden", "name": "x", "type": "topic" }),
            Needs(&["create exchange hidden/x"])),
        send("POST bindings", binding.clone(), BIND),
        send("POST policies", json!({ "vhost": "hidden", "name": "x", "pattern": "", "definition": { "max-length": 9 } }),
            Needs(&["alter vhost hidden"])),
        send("POST definitions/check", json!({ "definitions": [{ "queue": inside }, { "binding": binding }] }), ALTER_CLUSTER),
        get("vhosts", Shows(&["describe vhost hidden"])),
        get("policies", Shows(&["describe vhost hidden"])),
        get("queues", Shows(&["describe queue hidden/x"])),
        get("exchanges", Shows(&["describe exchange hidden/x"])),
        get("bindings", Shows(&["describe exchange hidden/x", "describe queue hidden/x"])),
        get("topics/{topic}/subscriptions", SEE_TOPIC),
        send("POST queues/describe", inside.clone(), Needs(&["describe queue hidden/x"])),
        send("POST exchanges/describe", inside.clone(), Needs(&["describe exchange hidden/x"])),
        send("POST queues/purge", inside.clone(), Needs(&["read queue hidden/x"])),
        send("POST bindings/delete", binding, BIND),
        send("POST policies/delete", inside.clone(), Needs(&["alter vhost hidden"])),
        send("POST exchanges/delete", inside.clone(), Needs(&["delete exchange hidden/x"])),
        send("POST queues/delete", inside, Needs(&["delete queue hidden/x"])),
        send("DELETE vhosts/{vhost}", Value::Null, Needs(&["delete vhost hidden"])),

        send("POST groups/{group}/commit", json!({ "topic": "hidden", "positions": positions }), CONSUME),
        send("POST groups/{group}/reset", json!({ "to": "start", "topics": ["hidden"] }), CONSUME),
        get("groups", Shows(&["describe group hidden"])),
        get("groups/{group}", Needs(&["describe group hidden"])),
        get("topics/{topic}/groups", SEE_TOPIC),
        send("POST lag", json!({ "groups": ["hidden"] }), Shows(&["describe group hidden"])),
        get("transactions", Shows(&["describe transactional-id hidden"])),
        send("POST transactions/{id}/abort", json!({}), Needs(&["write transactional-id hidden"])),
        send("DELETE groups/{group}", Value::Null, Needs(&["delete group hidden"])),
        send("POST topics/{topic}/delete-records", json!({ "before": "end" }), Needs(&["delete topic hidden"])),
        send("DELETE topics/{topic}", Value::Null, Needs(&["delete topic hidden"])),
    ]
}

fn routes_in(description: &Value) -> BTreeSet<String> {
    let paths = description["paths"].as_object().unwrap().iter();
    let methods =
        paths.flat_map(|(path, it)| it.as_object().unwrap().keys().map(move |it| (it, path)));
    methods.map(|(method, path)| format!("{} {path}", method.to_uppercase())).collect()
}

#[test]
fn every_route_has_its_rule_and_fits_its_description() {
    let mut node = Node::options().set("shards", 2).start();
    let topic = node.client().new_topic(1);
    Transactor::named(node.kafka(), "hidden", Style::Implicit, 600_000).write(
        &topic,
        0,
        Batch::of(["open"]),
    );
    node.reconfigure(Options::closed);
    node.restart(Stop::Terminate);
    let (stranger, admin) = (node.api(), node.api().as_user("admin"));
    admin.add_user("walker", &[]);
    admin.add_user("sender", &["all topic hidden"]);
    let mut sender = node.remoting().signing_as("sender");
    let sent = sender.send("hidden", 0, &Message::new(b"\xff").with("KEYS", "k"));
    sender.send("hidden", 0, &Message::new("later").with("DELAY", 18));
    let ticket = wait_for("the delayed message", || {
        admin.call("POST delayed", json!({})).ok()["messages"][0].get("ticket").cloned()
    });

    let (description, examples) =
        (admin.get("openapi.json").ok(), examples(sent.text("msgId"), &ticket));
    let (described, walked) =
        (routes_in(&description), examples.iter().map(|it| it.route.clone()).collect());
    let unmatched: Vec<_> = described.symmetric_difference(&walked).collect();
    assert!(unmatched.is_empty(), "each route needs an example here: {unmatched:?}");

    let (walker, mut exchanges) = (stranger.as_user("walker"), Vec::new());
    // First, as the walk has more refusals than the audit log takes in a burst.
    stranger.get("users").assert_refused(401, "login_required", &[]);
    walker.call("DELETE topics/hidden", json!(null)).assert_refused(403, "forbidden", &[]);
    assert_says(
        &node.log(),
        &[r#"refused delete on topic "hidden""#, "refused GET /api/v1/users: log in"],
    );
    for Example { route, request, body, access, status } in examples {
        println!("{route}");
        let mut call = |client: &Http| {
            let response = client.call(&request, body.clone());
            if response.header("content-type") == Some("application/json") {
                let (status, answer) = (response.status, response.json());
                exchanges.push(
                    json!({ "route": route, "body": body, "status": status, "answer": answer }),
                );
            }
            response
        };
        if request != "GET /health" {
            call(&admin.with("Host", "other.example")).assert_refused(403, "foreign_host", &[]);
        }
        if route.contains("/api/") {
            call(&admin.with("Origin", "http://other.example")).assert_refused(
                403,
                "cross_site",
                &[],
            );
        }
        if !matches!(access, Access::Open) {
            call(&stranger).assert_refused(401, "login_required", &["auth=required"]);
        }
        match access {
            Access::Open | Access::AnyUser => admin.permit_only("walker", &[]),
            Access::Shows(needs) => admin.permit_all_but_each("walker", needs, |_| {
                let response = call(&walker);
                assert!(
                    matches!(response.status, 200 | 404) && !response.text.contains("hidden"),
                    "{response:?}"
                );
            }),
            Access::Needs(needs) => admin.permit_all_but_each("walker", needs, |_| {
                call(&walker).assert_refused(403, "forbidden", &["needs the permission"]);
            }),
        }
        let response = call(if matches!(access, Access::Open) { &stranger } else { &walker });
        assert_eq!(response.status, status, "{response:?}");
        assert!(
            !matches!(access, Access::Shows(_)) || response.text.contains("hidden"),
            "{response:?}"
        );
        assert!(!response.text.contains("swordfish"), "{response:?}");
    }
    let log = node.log();
    assert!(!log.contains("swordfish"));
    assert_says(&log, &[r#"POST /api/v1/topics {"name":"copy"}"#, "DELETE /api/v1/groups/hidden"]);
    assert_says(&log, &[r#"created topic "new" by using it user="walker""#]);

    let Some(checker) = installed("drivers", "openapi") else { return };
    let input = json!({ "description": description, "exchanges": exchanges }).to_string();
    let verdict = Run::start(&checker, &[], Some(&input)).finish();
    assert_eq!(verdict, [format!("{} exchanges fit", exchanges.len())]);
}

fn log_in(client: &Http, user: &str, password: &str) -> Response {
    client.call("POST session", json!({ "user": user, "password": password }))
}

/// A client with nothing but a new session's cookie.
fn browser(client: &Http, user: &str) -> Http {
    let response = log_in(client, user, &password_of(user));
    assert_eq!(response.ok(), json!({ "login_required": true, "user": user }));
    let cookie = response.header("set-cookie").unwrap().split(';').next().unwrap();
    client.with("Cookie", format!("other=é; {cookie}"))
}

fn user_of(client: &Http) -> Value {
    client.get("session").ok()["user"].clone()
}

#[test]
fn logins_on_one_node() {
    let options =
        Node::options().closed().set("shards", 2).set("http.hosts", "mq.example, Proxy.example");
    let node = options.start();
    let (stranger, admin) = (node.api(), node.api().as_user("admin"));
    wrong_passwords_are_slow_and_all_alike(&stranger, &admin);
    sessions_end_with_their_user_or_password(&stranger, &admin);
    strangers_get_little(&stranger);
    answers_show_only_what_the_user_may_see(&stranger, &admin);
    a_waiting_fetch_ends_with_its_permission(&stranger, &admin);
    idle_strangers_displace_only_themselves(&stranger, &admin);
    bad_changes_are_refused_and_quote_no_secret(&admin);
    for (host, status) in [("proxy.example:443", 200), ("mq.example", 200), ("a.mq.example", 403)] {
        assert_eq!(admin.with("Host", host).get("topics").status, status, "{host}");
    }
    assert!(!node.log().contains("swordfish"));
}

fn wrong_passwords_are_slow_and_all_alike(stranger: &Http, admin: &Http) {
    admin.add_user("guessed", &[]);
    let refusals = ["guessed", "absent"].map(|user| {
        let began = Instant::now();
        let refusal = stranger.with_password(user, "swordfish").get("topics");
        assert!(began.elapsed() >= Duration::from_millis(100));
        refusal.assert_refused(401, "wrong_login", &[]);
        assert_eq!(log_in(stranger, user, "swordfish").text, refusal.text);
        refusal.text
    });
    assert_eq!(refusals[0], refusals[1]);

    // A password that the node remembers is held up like any other, and only at that address.
    let known = stranger.as_user("guessed");
    let (distant, wrong) = (known.elsewhere(), stranger.with_password("guessed", "wrong"));
    for client in [&known, &distant] {
        client.get("topics").ok();
    }
    let is_held_up = |client: &Http, count| {
        let attempts: Vec<_> =
            (0..count).map(|_| client.begin("GET topics", Value::Null)).collect();
        let statuses: Vec<_> = attempts.into_iter().map(|it| Response::read(it).status).collect();
        statuses.contains(&429)
    };
    wait_for("the brake", || (is_held_up(&wrong, 24) && is_held_up(&known, 1)).then_some(()));
    distant.get("topics").ok();
    stranger.with("Authorization", "Bearer x").get("topics").assert_refused(
        401,
        "login_required",
        &["Basic"],
    );
}

fn sessions_end_with_their_user_or_password(stranger: &Http, admin: &Http) {
    admin.add_user("ann", &[]);
    assert_eq!(stranger.get("session").ok(), json!({ "login_required": true, "user": null }));
    let opened = log_in(stranger, "ann", &password_of("ann"));
    let cookie = opened.header("set-cookie").unwrap();
    assert!(cookie.ends_with("; Path=/; Max-Age=43200; HttpOnly; SameSite=Strict"), "{cookie}");

    let (first, second) = (browser(stranger, "ann"), browser(stranger, "ann"));
    first.get("topics").ok();
    assert_says(
        first.call("DELETE session", Value::Null).header("set-cookie").unwrap(),
        &["Max-Age=0"],
    );
    assert_eq!((user_of(&first), user_of(&second)), (Value::Null, json!("ann")));

    let (of_admin, basic) = (browser(stranger, "admin"), stranger.as_user("ann"));
    let newest = (0..32).map(|_| browser(stranger, "ann")).collect::<Vec<_>>().remove(31);
    assert_eq!(
        [&second, &newest, &of_admin].map(user_of),
        [Value::Null, json!("ann"), json!("admin")]
    );

    basic.get("topics").ok();
    admin.call("PATCH users/ann", json!({ "password": "new" })).ok();
    newest.get("topics").assert_refused(401, "login_required", &[]);
    basic.get("topics").assert_refused(401, "wrong_login", &[]);

    admin.call("PATCH users/ann", json!({ "password": password_of("ann") })).ok();
    let last = browser(stranger, "ann");
    admin.call("DELETE users/ann", Value::Null).ok();
    admin.add_user("ann", &[]);
    assert_eq!(user_of(&last), Value::Null);
}

fn strangers_get_little(stranger: &Http) {
    assert_says(stranger.get("topics").header("www-authenticate").unwrap(), &["Basic"]);
    assert_eq!(
        stranger.with("User-Agent", "Mozilla/5.0").get("topics").header("www-authenticate"),
        None
    );
    // These bodies never come, and are not waited for.
    let announcing = stranger.with("Content-Length", 100_000);
    announcing.call("POST topics/t/records", Value::Null).assert_refused(
        401,
        "login_required",
        &[],
    );
    for request in ["POST session", "GET /health"] {
        announcing.call(request, Value::Null).assert_refused(413, "too_large", &["8KiB"]);
    }
}

fn answers_show_only_what_the_user_may_see(stranger: &Http, admin: &Http) {
    for topic in ["orders", "border"] {
        admin.call("POST topics", json!({ "name": topic })).ok();
        let positions = json!([{ "partition": 0, "offset": 0 }]);
        admin.call("POST groups/g/commit", json!({ "topic": topic, "positions": positions })).ok();
    }
    admin.add_user("clerk", &["describe topic order*", "read group g"]);
    let clerk = stranger.as_user("clerk");
    assert_eq!(clerk.get("topics/orders").ok()["settings"], json!([]));
    assert_says(&admin.get("topics/order").text, &["did you mean", "border"]);
    assert_says(&clerk.get("topics/orderz").text, &["did you mean", "orders"]);
    for answer in [clerk.get("topics/order"), clerk.get("groups/g"), clerk.get("topics")] {
        assert!(answer.text.contains("order") && !answer.text.contains("border"), "{answer:?}");
    }
    let reset = clerk.call("POST groups/g/reset", json!({ "to": "end" }));
    reset.assert_refused(403, "forbidden", &[r#"read on the topic "orders""#]);
    assert_ne!(clerk.get("topics/%25DLQ%25g").status, 403);
    clerk.get("topics/%25DLQ%25h").assert_refused(403, "forbidden", &[r#"on the group "h""#]);
}

fn a_waiting_fetch_ends_with_its_permission(stranger: &Http, admin: &Http) {
    admin.add_user("tail", &["read topic orders"]);
    let (tail, positions) = (stranger.as_user("tail"), json!([{ "partition": 0, "offset": 0 }]));
    tail.get("topics").ok();
    let waiting = tail
        .begin("POST topics/orders/fetch", json!({ "positions": positions, "wait_ms": 10_000 }));
    admin.permit_only("tail", &[]);
    admin.call("POST topics/orders/records", json!({ "records": [{ "value": "v" }] })).ok();
    Response::read(waiting).assert_refused(403, "forbidden", &["read on the topic"]);
}

fn idle_strangers_displace_only_themselves(stranger: &Http, admin: &Http) {
    let positions = json!([{ "partition": 0, "offset": 0 }]);
    let waiting = admin
        .begin("POST topics/border/fetch", json!({ "positions": positions, "wait_ms": 10_000 }));
    let _idle: Vec<_> = (0..100).map(|_| stranger.elsewhere().connect()).collect();
    admin.call("POST topics/border/records", json!({ "records": [{ "value": "v" }] })).ok();
    assert_eq!(Response::read(waiting).ok()["records"][0]["value"], "v");
}

fn bad_changes_are_refused_and_quote_no_secret(admin: &Http) {
    let nothing = json!({ "password": null, "rocketmq_secret": null });
    for (request, body, status, code) in [
        ("POST users", json!({ "name": "admin", "password": "swordfish" }), 409, "user_exists"),
        ("POST users", json!({ "name": "new" }), 400, "invalid_request"),
        ("POST users", json!({ "name": "*", "password": "swordfish" }), 400, "invalid_request"),
        ("POST users", json!("swordfish"), 400, "invalid_request"),
        ("POST session", json!({ "swordfish": 1 }), 400, "invalid_request"),
        ("PATCH users/absent", json!({ "password": "swordfish" }), 404, "unknown_user"),
        ("PATCH users/admin", nothing, 400, "invalid_request"),
        ("PATCH quotas", json!({ "connections": 1 }), 400, "invalid_request"),
        ("POST acls", json!({ "acls": [acl("u", "fly topic t")] }), 400, "invalid_request"),
        ("POST acls/remove", json!({}), 400, "invalid_request"),
    ] {
        let response = admin.call(request, body);
        response.assert_refused(status, code, &[]);
        assert!(!response.text.contains("swordfish"), "{response:?}");
    }
}

#[test]
fn over_tls_a_certificate_is_a_login_and_sessions_are_secure_and_expire() {
    let authority = Authority::new("test CA");
    let options = Node::options().closed().set("shards", 1).tls(&authority.server());
    let options =
        options.set("tls.client.ca", authority.path().display()).set("tls.client.auth", "optional");
    let node = options.set("http.session.ms", "1s").start();
    let tunnels =
        [None, Some(&authority.client("scraper"))].map(|own| authority.tunnel(node.http(), own));
    let [stranger, certified] = tunnels.each_ref().map(|it| Http::new(it.address()));

    stranger.get("shards").assert_refused(401, "login_required", &[]);
    assert_eq!(user_of(&certified), "scraper");
    certified.get("shards").assert_refused(403, "forbidden", &["describe on the cluster"]);
    certified.as_user("admin").permit_only("scraper", &["describe cluster"]);
    certified.get("shards").ok();

    assert_says(
        log_in(&stranger, "admin", &password_of("admin")).header("set-cookie").unwrap(),
        &["; Secure"],
    );
    let (began, session) = (Instant::now(), browser(&stranger, "admin"));
    wait_for("the session's end", || user_of(&session).is_null().then_some(()));
    assert!(began.elapsed() >= Duration::from_secs(1));
}

#[test]
fn a_change_through_one_node_counts_on_another() {
    let mut cluster = Cluster::stopped(2, Cluster::options().closed());
    cluster.start_all();
    let [first, second] = [1, 2].map(|id| cluster[id].api());
    let admin = first.as_user("admin");
    admin.add_user("ann", &[]);
    second.as_user("admin").get("users").ok();
    let session = browser(&second, "ann");
    assert_eq!(user_of(&session), "ann");
    admin.call("DELETE users/ann", Value::Null).ok();
    wait_for("the session's end", || user_of(&session).is_null().then_some(()));
}

#[test]
fn without_auth_nobody_logs_in() {
    let node = Node::options().set("shards", 1).start();
    assert_eq!(node.api().get("session").ok(), json!({ "login_required": false, "user": null }));
    log_in(&node.api(), "admin", "x").assert_refused(403, "not_allowed", &["auth is off"]);
    node.api().with_password("anybody", "x").get("users").ok();
}
