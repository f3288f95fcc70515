//! Criterion benchmarks of each layer, and of all of them together without a network.
//!
//! `cargo bench -p kinformer-benches --bench micro -- store` runs those whose name has `store`.

mod controller;
mod decoder;
mod informer;
mod packed;
mod pods;
mod queue;
mod replay;
mod scaling;
mod store;
mod streams;

use criterion::Criterion;

/// The allocator of the clients in `benches/compare`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    decoder::run(&mut criterion);
    packed::run(&mut criterion);
    store::run(&mut criterion);
    queue::run(&mut criterion);
    informer::run(&mut criterion);
    controller::run(&mut criterion);
    scaling::run(&mut criterion);
    criterion.final_summary();
}
