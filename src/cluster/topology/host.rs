//! One virtual host: its exchanges, queues, bindings and policies.

use std::cmp::Reverse;
use std::sync::Arc;

use rpds::RedBlackTreeSetSync;

use super::Map;
use super::exchange::{BUILT_IN, Exchange};
use super::format::{Arguments, Binding, Destination, Edit, NewExchange, QueueRecord};
use super::limits::Usage;
use super::policy::{Policy, Target};
use super::queue::{Queue, QueueKind};

#[derive(Clone, Debug)]
pub struct VirtualHost {
    pub name: Arc<str>,
    exchanges: Map<Arc<str>, Exchange>,
    queues: Map<Arc<str>, Arc<Queue>>,
    bindings: RedBlackTreeSetSync<Arc<Binding>>,
    /// The first that applies is the only one.
    policies: Arc<Vec<Arc<Policy>>>,
    pub(super) usage: Usage,
}

impl VirtualHost {
    pub(super) fn new(name: &str) -> Self {
        let built_in = BUILT_IN.iter().map(|&(name, kind)| {
            let (name, kind) = (name.to_owned(), kind.to_owned());
            let declared = NewExchange { name, kind, is_durable: true, ..NewExchange::default() };
            let exchange = Exchange::new(declared, None);
            (exchange.name.clone(), exchange)
        });
        Self {
            name: name.into(),
            exchanges: built_in.collect(),
            queues: Map::default(),
            bindings: RedBlackTreeSetSync::default(),
            policies: Arc::default(),
            usage: Usage::default(),
        }
    }

    pub fn exchange(&self, name: &str) -> Option<&Exchange> {
        self.exchanges.get(name)
    }

    pub fn queue(&self, name: &str) -> Option<&Arc<Queue>> {
        self.queues.get(name)
    }

    pub fn policy(&self, name: &str) -> Option<&Arc<Policy>> {
        self.policies.iter().find(|policy| policy.name() == name)
    }

    /// In the order of their names.
    pub fn exchanges(&self) -> impl Iterator<Item = &Exchange> {
        self.exchanges.values()
    }

