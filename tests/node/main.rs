//! Tests of the real `ringmq` binary. They are one program, because each program is a slow link.

mod support;

mod admin;
mod bad_input;
mod cleaning;
mod cli;
mod client_groups;
mod clients;
mod cluster;
mod compaction;
mod configs;
mod crashes;
mod damage;
mod directories;
mod epochs;
mod fetch;
mod full_disk;
mod group_offsets;
mod groups;
mod http;
mod idempotence;
mod key_index;
mod memory;
mod offsets;
mod power;
mod produce;
mod rocketmq;
mod sessions;
mod startup;
mod tools;
mod topics;
mod tuned_path;
mod validation;
mod versions;
mod watermark;
