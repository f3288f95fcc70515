//! Checking that a set of selectors gives every object to exactly one of them.

use crate::selector::SPACE;
use crate::{Error, ErrorKind, ShardSelector};

impl ShardSelector {
    /// Checks that every possible object matches exactly one of `shards`.
    ///
    /// The error names the lowest gap or overlap, and selectors by their index in `shards`.
    pub fn check_coverage(shards: &[Self]) -> Result<(), Error> {
        if let Some(index) = shards
            .iter()
            .position(|shard| shard.field != shards[0].field)
        {
            let (first, other) = (shards[0].field.path(), shards[index].field.path());
            let message = format!("shard 0 hashes {first}, but shard {index} hashes {other}");
            return Err(Error::new(ErrorKind::MixedFields, message));
        }
        let mut ranges = Vec::new();
        for (index, shard) in shards.iter().enumerate() {
            ranges.extend(
                shard
                    .ranges
                    .iter()
                    .map(|range| (range.start, range.end, index)),
            );
        }
        ranges.sort_unstable();

        // Each hash below `covered` is in exactly one shard. `owner` is the shard of the highest.
        let (mut covered, mut owner) = (0, 0);
        for (start, end, index) in ranges {
            if start > covered {
                return Err(gap(covered, start));
            }
            // The ranges of one selector may overlap, since their objects still have one shard.
            if start < covered && index != owner {
                let end = end.min(covered);
                let message = format!(
                    "shards {owner} and {index} both hold the hashes from {start:#018x} up to {end:#018x}"
                );
                return Err(Error::new(ErrorKind::Overlap, message));
            }
            (covered, owner) = (covered.max(end), index);
        }
        if covered < SPACE {
            Err(gap(covered, SPACE))
        } else {
            Ok(())
        }
    }
}

fn gap(start: u128, end: u128) -> Error {
    let message = format!("no shard holds the hashes from {start:#018x} up to {end:#018x}");
    Error::new(ErrorKind::Gap, message)
}
