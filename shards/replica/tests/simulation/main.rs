//! The real store on a simulated machine. `docs/testing.md` says how to run one seed.

mod cleaning;
mod damage;
mod keys;
mod model;
mod recovery;
mod seeds;
mod support;
mod traffic;
mod workload;
