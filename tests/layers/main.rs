//! Enforces which layer may use which, as `docs/architecture.md` lists them.

mod paths;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// Each may use those of the lines below it, and none on its own line.
const LAYERS: &[&[&str]] = &[
    &["src/fuzzing"],
    &["src/cli"],
    &["src/node"],
    &["src/kafka", "src/rocketmq", "src/amqp", "src/admin"],
    &["src/broker"],
    &["src/cluster"],
    &["src/net"],
    &["src/config"],
    &["shards/replica"],
    &["shards/log"],
    &["shards/record", "shards/io"],
];

/// Libraries and keywords, with the only places that may have them. The wire types of AMQP and
/// RocketMQ are their front ends' own, so the layers keep those from the broker.
const CONFINED: &[(&[&str], &[&str])] = &[
    (&["kafka_protocol"], &["src/kafka"]),
    (&["hyper", "hyper_util", "http_body_util", "tokio"], &["src/admin", "src/cli"]),
    (&["clap"], &["src/cli", "src/fuzzing"]),
    (&["raft"], &["shards/replica"]),
    (&["unsafe", "glommio", "io_uring", "libc"], &["shards/io"]),
];

fn depth_of(place: &str) -> Option<usize> {
    LAYERS.iter().position(|line| line.contains(&place))
}

/// What is wrong with a file, whose path is given from the repository's root.
fn faults_in(file: &str, source: &str) -> Vec<String> {
    let parts: Vec<_> = file.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect();
    let place = parts[..2].join("/");
    let Some(depth) = depth_of(&place) else {
        return vec![format!("{file}: {place} has no place among the layers")];
    };
    let is_in_src = parts[0] == "src";
    let module = if is_in_src { &parts[1..] } else { &[][..] };
    // A unit test may check our own decoder against a library.
    let product = source.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    let product_paths = paths::named_in(product, module).len();
    let judge = |(at, path): (usize, Vec<&str>)| {
        let used = match path[..] {
            ["crate", module, ..] if is_in_src => format!("src/{module}"),
            ["crate"] if is_in_src => "the whole crate".to_owned(),
            [name, ..] if name.starts_with("ringmq_") => name.replace("ringmq_", "shards/"),
            [name @ "unsafe"] | [name, _, ..] if at < product_paths || name == "unsafe" => {
                let (_, homes) = CONFINED.iter().find(|(names, _)| names.contains(&name))?;
                let fault = format!("{file}: {name} belongs in {}", homes.join(" or "));
                return (!homes.contains(&&place[..])).then_some(fault);
            }
            _ => return None,
        };
        let is_allowed = used == place || depth_of(&used).is_some_and(|it| it > depth);
        (!is_allowed).then(|| format!("{file}: {place} may not use {used}"))
    };
    let faults = paths::named_in(source, module).into_iter().enumerate().filter_map(judge);
    BTreeSet::from_iter(faults).into_iter().collect()
}

fn files_under(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn each_layer_uses_only_those_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["src", "shards"].into_iter().flat_map(|top| files_under(&root.join(top)));
    let (mut faults, mut unseen) = (Vec::new(), LAYERS.concat());
    for path in files {
        let file = path.strip_prefix(root).unwrap().to_str().unwrap();
        let is_product = file.ends_with(".rs") && file.split('/').any(|part| part == "src");
        if is_product && !["src/lib.rs", "src/main.rs"].contains(&file) {
            faults.extend(faults_in(file, &fs::read_to_string(&path).unwrap()));
            unseen.retain(|place| !file.starts_with(place));
        }
    }
    faults.extend(unseen.iter().map(|place| format!("{place} is a layer, but has no files")));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn leaks_are_seen_however_they_are_spelled() {
    for (file, source, fault) in [
        ("src/amqp/a.rs", "use crate::kafka::Kafka;", "src/amqp may not use src/kafka"),
        ("src/net/a.rs", "use crate::{config::A, broker::{B, C}};", "may not use src/broker"),
        ("src/net/a.rs", "use {std::fs, crate::{{cluster as c}}};", "may not use src/cluster"),
        ("src/net/mod.rs", "fn f() { super::broker::g::<u8>() }", "may not use src/broker"),
        ("src/net/a/b.rs", "use super::super::{super::node};", "may not use src/node"),
        ("src/net/mod.rs", "mod a { fn f() {} } use super::cli;", "may not use src/cli"),
        ("src/net/a.rs", "const C: char = '\"'; use crate::cli;", "may not use src/cli"),
        ("src/net/a.rs", "use crate::*;", "may not use src/*"),
        ("src/net/a.rs", "use crate as root;", "may not use the whole crate"),
        ("src/broker/a.rs", "use ::kafka_protocol::Error;", "kafka_protocol belongs in src/kafka"),
        ("shards/log/src/a.rs", "use ringmq_replica::Store;", "may not use shards/replica"),
        ("shards/record/src/lib.rs", "use ringmq_io as io;", "may not use shards/io"),
        ("shards/log/src/a.rs", "fn f<'a>() { unsafe {} }", "unsafe belongs in shards/io"),
        ("src/mqtt/mod.rs", "", "src/mqtt has no place"),
        ("shards/cache/src/lib.rs", "", "shards/cache has no place"),
    ] {
        let faults = faults_in(file, source);
        assert!(matches!(&faults[..], [only] if only.contains(fault)), "{source}: {faults:?}");
    }
    for source in [
        "use crate::{config, net::A}; pub(crate) fn f() {} pub(super) fn g(raft: u8) {}",
        "mod tests { use super::cli; }",
        "#[cfg(test)]\nmod tests { use kafka_protocol::Error; }",
        "// crate::cli\n/* unsafe */ const A: [&str; 2] = [\"\\\" crate::cli\", r#\"\" unsafe\"#];",
    ] {
        assert_eq!(faults_in("src/net/mod.rs", source), [""; 0], "{source}");
    }
}
