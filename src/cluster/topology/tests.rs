use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;

use super::*;
use crate::cluster::format::Command;
use crate::cluster::{Metadata, TopicId};
use crate::config::Settings;

/// Changes the default host as the controller would, but for creating topics.
#[derive(Default)]
struct Bench(Metadata, Settings);

impl Bench {
    fn try_change(&mut self, change: TopologyChange) -> Result<bool, Refusal> {
        let mut commands = self.0.topology().decide(change, &self.0)?;
        if let [TopologyCommand::In(_, Edit::AddQueue(record))] = &mut commands[..] {
            record.topic = TopicId(record.id.0.into());
        }
        let is_change = !commands.is_empty();
        self.0
            .apply(commands.into_iter().map(|it| Command::Topology(it.into())).collect(), &self.1);
        Ok(is_change)
    }

    fn change(&mut self, change: HostChange) -> Result<bool, Refusal> {
        self.try_change(TopologyChange::In(DEFAULT_HOST.into(), change))
    }

    fn host(&self) -> &VirtualHost {
        self.0.topology().host(DEFAULT_HOST).unwrap()
    }

    fn queue(&mut self, name: &str, arguments: &str) -> Result<bool, Refusal> {
        let (name, arguments) = (name.into(), table(arguments));
        let queue = NewQueue { name, is_durable: true, arguments, ..NewQueue::default() };
        self.change(HostChange::DeclareQueue(queue, Declarer::default()))
    }

    fn bind(&mut self, source: &str, key: &str, queue: &str) {
        let (destination, arguments) = (Destination::Queue(queue.into()), Arguments::new());
        let binding = Binding { destination, source: source.into(), key: key.into(), arguments };
        self.change(HostChange::Bind(binding)).unwrap();
    }

    fn policy(
        &mut self,
        name: &str,
        pattern: &str,
        priority: i64,
        definition: &str,
    ) -> Result<bool, Refusal> {
        let (name, pattern, apply_to) = (name.into(), pattern.into(), "all".into());
        let definition = table(definition);
        self.change(HostChange::SetPolicy(NewPolicy {
            name,
            pattern,
            apply_to,
            priority,
            definition,
        }))
    }

    fn terms(&self, queue: &str) -> &Terms {
        &self.host().queue(queue).unwrap().terms
    }

    fn restart(&mut self) {
        self.0.restore(self.0.snapshot(), &self.1);
    }
}

/// From such as `a=1 b=text c`.
fn table(text: &str) -> Arguments {
    let pair = |pair: &str| match pair.split_once('=') {
        Some((key, value)) => (key.into(), value.parse().map_or(Value::text(value), Value::Int)),
        None => (pair.into(), Value::Void),
    };
    text.split_whitespace().map(pair).collect()
}

struct Message {
    keys: Vec<String>,
    headers: Arguments,
    wants_delay: bool,
}

/// The stops in order, with any that is reached twice there twice.
fn route(
    router: &mut Router,
    host: &VirtualHost,
    exchange: &str,
    message: &Message,
) -> Vec<String> {
    let keys: Vec<_> = message.keys.iter().map(String::as_bytes).collect();
    let header = &|name: &str| message.headers.get(name).cloned();
    let envelope =
        Envelope { key: keys[0], more_keys: &keys[1..], header, wants_delay: message.wants_delay };
    let mut stops = Vec::new();
    router.route(host, host.exchange(exchange).unwrap(), &envelope, |stop| {
        stops.push(match stop {
            Stop::Queue(queue) => queue.name.to_string(),
            Stop::Delay(exchange) => exchange.name.to_string(),
        })
    });
    stops.sort();
    stops
}

#[derive(Default)]
struct Model {
    exchanges: BTreeMap<String, NewExchange>,
    queues: BTreeSet<String>,
    bindings: BTreeSet<Binding>,
}

