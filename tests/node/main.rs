//! Tests of the real `ringmq` binary. They are one program, because each program is a slow link.

mod support;

mod clients;
mod epochs;
mod fetch;
mod idempotence;
mod offsets;
mod produce;
mod topics;
mod validation;
mod versions;
