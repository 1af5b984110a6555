//! The fuzzer that `scripts/fuzz` builds. libFuzzer brings its `main`.
#![no_main]

mod engine;
mod targets;