    /// In the order of their names.
    pub fn queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.queues.values()
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.bindings.iter()
    }

    /// The highest priority first.
    pub fn policies(&self) -> &[Arc<Policy>] {
        &self.policies
    }

    pub fn has_binding(&self, binding: &Binding) -> bool {
        self.bindings.contains(binding)
    }

    pub fn bindings_to(&self, destination: Destination) -> Vec<Arc<Binding>> {
        let (source, key, arguments) = (String::new(), String::new(), Arguments::new());
        let first = Binding { destination, source, key, arguments };
        let from_first = self.bindings.range::<Binding, _>(first.clone()..);
        from_first.take_while(|it| it.destination == first.destination).cloned().collect()
    }

    /// The queue that a record makes under this host's policies.
    pub(in crate::cluster) fn resolve(&self, record: QueueRecord) -> Queue {
        let target = Target::Queue(QueueKind::of(&record.declared.arguments));
        let policy = self.policy_for(target, &record.declared.name);
        Queue::new(self.name.clone(), record, policy)
    }

    fn policy_for(&self, target: Target, name: &str) -> Option<Arc<Policy>> {
        self.policies.iter().find(|policy| policy.applies_to(target, name)).cloned()
    }

    pub(super) fn add_exchange(&mut self, declared: NewExchange) {
        self.usage += Usage::of_exchange(&declared.name, &declared.arguments);
        let policy = self.policy_for(Target::Exchange, &declared.name);
        let exchange = Exchange::new(declared, policy);
        self.exchanges.insert_mut(exchange.name.clone(), exchange);
    }

    pub(super) fn remove_exchange(&mut self, name: &str) {
        let bindings = self.take_exchange(name);
        self.unbind(bindings);
    }

    /// Gives the bindings that are left without an end.
    fn take_exchange(&mut self, name: &str) -> Vec<Arc<Binding>> {
        let Some(exchange) = self.exchanges.get(name) else { return Vec::new() };
        let mut bindings = self.bindings_to(Destination::Exchange(name.to_owned()));
        bindings.extend(exchange.bindings().into_iter().cloned());
        self.usage -= Usage::of_exchange(name, &exchange.declared.arguments);
        self.exchanges.remove_mut(name);
        bindings
    }

    /// It may take the place of itself under another policy.
    pub(super) fn put_queue(&mut self, queue: Arc<Queue>) {
        if !self.queues.contains_key(&queue.name) {
            self.usage += Usage::of_queue(&queue.name, &queue.arguments);
        }
        self.queues.insert_mut(queue.name.clone(), queue);
    }

    pub(super) fn remove_queue(&mut self, queue: &Queue) {
        self.queues.remove_mut(&queue.name);
        self.usage -= Usage::of_queue(&queue.name, &queue.arguments);
        self.unbind(self.bindings_to(Destination::Queue(queue.name.to_string())));
    }

    pub(super) fn bind(&mut self, binding: Arc<Binding>) {
        let Some(source) = self.exchanges.get_mut(binding.source.as_str()) else { return };
        source.trie.insert(&source.path(&binding.key), binding.clone());
        self.usage += Usage::of_binding(&binding);
        self.bindings.insert_mut(binding);
    }

    /// An auto-delete exchange goes with its last binding, and may be another's last.
    pub(super) fn unbind(&mut self, mut bindings: Vec<Arc<Binding>>) {
        while let Some(binding) = bindings.pop() {
            if !self.bindings.remove_mut(&binding) {
                continue;
            }
            self.usage -= Usage::of_binding(&binding);
            let Some(source) = self.exchanges.get_mut(binding.source.as_str()) else { continue };
            source.trie.remove(&source.path(&binding.key), &binding);
            if source.declared.is_auto_delete && source.trie.is_empty() {
                bindings.extend(self.take_exchange(&binding.source));
            }
        }
    }

    /// Sets or removes a policy. Gives the queues that it concerns, as they are to be.
    pub(super) fn replace_policy(&mut self, name: &str, new: Option<Arc<Policy>>) -> Vec<Queue> {
        let policies = Arc::make_mut(&mut self.policies);
        for old in policies.extract_if(.., |policy| policy.name() == name) {
            self.usage -= old.usage();
        }
        if let Some(new) = &new {
            self.usage += new.usage();
            policies.push(new.clone());
            policies.sort_by_cached_key(|it| (Reverse(it.declared.priority), it.name().to_owned()));
        }
        let concerns = |had: &Option<Arc<Policy>>, target, item: &str| {
            had.as_ref().is_some_and(|had| had.name() == name)
                || new.as_ref().is_some_and(|new| new.applies_to(target, item))
        };
        for exchange in self.exchanges.clone().values().filter(|it| !it.name.is_empty()) {
            if concerns(&exchange.policy, Target::Exchange, &exchange.name) {
                let policy = self.policy_for(Target::Exchange, &exchange.name);
                let exchange = Exchange { policy, ..exchange.clone() };
                self.exchanges.insert_mut(exchange.name.clone(), exchange);
            }
        }
        let queues =
            self.queues().filter(|it| concerns(&it.policy, Target::Queue(it.kind), &it.name));
        queues.map(|queue| self.resolve(queue.record())).collect()
    }

    /// What makes a new host the same as this one.
    pub(super) fn edits(&self) -> impl Iterator<Item = Edit> {
        let policies = self.policies.iter().map(|it| Edit::SetPolicy(it.declared.clone()));
        let exchanges = self.exchanges().filter(|exchange| !exchange.is_built_in());
        policies
            .chain(exchanges.map(|it| Edit::AddExchange((*it.declared).clone())))
            .chain(self.queues().map(|queue| Edit::AddQueue(queue.record())))
            .chain(self.bindings().map(|binding| Edit::Bind((**binding).clone())))
    }
}
