//! AMQP 0-9-1's encoding, with RabbitMQ's errata. Decoding borrows from its input and allocates nothing.

mod field;
mod frame;
mod method;
mod properties;
mod table;

pub use self::field::{Long, Malformed};
pub use self::frame::{
    FRAME_END, FRAME_OVERHEAD_BYTES, FrameHead, FrameKind, HEAD_BYTES, MAX_FRAME_BYTES,
    MIN_FRAME_BYTES, PROTOCOL_HEADER, put_frame, put_method,
};
pub use self::method::{Method, MethodId};
pub use self::properties::{ContentHeader, Properties};
pub use self::table::{ArrayBuilder, MAX_NESTING, Table, TableBuilder, Value};
