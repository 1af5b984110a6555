//! Whole nodes on simulated disks, clocks and links, run by one seed. `docs/testing.md` lists the
//! faults and the checks.

mod clients;
mod faults;
mod holding;
mod model;
mod network;
mod node;
mod queues;
mod seeds;
mod transactions;
mod world;