fn is_topic_match(pattern: &[&str], words: &[&str]) -> bool {
    match (pattern, words) {
        (["#", rest @ ..], _) => (0..=words.len()).any(|at| is_topic_match(rest, &words[at..])),
        ([first, rest @ ..], [word, more @ ..]) => {
            [*word, "*"].contains(first) && is_topic_match(rest, more)
        }
        _ => pattern.is_empty() && words.is_empty(),
    }
}

impl Model {
    fn drop_bindings(&mut self, is_meant: &dyn Fn(&Binding) -> bool) {
        let gone: Vec<_> = self.bindings.extract_if(.., |binding| is_meant(binding)).collect();
        for Binding { source, .. } in gone {
            let is_unused = self.bindings.iter().all(|binding| binding.source != source);
            if is_unused && self.exchanges.get(&source).is_some_and(|it| it.is_auto_delete) {
                self.drop_exchange(&source);
            }
        }
    }

    fn drop_exchange(&mut self, name: &str) {
        self.exchanges.remove(name);
        self.drop_bindings(&|it| it.source == name || it.destination.name() == name);
    }

    fn matches(kind: &str, binding: &Binding, message: &Message) -> bool {
        fn words(key: &str) -> Vec<&str> {
            if key.is_empty() { Vec::new() } else { key.split('.').collect() }
        }
        let mode = binding.arguments.get("x-match").and_then(Value::as_str).unwrap_or("all");
        let (mut met, mut wanted) = (0, 0);
        for (key, value) in &binding.arguments {
            if key != "x-match" && (!key.starts_with("x-") || mode.contains("with-x")) {
                let found = message.headers.get(key);
                wanted += 1;
                met +=
                    usize::from(found == Some(value) || found.is_some() && *value == Value::Void);
            }
        }
        match kind {
            "direct" => message.keys.contains(&binding.key),
            "topic" => {
                message.keys.iter().any(|key| is_topic_match(&words(&binding.key), &words(key)))
            }
            "headers" if mode.contains("any") => met > 0,
            "headers" => met == wanted,
            _ => true,
        }
    }

    /// Exchanges' names begin with `e`, and queues' with `q`.
    fn visit(
        &self,
        name: &str,
        message: &Message,
        seen: &mut BTreeSet<String>,
        stops: &mut BTreeSet<String>,
    ) {
        if name.is_empty() {
            return stops
                .extend(message.keys.iter().filter(|it| self.queues.contains(*it)).cloned());
        }
        let Some(exchange) = self.exchanges.get(name) else {
            return stops.extend(self.queues.get(name).cloned());
        };
        let delayed_kind = exchange.arguments.get("x-delayed-type").and_then(Value::as_str);
        if delayed_kind.is_some() && message.wants_delay {
            stops.insert(name.into());
        } else if seen.insert(name.into()) {
            let kind = delayed_kind.unwrap_or(&exchange.kind);
            let bindings = self
                .bindings
                .iter()
                .filter(|it| it.source == name && Self::matches(kind, it, message));
            let mut next: Vec<_> = bindings.map(|it| it.destination.name()).collect();
            next.extend(exchange.alternate().filter(|_| next.is_empty()));
            next.into_iter().for_each(|name| self.visit(name, message, seen, stops));
        }
    }
}

struct Dice(Rng);

impl Dice {
    fn pick(&mut self, choices: &[&str]) -> String {
        choices[self.0.usize(..choices.len())].to_owned()
    }

    fn exchange(&mut self) -> String {
        format!("e{}", self.0.u8(..5))
    }

    fn queue(&mut self) -> String {
        format!("q{}", self.0.u8(..5))
    }

    fn key(&mut self) -> String {
        let words = (0..self.0.u8(..5)).map(|_| self.pick(&["a", "q1", "", "*", "#"]));
        words.collect::<Vec<_>>().join(".")
    }

    fn headers(&mut self) -> Arguments {
        let choices = ["", "", "a=1", "a=2", "a", "b=text", "x-c=1"];
        table(&[(); 3].map(|()| self.pick(&choices)).join(" "))
    }

