//! The bodies of the routes for records and their offsets.

use std::fmt;
use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::Payload;

/// The most records in one request or response.
pub const MAX_RECORDS: usize = 10_000;
/// The most records that a key query gives.
pub const MAX_MATCHES: usize = 1000;

/// A place in each of some partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Point {
    Start,
    End,
    /// Or the nearer of start and end, if it is outside the partition.
    Offset(i64),
    /// The first record of this time or later, or else the end.
    Time(i64),
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindOffsets {
    pub at: Point,
    /// `None` is all.
    pub partitions: Option<Vec<i32>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FoundOffset {
    pub partition: i32,
    pub offset: i64,
    pub start: i64,
    pub end: i64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteRecords {
    pub before: Point,
    /// `None` is all.
    pub partitions: Option<Vec<i32>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub key: Payload,
    pub value: Option<Payload>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRecord {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Payload>,
    pub value: Option<Payload>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<Header>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Produce {
    #[serde(deserialize_with = "at_most_max_records")]
    pub records: Vec<NewRecord>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Produced {
    pub stored: usize,
    pub batches: Vec<StoredBatch>,
}

/// Records that took consecutive offsets.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct StoredBatch {
    pub partition: i32,
    pub offset: i64,
    pub count: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Payload>,
    pub value: Option<Payload>,
    pub headers: Vec<Header>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Position {
    pub partition: i32,
    pub offset: i64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fetch {
    /// Earlier ones are served first.
    pub positions: Vec<Position>,
    pub max_records: Option<usize>,
    /// How long to wait if there are no records.
    #[serde(default)]
    pub wait_ms: u64,
    /// SQL92 over the headers. Positions move past the records that it rejects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Fetched {
    pub records: Vec<Record>,
    /// Where to go on, in the order of the request.
    pub positions: Vec<Position>,
    /// How many the topic has now.
    pub partitions: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyQuery {
    pub key: Payload,
    pub from: Option<i64>,
    pub to: Option<i64>,
    pub partitions: Option<Vec<i32>>,
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Matches {
    /// Newest first.
    pub records: Vec<Record>,
    /// Whether older ones were left out.
    pub truncated: bool,
}

/// Counts while it parses, since three bytes of JSON make a record of over a hundred.
fn at_most_max_records<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    struct Counting<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Counting<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("a list of records")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
            let mut items = Vec::new();
            while let Some(item) = list.next_element()? {
                if items.len() == MAX_RECORDS {
                    return Err(de::Error::custom(format!("more than {MAX_RECORDS} records")));
                }
                items.push(item);
            }
            Ok(items)
        }
    }

    deserializer.deserialize_seq(Counting(PhantomData))
}
