//! Shows how 100 similar namespaces fall over four equal shards, and over four balanced ones.
//!
//! Run it with `cargo run -p kinformer-sharding --example split`.

use kinformer_sharding::{Error, ShardField, ShardSelector};

fn main() -> Result<(), Error> {
    let namespaces: Vec<String> = (0..100).map(|n| format!("team-{n}")).collect();
    let field = ShardField::Namespace;

    let equal = (0..4)
        .map(|index| ShardSelector::nth(field, index, 4))
        .collect::<Result<_, _>>()?;
    let balanced = ShardSelector::balanced(field, namespaces.iter().map(|name| (name, 1)), 4)?;

    for (title, shards) in [("equal", equal), ("balanced", balanced)] {
        ShardSelector::check_coverage(&shards)?;
        println!("{title}:");
        for shard in shards {
            let held = namespaces
                .iter()
                .filter(|name| shard.matches(name, ""))
                .count();
            println!("{held:>5}  {shard}");
        }
    }
    Ok(())
}
