//! One exchange's bindings, by the words of their keys. A change copies only the path to its key.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Map;
use super::format::Binding;

const ONE_WORD: &[u8] = b"*";
const ANY_WORDS: &[u8] = b"#";

#[derive(Clone, Debug, Default)]
pub struct Trie {
    children: Map<Box<[u8]>, Trie>,
    /// Those whose keys end here, in order. Unlike a tree, this is walked without allocating.
    bindings: Arc<Vec<Arc<Binding>>>,
}

/// An empty key has no words.
pub(super) fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|byte| *byte == b'.').filter(move |_| !key.is_empty())
}

impl Trie {
    pub fn is_empty(&self) -> bool {
        self.bindings.is_empty() && self.children.is_empty()
    }

    pub fn here(&self) -> &[Arc<Binding>] {
        &self.bindings
    }

    pub fn child(&self, word: &[u8]) -> Option<&Self> {
        self.children.get(word)
    }

    pub fn all(&self) -> Vec<&Arc<Binding>> {
        let (mut all, mut nodes) = (Vec::new(), vec![self]);
        while let Some(node) = nodes.pop() {
            all.extend(node.here());
            nodes.extend(node.children.values());
        }
        all
    }

    pub fn insert(&mut self, path: &[&[u8]], binding: Arc<Binding>) {
        let mut node = self;
        for word in path {
            if !node.children.contains_key(*word) {
                node.children.insert_mut((*word).into(), Self::default());
            }
            node = node.children.get_mut(*word).expect("it is there now");
        }
        if let Err(at) = node.bindings.binary_search(&binding) {
            Arc::make_mut(&mut node.bindings).insert(at, binding);
        }
    }

    pub fn remove(&mut self, path: &[&[u8]], binding: &Binding) {
        let Some((word, rest)) = path.split_first() else {
            if let Ok(at) = self.bindings.binary_search_by(|it| (**it).cmp(binding)) {
                Arc::make_mut(&mut self.bindings).remove(at);
            }
            return;
        };
        let Some(child) = self.children.get_mut(*word) else { return };
        child.remove(rest, binding);
        if child.is_empty() {
            self.children.remove_mut(*word);
        }
    }
}

/// Matches a key against patterns. It comes to each node at most once for each word of the key, so no
/// pattern makes it take exponential time.
#[derive(Default)]
pub struct Matcher {
    words: Vec<Range<usize>>,
    /// For each `#` node, by its address: from which word on all have been tried after it.
    tried_from: FxHashMap<usize, usize>,
}

impl Matcher {
    pub fn find<'a>(&mut self, trie: &'a Trie, key: &[u8], found: &mut impl FnMut(&'a Binding)) {
        self.words.clear();
        self.tried_from.clear();
        for word in words(key) {
            let start = self.words.last().map_or(0, |last| last.end + 1);
            self.words.push(start..start + word.len());
        }
        self.descend(trie, key, 0, found);
    }

    fn descend<'a>(
        &mut self,
        node: &'a Trie,
        key: &[u8],
        at: usize,
        found: &mut impl FnMut(&'a Binding),
    ) {
        match self.words.get(at).map(|word| &key[word.clone()]) {
            None => node.here().iter().for_each(|binding| found(binding)),
            Some(word) => {
                let literal = node.child(word).filter(|_| word != ONE_WORD && word != ANY_WORDS);
                for child in [literal, node.child(ONE_WORD)].into_iter().flatten() {
                    self.descend(child, key, at + 1, found);
                }
            }
        }
        if let Some(child) = node.child(ANY_WORDS) {
            let address = std::ptr::from_ref(child).addr();
            let tried_from = self.tried_from.entry(address).or_insert(self.words.len() + 1);
            let untried = at..*tried_from;
            *tried_from = at.min(untried.end);
            untried.for_each(|at| self.descend(child, key, at, found));
        }
    }
}
