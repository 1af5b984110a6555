//! What a group needs to know about topics.

use super::Client;
use crate::cluster::{Edition, TopicId};

/// A topic's id, and how many partitions it has.
pub type Listing = (TopicId, i32);

/// Changes whenever a [`Catalog`] could answer differently.
pub type Revision = (Edition, u64);

pub trait Catalog {
    /// Comparable between nodes.
    fn edition(&self) -> Edition;

    fn revision(&self) -> Revision;

    fn find(&self, name: &str) -> Option<Listing>;

    fn has(&self, topic: TopicId) -> bool;

    /// The topics whose names `is_wanted` picks, of those that `client` may know of.
    fn search(&self, client: &Client, is_wanted: &dyn Fn(&str) -> bool) -> Vec<Listing>;
}
