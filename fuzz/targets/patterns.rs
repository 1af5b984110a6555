//! Filters, the keys of topic exchanges' bindings, and regular expressions.

use std::sync::Arc;

use ringmq::broker::filter::Filter;
use ringmq::broker::groups::consumer::Pattern;
use ringmq::cluster::topology::{Arguments, Binding, Destination};
use ringmq::fuzzing::{Matcher, Trie, policy_applies};

use super::panics::within;
use super::{Seeds, halves, texts};

fn text_halves(input: &[u8]) -> Option<(&str, &str)> {
    let (first, second) = halves(input);
    str::from_utf8(first).ok().zip(str::from_utf8(second).ok())
}

/// A filter, and the value of every property with a short name.
pub fn filter(input: &[u8]) -> bool {
    let Some((text, value)) = text_halves(input) else { return false };
    let verdict = |parse: fn(&str) -> Result<Filter, _>| {
        let filter = within(4096 + 512 * text.len(), || parse(text)).ok()?;
        Some(filter.matches(|name| (name.len() < 5).then_some(value)))
    };
    let (tags, lax, strict) =
        (verdict(Filter::tags), verdict(Filter::sql), verdict(Filter::strict_sql));
    assert!(strict.is_none() || strict == lax, "strictly {strict:?}, but otherwise {lax:?}");
    strict.is_some() || tags == Some(true)
}

pub fn filters() -> Seeds {
    texts(&[
        "A || B\n;\nB",
        "a between 0 and 31 AND TAGS not in ('A', 'it''s') or absent is not null\n;\n3",
        "not (a > -1.5e3 and a <= .5 and a <> 9L) or a = true /* c */\n;\n1.5",
        "a contains 'x' or a not startswith 'y' or a endswith 'z' -- c\n\n;\nxyz",
    ])
}

fn words(key: &str) -> Vec<&[u8]> {
    key.split('.').filter(|_| !key.is_empty()).map(str::as_bytes).collect()
}

/// By the definition: which beginnings of the key each beginning of the pattern matches.
fn is_match(pattern: &str, key: &str) -> bool {
    let key = words(key);
    let mut reached: Vec<_> = (0..=key.len()).map(|length| length == 0).collect();
    for word in words(pattern) {
        let step = |length: usize| match word {
            b"#" => reached[..=length].contains(&true),
            _ => length > 0 && reached[length - 1] && (word == b"*" || word == key[length - 1]),
        };
        reached = (0..=key.len()).map(step).collect();
    }
    reached[key.len()]
}

/// Patterns, one on a line, and a routing key.
pub fn binding_key(input: &[u8]) -> bool {
    let Some((patterns, key)) = text_halves(input).filter(|_| input.len() < 256) else {
        return false;
    };
    let bind = |pattern: &str| Binding {
        destination: Destination::Queue(String::new()),
        source: String::new(),
        key: pattern.to_owned(),
        arguments: Arguments::new(),
    };
    let (mut trie, mut found) = (Trie::default(), Vec::new());
    patterns.lines().for_each(|pattern| trie.insert(&words(pattern), Arc::new(bind(pattern))));
    Matcher::default().find(&trie, key.as_bytes(), &mut |binding| found.push(binding.key.clone()));
    for pattern in patterns.lines() {
        assert_eq!(found.iter().any(|it| it == pattern), is_match(pattern, key), "{pattern:?}");
        trie.remove(&words(pattern), &bind(pattern));
    }
    assert!(trie.is_empty());
    !found.is_empty()
}

pub fn binding_keys() -> Seeds {
    texts(&["a.*.c\n#.b.#\n#.#\na..\n\n;\na.b.c"])
}

/// An expression, as a subscription and as a policy's pattern, and a name.
pub fn regex(input: &[u8]) -> bool {
    let Some((text, name)) = text_halves(input) else { return false };
    if !name.contains(r"\E") && name.len() < 32 {
        assert!(Pattern::new(&format!(r"\Q{name}\E")).unwrap().matches(name));
    }
    let subscribes = || Pattern::new(text).is_ok_and(|pattern| pattern.matches(name));
    within(32 << 20, || subscribes() | policy_applies(text, name))
}

pub fn regexes() -> Seeds {
    texts(&["(a|b)+\\Q.\\E[0-9]{1,3}\n;\nab.12", "^(?!amq\\.|[(])a(b|c)\n;\nab"])
}