    fn new_exchange(&mut self) -> NewExchange {
        let mut kind = self.pick(&["direct", "fanout", "topic", "topic", "headers"]);
        let alternate = self.pick(&[
            "",
            "",
            "alternate-exchange=",
            "alternate-exchange=e1",
            "alternate-exchange=e2",
        ]);
        let mut arguments = table(&alternate);
        if self.0.u8(..6) == 0 {
            let inner = std::mem::replace(&mut kind, "x-delayed-message".into());
            arguments.insert("x-delayed-type".into(), Value::text(&inner));
        }
        let is_auto_delete = self.0.u8(..3) == 0;
        NewExchange {
            name: self.exchange(),
            kind,
            is_auto_delete,
            arguments,
            ..NewExchange::default()
        }
    }

    fn binding(&mut self) -> Binding {
        let destination = match self.0.u8(..3) {
            0 => Destination::Exchange(self.exchange()),
            _ => Destination::Queue(self.queue()),
        };
        let mode = self.pick(&["all", "any", "all-with-x", "any-with-x"]);
        let mut arguments = self.headers();
        arguments.extend(self.0.bool().then(|| ("x-match".into(), Value::text(&mode))));
        Binding { destination, source: self.exchange(), key: self.key(), arguments }
    }
}

fn change_both(dice: &mut Dice, bench: &mut Bench, model: &mut Model) {
    match dice.0.u8(..40) {
        0..6 => {
            let exchange = dice.new_exchange();
            let is_new = bench.change(HostChange::DeclareExchange(exchange.clone())) == Ok(true);
            assert_eq!(is_new, !model.exchanges.contains_key(&exchange.name));
            model.exchanges.entry(exchange.name.clone()).or_insert(exchange);
        }
        6..12 => {
            let name = dice.queue();
            assert_eq!(bench.queue(&name, ""), Ok(model.queues.insert(name)));
        }
        12 => {
            let name = dice.exchange();
            model.drop_exchange(&name);
            bench.change(HostChange::DeleteExchange { name, if_unused: false }).unwrap();
        }
        13 => {
            let name = dice.queue();
            let id = bench.host().queue(&name).map_or(QueueId(0), |queue| queue.id);
            model.drop_bindings(&|it| it.destination.name() == name);
            let existed = model.queues.remove(&name);
            assert_eq!(bench.change(HostChange::DeleteQueue(name, id)), Ok(existed));
        }
        14..18 => {
            let Some(binding) = dice.0.choice(&model.bindings).cloned() else { return };
            model.drop_bindings(&|it| *it == binding);
            assert_eq!(bench.change(HostChange::Unbind(binding)), Ok(true));
        }
        18 => bench.restart(),
        _ => {
            let binding = dice.binding();
            let exists =
                |name: &str| model.exchanges.contains_key(name) || model.queues.contains(name);
            let is_sound = exists(&binding.source) && exists(binding.destination.name());
            let outcome = bench.change(HostChange::Bind(binding.clone())).ok();
            assert_eq!(outcome, is_sound.then(|| model.bindings.insert(binding)));
        }
    }
}

#[test]
fn routing_agrees_with_a_plain_model() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let (mut dice, mut router, mut reached) = (Dice(Rng::with_seed(seed)), Router::default(), 0);
    for _ in 0..20 {
        let (mut bench, mut model) = (Bench::default(), Model::default());
        for _ in 0..200 {
            change_both(&mut dice, &mut bench, &mut model);
            let host = bench.host();
            assert!(host.bindings().map(|it| &**it).eq(&model.bindings));
            let declared = host.exchanges().filter(|it| !it.is_built_in());
            assert!(declared.map(|it| &*it.name).eq(model.exchanges.keys()));
            for exchange in model.exchanges.keys().map(String::as_str).chain([""]) {
                let keys = (0..dice.0.u8(1..3)).map(|_| dice.key()).collect();
                let message = Message { keys, headers: dice.headers(), wants_delay: dice.0.bool() };
                let mut stops = BTreeSet::new();
                model.visit(exchange, &message, &mut BTreeSet::new(), &mut stops);
                reached += stops.len();
                assert_eq!(route(&mut router, host, exchange, &message), Vec::from_iter(stops));
            }
        }
        let usage = bench.host().usage;
        bench.restart();
        assert_eq!(bench.host().usage, usage);
    }
    assert!(reached > 2000, "{reached}");
}

