//! The regular expressions that members subscribe by.
//!
//! Each becomes a finite automaton of bounded size, so matching takes one step for each byte of a
//! topic's name, whatever the expression.

use std::sync::{Arc, OnceLock};

use regex_automata::dfa::{Automaton, StartKind, dense, sparse};
use regex_automata::nfa::thompson;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind};

const MAX_TEXT_BYTES: usize = 8 << 10;
/// For each stage of building the automaton.
const MAX_BUILD_BYTES: usize = 2 << 20;

type Matcher = sparse::DFA<Vec<u8>>;

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("the regular expression is longer than {MAX_TEXT_BYTES} bytes")]
    TooLong,
    #[error("the regular expression is not valid: {0}")]
    Invalid(String),
    #[error("the regular expression is too complex; use fewer counted repetitions or alternatives")]
    TooComplex,
}

/// Clones share the automaton.
#[derive(Clone, Debug)]
pub struct Pattern(Arc<(String, OnceLock<Option<Matcher>>)>);

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, PatternError> {
        Ok(Self(Arc::new((text.to_owned(), Some(compile(text)?).into()))))
    }

    /// It is compiled when first used, as most stored records are superseded by later ones.
    pub(super) fn stored(text: String) -> Self {
        Self(Arc::new((text, OnceLock::new())))
    }

    pub fn text(&self) -> &str {
        &self.0.0
    }

    /// This clone's part of the memory.
    pub(super) fn bytes(&self) -> usize {
        let matcher = self.0.1.get().and_then(Option::as_ref);
        let matcher = matcher.map_or(0, Matcher::memory_usage) + size_of::<Matcher>();
        self.text().len() + matcher / Arc::strong_count(&self.0)
    }

    /// Whether it matches the whole name.
    pub fn matches(&self, name: &str) -> bool {
        let Some(matcher) = self.0.1.get_or_init(|| compile(self.text()).ok()) else {
            return false;
        };
        let longest = matcher.try_search_fwd(&Input::new(name).anchored(Anchored::Yes));
        longest.ok().flatten().is_some_and(|found| found.offset() == name.len())
    }
}

fn compile(text: &str) -> Result<Matcher, PatternError> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(PatternError::TooLong);
    }
    // Topics' names are ASCII.
    let syntax = syntax::Config::new().unicode(false).utf8(false);
    let tree = syntax::parse_with(&without_quotes(text), &syntax).map_err(|error| {
        // The lines before the last repeat the expression.
        let report = error.to_string();
        let cause = report.lines().last().unwrap_or_default();
        PatternError::Invalid(cause.trim_start_matches("error: ").to_owned())
    })?;
    let limit = Some(MAX_BUILD_BYTES);
    let states = thompson::Config::new().utf8(false).nfa_size_limit(limit);
    let states = states.which_captures(thompson::WhichCaptures::None);
    let states = thompson::Compiler::new().configure(states).build_from_hir(&tree);
    let states = states.or(Err(PatternError::TooComplex))?;
    let table = dense::Config::new().start_kind(StartKind::Anchored).match_kind(MatchKind::All);
    let table = table.accelerate(false).dfa_size_limit(limit).determinize_size_limit(limit);
    let table = dense::Builder::new().configure(table).build_from_nfa(&states);
    table.or(Err(PatternError::TooComplex))?.to_sparse().or(Err(PatternError::TooComplex))
}

/// Spells out `\Q...\E`, which Java's `Pattern.quote` writes and the parser here lacks.
fn without_quotes(text: &str) -> String {
    let (mut plain, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        plain += before;
        if let Some(quoted) = after.strip_prefix('Q') {
            let (literal, tail) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            plain.extend(literal.bytes().map(|byte| format!(r"\x{byte:02x}")));
            rest = tail;
        } else {
            let (escaped, tail) = after.split_at(after.ceil_char_boundary(1));
            plain.extend(["\\", escaped]);
            rest = tail;
        }
    }
    plain + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names() {
        for (text, name, is_match) in [
            ("orders", "orders", true),
            ("orders", "orders-eu", false),
            ("ders", "orders", false),
            ("a|ab", "ab", true),
            ("a.*?", "abc", true),
            (r"(^foo.*)|(^bar-\d+$)", "bar-12", true),
            ("(?i)ORDERS", "orders", true),
            (r"\Qa.b\E.*", "a.bc", true),
            (r"\Qa.b\E.*", "axbc", false),
            (r"a\\Q|b", "b", true),
        ] {
            assert_eq!(Pattern::new(text).unwrap().matches(name), is_match, "{text} on {name}");
            assert_eq!(Pattern::stored(text.into()).matches(name), is_match, "{text} on {name}");
        }
    }

    #[test]
    fn what_is_invalid_or_would_be_slow_is_refused() {
        let refusal = |text: &str| Pattern::new(text).unwrap_err().to_string();
        assert_eq!(refusal("(a"), "the regular expression is not valid: unclosed group");
        assert!(refusal("a\\").contains("not valid"));
        assert!(refusal("(?!a)b").contains("look-around"));
        assert!(refusal("(a{1000}){1000}").contains("too complex"));
        assert!(refusal(".*a.{40}").contains("too complex"));
        assert!(refusal(&"a".repeat(MAX_TEXT_BYTES + 1)).contains("longer"));
    }
}
