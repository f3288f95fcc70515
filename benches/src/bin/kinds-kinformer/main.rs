//! The client whose CPU and RSS `benches/kinds` measures: mimalloc, and tokio's default runtime.

mod client;

use kinformer_benches::Result;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    client::serve(runtime.block_on(client::sync())?)
}
