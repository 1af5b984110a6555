//! The topics of one edition of the metadata. The next edition shares all but what it changes, so
//! that a change does not cost more as topics are added.

use std::sync::Arc;

use rpds::RedBlackTreeMapSync;
use rustc_hash::FxHashMap;

use crate::cluster::{Topic, TopicId};

/// Ids are random, so they fill these evenly.
const SHELVES: usize = 256;

type Shelf = Arc<FxHashMap<TopicId, Arc<Topic>>>;

#[derive(Clone, Debug)]
pub(super) struct Topics {
    ids: RedBlackTreeMapSync<Arc<str>, TopicId>,
    shelves: [Shelf; SHELVES],
}

impl Default for Topics {
    fn default() -> Self {
        let empty = Shelf::default();
        Self {
            ids: RedBlackTreeMapSync::new_sync(),
            shelves: std::array::from_fn(|_| empty.clone()),
        }
    }
}

fn shelf_of(id: TopicId) -> usize {
    id.0 as usize % SHELVES
}

impl Topics {
    pub fn get(&self, id: TopicId) -> Option<&Topic> {
        self.shelves[shelf_of(id)].get(&id).map(|topic| &**topic)
    }

    pub fn named(&self, name: &str) -> Option<&Topic> {
        self.get(*self.ids.get(name)?)
    }

    /// Those whose names are not before `name`, in order.
    pub fn starting_at(&self, name: &str) -> impl Iterator<Item = &Topic> + use<'_> {
        let first = Arc::<str>::from(name);
        self.ids.range::<Arc<str>, _>(first..).filter_map(|(_, id)| self.get(*id))
    }

    /// Those that `other` lacks, or has otherwise.
    pub fn unlike(&self, other: &Self) -> Vec<&Topic> {
        let mut found = Vec::new();
        for (own, other) in self.shelves.iter().zip(&other.shelves) {
            if !Arc::ptr_eq(own, other) {
                let differing = own.values().filter(|topic| {
                    other.get(&topic.id).is_none_or(|known| !Arc::ptr_eq(known, topic))
                });
                found.extend(differing.map(|topic| &**topic));
            }
        }
        found
    }

    pub fn get_mut(&mut self, id: TopicId) -> Option<&mut Topic> {
        Arc::make_mut(&mut self.shelves[shelf_of(id)]).get_mut(&id).map(Arc::make_mut)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Topic> {
        let shelves = self.shelves.iter_mut().filter(|shelf| !shelf.is_empty());
        shelves.flat_map(|shelf| Arc::make_mut(shelf).values_mut()).map(Arc::make_mut)
    }

    pub fn insert(&mut self, topic: Topic) {
        let id = topic.id;
        self.ids.insert_mut(topic.name.clone(), id);
        Arc::make_mut(&mut self.shelves[shelf_of(id)]).insert(id, Arc::new(topic));
    }

    pub fn remove(&mut self, id: TopicId) -> Option<Arc<Topic>> {
        let topic = Arc::make_mut(&mut self.shelves[shelf_of(id)]).remove(&id)?;
        self.ids.remove_mut(topic.name());
        Some(topic)
    }
}
