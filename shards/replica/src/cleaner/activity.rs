//! What the cleaner tells of itself.

/// What a cleaner is doing, and has done since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    pub is_retiring: bool,
    pub is_rewriting: bool,
    /// Whether that rewrite joins small segments.
    pub is_joining: bool,
    /// Whether it only sorts scattered ones.
    pub is_sorting: bool,
    pub is_compacting: bool,
    /// Segments that died whole.
    pub retired_segments: u64,
    pub rewrites: u64,
    /// The rewrites that joined small segments.
    pub joins: u64,
    pub sorts: u64,
    /// Of compaction, each over one replica.
    pub passes: u64,
    /// The passes that left keys to the next, for lack of memory.
    pub partial_passes: u64,
    pub commits_within_passes: u64,
    /// Passes of the scrub over all sealed segments.
    pub scrubs: u64,
    pub repaired_batches: u64,
}