#[test]
fn no_pattern_takes_exponential_time() {
    let mut bench = Bench::default();
    bench.queue("q", "").unwrap();
    for word in ["#.", "#.*.", "*.", "#.a."] {
        bench.bind("amq.topic", &(word.repeat(250 / word.len()) + "z"), "q");
    }
    for (word, last, stops) in [("a.", "y", 0), ("*.", "y", 0), ("#.", "y", 0), ("a.", "z", 1)] {
        let message =
            Message { keys: vec![word.repeat(127) + last], headers: table(""), wants_delay: false };
        assert_eq!(route(&mut Router::default(), bench.host(), "amq.topic", &message).len(), stops);
    }
}

#[test]
fn routing_to_queues_allocates_nothing() {
    let (mut bench, mut router) = (Bench::default(), Router::default());
    bench.queue("a.b", "").unwrap();
    for (exchange, key) in [("amq.direct", "a.b"), ("amq.fanout", ""), ("amq.topic", "#.b")] {
        bench.bind(exchange, key, "a.b");
    }
    let (host, mut reached) = (bench.host(), 0);
    let envelope = Envelope { key: b"a.b", more_keys: &[], header: &|_| None, wants_delay: false };
    let mut route_all = || {
        for name in ["", "amq.direct", "amq.fanout", "amq.topic"] {
            router.route(host, host.exchange(name).unwrap(), &envelope, |_| reached += 1);
        }
    };
    route_all();
    assert_eq!(allocation_counter::measure(route_all).count_total, 0);
    assert_eq!(reached, 8);
}

#[test]
fn arguments_are_checked_and_compared() {
    let mut bench = Bench::default();
    assert_eq!(bench.queue("q", "x-message-ttl=5 other=1"), Ok(true));
    assert_eq!(bench.queue("q", "x-message-ttl=5 other=2 x-queue-type=classic"), Ok(false));
    for (name, arguments, cause) in [
        (
            "q",
            "x-message-ttl=6",
            "'x-message-ttl' for queue 'q' in vhost '/': received '6' but current is '5'",
        ),
        ("q", "", "received none"),
        ("q", "x-message-ttl=5 x-queue-type=quorum", "inequivalent arg 'x-queue-type'"),
        ("new", "x-message-ttl=-1", "expected 0 to"),
        ("new", "x-expires=0", "expected 1 to"),
        ("new", "x-max-length=many", "not the string 'many'"),
        ("new", "x-max-priority=256", "0 to 255"),
        ("new", "x-overflow=spill", "one of drop-head"),
        ("new", "x-dead-letter-routing-key=k", "needs x-dead-letter-exchange"),
        ("new", "x-queue-type=quorum x-max-priority=3", "type quorum does not take it"),
        ("new", "x-queue-type=stream x-max-age=7d", "such as 7D"),
        ("new", "x-topic-origin=end", "needs x-topic"),
        ("new", "x-topic=t x-overflow=reject-publish", "cannot refuse"),
        ("new", "x-topic=t", "no topic 't'"),
        (&"n".repeat(256), "", "over 255 bytes"),
        ("new", &(0..65).map(|it| format!("k{it} ")).collect::<String>(), "at most 64 arguments"),
    ] {
        let refusal = bench.queue(name, arguments).unwrap_err();
        assert!(refusal.text.contains(cause), "{refusal}");
    }
}

