//! Roles, and the operations that they stand for.

use std::str::FromStr;

use super::resources::Named;
use crate::broker::access::{Operation, ResourceKind};

#[derive(Clone, Copy, PartialEq)]
pub enum Right {
    Producer,
    Consumer,
    Monitor,
    Viewer,
    Admin,
    Operation(Operation),
}

impl FromStr for Right {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match &*text.trim().to_lowercase() {
            "producer" => Self::Producer,
            "consumer" => Self::Consumer,
            "monitor" => Self::Monitor,
            "viewer" => Self::Viewer,
            "admin" => Self::Admin,
            word => Self::Operation(word.parse::<Operation>().map_err(|error| {
                format!("{error}; or a role: producer, consumer, monitor, viewer, admin")
            })?),
        })
    }
}

impl Right {
    pub fn operations(self, kind: ResourceKind) -> Vec<Operation> {
        use {Operation as Op, ResourceKind as Kind};
        match (self, kind) {
            (Self::Producer, Kind::Topic | Kind::Exchange) => vec![Op::Write, Op::Create],
            (Self::Consumer, Kind::Exchange) => vec![Op::Read, Op::Create],
            (Self::Consumer, Kind::Queue) => vec![Op::Read, Op::Write, Op::Create],
            (Self::Viewer, Kind::VirtualHost | Kind::Exchange | Kind::Queue) => vec![Op::Describe],
            (Self::Producer, Kind::TransactionalId) => vec![Op::Write],
            (Self::Consumer, Kind::Topic | Kind::Group) => vec![Op::Read],
            (Self::Monitor, Kind::Cluster) | (Self::Viewer, Kind::TransactionalId) => {
                vec![Op::Describe]
            }
            (Self::Viewer, _) => vec![Op::Describe, Op::DescribeConfigs],
            (Self::Admin, _) => vec![Op::All],
            (Self::Operation(operation), _) => vec![operation],
            (Self::Producer | Self::Consumer | Self::Monitor, _) => Vec::new(),
        }
    }

    /// What it is a right on, given what was named.
    pub fn resources(self, named: &[Named]) -> Result<Vec<Named>, &'static str> {
        let has = |kind| named.iter().any(|it| it.kind == kind);
        match self {
            Self::Producer if has(ResourceKind::Exchange) => Ok(named.to_vec()),
            Self::Consumer if has(ResourceKind::Queue) => Ok(named.to_vec()),
            Self::Producer if !has(ResourceKind::Topic) => {
                Err("a producer needs --topic or --exchange")
            }
            Self::Consumer if !has(ResourceKind::Topic) || !has(ResourceKind::Group) => {
                Err("a consumer needs --topic and --group, or --queue; without a group, use `read`")
            }
            Self::Operation(_) if named.is_empty() => Err(
                "an operation needs --topic, --group, --transactional-id or --cluster, or for AMQP \
                     --queue, --exchange or --vhost",
            ),
            Self::Monitor => Ok(vec![Named::all_of(ResourceKind::Cluster)]),
            _ if named.is_empty() => {
                Ok(ResourceKind::ALL.iter().copied().map(Named::all_of).collect())
            }
            _ => Ok(named.to_vec()),
        }
    }
}
