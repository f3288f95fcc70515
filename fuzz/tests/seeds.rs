//! Replays the seeds, among which is every input that ever failed.

use std::fs;
use std::panic::catch_unwind;
use std::path::Path;

fn replay(target: &str, check: fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("seeds")
        .join(target);
    let mut seeds = 0;
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let seed = fs::read(&path).unwrap();
        for end in [seed.len(), seed.len() - 1, seed.len() / 2] {
            let outcome = catch_unwind(|| check(&seed[..end]));
            assert!(
                outcome.is_ok(),
                "the first {end} bytes of {}",
                path.display()
            );
        }
        seeds += 1;
    }
    assert!(seeds > 0, "{target} has no seeds");
}

macro_rules! targets {
    ($($target:ident)*) => {$(
        #[test]
        fn $target() {
            replay(stringify!($target), kinformer_fuzz::$target);
        }
    )*};
}

targets!(json_list json_watch mutation packed paths protobuf review selectors);