#[test]
fn the_first_policy_that_suits_a_queue_applies() {
    let mut bench = Bench::default();
    bench.queue("jobs", "x-max-length=5 x-message-ttl=900 x-dead-letter-exchange=own").unwrap();
    bench.queue("jobs.safe", "x-queue-type=quorum").unwrap();
    bench.queue("log", "x-queue-type=stream x-max-age=1h").unwrap();
    assert_eq!(bench.terms("jobs.safe").delivery_limit, Some(20));

    bench.policy("low", "", 0, "max-length=9 message-ttl=100 dead-letter-exchange=all").unwrap();
    bench.policy("high", r"^(?!amq\.|log).*", 1, "delivery-limit=-1").unwrap();
    bench.policy("age", "o", 2, "max-age=2h").unwrap();
    bench.restart();
    let jobs = bench.terms("jobs");
    assert_eq!((jobs.max_messages, jobs.lifetime), (Some(5), Some(Duration::from_millis(100))));
    assert_eq!(jobs.dead_letter_exchange.as_deref(), Some("own"));
    assert_eq!(*bench.terms("jobs.safe"), Terms::default());
    assert_eq!(bench.terms("log").max_age, Some(Duration::from_secs(7200)));

    bench.change(HostChange::DeletePolicy("high".into())).unwrap();
    let safe = bench.terms("jobs.safe");
    assert_eq!((safe.max_messages, safe.delivery_limit), (Some(9), Some(20)));
    for (pattern, definition, cause) in [
        ("(", "expires=1", "unclosed group"),
        ("^(?!a)b|c", "expires=1", "look-around"),
        ("(a{999}){999}", "expires=1", "too complex"),
        ("", "message_ttl=1", "the settings are message-ttl"),
    ] {
        let refusal = bench.policy("bad", pattern, 0, definition).unwrap_err();
        assert!(refusal.text.contains(cause), "{refusal}");
    }
}

#[test]
fn exclusive_queues_go_with_their_owners() {
    let mut bench = Bench::default();
    let owner =
        |node, boot, connection| Owner { node: NodeId(node), boot: BootId(boot), connection };
    let mut declare = |name: &str, owner| {
        let queue = NewQueue { name: name.into(), is_exclusive: true, ..NewQueue::default() };
        bench.change(HostChange::DeclareQueue(
            queue,
            Declarer { connection: Some(owner), may_feed: false },
        ))
    };
    for (name, owner) in
        [("a", owner(1, 7, 1)), ("b", owner(1, 7, 2)), ("c", owner(1, 3, 1)), ("d", owner(2, 7, 1))]
    {
        assert_eq!(declare(name, owner), Ok(true));
    }
    assert_eq!(declare("a", owner(1, 7, 2)).unwrap_err().kind, RefusalKind::Locked);
    assert_eq!(bench.0.topology().owning_boots().count(), 3);
    for (departed, left) in [
        (Departed::EarlierBoots(NodeId(1), BootId(7)), "abd"),
        (Departed::Connection(owner(1, 7, 1)), "bd"),
        (Departed::Node(NodeId(2)), "b"),
    ] {
        bench.try_change(TopologyChange::Release(departed)).unwrap();
        assert_eq!(bench.host().queues().map(|it| &*it.name).collect::<String>(), left);
    }
}

#[test]
fn a_snapshot_knows_which_queues_have_changed_since_an_earlier_one() {
    let mut bench = Bench::default();
    bench.queue("first", "").unwrap();
    let (old, first) = (bench.0.topology().clone(), bench.host().queue("first").unwrap().topic);
    bench.bind("amq.direct", "key", "first");
    assert_eq!(bench.0.topology().changes_since(&old), Some(vec![]));
    bench.queue("second", "").unwrap();
    bench.policy("short", "first", 0, "max-length=1").unwrap();
    let second = bench.host().queue("second").unwrap().topic;
    assert_eq!(bench.0.topology().changes_since(&old), Some(vec![first, second]));
    bench.restart();
    assert_eq!(bench.0.topology().changes_since(&old), None);
}
