//! The same client on an allocator that counts, which gives `benches/kinds` its live heap.

mod client;

use kinformer_benches::{Holding, Result};
use tokio::runtime::Builder;

fn main() -> Result<()> {
    // Only the calling thread's allocations are counted, so everything runs on it.
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let mut synced = None;
    let heap = allocation_counter::measure(|| synced = Some(runtime.block_on(client::sync())));
    let inspect = synced.expect("measure calls its closure")?;
    client::serve(|| Holding {
        heap_bytes: Some(heap.bytes_current),
        ..inspect()
    })
}
