//! The shapes of the requests for logins, users, ACLs and quotas.

use super::{BOOL, BYTES, Field, INT8, INT32, INT64, STRING, array};

pub(super) const SASL_HANDSHAKE: &[Field] = &[
    STRING, // mechanism
];

pub(super) const SASL_AUTHENTICATE: &[Field] = &[
    BYTES, // token
];

/// An ACL, or a filter for them.
pub(super) const ACL: &[Field] = &[
    INT8,   // resource type
    STRING, // resource name
    INT8,   // pattern type
    STRING, // principal
    STRING, // host
    INT8,   // operation
    INT8,   // permission
];

pub(super) const ACLS: &[Field] = &[array(ACL)];

pub(super) const DESCRIBE_CREDENTIALS: &[Field] = &[
    array(&[STRING]), // users
];

pub(super) const ALTER_CREDENTIALS: &[Field] = &[
    array(&[STRING, INT8]),                      // deletions: user, mechanism
    array(&[STRING, INT8, INT32, BYTES, BYTES]), // the same, iterations, salt, salted password
];

pub(super) const DESCRIBE_QUOTAS: &[Field] = &[
    array(&[STRING, INT8, STRING]), // entity type, kind of match, name
    BOOL,                           // strict
];

pub(super) const ALTER_QUOTAS: &[Field] = &[
    array(&[
        array(&[STRING, STRING]),      // entity: type, name
        array(&[STRING, INT64, BOOL]), // key, value, remove
    ]),
    BOOL, // validate only
];
